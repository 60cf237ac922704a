// A warp's part of a tile: fragments out of shared memory, and their products.
#pragma once

#include "device/fragment_reader.cuh"
#include "device/ptx/mma.cuh"
#include "gemm/cuda/dispatch.cuh"
#include "gemm/cuda/tf32_rounding.cuh"

namespace tilewright::gpu::sm80 {

/// A k-block is four steps of 32 bytes.
inline constexpr int kSteps = 4;

/// Where a warp's rows are in a stage, and the two halves of its columns.
template <class T, class Layout>
struct WarpReaders {
  FragmentReader<Layout::a, false> a;
  FragmentReader<Layout::b, true> b[2];
};

template <class Layout>
struct WarpReaders<double, Layout> {
  DoubleReader<Layout::a> a;
  DoubleReader<Layout::b> b[2];
};

/// A warp's operands for one step.
template <Arithmetic kArithmetic, int kRows, int kCols>
struct Fragments {
  Fragment a[kRows / 16];
  Fragment b[kCols / 16];

  template <class Readers>
  TW_DEVICE void load(const Readers& readers, std::uint32_t stage, int step) {
    constexpr int kPerHalf = kCols / 32;
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) readers.a.load(a[i], stage, i, step);
#pragma unroll
    for (int j = 0; j < kCols / 16; ++j) {
      readers.b[j / kPerHalf].load(b[j], stage, j % kPerHalf, step);
    }
  }

  TW_DEVICE void multiply_into(float (&sums)[kRows / 16][kCols / 2]) {
    Fragment low_a[kRows / 16];
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) round(a[i], low_a[i]);
#pragma unroll
    for (int j = 0; j < kCols / 16; ++j) {
      const auto multiply = [&](const Fragment(&left)[kRows / 16], const Fragment& right) {
#pragma unroll
        for (int index = 0; index < kRows / 8; ++index) {
          const int half = index / (kRows / 16), i = index % (kRows / 16);
          ptx::mma<T>(sums[i] + 8 * j + 4 * half, left[i], right + 2 * half);
        }
      };
      Fragment low_b;
      round(b[j], low_b);
      if constexpr (kArithmetic == Arithmetic::Tf32x3) {
        multiply(low_a, b[j]);
        multiply(a, low_b);
      }
      multiply(a, b[j]);
    }
  }

 private:
  using T = ElementOf<kArithmetic>;

  // Rounds float32 values to TF32. 3xTF32 keeps what they lose in `low`.
  static TW_DEVICE void round(Fragment& values, Fragment& low) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kArithmetic == Arithmetic::Tf32) {
        values[i] = plus_half_ulp(values[i]);
      } else if constexpr (kArithmetic == Arithmetic::Tf32x3) {
        // A NaN's high part may read as an infinity, but its low part is then a whole NaN.
        const ptx::SplitTf32 parts(__uint_as_float(values[i]));
        values[i] = __float_as_uint(parts.high);
        low[i] = __float_as_uint(parts.low);
      }
    }
  }
};

template <int kRows, int kCols>
struct Fragments<Arithmetic::Fp64, kRows, kCols> {
  double a[kRows / 8];
  double b[kCols / 8];

  template <class Readers>
  TW_DEVICE void load(const Readers& readers, std::uint32_t stage, int step) {
    constexpr int kPerHalf = kCols / 16;
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) a[i] = readers.a.load(stage, i, step);
#pragma unroll
    for (int j = 0; j < kCols / 8; ++j)
      b[j] = readers.b[j / kPerHalf].load(stage, j % kPerHalf, step);
  }

  TW_DEVICE void multiply_into(double (&sums)[kRows / 16][kCols / 2]) const {
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) {
#pragma unroll
      for (int j = 0; j < kCols / 8; ++j) ptx::mma(sums[i] + 4 * j, a[2 * i], a[2 * i + 1], b[j]);
    }
  }
};

}  // namespace tilewright::gpu::sm80
