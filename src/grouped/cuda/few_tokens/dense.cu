#include "grouped/cuda/few_tokens/kernel.cuh"

namespace tilewright::gpu::few_tokens {

void launch_dense(const Launch& request) {
  if (request.dtype == DType::Float16) {
    return launch_with<NoScales<Half>>(request);
  }
  launch_with<NoScales<BFloat16>>(request);
}

}  // namespace tilewright::gpu::few_tokens
