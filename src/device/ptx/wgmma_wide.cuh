// Products of registers with more than 128 rows of shared memory.
#pragma once

#include "device/ptx/wgmma.cuh"

namespace tilewright::gpu::ptx {

/// wgmma_from_registers, also for 96 values a thread, and 128 or more. Past 128 it is two
/// instructions.
template <class T, int kCount>
TW_DEVICE void wide_wgmma_from_registers(float* d, const std::uint32_t (&a)[4], std::uint64_t b) {
  static_assert(kCount <= 64 || kCount == 96 || kCount >= 128);
  if constexpr (kCount <= 64) wgmma_from_registers<T, kCount>(d, a, b);
  // clang-format off
  TW_WGMMA_REGISTERS(192, 96, "{%96, %97, %98, %99}, %100")
  TW_WGMMA_REGISTERS(256, 128, "{%128, %129, %130, %131}, %132")
  // clang-format on
  if constexpr (kCount > 128) {
    wide_wgmma_from_registers<T, 128>(d, a, b);
    wgmma_from_registers<T, kCount - 128>(d + 128, a, b + 256 * 128 / 16);
  }
}

}  // namespace tilewright::gpu::ptx
