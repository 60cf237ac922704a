// A model of src/device/ptx/cluster.cuh. The emulated GPUs have no clusters.
#pragma once

namespace tilewright::gpu::ptx {

inline constexpr bool kHasClusters = false;

void publish_to_cluster();
template <class T>
const T* pointer_in_cta(const T* pointer, int rank);

}  // namespace tilewright::gpu::ptx
