// Warp-level tensor-core products.
#pragma once

#include <cstdint>

#include "device/element.cuh"
#include "device/ptx/tf32.cuh"

namespace tilewright::gpu::ptx {

/// d[16, 8] += a[16, k] @ b[8, k].T, where k spans 32 bytes of T. T = float means TF32.
template <class T>
TW_DEVICE void mma(float* d, const std::uint32_t (&a)[4], const std::uint32_t* b) {
#define TW_MMA(shape, type)                                             \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type           \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, Half>) {
    TW_MMA("m16n8k16", "f16");
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    TW_MMA("m16n8k16", "bf16");
  } else {
    TW_MMA("m16n8k8", "tf32");
  }
#undef TW_MMA
}

/// d[16, 8] += a[16, 4] @ b[8, 4].T in float64, rounded as FMAs are. A lane has column lane % 4 of
/// rows lane / 4 and 8 + lane / 4 of a, and of row lane / 4 of b.
TW_DEVICE void mma(double* d, double upper_a, double lower_a, double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(upper_a), "d"(lower_a), "d"(b));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(d[2 * half]), "+d"(d[2 * half + 1])
        : "d"(half == 0 ? upper_a : lower_a), "d"(b));
  }
#endif
}

}  // namespace tilewright::gpu::ptx
