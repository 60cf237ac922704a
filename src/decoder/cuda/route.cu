// The router of a layer of experts. A warp has one token.
#include "decoder/cuda/kernels.hpp"
#include "decoder/cuda/route.cuh"
#include "device/launch.cuh"

namespace tilewright::gpu {
namespace {

constexpr int kWarps = 4;

template <int kPerLane>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    route_kernel(const __grid_constant__ RouteProblem problem) {
  const int lane = threadIdx.x;
  const std::int64_t token = blockIdx.x * kWarps + threadIdx.y;
  wait_for_previous_kernel();
  if (token >= problem.tokens) return;
  const Route route = route_token<kPerLane>(problem, token, lane);
  const float share = share_of(route, problem, token, lane);
  if (lane >= problem.top_k) return;
  problem.ids[token * problem.top_k + lane] = route.expert;
  problem.shares[token * problem.top_k + lane] = share;
}

}  // namespace

void run(const RouteProblem& problem, void* stream) {
  const LaunchShape shape{grid_size(ceil_div(problem.tokens, kWarps)), dim3(kWarpSize, kWarps)};
  problem.experts <= 4 * kWarpSize
      ? launch<route_kernel<4>>(shape, stream, problem)
      : launch<route_kernel<RouteProblem::kMostExperts / kWarpSize>>(shape, stream, problem);
}

}  // namespace tilewright::gpu
