// FP8: E4M3 codes, and a float32 scale for each block.
#pragma once

#include "formats/codec.hpp"

namespace tilewright::fp8 {

/// Reads the low eight bits.
TW_HOST_DEVICE float decode_value(std::uint32_t code) { return formats::E4M3::decode(code); }

/// The scale under which `largest`, which is finite, takes the largest code. It is a normal number,
/// so that its reciprocal is finite, and 1 for a block of zeros.
TW_HOST_DEVICE float scale_for(formats::Magnitude largest) {
  const float scale = formats::bits_as<float>(largest) / formats::E4M3::kLargest;
  return largest == 0 ? 1 : fmaxf(scale, 0x1p-126F);
}

/// An infinity becomes NaN.
TW_HOST_DEVICE std::uint32_t encode_value(float value, float scale) {
  const std::uint32_t code = formats::E4M3::encode(value / scale);
  return formats::magnitude_of(value) < formats::kInfinity ? code : formats::E4M3::kNanCode;
}

struct Codec {
  static constexpr auto kFormat = QuantizedFormat::Fp8;
  using ScaleBits = float;

  TW_HOST_DEVICE static float scale_of(ScaleBits bits, DType) { return bits; }
  TW_HOST_DEVICE static float value_of(std::uint32_t code, int) { return decode_value(code); }
};

}  // namespace tilewright::fp8
