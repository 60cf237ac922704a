// The grouped kernel's multiplication on Hopper.
#pragma once

#include "device/ptx/wgmma.cuh"
#include "grouped/cuda/kernel.cuh"
#include "grouped/cuda/sm90/twin_slice.cuh"

namespace tilewright::gpu::grouped {

template <>
struct Multiplier<GemmFamily::Wgmma> {
  using Twin = TwinSlice;
  static constexpr int kUnrolled = 8;

  // Five warpgroups start with 96 registers a thread.
  static TW_DEVICE void become_producer() { ptx::shrink_registers<64>(); }
  static TW_DEVICE void become_consumer() { ptx::grow_registers<104>(); }

  /// It also takes a single k-step.
  template <class T, int kWidth, int kValues, int kCount>
  static TW_DEVICE void multiply(float (&sums)[kValues], std::uint32_t (&fragments)[kCount][4],
                                 const std::byte* stage, BatchOffset at) {
    const std::uint64_t tokens = ptx::operand_descriptor(ptx::shared_address(stage)) + at.atom / 16;
    ptx::pin_registers(fragments);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kCount; ++step) {
      ptx::wgmma_from_registers<T, kWidth / 2>(sums, fragments[step],
                                               tokens + 2 * (at.step + step));
    }
    ptx::wgmma_commit();
    // The next batch is decoded while this one runs, unless the sums leave no registers for it.
    ptx::wgmma_wait<(kWidth < 128 || kCount == 1)>();
  }

  template <class Sums>
  static TW_DEVICE void end_stage(Sums& sums) {
    ptx::wgmma_wait<0>();
    ptx::pin_registers(sums);
  }
};

}  // namespace tilewright::gpu::grouped
