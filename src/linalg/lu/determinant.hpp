// The product of the pivots, on either device.
#pragma once

#include <cmath>
#include <numbers>

#include "core/portable.hpp"

namespace tilewright {

/// Its exponent is kept apart, so that only the result can overflow.
struct Determinant {
  double fraction = 1;
  int exponent = 0;

  TW_HOST_DEVICE static Determinant of(double value) {
    Determinant result;
    result.fraction = std::isfinite(value) ? std::frexp(value, &result.exponent) : value;
    return result;
  }

  TW_HOST_DEVICE void operator*=(const Determinant& other) {
    const Determinant product = of(fraction * other.fraction);
    fraction = product.fraction;
    exponent += other.exponent + product.exponent;
  }

  /// With no `sign`, `value` gets the determinant, and otherwise the logarithm of its magnitude.
  template <class T>
  TW_HOST_DEVICE void store(T* value, T* sign) const {
    if (sign == nullptr) {
      *value = static_cast<T>(fraction == 0 ? 0 : std::ldexp(fraction, exponent));
      return;
    }
    // A fraction near 1 keeps the two terms from cancelling.
    const int shift = std::fabs(fraction) < 0.75 ? 1 : 0;
    *value = static_cast<T>(std::log(std::fabs(fraction) * (1 + shift)) +
                            (exponent - shift) * std::numbers::ln2);
    *sign = static_cast<T>(fraction > 0 ? 1 : fraction < 0 ? -1 : std::fabs(fraction));
  }
};

}  // namespace tilewright
