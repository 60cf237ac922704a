// cp.async with a hint to L2.
#pragma once

#include "device/ptx/cache.cuh"
#include "device/ptx/cp_async.cuh"

namespace tilewright::gpu::ptx {

/// copy_async, which L2 keeps by `policy`, a cache_policy().
TW_DEVICE void copy_async(std::uint32_t destination, const void* source, int bytes,
                          std::uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(
                   destination),
               "l"(source), "r"(bytes), "l"(policy));
}

}  // namespace tilewright::gpu::ptx
