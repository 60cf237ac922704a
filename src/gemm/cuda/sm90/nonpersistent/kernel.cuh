// Hopper's non-persistent kernel, for products that are over in a few microseconds, or that read
// just once a large operand which TMA cannot. It is a CTA per tile, with no warp specialisation and
// no tensor maps to fetch, and it reads operands where they lie. Only a small operand beside a
// large misaligned one may be staged first.
#pragma once

#include "device/launch.cuh"
#include "device/ptx/shared.cuh"
#include "device/ptx/tma.cuh"
#include "gemm/cuda/kernels.hpp"
#include "gemm/cuda/operand_prefetch.cuh"
#include "gemm/cuda/scheduler.cuh"
#include "gemm/cuda/sm90/cluster_reduction.cuh"
#include "gemm/cuda/sm90/main_loop.cuh"
#include "gemm/cuda/sm90/nonpersistent/loader.cuh"
#include "gemm/cuda/sm90/nonpersistent/sector_store.cuh"
#include "gemm/cuda/sm90/nonpersistent/tf32_loader.cuh"

namespace tilewright::gpu::sm90::nonpersistent {

/// A small plain product reads only the start of this, and so few cache lines of the constant
/// cache.
struct Params {
  OperandPrefetch prefetch;
  Operand a;
  Operand b;
  int k;
  int blocks_per_cta;
  int longer_ctas;  ///< the first few take one more block
  int stage_bytes;
  int reduction_buffer;  ///< its place in shared memory
  int reduction_barrier;
  int cluster;
  bool batched;
  bool stores_from_registers;
  bool stores_sectors;
  bool starts_from_bias;
  StoreOrder order;
  RegisterStore register_store;
  Divisor32 tiles_m;
  Divisor32 inner_batch;
  GemmProblem problem;
};

/// The grid's x is the part of K, y the tile's column, and z its row and its matrix.
template <Arithmetic kArithmetic, int kTileIndex>
class Cta {
 public:
  TW_DEVICE Cta(const Params& params, std::byte* shared)
      : params_(params),
        shared_(shared),
        stages_(ptx::shared_address(shared)),
        warp_(__shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0)),
        tile_{0, 0, static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.y) * kN},
        a_(params.a.data),
        b_(params.b.data) {
    if (params.batched) {
      const GemmProblem& problem = params.problem;
      tile_.outer = tile_.row;
      tile_.row = params.tiles_m.take_from(tile_.outer);
      tile_.inner = params.inner_batch.take_from(tile_.outer);
      a_ += sizeof(T) * problem.a.offset(tile_.outer, tile_.inner, 0, 0);
      b_ += sizeof(T) * problem.b.offset(tile_.outer, tile_.inner, 0, 0);
      tile_.outer += ptx::cluster_index() * static_cast<int>(problem.outer_batch);
    }
    tile_.row *= kM;
  }

  TW_DEVICE void run() const {
    const GemmProblem& problem = params_.problem;
    const Corner corner = corner_of(warp_, 0);
    const ClusterReduction<kWarps, kCols / 8> cluster(stages_ + params_.reduction_buffer,
                                                      {stages_ + params_.reduction_barrier},
                                                      params_.cluster, warp_);
    Sums sums = {};
    multiply(sums, [&] {
      if (params_.cluster > 1) {
        if (threadIdx.x == 0) cluster.init();
        ptx::fence_barrier_init();
        ptx::arrive_in_cluster();
      }
      if (params_.starts_from_bias) start_from_bias<T>(problem, sums, corner, 0);
    });

    if (params_.stores_from_registers) {
      std::byte* out = params_.register_store.template matrix<T>(problem, corner);
#pragma unroll
      for (int index = 0; index < kCols / 8; ++index) {
        params_.register_store.template store<T>(out, corner_of(warp_, index),
                                                 fragment_of(sums[0], index));
      }
    } else if (params_.cluster > 1) {
      ptx::wait_for_cluster();
      if (params_.reduction_buffer == 0) ptx::sync_cluster();  // it takes the stages' place
      cluster.add_up(sums[0], [&](int warp, int index, float4 fragment) {
        params_.register_store.template finish<T>(problem, corner_of(warp, index), fragment);
      });
    } else if (params_.stores_sectors) {
      const SectorStore<T, kM, kN> results(shared_, problem, tile_);
      __syncthreads();  // they take the stages' place
      results.put(sums[0], corner.row - tile_.row, corner.col - tile_.col);
      __syncthreads();
      results.send();
    } else {
      __syncthreads();  // the boxes take the stages' place
      WarpBox box{shared_ + warp_ * kBoxBytes, problem, params_.order};
      finish_fragments<T>(problem, sums, corner, 0, box);
    }
  }

 private:
  using T = ElementOf<kArithmetic>;
  static constexpr NonPersistentTile kTile = kNonPersistentTiles[kTileIndex];
  static constexpr int kM = kTile.m, kN = kTile.n, kCols = kTile.group_cols();
  static constexpr int kStages = kTile.stages_for(kArithmetic);
  static constexpr int kWarps = NonPersistentTile::kThreads / 32;
  static constexpr int kBlockK = kSwizzleBytes / sizeof(T);
  static constexpr bool kIsTf32 = kArithmetic == Arithmetic::Tf32;
  /// Blocks in flight. TF32 has left its stage by the time that it is multiplied.
  static constexpr int kAhead = kIsTf32 ? kStages : kStages - 1;
  template <int kRows>
  using Loader = std::conditional_t<kIsTf32, Tf32Loader<kRows>, SideLoader<kRows>>;
  using Sums = float[1][kCols / 2];

  TW_DEVICE Corner corner_of(unsigned warp, int fragment) const {
    return {tile_.outer, tile_.inner, tile_.row + static_cast<int>(warp * kBoxRows % kM),
            tile_.col + static_cast<int>(warp * kBoxRows / kM * kCols) + 8 * fragment};
  }

  // Of this warpgroup, in stage 0 or in TF32's tile.
  TW_DEVICE Operands operands() const {
    const int row = kCols == kN ? warp_ / 4 * 64 : 0, col = kCols == kN ? 0 : warp_ / 4 * kCols;
    const bool within_smem_row =
        !kIsTf32 && params_.b.major == Major::MN && kCols < kSwizzleElements;
    return {ptx::operand_descriptor(stages_ + row * kSwizzleBytes),
            ptx::operand_descriptor(stages_ + kM * kSwizzleBytes +
                                    col * (within_smem_row ? 2 : kSwizzleBytes))};
  }

  // `meanwhile()` is called while the first blocks are in flight.
  template <class Callback>
  TW_DEVICE void multiply(Sums& sums, Callback&& meanwhile) const {
    const int part = static_cast<int>(blockIdx.x);
    const int first_block = part * params_.blocks_per_cta + min(part, params_.longer_ctas);
    int k_left = min(params_.k - first_block * kBlockK,
                     (params_.blocks_per_cta + (part < params_.longer_ctas)) * kBlockK);
    Loader<kM> a(params_.a, {a_, tile_.row, first_block, k_left}, stages_, 0);
    Loader<kN> b(params_.b, {b_, tile_.col, first_block, k_left}, stages_, kM * kSwizzleBytes);
    const auto fill = [&](int stage, int blocks_ahead) {
      // Whole chunks take a third of the instructions. They will do until 16 bytes from the end.
      const int k_from_there = k_left - blocks_ahead * kBlockK;
      if (k_from_there >= kBlockK + 16 / int{sizeof(T)}) {
        a.load_interior(stage);
        b.load_interior(stage);
      } else if (k_from_there > 0) {
        a.load_ragged(stage);
        b.load_ragged(stage);
      }
      ptx::commit_copies();
    };

    wait_for_previous_kernel();
#pragma unroll 1
    for (int block = 0; block < kAhead; ++block) fill(block * params_.stage_bytes, block);
    meanwhile();

    const Operands first = operands();
    const int last = (kStages - 1) * params_.stage_bytes;
    int stage = 0, previous = last;
#pragma unroll 1
    do {
      if constexpr (kIsTf32) {
        ptx::wait_copies<kAhead - 1>(kAhead - 1);
        __syncthreads();
        a.realign(stage);
        b.realign(stage);
      } else {
        a.load_tail();
        b.load_tail();
        ptx::wait_copies<kAhead - 1>(kAhead - 1);
        a.realign(stage, k_left);
        b.realign(stage, k_left);
      }
      ptx::fence_async_proxy();
      __syncthreads();
      ptx::pin_registers(sums);
      const unsigned offset = kIsTf32 ? 0 : stage / 16U;
      with_majors<!kIsTf32, !kIsTf32>(params_.a.major, params_.b.major, [&]<class Layout>(Layout) {
        multiply_stage<kArithmetic, Layout>(sums, {first.a + offset, first.b + offset}, true);
      });
      fill(kIsTf32 ? stage : previous, kAhead);
      previous = stage;
      stage = stage == last ? 0 : stage + params_.stage_bytes;
      ptx::wgmma_wait<0>();
      ptx::pin_registers(sums);
    } while ((k_left -= kBlockK) > 0);
  }

  const Params& params_;
  std::byte* shared_;
  std::uint32_t stages_;
  int warp_;
  Corner tile_;
  const std::byte* a_;  ///< this CTA's matrices
  const std::byte* b_;
};

template <Arithmetic kArithmetic, int kTileIndex>
__global__ void __launch_bounds__(NonPersistentTile::kThreads,
                                  kNonPersistentTiles[kTileIndex].resident)
    gemm_kernel(const __grid_constant__ Params params) {
  const unsigned cta = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  params.prefetch.fetch(cta * NonPersistentTile::kThreads + threadIdx.x);
  Cta<kArithmetic, kTileIndex>(params, ptx::swizzled_shared).run();
}

inline Params make_params(const GemmLaunch& launch, dim3 grid) {
  const GemmProblem& problem = launch.problem;
  const GemmPlan& plan = launch.plan;
  const NonPersistentLayout layout(plan);
  const RegisterStore register_store(launch);
  const int blocks = static_cast<int>(ceil_div(problem.k * size_of(problem.dtype), kSwizzleBytes));
  const int parts = plan.splits * plan.cluster_k;
  return {
      OperandPrefetch(launch, std::int64_t{NonPersistentTile::kThreads} * grid.x * grid.y * grid.z),
      make_operand(problem, problem.a, problem.m, plan.a.major, layout.a_aside),
      make_operand(problem, problem.b, problem.n, plan.b.major, layout.b_aside),
      static_cast<int>(problem.k),
      blocks / parts,
      blocks % parts,
      layout.stage_bytes,
      layout.reduction_buffer,
      layout.reduction_barrier,
      plan.cluster_k,
      problem.batch() > 1 || plan.splits > 1,
      plan.stores_from_registers && register_store.is_plain(),
      can_store_sectors(problem),
      problem.epilogue.bias.data != nullptr && plan.cluster_k == 1,
      store_order(problem),
      register_store,
      Divisor32(ceil_div(problem.m, plan.tile_m)),
      Divisor32(problem.inner_batch),
      problem};
}

}  // namespace tilewright::gpu::sm90::nonpersistent

namespace tilewright::gpu::sm90 {

template <Arithmetic kArithmetic>
void launch_nonpersistent(const GemmLaunch& request) {
  const GemmPlan& plan = request.plan;
  const dim3 grid(plan.splits * plan.cluster_k, ceil_div(request.problem.n, plan.tile_n),
                  ceil_div(request.problem.m, plan.tile_m) * request.problem.batch());
  const nonpersistent::Params params = nonpersistent::make_params(request, grid);
  // Under dependent launch, CTAs crowd into the first SMs to fall idle. Long ones lose by that.
  constexpr int kManyBlocks = 12;
  const LaunchShape shape{.grid = grid,
                          .block = NonPersistentTile::kThreads,
                          .shared_bytes = plan.shared_bytes,
                          .cluster = static_cast<unsigned>(plan.cluster_k),
                          .overlaps_previous = params.blocks_per_cta < kManyBlocks};
  with_constant<kNonPersistentTiles.size()>(plan.tile, [&]<int kIndex>(Constant<kIndex>) {
    launch<nonpersistent::gemm_kernel<kArithmetic, kIndex>>(shape, request.stream, params);
  });
}

}  // namespace tilewright::gpu::sm90
