#ifdef TILEWRIGHT_WITH_CUDA

#include "runtime/kernel_loading.hpp"

#include "core/text.hpp"
#include "runtime/cuda_api.hpp"
#include "runtime/device_state.hpp"

namespace tilewright::runtime {
namespace {

constexpr auto kDoing = "loading a kernel";

// The driver takes memory for code 2 MiB at a time, and cannot use the last 3 MiB of a GPU.
constexpr std::size_t kRoomForKernel = std::size_t{8} << 20;

// Not the backend's, which would set up a pool for a caller who has an allocator of its own.
std::size_t free_bytes() {
  std::size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total), kDoing);
  return free;
}

// A load must not be tried without room. If one fails, so does every later launch from its module,
// with cudaErrorUnknown, however much memory is free by then.
void make_room(Device device, void* stream) {
  if (free_bytes() >= kRoomForKernel) return;
  DeviceState& state = DeviceState::of(device);
  if (!state.backend().is_capturing(stream)) state.try_wait_for_idle();
  state.trim_pools();
  if (free_bytes() < kRoomForKernel) {
    throw MemoryError(concat("out of memory on ", device, ": no room to load a kernel"));
  }
}

}  // namespace

KernelState load_kernel(const void* kernel, int device, void* stream) {
  make_room(Device::cuda(device), stream);
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), kDoing);
  int limit = 0;
  check(cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, device), kDoing);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             limit - static_cast<int>(attributes.sharedSizeBytes)),
        kDoing);
  // Code built from older PTX has no wait in it, whatever device it runs on.
  return attributes.ptxVersion >= 90 ? KernelState::DependentLaunch : KernelState::Serialized;
}

}  // namespace tilewright::runtime

#endif
