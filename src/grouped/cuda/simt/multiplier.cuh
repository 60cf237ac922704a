// The grouped kernel's multiplication by FMA, with operands and sums where mma.sync has them.
#pragma once

#include "grouped/cuda/kernel.cuh"

namespace tilewright::gpu::grouped {

template <>
struct Multiplier<GemmFamily::Fma> : SynchronousMultiplier {
  static constexpr int kUnrolled = 1;

  template <class T, int kWidth>
  static TW_DEVICE void multiply(Wide<T>* sums, const Fragments& fragments, const std::byte* stage,
                                 BatchOffset at) {
    using Chunk = Packed<T, 16 / sizeof(T)>;
#pragma unroll
    for (int chunk = 0; chunk < 2 * kSteps; ++chunk) {
      // The four lanes of a row each hold a word of its chunk.
      Chunk rows[2];
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        std::uint32_t words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          words[i] = __shfl_sync(~0U, fragments[chunk / 2][chunk % 2 * 2 + h], i, 4);
        }
        memcpy(&rows[h], words, sizeof(words));
      }
#pragma unroll
      for (int i = 0; i < kWidth / 4; ++i) {
        const int row = lane_index() % 4 * 2 + i % 2;
        const Chunk token =
            *reinterpret_cast<const Chunk*>(stage + at.atom + i / 2 * 8 * kSwizzleBytes +
                                            ptx::swizzle(row, 32 * at.step + 16 * chunk));
#pragma unroll
        for (int j = 0; j < 2 * 16 / int{sizeof(T)}; ++j) {
          const int k = j / 2, h = j % 2;
          Wide<T>& sum = sums[i / 2 * 4 + 2 * h + i % 2];
          sum = fma(static_cast<Wide<T>>(rows[h][k]), static_cast<Wide<T>>(token[k]), sum);
        }
      }
    }
  }
};

}  // namespace tilewright::gpu::grouped
