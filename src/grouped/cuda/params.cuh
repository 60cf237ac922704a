// What the grouped kernel is told, worked out once on the host.
#pragma once

#include <cuda.h>

#include <bit>

#include "device/launch.cuh"
#include "formats/swizzle.hpp"
#include "grouped/cuda/grouped.hpp"
#include "grouped/cuda/scheduler.cuh"
#include "grouped/plan/access.hpp"

namespace tilewright::gpu::grouped {

/// How one product is read.
struct LoadPlan {
  Access tokens;
  Access weights;
  Access scales;
  int length;  ///< of a row of the weights: its values if dense, or else the bytes of its codes
  int blocks;  ///< the k-blocks of a slice: a positive multiple of the splits
  int twin_blocks = 0;         ///< the same if the two slices are twins
  bool tma_weights = false;    ///< TMA can load the weights
  bool keeps_weights = false;  ///< see GroupedPlan
  bool tma_tokens = false;     ///< and the tokens too

  /// Of this CTA's slice.
  TW_DEVICE int first_block() const {
    return static_cast<int>(blockIdx.z * blocks + blockIdx.x * twin_blocks);
  }

  /// Whether the weights take the fast path.
  TW_HOST_DEVICE bool is_aligned() const {
    return weights == Access::Chunks && scales != Access::Elements;
  }
};

/// Which columns of the result a warp's two halves of 8 weight rows are (see RowHalf), and so how
/// the epilogue stores them.
enum class StorePath : std::uint8_t {
  Direct,        ///< as Interleaved, and straight from registers: a plain product
  DirectAdding,  ///< the same after a bias and a residual, in a wide tile
  DirectFloat,   ///< as Direct, in float32, as the sums of a slice are
  Interleaved,   ///< even and odd
  Stacked,       ///< the first 8 and the next, or the gate and up
};

/// One product's operands, for TMA.
struct TensorMaps {
  CUtensorMap halves[2];  ///< of the weights: see RowHalf
  CUtensorMap tokens;
};

struct Params {
  // What a CTA needs first lies together, since each constant-cache line of these is a miss.
  Tiling tiling;
  int log_splits;
  int stages;
  int stage_bytes;
  int token_stages;  ///< of a wide plan
  LoadPlan loads[2];
  StorePath store_paths[2];
  GroupedProblem problem;
  TensorMaps maps[2];
};

inline LoadPlan plan_loads(const GroupedProduct& product, const GroupedPlan& plan, int block_k) {
  const GemmProblem& gemm = product.gemm;
  const auto values = [&](const Matrix& matrix, const Scales& scales) {
    return access_of_values(gemm, matrix, scales);
  };
  const auto by_columns = [&](const Matrix& matrix) {
    return !plan.weight_format && is_half(gemm.dtype) &&
           access_of(matrix.transposed(), gemm.n, 2) == Access::Chunks;
  };
  const Matrix& lower = gemm.gated ? gemm.up : gemm.b;
  const Scales& lower_scales = gemm.gated ? product.up : product.b;
  const bool odd_token_scales =
      product.a.quantized() &&
      (access_of(product.a, gemm.k) == Access::Elements || !has_32_bit_pitch(product.a.blocks, 1));
  return {
      std::max(values(gemm.a, product.a), odd_token_scales ? Access::Words : Access::Chunks),
      by_columns(gemm.b) && by_columns(lower)
          ? Access::Columns
          : std::max(values(gemm.b, product.b), values(lower, lower_scales)),
      plan.weight_format ? std::max(access_of(product.b, gemm.k), access_of(lower_scales, gemm.k))
                         : Access::Chunks,
      static_cast<int>(plan.weight_format ? gemm.k / info_of(*plan.weight_format).codes_per_byte()
                                          : gemm.k),
      plan.slice_blocks(gemm.k, block_k),
      plan.has_twins ? plan.slice_blocks(gemm.k, block_k) : 0};
}

inline StorePath store_path_of(const GemmProblem& gemm, const LoadPlan& loads) {
  if (gemm.gated || loads.weights == Access::Columns) return StorePath::Stacked;
  if (gemm.steps() != EpilogueSteps::None || !is_half(gemm.dtype)) return StorePath::Interleaved;
  const Access access = access_of(gemm.out, gemm.n, size_of(gemm.out_dtype));
  if (gemm.out_dtype == DType::Float32 && access == Access::Chunks) return StorePath::DirectFloat;
  const bool direct = gemm.out_dtype == gemm.dtype && access != Access::Elements;
  return direct ? StorePath::Direct : StorePath::Interleaved;
}

inline Params make_params(const Launch& launch, GroupedGeometry geometry) {
  const GroupedPlan& plan = launch.plan;
  Params params{.tiling = {.tokens = static_cast<unsigned>(plan.tile_tokens),
                           .log_tokens = std::countr_zero(static_cast<unsigned>(plan.tile_tokens))},
                .log_splits = std::countr_zero(static_cast<unsigned>(plan.splits)),
                .stages = plan.stages,
                .stage_bytes = geometry.stage_bytes(plan.splits * plan.tile_tokens),
                .token_stages = plan.token_stages,

                .problem = launch.problem};
  for (int i = 0; i < launch.problem.product_count; ++i) {
    const GroupedProduct& product = launch.problem.products[i];
    const GemmProblem& gemm = product.gemm;
    params.loads[i] = plan_loads(product, plan, geometry.block_k());
    params.loads[i].keeps_weights = plan.keeps_weights;
    params.store_paths[i] = store_path_of(gemm, params.loads[i]);
    if (plan.is_wide() && gemm.steps() != EpilogueSteps::None && adds_pairs(gemm)) {
      params.store_paths[i] = StorePath::DirectAdding;
    }
    params.tiling.cols[i] = plan.tile_cols(gemm);
    params.tiling.column_tiles += static_cast<int>(ceil_div(gemm.n, params.tiling.cols[i]));
    if (i == 0) params.tiling.first_tiles = params.tiling.column_tiles;
  }
  return params;
}

/// In the grid, x is a CTA's rank in its cluster, y its place in each round of tiles, and z its
/// slice of k, unless the slices are twins.
inline LaunchShape shape_of(const Launch& launch, const Params& params) {
  const GroupedPlan& plan = launch.plan;
  const Groups& groups = launch.problem.groups;
  const unsigned cluster = plan.is_wide() || plan.has_twins ? 2 : 1;
  const unsigned slices = plan.has_twins ? 1 : plan.slices;
  const auto capped = [&](std::int64_t count) {
    return std::min<std::int64_t>(count, launch.target.sm_count / cluster / slices);
  };
  const std::int64_t down = groups.count * ceil_div(groups.max_rows, plan.tile_tokens);
  return {dim3(cluster, capped(capped(down) * params.tiling.column_tiles), slices),
          dim3(plan.is_wide() ? WideGeometry::kThreads : GroupedGeometry::kThreads),
          plan.shared_bytes, cluster};
}

/// What a consumer warpgroup, and the producer warp that feeds it, do of each tile. The four
/// warpgroups are row_blocks() x splits(): a block of 64 weight rows, and a share of the k-blocks.
struct Role {
  int warpgroup;
  int log_splits;

  TW_DEVICE int splits() const { return 1 << log_splits; }
  TW_DEVICE int split() const { return warpgroup & (splits() - 1); }
  TW_DEVICE int row_blocks() const { return GroupedGeometry::kWarpgroups >> log_splits; }
  TW_DEVICE int row_block() const { return warpgroup >> log_splits; }

  /// Its first column of the result. A gated product's 64 rows make only 32.
  TW_DEVICE int first_col(const Tile& tile, bool gated) const {
    return tile.first_col + row_block() * (GroupedGeometry::kRows >> int{gated});
  }
};

}  // namespace tilewright::gpu::grouped
