// A model of src/device/ptx/cp_async_policy.cuh.
#pragma once

#include "device/ptx/cache.cuh"
#include "device/ptx/cp_async.cuh"

namespace tilewright::gpu::ptx {

inline void copy_async(std::uint32_t destination, const void* source, int bytes,
                       std::uint64_t /*policy*/) {
  copy_async(destination, source, bytes);
}

}  // namespace tilewright::gpu::ptx
