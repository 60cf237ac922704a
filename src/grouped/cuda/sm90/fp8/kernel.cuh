// FP8 x FP8 for groups of rows, from the parts of Hopper's dense GEMM: a persistent CTA in which
// one warp loads codes by TMA, another copies their scales, and two warpgroups multiply.
//
// FP8 tensor cores keep few bits as they accumulate. So a consumer sums each 128 of K from zero,
// and promotes that to its float32 sums with an FMA, which also applies the block's scales.
// Meanwhile the other consumer has the tensor cores.
#pragma once

#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/wgmma_fp8.cuh"
#include "gemm/cuda/sm90/epilogue.cuh"
#include "gemm/cuda/sm90/pipeline.cuh"
#include "grouped/cuda/sm90/fp8/launch.hpp"
#include "grouped/cuda/sm90/fp8/scheduler.cuh"

namespace tilewright::gpu::fp8_mma {

/// TMA is slow to fill rows past a matrix's end, so the last tokens come in short boxes.
inline constexpr int kLongBox = sm90::kWgmmaM, kShortBox = 16;

/// A tile's weights are two halves: gate and up, or else neighbouring rows of one matrix.
struct WeightHalf {
  CUtensorMap map;
  Scales scales;
  Matrix col_scales;  ///< the same as a row, if each column of the result has one
  int first_col;      ///< in a tile of the result
  bool has_bank;
};

struct Params {
  CUtensorMap tokens[2];  ///< in long boxes and in short ones
  WeightHalf halves[2];
  sm90::Output output;
  GemmProblem gemm;  ///< with all the rows of the result as its m
  Scales token_scales;
  Groups groups;
  Tiling tiling;
  int tile_cols;  ///< of the result
  int blocks;
  int blocks_per_split;
  int cluster;
  bool weights_are_read_once;
  bool stores_directly;  ///< in straight-line code
};

/// The scales of one k-block of a tile.
struct StageScales {
  float2 token_pairs[64];  ///< a consumer's lane has rows r and r + 8
  float2 halves;           ///< 1 where the weights have a scale for each row
};

/// A warp's boxes. TMA would store past the end of a group, so its last rows take plain stores.
template <int kBoxes>
struct GroupBoxes {
  sm90::WarpBoxes<kBoxes>& boxes;
  const Params& params;
  int row_end;

  TW_DEVICE bool suits_tma(int row) const {
    return params.output.by_tma && (row + kBoxRows <= row_end || row_end == params.gemm.m);
  }

  TW_DEVICE std::byte* next() const { return boxes.next(); }

  TW_DEVICE void store(const std::byte* box, const Corner& at, int cols, int result) const {
    if (suits_tma(at.row)) return boxes.store_by_tma(box, at, result);
    const GemmProblem& gemm = params.gemm;
    const int inside = min(cols, static_cast<int>(gemm.n) - at.col);
    const auto store_as = [&]<class Word>(Word) {
      detail::store_words<Word>(box, gemm.out, at, row_end - at.row, inside, params.output.order);
    };
    __syncwarp();
    gemm.out_dtype == DType::Float32 ? store_as(std::uint32_t{}) : store_as(std::uint16_t{});
    __syncwarp();
  }
};

template <class T, int kTileIndex>
class Cta {
 public:
  static constexpr WgmmaTile kTile = kFp8Tiles[kTileIndex];
  static constexpr int kSharedBytes = kTile.shared_bytes() + kTile.stages() * sizeof(StageScales);
  static_assert(kSharedBytes <= WgmmaTile::kSharedLimit);

  TW_DEVICE Cta(const Params& params, std::byte* shared)
      : params_(params),
        shared_(shared),
        stages_(__shfl_sync(~0U, ptx::shared_address(shared), 0)),
        pipeline_(stages_ + kBarriersAt, params.cluster),
        scheduler_(params.groups, params.tiling) {}

  TW_DEVICE void start() const {
    if (threadIdx.x == 0) {
      // Each lane that copies scales arrives twice: at once, and when its copies have landed.
      pipeline_.init(1 + 2 * 32, 4 * kTile.consumers);
      ptx::fence_barrier_init();
      ptx::prefetch_map(params_.tokens[0]);
      for (const WeightHalf& half : params_.halves) ptx::prefetch_map(half.map);
    }
    if (threadIdx.x < kTile.stages()) scales_of(threadIdx.x).halves = {1, 1};
    __syncthreads();
    if (params_.cluster > 1) ptx::sync_cluster();
    wait_for_previous_kernel();
  }

  TW_DEVICE void load_codes() {
    for (Tile tile; (tile = scheduler_.next()).row_end > 0;) {
      if (ptx::elect_one()) load_tile(tile);
      __syncwarp();
    }
    if (ptx::elect_one()) pipeline_.drain();
  }

  TW_DEVICE void copy_scales() {
    for (Tile tile; (tile = scheduler_.next()).row_end > 0;) copy_scales(tile);
    ptx::commit_copies();
    ptx::wait_copies<0>(0);
  }

  /// `warp` counts from the first consumer's first.
  TW_DEVICE void consume(int warp) {
    sm90::WarpBoxes<kTile.boxes> boxes(shared_ + kBoxesAt + warp * kTile.boxes * kBoxBytes,
                                       params_.gemm, params_.output);
    const int first_row = warp / 4 * sm90::kWgmmaM;
    for (Tile tile; (tile = scheduler_.next()).row_end > 0;) {
      if (tile.row + first_row >= tile.row_end) {
        pass_over(tile);
        continue;
      }
      const Corner corner{tile.split, 0, tile.row + warp * kBoxRows,
                          tile.across * params_.tile_cols};
      prefetch_c<T, 1, kN>(params_.gemm, corner, sm90::kWgmmaM);
      float sums[1][kValues] = {};
      multiply(sums[0], tile, warp);
      if (corner.row < tile.row_end) finish(sums, tile, corner, {boxes, params_, tile.row_end});
      __syncwarp();  // or the compiler would not keep the descriptors in uniform registers
    }
    boxes.drain();
  }

 private:
  static constexpr int kM = kTile.m, kN = kTile.n, kValues = kN / 2;
  static constexpr int kStageBytes = kTile.stage_bytes(), kBoxesAt = kTile.stages() * kStageBytes;
  static constexpr int kBarriersAt = kBoxesAt + kTile.box_bytes();
  /// Of one product. Registers have no room for the widest tile's sums twice over.
  static constexpr int kPartValues = std::min(kValues, 64);

  TW_DEVICE StageScales& scales_of(int stage) const {
    return reinterpret_cast<StageScales*>(shared_ + kTile.shared_bytes())[stage];
  }

  TW_DEVICE int first_block(const Tile& tile) const {
    return tile.split * params_.blocks_per_split;
  }
  TW_DEVICE int end_block(const Tile& tile) const {
    return min(first_block(tile) + params_.blocks_per_split, params_.blocks);
  }

  // In a cluster, each CTA loads one half of the weights for both.
  TW_DEVICE void load_tile(const Tile& tile) {
    const int rows = round_up(max(0, min(tile.row_end - tile.row, kM)), kShortBox);
    const std::uint64_t policy = ptx::box_policy(params_.weights_are_read_once);
#pragma unroll 1
    for (int block = first_block(tile); block < end_block(tile); ++block, pipeline_.advance()) {
      const ptx::Barrier full = pipeline_.begin_fill((rows + kN) * kSwizzleBytes);
      const std::uint32_t stage = stages_ + pipeline_.stage() * kStageBytes;
      const int k = block * kFp8BlockK / 2;  // the maps count pairs of codes
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const WeightHalf& half = params_.halves[h];
        const std::uint32_t to = stage + (kM + h * kN / 2) * kSwizzleBytes;
        const ptx::BoxOrigin at{k, tile.across * params_.tile_cols + half.first_col, 0,
                                half.has_bank ? tile.matrix : 0};
        if (params_.cluster == 1) {
          ptx::load_box(to, half.map, at, full, policy);
        } else if (h == ptx::rank_in_cluster()) {
          ptx::multicast_box(to, half.map, at, full, policy, 0b11);
        }
      }
#pragma unroll 1
      for (int row = 0; row < rows;) {
        const bool is_short = rows - row < kLongBox;
        ptx::load_box(stage + row * kSwizzleBytes, params_.tokens[is_short], {k, tile.row + row},
                      full, ptx::box_policy(false));
        row += is_short ? kShortBox : kLongBox;
      }
    }
  }

  TW_DEVICE void copy_scales(const Tile& tile) {
    const int lane = lane_index(), first = first_block(tile);
    const Matrix& tokens = params_.token_scales.blocks;
    const float* of_token = element_at<const float>(tokens, {0, 0, tile.row + lane, first});
    const int slot = lane / 16 * 16 + lane % 8 * 2 + lane / 8 % 2,
              rows_left = tile.row_end - tile.row - lane;

    const WeightHalf& half = params_.halves[lane % 2];
    const int col = tile.across * params_.tile_cols + half.first_col;
    const bool copies_half = lane < 2 && half.scales.log_rows != 0 && col < params_.gemm.n;
    const float* of_half =
        element_at<const float>(half.scales.blocks, {tile.matrix, 0, col / kFp8BlockK, first});
#pragma unroll 1
    for (int block = first; block < end_block(tile); ++block, pipeline_.advance()) {
      const ptx::Barrier full = pipeline_.begin_fill(0);
      StageScales& scales = scales_of(pipeline_.stage());
#pragma unroll
      for (int row = 0; row < kM; row += 32) {
        ptx::copy_whole_async<4>(ptx::shared_address(scales.token_pairs) + 4 * (row + slot),
                                 of_token + row * tokens.row_stride, row < rows_left);
      }
      if (copies_half)
        ptx::copy_whole_async<4>(ptx::shared_address(&scales.halves) + 4 * lane, of_half, true);
      ptx::arrive_after_copies(full.address);
      of_token += tokens.col_stride;
      of_half += half.scales.blocks.col_stride;
    }
  }

  // For a consumer that has no tokens.
  TW_DEVICE void pass_over(const Tile& tile) {
#pragma unroll 1
    for (int block = first_block(tile); block < end_block(tile); ++block) {
      pipeline_.wait_full();
      pipeline_.advance();
      pipeline_.release_previous();
    }
  }

  TW_DEVICE void multiply(float (&sums)[kValues], const Tile& tile, int warp) {
    const std::uint64_t tokens =
        ptx::operand_descriptor(stages_ + warp / 4 * sm90::kWgmmaM * kSwizzleBytes);
    const std::uint64_t weights = ptx::operand_descriptor(stages_ + kM * kSwizzleBytes);
    const int pair = warp * 8 + lane_index() / 4;
    int left = end_block(tile) - first_block(tile);
#pragma unroll 1
    do {
      const int stage = pipeline_.stage() * (kStageBytes / 16);  // as descriptors count
      pipeline_.wait_full();
      const float2 rows = scales_of(pipeline_.stage()).token_pairs[pair];
      const float2 halves = scales_of(pipeline_.stage()).halves;
      pipeline_.advance();
#pragma unroll
      for (int first = 0; first < kValues; first += kPartValues) {
        float part[1][kPartValues];
        ptx::wgmma_fence();
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          ptx::wgmma_fp8(part[0], tokens + stage + 2 * step,
                         weights + stage + 2 * first * kSwizzleBytes / 16 + 2 * step, step > 0);
        }
        ptx::wgmma_commit();
        ptx::wgmma_wait<0>();
        ptx::pin_registers(part);
        if (first + kPartValues == kValues) pipeline_.release_previous();
#pragma unroll
        for (int i = 0; i < kPartValues; ++i) {
          const float factor =
              (first + i < kValues / 2 ? halves.x : halves.y) * (i / 2 % 2 == 0 ? rows.x : rows.y);
          sums[first + i] = fmaf(factor, part[0][i], sums[first + i]);
        }
      }
    } while (--left > 0);
  }

  TW_DEVICE void finish(float (&sums)[1][kValues], const Tile& tile, const Corner& corner,
                        GroupBoxes<kTile.boxes> boxes) const {
    const GemmProblem& gemm = params_.gemm;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const WeightHalf& half = params_.halves[h];
      float* const own = sums[0] + h * kValues / 2;
      const float global =
          params_.token_scales.global(tile.matrix) * half.scales.global(tile.matrix);
      if (half.scales.log_rows == 0) {
        detail::gather<float, kValues / 2, 1>(
            gemm, half.col_scales, {tile.matrix, 0, 0, corner.col + half.first_col},
            [&](int index, float scale) { own[index] *= scale, own[index + 2] *= scale; });
      }
      if (global != 1) {
#pragma unroll
        for (int i = 0; i < kValues / 2; ++i) own[i] *= global;
      }
    }
    if (gemm.epilogue.bias.data != nullptr) {
      detail::gather<T, kValues, 1>(gemm, gemm.epilogue.bias, corner, [&](int index, float bias) {
        sums[0][index] += bias, sums[0][index + 2] += bias;
      });
    }
    if (params_.stores_directly && boxes.suits_tma(corner.row)) {
#pragma unroll
      for (int first = 0; first < kValues; first += kPartValues) {
        if (gemm.epilogue.c.data == nullptr) break;
        detail::gather<T, kPartValues, 2>(
            gemm, gemm.epilogue.c, {0, 0, corner.row, corner.col + 2 * first},
            [&](int index, float c) {
              sums[0][first + index] += gemm.epilogue.beta.as<float>() * c;
            });
      }
      return sm90::store_directly<T, Activation::None>(sums, corner, static_cast<int>(gemm.n),
                                                       boxes.boxes);
    }
    // Boxes that took plain stores have no group of their own for TMA's count.
    if (!boxes.suits_tma(corner.row)) boxes.boxes.drain();
    finish_fragments<T>(gemm, sums, corner, sm90::kWgmmaM, boxes);
  }

  const Params& params_;
  std::byte* shared_;
  std::uint32_t stages_;
  sm90::Pipeline<kTile.stages()> pipeline_;
  Scheduler scheduler_;
};

template <class T, int kTileIndex>
__global__ void __launch_bounds__(kFp8Tiles[kTileIndex].threads(), 1)
    fp8_product_kernel(const __grid_constant__ Params params) {
  Cta<T, kTileIndex> cta(params, ptx::swizzled_shared);
  cta.start();
  // The shuffle tells the compiler that a warp branches as one.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
  if (warp < 4) {
    ptx::shrink_registers<40>();
    if (warp == 0) cta.load_codes();
    if (warp == 1) cta.copy_scales();
  } else {
    ptx::grow_registers<232>();
    cta.consume(warp - 4);
  }
}

inline Params make_params(const Launch& launch) {
  const auto& [product, groups, plan, target, stream] = launch;
  const WgmmaTile& tile = kFp8Tiles[plan.tile];
  Params params{.gemm = product.gemm, .token_scales = product.a, .groups = groups};
  GemmProblem& gemm = params.gemm;
  gemm.m = groups.capacity;
  params.tile_cols = gemm.gated ? tile.n / 2 : tile.n;
  params.tiling = {static_cast<unsigned>(tile.m), static_cast<unsigned>(tile.m * plan.cluster),
                   static_cast<unsigned>(ceil_div(gemm.n, params.tile_cols)),
                   static_cast<unsigned>(plan.splits)};
  params.blocks = static_cast<int>(ceil_div(gemm.k, kFp8BlockK));
  params.blocks_per_split = plan.splits > 1 ? plan.blocks_per_split : params.blocks;
  params.cluster = plan.cluster;
  params.weights_are_read_once = product.gemm.m <= groups.count * params.tiling.cluster_rows;

  const auto map = [&](const Matrix& codes, std::int64_t rows, std::int64_t bank, int box_rows) {
    const Matrix pairs{codes.data, codes.row_stride / 2, 1, codes.outer_stride / 2};
    return sm90::make_tensor_map(pairs, sm90::MapElement::Bits16, rows, gemm.k / 2, bank, 1,
                                 box_rows);
  };
  for (int i = 0; i < 2; ++i) {
    params.tokens[i] = map(gemm.a, gemm.m, 1, i == 0 ? kLongBox : kShortBox);
    const bool is_up = gemm.gated && i == 1;
    const Matrix& codes = is_up ? gemm.up : gemm.b;
    const Scales& scales = is_up ? product.up : product.b;
    params.halves[i] = {map(codes, gemm.n, groups.matrices, tile.n / 2), scales,
                        scales.blocks.transposed(), gemm.gated ? 0 : i * tile.n / 2,
                        codes.outer_stride != 0};
  }
  const GemmPlan stores{.tile_n = tile.n, .splits = plan.splits};
  params.output = sm90::make_output({gemm, stores, target, stream});
  params.stores_directly = params.output.by_tma && gemm.out_dtype == gemm.dtype &&
                           includes(EpilogueSteps::Bias | EpilogueSteps::AddC, gemm.steps());
  return params;
}

template <DType kDType>
void launch_product(const Launch& request) {
  using T = std::conditional_t<kDType == DType::Float16, Half, BFloat16>;
  const Params params = make_params(request);
  const Tiling& tiling = params.tiling;
  const Groups& groups = request.groups;
  const std::int64_t tile_rows =
      std::min(groups.count * ceil_div(groups.max_rows, tiling.cluster_rows),
               groups.count + groups.capacity / tiling.cluster_rows);
  const auto clusters = static_cast<unsigned>(std::min<std::int64_t>(
      tile_rows * tiling.across * tiling.splits, request.target.clusters_at_once(params.cluster)));
  with_constant<kFp8Tiles.size()>(request.plan.tile, [&]<int kIndex>(Constant<kIndex>) {
    constexpr WgmmaTile kTile = kFp8Tiles[kIndex];
    const auto cluster = static_cast<unsigned>(params.cluster);
    launch<fp8_product_kernel<T, kIndex>>(
        {clusters * cluster, kTile.threads(), Cta<T, kIndex>::kSharedBytes, cluster},
        request.stream, params);
  });
}

}  // namespace tilewright::gpu::fp8_mma
