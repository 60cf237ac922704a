// Reading weights that are used once.
#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace tilewright::gpu::ptx {

/// copy_whole_async<16>, which L2 keeps by `policy`, a cache_policy().
TW_DEVICE void copy_with_policy(std::uint32_t destination, const void* source, bool exists,
                                std::uint64_t policy) {
  asm volatile(
      "{ .reg .pred zeros;\nsetp.eq.b32 zeros, %2, 0;\n"
      "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, zeros, %3; }" ::"r"(destination),
      "l"(source), "r"(int{exists}), "l"(policy));
}

/// From Hopper on, brings whole chunks of 16 bytes as far as L2.
TW_DEVICE void prefetch_range([[maybe_unused]] const void* first, [[maybe_unused]] unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#endif
}

}  // namespace tilewright::gpu::ptx
