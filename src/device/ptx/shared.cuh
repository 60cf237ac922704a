// Shared memory by its 32-bit addresses.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portable.hpp"
#include "device/ptx/swizzle.cuh"

namespace tilewright::gpu::ptx {

// All three are the same memory. nvcc would drop the alignment of a variable template.
namespace detail {
extern __shared__ __align__(16) std::byte aligned_to_16[];
extern __shared__ __align__(128) std::byte aligned_to_128[];
}  // namespace detail

/// Aligned to the 128-byte swizzle's period. A kernel that has no register to spare names it
/// directly: through dynamic_shared, nvcc optimises that kernel differently.
extern __shared__ __align__(1024) std::byte swizzled_shared[];

/// The shared memory whose size the launch gives.
template <class T = std::byte, int kAlignment = alignof(T)>
TW_DEVICE T* dynamic_shared() {
  static_assert(kAlignment <= 1024);
  if constexpr (kAlignment <= 16) {
    return reinterpret_cast<T*>(detail::aligned_to_16);
  } else if constexpr (kAlignment <= 128) {
    return reinterpret_cast<T*>(detail::aligned_to_128);
  } else {
    return reinterpret_cast<T*>(swizzled_shared);
  }
}

TW_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The inverse of shared_address.
template <class T>
TW_DEVICE T& shared_at(std::uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

TW_DEVICE uint4 load_shared(std::uint32_t address) {
  uint4 bits;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "r"(address)
               : "memory");
  return bits;
}

/// A lane that does not want it keeps its `bits`, and takes none of shared memory's time.
TW_DEVICE void load_shared_if(bool is_wanted, std::uint32_t (&bits)[4], std::uint32_t address) {
  asm volatile(
      "{ .reg .pred wanted;\nsetp.ne.b32 wanted, %5, 0;\n"
      "@wanted ld.shared.v4.b32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(bits[0]), "+r"(bits[1]), "+r"(bits[2]), "+r"(bits[3])
      : "r"(address), "r"(int{is_wanted})
      : "memory");
}

TW_DEVICE double load_shared_double(std::uint32_t address) {
  double value;
  asm volatile("ld.shared.f64 %0, [%1];" : "=d"(value) : "r"(address));
  return value;
}

TW_DEVICE void store_shared(std::uint32_t address, uint4 bits) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(bits.x), "r"(bits.y),
               "r"(bits.z), "r"(bits.w)
               : "memory");
}

/// Loads four 8x8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool kTransposed>
TW_DEVICE void load_matrices(std::uint32_t (&out)[4], std::uint32_t address) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(address));
  }
}

#if __CUDA_ARCH__ >= 900
inline constexpr bool kHasStoreMatrices = true;
#else
inline constexpr bool kHasStoreMatrices = false;
#endif

/// The inverse of load_matrices.
TW_DEVICE void store_matrices(std::uint32_t address, const std::uint32_t (&in)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(in[0]), "r"(in[1]), "r"(in[2]), "r"(in[3])
               : "memory");
}

}  // namespace tilewright::gpu::ptx
