// Division by a pivot, with its slow part done once.
#pragma once

#include "device/ptx/approximate.cuh"
#include "linalg/cuda/lanes.cuh"

namespace tilewright::gpu {

/// A power of two that gives any finite number but zero a normal reciprocal.
template <class T>
TW_DEVICE T lift_of(T value) {
  constexpr T kFar = kIsFloat32<T> ? 0x1p100 : 0x1p900;
  return fabs(value) < 1 / kFar ? T{0x1p64} : fabs(value) > kFar ? T{0x1p-64} : T{1};
}

/// For a finite divisor that is not zero. One Newton step rounds a quotient as division would, so
/// x / x is 1, and no multiplier of LU exceeds that.
template <class T>
class Divisor {
 public:
  TW_DEVICE explicit Divisor(T value) : lift_(lift_of(value)), value_(value * lift_) {
    if constexpr (kIsFloat32<T>) {
      inverse_ = ptx::approximate_reciprocal(value_);
    } else {
      inverse_ = 1 / value_;
    }
  }

  TW_DEVICE T divide(T dividend) const {
    dividend *= lift_;
    const T quotient = dividend * inverse_;
    return fma(fma(-quotient, value_, dividend), inverse_, quotient);
  }

  TW_DEVICE Divisor negated_if(bool negative) const {
    Divisor result = *this;
    result.lift_ = negative ? -lift_ : lift_;
    return result;
  }

 private:
  T lift_, value_, inverse_;
};

}  // namespace tilewright::gpu
