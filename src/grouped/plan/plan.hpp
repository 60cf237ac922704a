// The grouped kernel's geometry, and the planner's decisions about one grouped product.
#pragma once

#include "gemm/plan/plan.hpp"
#include "grouped/problem.hpp"

namespace tilewright {

/// A grouped kernel computes the transpose: weights are the register operand, 64 rows of them for
/// each warpgroup, and a group's rows ("tokens") lie along the side that can be narrow.
struct GroupedGeometry {
  int max_tokens;  ///< in a stage, shared among the splits
  int atoms;       ///< 128-byte swizzle atoms in a k-block: usual_atoms, or kDeepAtoms
  int element_bytes;
  int row_bytes;  ///< of a weight row in a stage, with its scales

  static constexpr int kWarpgroups = 4;
  static constexpr int kWarps = 4 * kWarpgroups;
  static constexpr int kThreads = 32 * (kWarps + kWarpgroups);  ///< a producer warp for each
  static constexpr int kRows = 64;
  static constexpr int kEpilogueTokens = 16;
  static constexpr int kMostStages = 6;
  static constexpr int kControlBytes = 3072;  ///< barriers, tiles and a window of groups

  /// With few tokens, a stage has room for whole cache lines of 4-bit weights, which memory
  /// delivers sooner. It also halves what stages cost to hand over. Only wgmma has such a kernel.
  static constexpr int kDeepAtoms = 4;

  /// 128 values of a quantized row, unless two such stages would not fit in every GPU.
  static constexpr int usual_atoms(GemmFamily family, std::optional<QuantizedFormat> format) {
    return format && (info_of(*format).bits == 4 || family == GemmFamily::Wgmma) ? 2 : 1;
  }

  /// The fewest values under one scale that a stage has room for.
  static constexpr int shortest_block(QuantizedFormat format, int atoms) {
    if (format == QuantizedFormat::Int4) return atoms == kDeepAtoms ? 128 : 32;
    return format == QuantizedFormat::Fp8 ? 128 : info_of(format).block;
  }

  /// For the scales and zero points of a row.
  static constexpr int scale_bytes(QuantizedFormat format, int atoms) {
    return info_of(format).has_zero_points && atoms != kDeepAtoms ? 32 : 16;
  }

  static constexpr GroupedGeometry of(GemmFamily family, int atoms, int element_bytes,
                                      std::optional<QuantizedFormat> format) {
    return {
        family == GemmFamily::Fma                          ? 32
        : family == GemmFamily::Mma || atoms == kDeepAtoms ? 64
                                                           : 128,
        atoms, element_bytes,
        format ? 8 * info_of(*format).bits * atoms + scale_bytes(*format, atoms) : kSwizzleBytes};
  }

  /// The most tokens of a tile that scales the sums of each block, and so holds two sets of them.
  constexpr int widest_scaled() const { return max_tokens / 2; }

  /// A tile's MMAs are as wide as its tokens, rounded up to this.
  constexpr int width_step() const { return atoms == kDeepAtoms ? 8 : 16; }

  constexpr int block_k() const { return atoms * kSwizzleBytes / element_bytes; }

  // A stage holds the weights, then the tokens of all splits.
  constexpr int tokens_at() const { return kWarpgroups * kRows * row_bytes; }
  constexpr int stage_bytes(int tokens) const {
    return tokens_at() + atoms * tokens * kSwizzleBytes;
  }

  /// A warp's epilogue transposes 16 by 16 sums at a time.
  constexpr int epilogue_bytes() const { return 16 * kEpilogueTokens * std::max(element_bytes, 4); }
  constexpr int fixed_bytes() const { return kWarps * epilogue_bytes() + kControlBytes; }
};

/// Hopper's kernel for many tokens: a cluster has a tile, and each CTA two of its warpgroups.
struct WideGeometry {
  static constexpr int kCluster = 2;
  static constexpr int kConsumers = GroupedGeometry::kWarpgroups / kCluster;
  static constexpr int kThreads = 128 * (kConsumers + 1);
  static constexpr int kAtoms = 2;  ///< in a stage of weights. One of tokens has a single atom
  static constexpr int kMostTokenStages = 16;

  // Shared memory: the control block, 8 warps' epilogue buffers, the tokens' barriers, and the
  // rings.
  static constexpr int kBarriersAt = GroupedGeometry::kControlBytes + 8 * 1024;
  static constexpr int kFixedBytes = kBarriersAt + 1024;

  /// A little over a power of two, around which the sizes of groups tend to lie.
  static constexpr int kMostTokens = 288;

  /// The widths of its main loops, the commonest first.
  static constexpr int kWidthCount = 3;
  static constexpr int width(int index) {
    return index == 0 ? 256 : index == 1 ? kMostTokens : 192;
  }

  /// Of the narrowest that holds them.
  static constexpr int width_index(int tokens) {
    return tokens <= width(2) ? 2 : tokens > width(0);
  }

  static constexpr int weight_stage_bytes(const GroupedGeometry& geometry) {
    return geometry.tokens_at() / kCluster;
  }
};

struct GroupedPlan {
  GemmFamily family = GemmFamily::Blas;
  std::optional<QuantizedFormat> weight_format{};  ///< none if they are dense
  int atoms = 1;                                   ///< see GroupedGeometry

  /// Split-K within a CTA: 1, 2 or 4 warpgroups share the same weight rows and interleave their
  /// k-blocks. More splits make more and smaller tiles, for problems that would otherwise leave SMs
  /// idle.
  int splits = 1;

  /// Split-K among CTAs, where tiles are still too few. Each slice of k writes its sums to scratch
  /// memory, and a second kernel adds them in order.
  int slices = 1;

  /// Or the two slices are a cluster, which needs neither. It takes deep stages, four splits, and
  /// one tile for each cluster.
  bool has_twins = false;
  int tile_rows = 0;
  int tile_tokens = 0;  ///< at most; a tile is as wide as its tokens need
  int stages = 0;
  int token_stages = 0;        ///< if the tokens have a ring of their own: see WideGeometry
  bool keeps_weights = false;  ///< in L2, though only one tile reads them
  std::size_t shared_bytes = 0;
  double cycles = 0;  ///< an estimate

  constexpr bool is_wide() const { return token_stages > 0; }

  constexpr int slice_blocks(std::int64_t k, int block_k) const {
    const std::int64_t blocks = std::max<std::int64_t>(1, ceil_div(k, block_k));
    return static_cast<int>(round_up(ceil_div(blocks, slices), splits));
  }

  constexpr int tile_cols(const GemmProblem& gemm) const {
    return tile_rows / (gemm.gated ? 2 : 1);
  }
};

}  // namespace tilewright
