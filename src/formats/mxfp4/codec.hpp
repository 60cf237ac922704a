// MXFP4: E2M1 codes, and a power of two for each 32.
#pragma once

#include "formats/format.hpp"
#include "formats/small_floats.hpp"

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

}  // namespace tilewright::mxfp4
