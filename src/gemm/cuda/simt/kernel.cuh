// The register-tiled FMA GEMM, for every dtype, stride and GPU.
#pragma once

#include "gemm/cuda/dispatch.cuh"
#include "gemm/cuda/kernels.hpp"
#include "gemm/cuda/operand_prefetch.cuh"
#include "gemm/cuda/simt/epilogue.cuh"
#include "gemm/cuda/simt/main_loops.cuh"
#include "gemm/cuda/simt/sliced_epilogue.cuh"

namespace tilewright::gpu::simt {

template <DType kDType, int kTileIndex>
struct Params {
  static constexpr FmaTile kTile = kFmaTiles[kTileIndex];

  OperandPrefetch prefetch;
  GemmProblem problem;
  DenseScheduler scheduler;
  std::conditional_t<kTile.is_async(), AsyncLoop<kTile>, RegisterLoop<ElementType<kDType>, kTile>>
      loop;
  StorePath store_path;
  bool keeps_sums;  ///< they are the results
  Divisor32 cluster_k;
};

// The straight-line update has kernels of its own, so that it has no say in which registers the
// others' main loops get: their speed depends on the banks.
template <DType kDType, int kTileIndex, bool kUpdates>
__global__ void __launch_bounds__(kFmaTiles[kTileIndex].threads(),
                                  kFmaTiles[kTileIndex].resident(kDType))
    gemm_kernel(const __grid_constant__ Params<kDType, kTileIndex> params) {
  constexpr FmaTile kTile = kFmaTiles[kTileIndex];
  using T = ElementType<kDType>;
  auto* const shared = reinterpret_cast<Wide<T>*>(ptx::dynamic_shared<std::byte, 16>());
  const GemmProblem& problem = params.problem;
  if constexpr (kTile.is_async()) params.prefetch.fetch(blockIdx.x * kTile.threads() + threadIdx.x);
  constexpr bool kClusters = ptx::kHasClusters && kTile.splits_k_in_cluster();
  auto item = static_cast<int>(blockIdx.x);
  const int rank = kClusters ? params.cluster_k.take_from(item) : 0;
  const WorkTile tile = params.scheduler.tile(item, rank);
  const TileWork work{tile, std::int64_t{tile.m} * kTile.m,
                      std::int64_t{tile.n} * (problem.gated ? kTile.n / 2 : kTile.n),
                      static_cast<int>(min(problem.k - std::int64_t{tile.first_block} * kTile.k,
                                           std::int64_t{tile.blocks} * kTile.k))};
  typename BlockMultiplier<Wide<T>, kTile>::Sums sums = {};
  params.loop.run(sums, problem, work, shared);
  const Position corner{tile.out_outer, tile.inner, work.first_row, work.first_col};
  if constexpr (kTile.slices == 1) {
    TileEpilogue<T, kTile, kUpdates>(problem, corner).finish(sums, params.store_path, shared);
  } else {
    SlicedEpilogue<T, kTile>(problem, corner, shared)
        .finish(sums, params.store_path, params.keeps_sums, rank,
                kClusters ? params.cluster_k.value() : 1);
  }
}

template <DType kDType, int kTileIndex>
void launch_tile(const GemmLaunch& request) {
  constexpr FmaTile kTile = kFmaTiles[kTileIndex];
  const GemmProblem& problem = request.problem;
  const GemmPlan& plan = request.plan;
  const DenseScheduler scheduler(problem, plan, kTile.k,
                                 request.target.sm_count * kTile.resident(kDType));
  const int ctas = scheduler.items() * plan.cluster_k;
  const Params<kDType, kTileIndex> params{
      OperandPrefetch(request, std::int64_t{ctas} * kTile.threads()),
      problem,
      scheduler,
      decltype(params.loop)(problem),
      store_path_of(problem),
      problem.steps() == EpilogueSteps::None && !is_half(problem.out_dtype),
      Divisor32(plan.cluster_k)};
  const LaunchShape shape{static_cast<unsigned>(ctas), kTile.threads(), plan.shared_bytes,
                          static_cast<unsigned>(plan.cluster_k)};
  if constexpr (kTile.slices == 1 && !is_half(kDType)) {
    if (params.store_path != StorePath::General &&
        !includes(EpilogueSteps::Bias, problem.steps())) {
      return launch<gemm_kernel<kDType, kTileIndex, true>>(shape, request.stream, params);
    }
  }
  launch<gemm_kernel<kDType, kTileIndex, false>>(shape, request.stream, params);
}

template <DType kDType>
void launch_tiled(const GemmLaunch& request) {
  with_constant<kFmaTiles.size()>(request.plan.tile, [&]<int kIndex>(Constant<kIndex>) {
    if constexpr (kFmaTiles[kIndex].fits(kDType)) launch_tile<kDType, kIndex>(request);
  });
}

}  // namespace tilewright::gpu::simt
