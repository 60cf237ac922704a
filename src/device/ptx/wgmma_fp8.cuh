// Warpgroup-level products of E4M3 operands.
#pragma once

#include "device/ptx/wgmma.cuh"

namespace tilewright::gpu::ptx {

// clang-format off
#define TW_WGMMA_FP8(n, count, operands, flag)                                         \
  if constexpr (kCount == count) {                                                     \
    asm volatile("{ .reg .pred keep;\nsetp.ne.b32 keep, " flag ", 0;\n"                \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k32.f32.e4m3.e4m3"            \
                 " {" TW_NAMES_##count "}, " operands ", keep, 1, 1; }"                \
                 : TW_VALUES_##count                                                   \
                 : "l"(a), "l"(b), "r"(int{accumulate}));                              \
  }

/// d[64, 2 kCount] (+)= a[64, 32] @ b[2 kCount, 32].T. The sums keep only about 14 bits.
template <int kCount>
TW_DEVICE void wgmma_fp8(float (&d)[kCount], std::uint64_t a, std::uint64_t b, bool accumulate) {
  static_assert(kCount == 32 || kCount == 64);
  TW_WGMMA_FP8(64, 32, "%32, %33", "%34")
  TW_WGMMA_FP8(128, 64, "%64, %65", "%66")
}
// clang-format on

}  // namespace tilewright::gpu::ptx
