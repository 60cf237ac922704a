// The TF32 wgmma product whose a is in registers.
#pragma once

#include "device/ptx/wgmma.cuh"

namespace tilewright::gpu::ptx {

/// As pin_registers, so that a fragment is complete before wgmma_fence.
TW_DEVICE void pin_fragment(std::uint32_t (&a)[4]) {
  asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

// clang-format off
#define TW_WGMMA_OF_TF32(n, count, operands, flag)                                       \
  if constexpr (kCount == count) {                                                       \
    asm volatile("{ .reg .pred keep;\nsetp.ne.b32 keep, " flag ", 0;\n"                  \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k8.f32.tf32.tf32"               \
                 " {" TW_NAMES_##count "}, " operands ", keep, 1, 1; }"                  \
                 : TW_VALUES_##count                                                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate})); \
  }

/// d[64, 2 kCount] (+)= a[64, 8] @ b[2 kCount, 8].T, with each warp's rows of a as for mma.sync.
template <int kCount>
TW_DEVICE void wgmma_of_tf32(float (&d)[kCount], const std::uint32_t (&a)[4], std::uint64_t b,
                             bool accumulate) {
  static_assert(kCount >= 8 && kCount <= 128 && (kCount & (kCount - 1)) == 0);
  TW_WGMMA_OF_TF32(16, 8, "{%8, %9, %10, %11}, %12", "%13")
  TW_WGMMA_OF_TF32(32, 16, "{%16, %17, %18, %19}, %20", "%21")
  TW_WGMMA_OF_TF32(64, 32, "{%32, %33, %34, %35}, %36", "%37")
  TW_WGMMA_OF_TF32(128, 64, "{%64, %65, %66, %67}, %68", "%69")
  TW_WGMMA_OF_TF32(256, 128, "{%128, %129, %130, %131}, %132", "%133")
}
// clang-format on

}  // namespace tilewright::gpu::ptx
