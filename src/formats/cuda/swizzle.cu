#include "device/launch.cuh"
#include "device/vector.cuh"
#include "formats/swizzle.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kSwizzleThreads = 256;

__global__ void __launch_bounds__(kSwizzleThreads) swizzle_kernel(SwizzleProblem problem) {
  wait_for_previous_kernel();
  const std::int64_t word = std::int64_t{blockIdx.x} * kSwizzleThreads + threadIdx.x;
  if (word < problem.words()) problem.move(word);
}

}  // namespace

void run(const SwizzleProblem& problem, void* stream) {
  launch<swizzle_kernel>({grid_size(ceil_div(problem.words(), kSwizzleThreads)), kSwizzleThreads},
                         stream, problem);
}

}  // namespace tilewright::gpu
