// What attention's warpgroups need beyond a GEMM's: turns at a named barrier, and a product of
// registers with a matrix whose rows run along N.
#pragma once

#include "device/ptx/barrier.cuh"
#include "device/ptx/wgmma.cuh"

namespace tilewright::gpu::ptx {

/// Counts towards a sync_named_barrier, without waiting.
TW_DEVICE void arrive_at_named_barrier(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

/// store_if for 16 bytes.
TW_DEVICE void store_vector_if(bool wanted, void* address, uint4 bits) {
  asm volatile(
      "{ .reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n"
      "@wanted st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(int{wanted}),
      "l"(address), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
}

// clang-format off
#define TW_WGMMA_TRANSPOSED_AS(n, count, type, operands)                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type         \
               " {" TW_NAMES_##count "}, " operands ", 1, 1, 1, 1;"                    \
               : TW_VALUES_##count                                                     \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

#define TW_WGMMA_TRANSPOSED(n, count, operands)                                        \
  if constexpr (kCount == count && std::is_same_v<T, Half>) {                          \
    TW_WGMMA_TRANSPOSED_AS(n, count, "f16", operands);                                 \
  } else if constexpr (kCount == count) {                                              \
    TW_WGMMA_TRANSPOSED_AS(n, count, "bf16", operands);                                \
  }

/// d[64, 2 kCount] += a[64, 16] @ b[16, 2 kCount], with each warp's rows of a as for mma.sync.
template <class T, int kCount>
TW_DEVICE void wgmma_transposed(float (&d)[kCount], const std::uint32_t (&a)[4], std::uint64_t b) {
  static_assert(kCount == 32 || kCount == 64 || kCount == 128);
  TW_WGMMA_TRANSPOSED(64, 32, "{%32, %33, %34, %35}, %36")
  TW_WGMMA_TRANSPOSED(128, 64, "{%64, %65, %66, %67}, %68")
  TW_WGMMA_TRANSPOSED(256, 128, "{%128, %129, %130, %131}, %132")
}
// clang-format on

}  // namespace tilewright::gpu::ptx
