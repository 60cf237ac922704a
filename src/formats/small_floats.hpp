// The floats of four and eight bits that formats are made of. No rounding here depends on whether a
// compiler fuses multiplications and additions, so the host and the device give the same bits.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/portable.hpp"

// GCC would unroll a short loop first, and then find nothing to vectorise.
#ifdef __CUDACC__
#define TW_KEEP_LOOP_ON_HOST
#else
#define TW_KEEP_LOOP_ON_HOST _Pragma("GCC unroll 1")
#endif

namespace tilewright::formats {

template <class To, class From>
TW_HOST_DEVICE To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// A float's bits without the sign. As integers they are in the order of the magnitudes, with
/// infinity and NaN last.
using Magnitude = std::uint32_t;
inline constexpr Magnitude kInfinity = 0x7F800000U;
inline constexpr Magnitude kNan = 0x7FC00000U;

TW_HOST_DEVICE Magnitude magnitude_of(float value) {
  return bits_as<Magnitude>(value) & 0x7FFFFFFFU;
}

/// The largest of `largest` and the finite values.
template <int kCount>
TW_HOST_DEVICE Magnitude largest_finite(const float (&values)[kCount], Magnitude largest) {
  TW_KEEP_LOOP_ON_HOST
  for (const float value : values) {
    const Magnitude magnitude = magnitude_of(value) < kInfinity ? magnitude_of(value) : 0;
    largest = magnitude > largest ? magnitude : largest;
  }
  return largest;
}

/// The magnitudes of a small float whose least normal number is 2^kLeastExponent.
template <int kMantissaBits, int kLeastExponent>
struct SmallFloat {
  static constexpr int kDroppedBits = 23 - kMantissaBits;
  static constexpr std::uint32_t kLeastNormal = (127 + kLeastExponent) << 23;

  TW_HOST_DEVICE static float decode(std::uint32_t code) {
    // A subnormal code reads as half of the least normal number, plus half of its own value.
    const float normal = bits_as<float>((code << kDroppedBits) + kLeastNormal - (1U << 23));
    const float subnormal = normal + normal - bits_as<float>(kLeastNormal);
    return subnormal < normal ? subnormal : normal;
  }

  // Floats just above `anchor` are spaced as the codes near `magnitude` are, so one addition
  // rounds to nearest even.
  TW_HOST_DEVICE static std::uint32_t encode(float magnitude) {
    const std::uint32_t own = bits_as<std::uint32_t>(magnitude) & 0x7F800000U;
    const std::uint32_t binade = own > kLeastNormal ? own : kLeastNormal;
    const std::uint32_t anchor = binade + (kDroppedBits << 23);
    const std::uint32_t steps = bits_as<std::uint32_t>(magnitude + bits_as<float>(anchor)) - anchor;
    return steps + ((binade - kLeastNormal) >> kDroppedBits);
  }
};

// Each `encode` rounds to nearest even, and saturates. It is not for NaN.

/// A sign, and 0, 0.5, 1, 1.5, 2, 3, 4 or 6.
struct E2M1 {
  static constexpr float kLargest = 6;

  /// Reads the low four bits.
  TW_HOST_DEVICE static float decode(std::uint32_t code) {
    const auto magnitude = bits_as<std::uint32_t>(SmallFloat<1, 0>::decode(code & 7U));
    return bits_as<float>(magnitude | (code & 8U) << 28);
  }

  TW_HOST_DEVICE static std::uint32_t encode(float value) {
    const float magnitude = fabsf(value);
    return SmallFloat<1, 0>::encode(magnitude < kLargest ? magnitude : kLargest) |
           bits_as<std::uint32_t>(value) >> 31 << 3;
  }
};

/// It has no infinity, and one NaN of each sign.
struct E4M3 {
  static constexpr float kLargest = 448;
  static constexpr std::uint8_t kNanCode = 0x7F;

  /// Reads the low eight bits.
  TW_HOST_DEVICE static float decode(std::uint32_t code) {
    const auto magnitude = bits_as<std::uint32_t>(SmallFloat<3, -6>::decode(code & 0x7FU));
    return bits_as<float>((code & 0x7FU) == kNanCode ? kNan : magnitude | (code & 0x80U) << 24);
  }

  TW_HOST_DEVICE static std::uint32_t encode(float value) {
    const float magnitude = fabsf(value);
    return SmallFloat<3, -6>::encode(magnitude < kLargest ? magnitude : kLargest) |
           bits_as<std::uint32_t>(value) >> 31 << 7;
  }
};

}  // namespace tilewright::formats
