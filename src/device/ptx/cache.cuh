// Hints to L2.
#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace tilewright::gpu::ptx {

/// Data that is read once should not push the rest out of L2. Other data gets no priority at all:
/// evict_normal is not the default, and makes a hit slower, by half if a row straddles cache lines.
TW_DEVICE std::uint64_t cache_policy(bool read_once) {
  std::uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_unchanged.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

TW_DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace tilewright::gpu::ptx
