// The search for a pivot. As in LAPACK, it is the first of the largest magnitudes in its column.
#pragma once

#include <cstring>

#include "linalg/cuda/divisor.cuh"

namespace tilewright::gpu::lu {

/// Magnitudes compare as their bits do, with NaN above all.
template <class T>
using Magnitude = std::conditional_t<kIsFloat32<T>, std::uint32_t, std::uint64_t>;

TW_DEVICE Magnitude<float> magnitude_of(float value) { return __float_as_uint(value) & ~0U >> 1; }
TW_DEVICE Magnitude<double> magnitude_of(double value) {
  return __double_as_longlong(value) & ~0ULL >> 1;
}

TW_DEVICE std::uint32_t sign_bit_of(float value) { return __float_as_uint(value) >> 31; }
TW_DEVICE std::uint32_t sign_bit_of(double value) { return __double2hiint(value) < 0 ? 1 : 0; }

/// Over each kLanes neighbouring lanes, for all of them.
template <int kLanes = 32>
TW_DEVICE std::uint32_t largest(std::uint32_t value) {
  if constexpr (kLanes == 32) {
    return __reduce_max_sync(kAllLanes, value);
  } else if constexpr (kLanes == 16) {
    const bool upper = lane_index() >= 16;
    const std::uint32_t halves[] = {largest(upper ? 0 : value), largest(upper ? value : 0)};
    return upper ? halves[1] : halves[0];
  } else {
#pragma unroll
    for (int bit = 1; bit < kLanes; bit *= 2) {
      value = max(value, __shfl_xor_sync(kAllLanes, value, bit));
    }
    return value;
  }
}

template <int kLanes = 32>
TW_DEVICE std::uint64_t largest(std::uint64_t value) {
  const auto own = static_cast<std::uint32_t>(value >> 32), high = largest<kLanes>(own);
  return std::uint64_t{high} << 32 |
         largest<kLanes>(own == high ? static_cast<std::uint32_t>(value) : 0U);
}

template <int kLanes = 32>
TW_DEVICE std::uint32_t least(std::uint32_t value) {
  if constexpr (kLanes == 32) return __reduce_min_sync(kAllLanes, value);
  return ~largest<kLanes>(~value);
}

/// The least tag of the lanes that have the largest magnitude.
template <int kLanes = 32, class Bits>
TW_DEVICE std::uint32_t tag_of_largest(Bits magnitude, std::uint32_t tag) {
  return least<kLanes>(magnitude == largest<kLanes>(magnitude) ? tag : ~0U);
}

/// Below a pivot of zero there are only zeros, which stay.
template <class T>
TW_DEVICE Divisor<T> divisor_for(T pivot) {
  return Divisor<T>(pivot == 0 ? T{1} : pivot);
}

/// A search's result. Its tag ends in the pivot's sign, so that no lane has to be asked for that.
template <class T>
struct alignas(2 * sizeof(T)) Pivot {
  Magnitude<T> magnitude;
  std::uint32_t tag;

  TW_DEVICE int position() const { return static_cast<int>(tag / 2); }
  TW_DEVICE bool is_zero() const { return magnitude == 0; }

  TW_DEVICE Divisor<T> divisor() const {
    T size;
    memcpy(&size, &magnitude, sizeof size);
    return divisor_for(size).negated_if(tag % 2 != 0);
  }
};

/// Where LAPACK would have the rows that a thread holds. They never move.
template <int kRows>
struct Positions {
  static constexpr int kFinished = 1 << 23, kAbsent = 2 * kFinished;  ///< added to a position

  int of[kRows];

  TW_DEVICE bool waits(int slot) const { return of[slot] < kFinished; }

  /// Among a warp's rows, whose first column is `rows[slot][0]`.
  template <class T, int kCols>
  TW_DEVICE Pivot<T> search(const T (&rows)[kRows][kCols]) const {
    Magnitude<T> magnitudes[kRows], best = 0;
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      magnitudes[slot] = waits(slot) ? magnitude_of(rows[slot][0]) : 0;
      best = magnitudes[slot] > best ? magnitudes[slot] : best;
    }
    best = largest(best);
    std::uint32_t tag = ~0U;
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      if (magnitudes[slot] == best) tag = min(tag, 2U * of[slot] + sign_bit_of(rows[slot][0]));
    }
    return {best, least(tag)};
  }

  /// Step k, whose pivot is at `chosen`.
  TW_DEVICE void swap(int k, int chosen) {
#pragma unroll
    for (int& own : of) own = own == chosen ? k + kFinished : own == k ? chosen : own;
  }
};

}  // namespace tilewright::gpu::lu
