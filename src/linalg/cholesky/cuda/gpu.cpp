// Chooses a kernel, and shares out a batch whose workspace would be too large.
#include <algorithm>

#include "linalg/cholesky/cuda/kernels.hpp"
#include "linalg/cholesky/kernels.hpp"
#include "linalg/operands.hpp"

namespace tilewright::ops::gpu_cholesky {
namespace {

using namespace gpu::cholesky;

// Scratch memory may exceed the size of the input by this much.
constexpr std::int64_t kSpareBytes = 48 << 20;

// Between launches the chain of diagonal tiles stands still, so panels pay only where there is so
// much arithmetic that L2 bounds a single launch. Both are in tiles.
constexpr int kWidestPanel = 32;
constexpr std::int64_t kMostTilesInOneLaunch = 128 * 128;

struct TiledPlan {
  int side;
  std::int64_t chunk;  // the matrices that share a workspace
  int widest_panel;
  KernelInfo kernel;
};

TiledPlan plan_tiles(DType dtype, std::int64_t count, int n, const Target& target) {
  const int side = ceil_div(n, kTile);
  const std::int64_t each =
      with_real_type(dtype, [&]<class T>(T) { return Workspace<T>::bytes(1, side); });
  const std::int64_t budget = count * n * n * size_of(dtype) + kSpareBytes;
  const std::int64_t chunk =
      ceil_div(count, ceil_div(count, std::max<std::int64_t>(budget / each, 1)));
  if (dtype == DType::Float64 && target.has_fp64_mma()) {
    return {side, chunk, side, {"cholesky_tiled_mma", Tier::Sm80, KernelType::FP64_MMA}};
  }
  if (dtype != DType::Float32 || !target.allows(Tier::Sm80)) {
    return {side, chunk, side, {"cholesky_tiled", Tier::Simt, linalg::fma_type(dtype)}};
  }
  if (target.allows(Tier::Sm90) && side > 2 * kWidestPanel &&
      count * side * side > kMostTilesInOneLaunch) {
    return {side, chunk, kWidestPanel, {"cholesky_panels", Tier::Sm90, KernelType::FP16_MMA}};
  }
  return {side, chunk, side, {"cholesky_tiled_mma", Tier::Sm80, KernelType::FP16_MMA}};
}

// Halving leaves most of the arithmetic to a few large products.
template <class T>
void factor_columns(const Call& call, const TiledPlan& plan, const Batch<T>& batch,
                    const Workspace<T>& workspace, Columns columns) {
#ifdef TILEWRIGHT_WITH_SM90
  if constexpr (std::is_same_v<T, float>) {
    if (columns.count() > plan.widest_panel) {
      const Columns left{columns.first, columns.first + round_up(columns.count() / 2, 2)};
      factor_columns(call, plan, batch, workspace, left);
      sum_products(workspace, static_cast<int>(batch.count), left, columns.last,
                   call.target().sm_count, call.stream().handle);
      return factor_columns(call, plan, batch, workspace, {left.last, columns.last});
    }
  }
#endif
  factor_panel(batch, workspace, columns, plan.kernel.tier != Tier::Simt, call.stream().handle);
}

template <class T>
void factor_in_tiles(const Call& call, const TiledPlan& plan, const Batch<T>& batch) {
  call.record(plan.kernel);
  const Buffer scratch = call.scratch(Workspace<T>::bytes(plan.chunk, plan.side));
  for (std::int64_t first = 0; first < batch.count; first += plan.chunk) {
    const Batch<T> part{batch.a.from(first), batch.l.from(first), batch.info.from(first),
                        std::min(plan.chunk, batch.count - first), batch.n};
    const Workspace<T> workspace(scratch.data(), part.count, plan.side);
    prepare_tiles(part, workspace, call.stream().handle);
    factor_columns(call, plan, part, workspace, {0, plan.side});
  }
}

}  // namespace

void factor(const Call& call, const CholeskyProblem& problem) {
  with_real_type(problem.a.dtype, [&]<class T>(T) {
    const Batch<T> batch{Matrices<T>::of(&problem.a), Matrices<T>::of(&problem.l),
                         Matrices<int>::of(&problem.info), problem.a.shape[0],
                         static_cast<int>(problem.a.shape[1])};
    if (batch.n > kLargestSmall) {
      return factor_in_tiles(call, plan_tiles(problem.a.dtype, batch.count, batch.n, call.target()),
                             batch);
    }
    call.record("cholesky_warp", Tier::Simt, linalg::fma_type(problem.a.dtype));
    factor_small(batch, call.stream().handle);
  });
}

}  // namespace tilewright::ops::gpu_cholesky
