// MXFP4: E2M1 codes, and a power of two for each 32.
#pragma once

#include "formats/codec.hpp"

namespace tilewright::mxfp4 {

inline constexpr int kBlock = info_of(QuantizedFormat::Mxfp4).block;
inline constexpr std::uint8_t kNanScale = 0xFF;

/// Reads the low four bits.
TW_HOST_DEVICE float decode_value(std::uint32_t code) { return formats::E2M1::decode(code); }

/// 2^(byte - 127). The byte is a float's exponent, except that 0 is a subnormal and 255 is NaN.
TW_HOST_DEVICE float decode_scale(std::uint8_t byte) {
  const std::uint32_t top_of_mantissa = byte == 0 || byte == kNanScale ? 1U << 22 : 0;
  return formats::bits_as<float>(std::uint32_t{byte} << 23 | top_of_mantissa);
}

struct Codec {
  static constexpr auto kFormat = QuantizedFormat::Mxfp4;
  using ScaleBits = std::uint8_t;

  TW_HOST_DEVICE static float scale_of(ScaleBits bits, DType) { return decode_scale(bits); }
  TW_HOST_DEVICE static float value_of(std::uint32_t code, int) { return decode_value(code); }

  /// It puts the largest magnitude between 3.5 and 7, so that saturating at 6 costs no more than
  /// rounding 5 does.
  TW_HOST_DEVICE static formats::BlockScale scale_for(formats::Range range, const Scales&) {
    if (!range.is_finite) return {kNanScale, decode_scale(kNanScale)};
    constexpr int kLargest = 127 + 125;  // under which the code for 6 is still a float32
    const formats::Magnitude largest = formats::magnitude_of(fmaxf(range.most, -range.least));
    const int wanted = static_cast<int>((largest + (1U << 21)) >> 23) - 2;
    const std::uint8_t bits = wanted < 0 ? 0 : wanted > kLargest ? kLargest : wanted;
    return {bits, decode_scale(bits)};
  }

  TW_HOST_DEVICE static std::uint32_t code_of(float value, formats::BlockScale scale) {
    return formats::E2M1::encode(value / scale.value);
  }
};

}  // namespace tilewright::mxfp4
