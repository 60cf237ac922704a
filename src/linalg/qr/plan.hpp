// How a batched QR runs on a GPU: what the planner decides and the kernels follow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/portable.hpp"
#include "core/target.hpp"

namespace tilewright::householder {

/// The reflectors of one panel, and the columns of one tile of an update.
inline constexpr int kWidth = 32;
inline constexpr int kSquare = kWidth * kWidth;

/// The row pitch of a square in shared memory: aligned for vectors, and clear of bank conflicts.
inline constexpr int kPitch = kWidth + 4;

/// A warp holds a matrix as strips of this many rows by kWidth columns.
inline constexpr int kStripRows = 16;

inline constexpr int kMostUpdateWarps = 8;
inline constexpr int kMostPartialSums = 8;
inline constexpr int kMostCtasPerWave = 2048;
inline constexpr int kLargestCluster = 16;

/// The strips that fit a warp's registers.
constexpr int update_strips(int element_bytes) { return 32 / element_bytes; }

/// A CTA holds a panel as bands of this many rows. Kernels are built for these numbers of them.
inline constexpr int kBandRows = 128;
inline constexpr int kPanelBands[] = {1, 2, 3, 4, 5, 6, 8};

/// The bands that fit the registers.
constexpr int most_bands(int element_bytes) { return 32 / element_bytes; }

/// The panels of that height that the registers of an SM hold.
constexpr int resident_panels(int bands, int element_bytes) {
  const int words = element_bytes / 4;
  return bands * words > 5 ? 1 : words == 2 || bands >= 4 ? 2 : bands == 3 ? 3 : 4;
}

/// The tallest panel of which a CTA holds two.
constexpr int most_paired_bands(int element_bytes) { return element_bytes == 4 ? 5 : 2; }

/// At most: the reflectors, a square, and the cluster reduction's buffers.
constexpr int panel_shared_bytes(int bands, int element_bytes) {
  return element_bytes * kWidth * (bands * kBandRows + 7 + kPitch) + 5120;
}

/// The largest matrix that a grid of lanes holds in its registers.
struct RegisterTile {
  int rows, cols;
  int row_lanes, col_lanes;
  int phase;  ///< the steps that share one loop, and so work on the same registers
};

inline constexpr RegisterTile kRegisterTiles[] = {
    {8, 8, 1, 4, 1},     {16, 8, 1, 8, 1},   {16, 16, 1, 16, 1},    {32, 32, 4, 8, 4},
    {64, 32, 4, 8, 4},   {80, 40, 4, 8, 8},  {64, 64, 4, 8, 8},     {128, 32, 4, 8, 8},
    {128, 64, 4, 16, 8}, {96, 96, 4, 16, 8}, {128, 128, 4, 32, 16},
};

/// Only the first five fit in float64.
constexpr int register_tile_count(int element_bytes) { return element_bytes == 4 ? 11 : 5; }

/// A matrix that is just larger than whole tiles first sheds a border of this many rows and
/// columns.
inline constexpr int kBorder = 4;

/// The columns that a CTA reflects by them. Wider tiles ask less of L2, if three still fit an SM.
constexpr int border_tile_cols(int rows, int element_bytes) {
  return rows * element_bytes <= 2100 ? 32 : 16;
}

/// Of those columns in shared memory. It is odd, to spread a row over the banks.
TW_HOST_DEVICE constexpr int border_pitch(int rows) { return round_up(rows, 4) + 1; }

constexpr int border_shared_bytes(int rows, int element_bytes) {
  return element_bytes * (kBorder + border_tile_cols(rows, element_bytes)) * border_pitch(rows);
}

/// How an update multiplies.
enum class Products : std::uint8_t {
  Fma,
  Tf32x3,  ///< three TF32 products of split operands (Ootomo and Yokota, 2022)
  Tf32,    ///< one TF32 product, and one in bfloat16 for both corrections
  Fp64,    ///< float64's own tensor cores
};

/// How the rows of one tile of an update are split among warps and CTAs.
struct RowSplit {
  int ctas = 1;
  int warps = 1;   ///< of each CTA
  int strips = 1;  ///< of each warp
  /// The CTAs are no cluster, so they reduce through global memory, from one launch to the next.
  bool multi_launch = false;

  TW_HOST_DEVICE constexpr bool clustered() const { return ctas > 1 && !multi_launch; }

  /// The partial sums that such a CTA reads. A few it adds up itself; many, another kernel does.
  TW_HOST_DEVICE constexpr int terms() const { return ctas <= kMostPartialSums ? ctas : 1; }

  /// Still more are launched in waves, and each wave's squares are added up before the next.
  constexpr int waves() const { return ceil_div(ctas, kMostCtasPerWave); }

  constexpr std::size_t shared_bytes(int element_bytes) const {
    const int squares = warps + (clustered() ? 4 : 2);
    return std::size_t{1} * element_bytes * kWidth *
           (warps * strips * kStripRows + squares * kPitch);
  }
};

/// Hopper updates float32 from panels that are packed for wgmma. Each row of T and V becomes a
/// swizzled row of 128 bytes: 32 high float16 parts, then the low ones. A header holds T and the
/// scales of T and of each chunk of V, and the chunks follow. They start at multiples of 64 rows,
/// so every other panel has 32 rows of zeros at its top. Sizes are in float32 elements.
inline constexpr int kChunkRows = 64;
inline constexpr int kPackedChunk = kChunkRows * kWidth;
inline constexpr int kPackedHeader = kSquare + 256;

/// The size of some panels, of which the first is an even one with that many chunks.
TW_HOST_DEVICE constexpr std::int64_t packed_elements(int panels, int chunks) {
  return panels * kPackedHeader +
         (panels * chunks - panels / 2 * ((panels - 1) / 2)) * kPackedChunk;
}

inline constexpr int kPackedTileCols = 64;
inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWarpgroupChunks = 4;

/// The same for a packed update, among the warpgroups of one cluster.
struct ClusterSplit {
  int ctas = 1;
  int warpgroups = 1;  ///< of each CTA: 1 or 2
  int resident = 0;    ///< the tiles that are worked on at a time

  TW_HOST_DEVICE constexpr int ranks() const { return ctas * warpgroups; }
};

/// Scratch memory for one matrix, in elements.
struct Workspace {
  std::int64_t factors = 0;    ///< h, unless it is computed in one of the results
  std::int64_t pitch = 0;      ///< of that h's columns, or 0
  std::int64_t taus = 0;       ///< unless they are a result
  std::int64_t packed = 0;     ///< all the panels if Q is needed, or else one group
  std::int64_t triangles = 0;  ///< each panel's T
  std::int64_t shared = 0;     ///< by turns: a tall panel's TSQR, Gram matrices and partial sums

  constexpr std::int64_t total() const { return factors + taus + packed + triangles + shared; }
};

struct Plan {
  bool has_border = false;           ///< If so, all else is planned for what is inside it.
  std::optional<int> register_tile;  ///< If the matrices fit one, a single kernel factors them.
  Products products = Products::Fma;
  int element_bytes = 4;
  int sm_count = 0;
  int shared_bytes = 0;  ///< the most for one CTA

  int panel_rows = 0;  ///< the tallest panel for one CTA; a taller one needs a cluster or TSQR
  int pair_rows = 0;   ///< the tallest of which one CTA holds two
  int crowded_pair_rows = 0;  ///< the same, where it saves a cluster
  int leaf_rows = 0;          ///< of TSQR's tree
  int tree_rows = 0;  ///< the tallest such tree; a taller one has leaves that are trees themselves
  int gram_rows = 0;  ///< for one CTA, when T is rebuilt from reflectors
  int group = 2;      ///< a power of two: the panels that update the trailing matrix together
  int first_group = 2;  ///< the same, for a first group that may be shorter

  int update_warps = 0;       ///< the most that shared memory allows
  int cluster = 1;            ///< the most CTAs in one
  int multi_launch_cols = 0;  ///< the most columns that a multi-launch update takes at a time

  bool packs = false;  ///< Updates are by wgmma, from packed panels.

  std::int64_t slice = 0;  ///< the matrices that are worked on at a time
  Workspace workspace;

  constexpr std::size_t scratch_bytes() const { return slice * workspace.total() * element_bytes; }

  /// The first register tile that holds such a matrix.
  std::optional<int> register_tile_for(int rows, int cols) const;

  /// For an update of `tiles` tiles in all, each of `rows` rows.
  RowSplit row_split(int rows, std::int64_t tiles) const;
  ClusterSplit cluster_split(int rows, std::int64_t tiles) const;

  /// The CTAs that hold one panel, or two together; 0 if no cluster can.
  int panel_ctas(int rows, int panels, std::int64_t batch) const;

  /// For a panel that needs TSQR.
  int rows_of_leaves(int rows) const;
};

/// The leaves of a tall panel. The first is the top square, which goes to the root as it is.
TW_HOST_DEVICE constexpr int leaf_count(int rows, int leaf_rows) {
  return 1 + ceil_div(rows - kWidth, leaf_rows);
}

}  // namespace tilewright::householder
