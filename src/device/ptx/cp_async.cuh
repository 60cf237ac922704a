// Ampere's asynchronous copies from global to shared memory.
#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace tilewright::gpu::ptx {

/// Fills 16 bytes: the first `bytes` from `source`, the rest with zeros.
TW_DEVICE void copy_async(std::uint32_t destination, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(destination),
               "l"(source), "r"(bytes));
}

/// The same for kBytes, 4 or 8.
template <int kBytes>
TW_DEVICE void copy_small_async(std::uint32_t destination, const void* source, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(destination), "l"(source),
               "n"(kBytes), "r"(bytes));
}

/// Fills kBytes, 4, 8 or 16, from `source` if it `exists`, else with zeros. It takes a third of the
/// instructions that a count of bytes does.
template <int kBytes>
TW_DEVICE void copy_whole_async(std::uint32_t destination, const void* source, bool exists) {
#define TW_COPY(form, bytes)                                                                 \
  asm volatile("{ .reg .pred zeros;\nsetp.eq.b32 zeros, %2, 0;\ncp.async." form              \
               ".shared.global.L2::128B [%0], [%1], " bytes ", zeros; }" ::"r"(destination), \
               "l"(source), "r"(int{exists}))
  if constexpr (kBytes == 16) {
    TW_COPY("cg", "16");
  } else if constexpr (kBytes == 8) {
    TW_COPY("ca", "8");
  } else {
    TW_COPY("ca", "4");
  }
#undef TW_COPY
}

/// Arrives at the mbarrier at that address once this thread's copies have landed.
TW_DEVICE void arrive_after_copies(std::uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

TW_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `pending` groups are in flight. The instruction takes only a constant.
template <int kMost>
TW_DEVICE void wait_copies(int pending) {
  if constexpr (kMost > 0) {
    if (pending < kMost) return wait_copies<kMost - 1>(pending);
  }
  asm volatile("cp.async.wait_group %0;" ::"n"(kMost) : "memory");
}

}  // namespace tilewright::gpu::ptx
