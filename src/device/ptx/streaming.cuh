// Reading weights that are used once.
#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace tilewright::gpu::ptx {

/// From Hopper on, brings whole chunks of 16 bytes as far as L2.
TW_DEVICE void prefetch_range([[maybe_unused]] const void* first, [[maybe_unused]] unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#endif
}

}  // namespace tilewright::gpu::ptx
