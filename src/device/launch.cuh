// The one way that kernels are launched.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstddef>

#include "core/portable.hpp"
#include "device/ptx/dependent_launch.cuh"
#include "runtime/cuda_api.hpp"
#include "runtime/kernel_loading.hpp"

namespace tilewright::gpu {

/// Every kernel calls this before it touches global memory. From Hopper on, programmatic dependent
/// launch lets a kernel start while its predecessor in the stream still runs, which hides the gap
/// between short kernels.
TW_DEVICE void wait_for_previous_kernel() {
  ptx::wait_for_prerequisites();
  ptx::launch_dependents();
}

struct LaunchShape {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  unsigned cluster = 1;      ///< CTAs along x
  bool cooperative = false;  ///< All its CTAs run at once, and so may wait for each other.
  /// False holds the kernel back until its predecessor has finished: for one that reads memory
  /// before wait_for_previous_kernel(), when its caller has not allowed that.
  bool overlaps_previous = true;
};

/// Loads the kernel on the current device, once. Call it before setting an attribute of the kernel.
template <auto kKernel>
runtime::KernelState ensure_loaded(void* stream) {
  using runtime::KernelState;
  constexpr int kCachedDevices = 64;
  static std::atomic<KernelState> states[kCachedDevices];

  int device = 0;
  runtime::check(cudaGetDevice(&device), "launching a kernel");
  KernelState state = device < kCachedDevices ? states[device].load() : KernelState::Unloaded;
  if (state == KernelState::Unloaded) {
    state = runtime::load_kernel(reinterpret_cast<const void*>(kKernel), device, stream);
    if (device < kCachedDevices) states[device] = state;
  }
  return state;
}

/// Queues `kKernel(arguments...)` on the current device.
template <auto kKernel, class... Arguments>
void launch(const LaunchShape& shape, void* stream, const Arguments&... arguments) {
  const bool can_overlap = ensure_loaded<kKernel>(stream) == runtime::KernelState::DependentLaunch;
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (shape.cooperative) {
    attributes[count].id = cudaLaunchAttributeCooperative;
    attributes[count++].val.cooperative = 1;
  } else if (can_overlap && shape.overlaps_previous) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {shape.cluster, 1, 1};
  }
  const cudaLaunchConfig_t config{shape.grid,         shape.block,
                                  shape.shared_bytes, static_cast<cudaStream_t>(stream),
                                  attributes,         count};
  runtime::check(cudaLaunchKernelEx(&config, kKernel, arguments...), "launching a kernel");
}

}  // namespace tilewright::gpu
