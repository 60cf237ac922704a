// Reading the shared memory of a cluster's other CTAs, for kernels that also run where there are no
// clusters. They call these only if kHasClusters.
#pragma once

#include "core/portable.hpp"

namespace tilewright::gpu::ptx {

#if __CUDA_ARCH__ >= 900
inline constexpr bool kHasClusters = true;
#else
inline constexpr bool kHasClusters = false;
#endif

/// Waits for the whole cluster, which then sees what each thread wrote before.
TW_DEVICE void publish_to_cluster() {
  asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
}

/// The place in CTA `rank` that corresponds to one in this CTA's shared memory.
template <class T>
TW_DEVICE const T* pointer_in_cta(const T* pointer, int rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(pointer) : "r"(rank));
  return pointer;
}

}  // namespace tilewright::gpu::ptx
