// The grouped kernel's multiplication by mma.sync.
#pragma once

#include "device/fragment_reader.cuh"
#include "device/ptx/mma.cuh"
#include "grouped/cuda/kernel.cuh"

namespace tilewright::gpu::grouped {

template <>
struct Multiplier<GemmFamily::Mma> : SynchronousMultiplier {
  static constexpr int kUnrolled = 2;

  template <class T, int kWidth>
  static TW_DEVICE void multiply(float* sums, const Fragments& fragments, const std::byte* stage,
                                 BatchOffset at) {
    const sm80::FragmentReader<Major::K, true> reader(0);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int first = 0; first < kWidth; first += 16) {
        sm80::Fragment tokens;
        reader.load(tokens, ptx::shared_address(stage) + at.atom, first / 16, at.step + step);
        ptx::mma<T>(sums + first / 2, fragments[step], tokens);
        ptx::mma<T>(sums + first / 2 + 4, fragments[step], tokens + 2);
      }
    }
  }
};

}  // namespace tilewright::gpu::grouped
