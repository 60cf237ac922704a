// NVFP4: E2M1 codes, an E4M3 scale for each 16, and a float32 scale for each matrix.
#pragma once

#include "formats/codec.hpp"

namespace tilewright::nvfp4 {

using formats::bits_as, formats::E2M1, formats::E4M3;
using formats::kInfinity, formats::largest_finite, formats::Magnitude, formats::magnitude_of;

inline constexpr int kBlock = info_of(QuantizedFormat::Nvfp4).block;
inline constexpr float kLargestValue = E2M1::kLargest;
inline constexpr float kLargestScale = E4M3::kLargest;
inline constexpr std::uint8_t kNanScale = E4M3::kNanCode;

/// Reads the low four bits.
TW_HOST_DEVICE float decode_value(std::uint32_t code) { return E2M1::decode(code); }
TW_HOST_DEVICE float decode_scale(std::uint8_t byte) { return E4M3::decode(byte); }

struct Codec {
  static constexpr auto kFormat = QuantizedFormat::Nvfp4;
  using ScaleBits = std::uint8_t;

  TW_HOST_DEVICE static float scale_of(ScaleBits bits, DType) { return decode_scale(bits); }
  TW_HOST_DEVICE static float value_of(std::uint32_t code, int) { return decode_value(code); }
};

/// The global scale under which `largest` takes the largest value and the largest block scale.
TW_HOST_DEVICE float global_scale_for(Magnitude largest) {
  const float scale = bits_as<float>(largest) / (kLargestValue * kLargestScale);
  return scale > 0 ? scale : 1;
}

struct Block {
  std::uint64_t codes;  ///< the first value in the low bits
  std::uint8_t scale;
};

/// Among the scales near `usual`. Those above it, up to half as much again, put the largest value
/// on the code for 4, where codes lie closer together.
TW_HOST_DEVICE std::uint8_t scale_of_least_error(const float (&values)[kBlock], float global_scale,
                                                 std::uint8_t usual) {
  const float usual_unit = decode_scale(usual) * global_scale;
  const auto error_of = [&](int scale) {
    const float unit = decode_scale(scale) * global_scale;
    // FMAs in a fixed order, so that the host and the device choose alike. Counting in units keeps
    // the squares in range.
    float errors[kBlock], sum = 0;
    TW_KEEP_LOOP_ON_HOST
    for (int i = 0; i < kBlock; ++i) {
      errors[i] = fmaf(decode_value(E2M1::encode(values[i] / unit)), unit, -values[i]) / usual_unit;
    }
    for (const float error : errors) sum = fmaf(error, error, sum);
    return sum;
  };
  int best = usual;
  float least = error_of(usual);
  for (int scale = usual - 2; scale <= usual + 6 && scale < kNanScale; ++scale) {
    if (scale < 1 || scale == usual) continue;
    if (const float error = error_of(scale); error < least) {
      best = scale;
      least = error;
    }
  }
  return best;
}

template <bool kLeastError = false>
TW_HOST_DEVICE Block encode_block(const float (&values)[kBlock], float global_scale) {
  Magnitude largest = 0;
  TW_KEEP_LOOP_ON_HOST
  for (const float value : values) {
    largest = magnitude_of(value) > largest ? magnitude_of(value) : largest;
  }
  const float wanted = bits_as<float>(largest) / (kLargestValue * global_scale);
  if (largest >= kInfinity || !(wanted >= 0)) return {0, kNanScale};

  std::uint8_t scale = E4M3::encode(fabsf(wanted));
  if constexpr (kLeastError) scale = scale_of_least_error(values, global_scale, scale);
  const float unit = decode_scale(scale) * global_scale;
  if (unit == 0) return {0, scale};
  const auto encode_eight = [unit](const float* first) {
    std::uint32_t word = 0;
    TW_KEEP_LOOP_ON_HOST
    for (int index = 0; index < 8; ++index) word |= E2M1::encode(first[index] / unit) << 4 * index;
    return std::uint64_t{word};
  };
  return {encode_eight(values) | encode_eight(values + 8) << 32, scale};
}

/// Real is float or double. Only the product with the global scale can round.
template <class Real>
TW_HOST_DEVICE void decode_block(Block block, float global_scale, Real (&values)[kBlock]) {
  const float scale = decode_scale(block.scale);
  for (int first = 0; first < kBlock; first += 8) {
    const auto word = static_cast<std::uint32_t>(block.codes >> 4 * first);
    TW_KEEP_LOOP_ON_HOST
    for (int index = 0; index < 8; ++index) {
      values[first + index] =
          static_cast<Real>(decode_value(word >> 4 * index) * scale) * global_scale;
    }
  }
}

}  // namespace tilewright::nvfp4
