// Starting kernels whose CTAs send each other messages.
#pragma once

#include "device/launch.cuh"
#include "device/ptx/barrier.cuh"
#include "linalg/qr/plan.hpp"

namespace tilewright::householder {

/// gpu::launch, for clusters of up to kLargestCluster.
template <auto kKernel, class... Arguments>
void launch_clusters(const gpu::LaunchShape& shape, void* stream, const Arguments&... arguments) {
  if (shape.cluster > kPortableCluster) {
    gpu::ensure_loaded<kKernel>(stream);
    runtime::check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
                   "allowing large clusters");
  }
  gpu::launch<kKernel>(shape, stream, arguments...);
}

/// Waits until every thread of the cluster has initialised its barriers.
TW_DEVICE void share_barriers([[maybe_unused]] int ctas) {
#if __CUDA_ARCH__ >= 900
  if (ctas > 1) gpu::ptx::fence_barrier_init();
#endif
  __syncthreads();
#if __CUDA_ARCH__ >= 900
  if (ctas > 1) gpu::ptx::sync_cluster();
#endif
}

}  // namespace tilewright::householder
