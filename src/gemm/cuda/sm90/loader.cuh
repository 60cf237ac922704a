// The dense operand loader: one side of a tile, a k-block at a time, by TMA.
#pragma once

#include "device/ptx/tma.cuh"
#include "device/sm90/tensor_map.hpp"
#include "gemm/cuda/kernels.hpp"
#include "gemm/cuda/scheduler.cuh"

namespace tilewright::gpu::sm90 {

/// The CTAs of a cluster that multicast a side to each other: 1, 2 or 4, whose ranks are `1 <<
/// shift` apart.
struct MulticastGroup {
  int count = 1;
  int shift = 0;
  int first_mask = 0;  ///< rank 0's group

  MulticastGroup() = default;
  MulticastGroup(int ctas, int rank_step)
      : count(ctas), shift(std::countr_zero(static_cast<unsigned>(rank_step))) {
    for (int i = 0; i < count; ++i) first_mask |= 1 << i * rank_step;
  }

  TW_DEVICE int index_of(int rank) const { return rank >> shift & (count - 1); }
  TW_DEVICE int mask_of(int rank) const { return first_mask << (rank - (index_of(rank) << shift)); }
};

/// A side of a tile is a stack of equal boxes. CTAs that share the side take the boxes in turn, and
/// multicast them; or if MN-major boxes would not come out even, a slice of the k of each. A
/// gated product's b side is two sources, gate above up, so that a thread ends up with both sums of
/// an output.
///
/// TMA takes about ten times as long to zero a row past the edge as to load one. So the last box
/// has a shorter map of its own, and later rows keep stale values: their sums are never stored.
template <int kSources>
struct DenseLoader {
  CUtensorMap maps[2 * kSources];  ///< for each source: its whole boxes, then its last ones
  bool has_outer;
  bool has_inner;
  Major major;
  bool read_once;
  int sources;
  MulticastGroup multicast;
  int slice;      ///< the k that each loads, or 0 if they take whole boxes
  int producers;  ///< 1 or 2 threads in each of them
  int box_rows;
  int source_rows;  ///< of a tile
  int rows;         ///< of a source

  TW_DEVICE void prefetch_map(int source) const {
    if (source < sources)
      ptx::prefetch_map(maps[2 * source + (major == Major::K && rows < box_rows)]);
  }

  /// One producer's loads for one tile, worked out once: it is a single thread, and whatever it
  /// does for each stage delays the loads. An MN-major box spans kSpan rows.
  template <int kRows, int kSpan>
  class TileLoads {
   public:
    /// `index` is the tile's place along this side, and `rank` the CTA's in its cluster.
    TW_DEVICE TileLoads(const DenseLoader& loader, const WorkTile& tile, int index, int rank,
                        int producer)
        : along_k_(loader.major == Major::K),
          multicasts_(loader.multicast.count > 1),
          mask_(loader.multicast.mask_of(rank)),
          inner_(loader.has_inner ? tile.inner : 0),
          outer_(loader.has_outer ? tile.outer : 0),
          policy_(ptx::box_policy(loader.read_once)) {
      const int member = loader.multicast.index_of(rank);
      first_k_ = member * loader.slice;
      const int rows = max(0, min(loader.rows - index * loader.source_rows, loader.source_rows));
      const int smem_rows = along_k_ ? rows : (rows + kSpan - 1) & -kSpan;
      bytes_ = producer == 0 ? loader.sources * smem_rows * kSwizzleBytes : 0;
#pragma unroll
      for (int i = 0; i < kBoxes; ++i) {
        const int box = 2 * i + producer;
        const int smem_row =
            (loader.slice > 0 ? box : box * loader.multicast.count + member) * loader.box_rows;
        const int source = kSources > 1 && smem_row >= loader.source_rows;
        const int row = (index - source) * loader.source_rows + smem_row;
        const bool is_last = along_k_ && row + loader.box_rows > loader.rows;
        boxes_[i] = {smem_row < kRows && row < loader.rows, &loader.maps[2 * source + is_last],
                     (smem_row + first_k_) * kSwizzleBytes, row};
      }
    }

    /// The first producer answers for all of the side that arrives in a stage, from any CTA.
    TW_DEVICE int bytes() const { return bytes_; }

    TW_DEVICE void load(std::uint32_t destination, int k, ptx::Barrier barrier) const {
#pragma unroll
      for (const Box& box : boxes_) {
        if (!box.wanted) continue;
        const ptx::BoxOrigin at{along_k_ ? k : box.row, along_k_ ? box.row : k + first_k_, inner_,
                                outer_};
        if (multicasts_) {
          ptx::multicast_box(destination + box.offset, *box.map, at, barrier, policy_, mask_);
        } else {
          ptx::load_box(destination + box.offset, *box.map, at, barrier, policy_);
        }
      }
    }

   private:
    static constexpr int kBoxes = ceil_div(kRows, 2 * kSpan);

    struct Box {
      bool wanted;
      const CUtensorMap* map;
      int offset;
      int row;
    };

    bool along_k_;
    bool multicasts_;
    std::uint16_t mask_;
    int first_k_;
    int inner_;
    int outer_;
    std::uint64_t policy_;
    int bytes_;
    Box boxes_[kBoxes];
  };
};

/// One side of the product: matrices [rows, k], of which those with no data are left out.
template <int kSources>
struct Side {
  Matrix sources[kSources];
  std::int64_t rows;
  Major major;
  int tile_rows;
  MulticastGroup multicast;
  bool single_pass;  ///< one cluster tile spans the other side
};

template <int kSources>
DenseLoader<kSources> make_loader(const Side<kSources>& side, const GemmLaunch& launch) {
  const GemmProblem& problem = launch.problem;
  const Arithmetic arithmetic = launch.plan.arithmetic;
  const int sources = side.sources[kSources - 1].data != nullptr ? kSources : 1;
  const std::int64_t k =
      arithmetic == Arithmetic::Tf32x3 ? 2 * round_up(problem.k, kTf32x3Block) : problem.k;
  const MapElement element = arithmetic == Arithmetic::Tf32     ? MapElement::RoundedTf32
                             : arithmetic == Arithmetic::Tf32x3 ? MapElement::Bits32
                                                                : MapElement::Bits16;
  const bool along_k = side.major == Major::K;

  DenseLoader<kSources> loader{};
  loader.major = side.major;
  loader.multicast = side.multicast;
  const int ctas = side.multicast.count, span = kSwizzleBytes / size_of(problem.dtype);
  loader.box_rows = along_k ? side.tile_rows / std::max(sources, ctas) : span;
  const int boxes = ceil_div(side.tile_rows, loader.box_rows);
  loader.slice = boxes % ctas == 0 ? 0 : span / ctas;
  loader.producers = boxes > (loader.slice > 0 ? 1 : ctas) ? 2 : 1;
  loader.source_rows = side.tile_rows / sources;
  loader.sources = sources;
  loader.has_outer = side.sources[0].outer_stride != 0;
  loader.has_inner = side.sources[0].inner_stride != 0;
  loader.rows = static_cast<int>(side.rows);
  loader.read_once = side.single_pass && sources * side.rows * k * size_of(problem.dtype) >
                                             launch.target.l2_cache_size / 2;
  const int edge_rows = along_k ? loader.rows % loader.box_rows : 0;
  const int box_lines = loader.slice > 0 ? loader.slice : loader.box_rows;
  for (int i = 0; i < sources; ++i) {
    const Matrix& source = side.sources[i];
    const auto map = [&, rows = side.rows](int lines) {
      return make_tensor_map(along_k ? source : source.transposed(), element, along_k ? rows : k,
                             along_k ? k : rows, problem.outer_batch, problem.inner_batch, lines);
    };
    if (loader.rows > edge_rows) loader.maps[2 * i] = map(box_lines);
    if (edge_rows > 0) loader.maps[2 * i + 1] = map(edge_rows);
  }
  return loader;
}

}  // namespace tilewright::gpu::sm90
