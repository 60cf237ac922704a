// c[16, 8] -= a[16, 8 kSteps] @ b[8 kSteps, 8] in a warp, as accurately as FMAs would.
//
// Lane 4 g + t has columns 2 t and 2 t + 1 of rows g and g + 8 of c, and of each step of a. It has
// rows 2 t and 2 t + 1 of column g of each step of b. So a finished c can be the next a as it is.
#pragma once

#include "device/ptx/mma.cuh"
#include "device/ptx/tf32.cuh"
#include "linalg/cuda/lanes.cuh"

namespace tilewright::gpu::triangular {

/// Three TF32 products. TF32 has float32's range, so rows of any scale need no scaling.
struct SplitTf32Products {
  using Real = float;

  template <int kCount>
  struct Parts {
    std::uint32_t high[kCount], low[kCount];

    // The tensor cores drop the last 13 bits of `low`, whose sign is as good as random.
    TW_DEVICE void set(int i, float value) {
      high[i] = __float_as_uint(ptx::tf32_high_part(value));
      low[i] = __float_as_uint(value - __uint_as_float(high[i]));
    }
  };
  using Left = Parts<4>;
  using Right = Parts<2>;

  template <int kSteps>
  static TW_DEVICE void subtract(float (&c)[4], const Left (&a)[kSteps], const Right (&b)[kSteps]) {
    // An mma truncates, so the small terms go first, and the sum joins c with rounding.
    float sums[4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      ptx::mma<float>(sums, a[step].low, b[step].high);
      ptx::mma<float>(sums, a[step].high, b[step].low);
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) ptx::mma<float>(sums, a[step].high, b[step].high);
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] -= sums[i];
  }
};

template <class T, int kCount>
struct PlainFragment {
  T values[kCount];

  TW_DEVICE void set(int i, T value) { values[i] = value; }
};

struct Float64Products {
  using Real = double;
  using Left = PlainFragment<double, 4>;
  using Right = PlainFragment<double, 2>;

  template <int kSteps>
  static TW_DEVICE void subtract(double (&c)[4], const Left (&a)[kSteps],
                                 const Right (&b)[kSteps]) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const double* const column = a[i / 2].values + i % 2 * 2;
      ptx::mma(c, -column[0], -column[1], b[i / 2].values[i % 2]);
    }
  }
};

/// Where there are no tensor cores to use, shuffles bring each lane its operands.
template <class T>
struct FmaProducts {
  using Real = T;
  using Left = PlainFragment<T, 4>;
  using Right = PlainFragment<T, 2>;

  template <int kSteps>
  static TW_DEVICE void subtract(T (&c)[4], const Left (&a)[kSteps], const Right (&b)[kSteps]) {
    T sums[4] = {};
#pragma unroll 1
    for (int t = 0; t < 4; ++t) {
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        T left[2], right[2];
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          left[j] = __shfl_sync(kAllLanes, a[i / 2].values[i % 2 * 2 + j], t, 4);
          right[j] =
              __shfl_sync(kAllLanes, b[i / 2].values[i % 2], lane_index() % 4 * 8 + 4 * j + t);
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[j] = fma(left[j / 2], right[j % 2], sums[j]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] -= sums[i];
  }
};

/// One step of a, from two neighbours in row g and two in row g + 8.
template <class Products, class T>
TW_DEVICE typename Products::Left left_fragment(const T* upper, const T* lower) {
  typename Products::Left fragment;
#pragma unroll
  for (int i = 0; i < 4; ++i) fragment.set(i, (i % 2 == 0 ? upper : lower)[i / 2]);
  return fragment;
}

template <class Products, class T>
TW_DEVICE typename Products::Right right_fragment(T first, T second) {
  typename Products::Right fragment;
  fragment.set(0, first);
  fragment.set(1, second);
  return fragment;
}

template <class T>
using TensorCoreProducts = std::conditional_t<kIsFloat32<T>, SplitTf32Products, Float64Products>;

}  // namespace tilewright::gpu::triangular
