// The TF32 wgmma product of LU and the triangular solves.
#pragma once

#include "device/ptx/wgmma.cuh"

namespace tilewright::gpu::ptx {

/// As pin_registers, so that a fragment is complete before wgmma_fence.
TW_DEVICE void pin_fragment(std::uint32_t (&a)[4]) {
  asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

/// d[64, 128] (+)= a[64, 8] @ b[128, 8].T, with each warp's rows of a as for mma.sync.
TW_DEVICE void wgmma_of_tf32(float (&d)[64], const std::uint32_t (&a)[4], std::uint64_t b,
                             bool accumulate) {
  // clang-format off
  asm volatile("{ .reg .pred keep;\nsetp.ne.b32 keep, %69, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 {" TW_NAMES_64 "}, "
               "{%64, %65, %66, %67}, %68, keep, 1, 1; }"
               : TW_VALUES_64
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}));
  // clang-format on
}

}  // namespace tilewright::gpu::ptx
