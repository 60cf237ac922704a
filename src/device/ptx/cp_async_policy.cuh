// cp.async with a hint to L2.
#pragma once

#include "device/ptx/cache.cuh"
#include "device/ptx/cp_async.cuh"

namespace tilewright::gpu::ptx {

/// copy_async, which L2 keeps by `policy`, a cache_policy().
///
/// The minimum changes no address, but keeps it in one register. Where ptxas splits off a uniform
/// part, it encodes the policy wrongly, and the GPU stops with an illegal instruction.
TW_DEVICE void copy_async(std::uint32_t destination, const void* source, int bytes,
                          std::uint64_t policy) {
  asm volatile(
      "{ .reg .u32 whole;\nmin.u32 whole, %0, 0x7FFFFFF0;\n"
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [whole], [%1], 16, %2, %3; }" ::"r"(
          destination),
      "l"(source), "r"(bytes), "l"(policy));
}

}  // namespace tilewright::gpu::ptx
