// INT4: codes from 0 to 15, with a 16-bit scale and perhaps a zero point for each block.
#pragma once

#include "formats/codec.hpp"

namespace tilewright::int4bit {  // `int4` is a type of CUDA's

using formats::bits_as, formats::kSymmetricZero;

/// Reads the low four bits.
TW_HOST_DEVICE float decode_value(std::uint32_t code, int zero_point) {
  return static_cast<float>(static_cast<int>(code & 15U) - zero_point);
}

/// `dtype` is float16 or bfloat16.
TW_HOST_DEVICE float decode_scale(std::uint32_t bits, DType dtype) {
  if (dtype == DType::BFloat16) return bits_as<float>(bits << 16);
  const std::uint32_t size = bits & 0x7FFFU;
  const auto magnitude = size >= 0x7C00U
                             ? size << 13 | formats::kInfinity
                             : bits_as<std::uint32_t>(formats::SmallFloat<10, -14>::decode(size));
  return bits_as<float>(magnitude | (bits & 0x8000U) << 16);
}

/// The least scale that is at least `wanted`, which is positive; or the largest that there is.
TW_HOST_DEVICE std::uint32_t scale_above(float wanted, DType dtype) {
  if (dtype == DType::BFloat16) return (bits_as<std::uint32_t>(wanted) + 0xFFFFU) >> 16;
  wanted = fminf(wanted, 65504);
  const std::uint32_t nearest = formats::SmallFloat<10, -14>::encode(wanted);
  return nearest + (decode_scale(nearest, dtype) < wanted ? 1 : 0);
}

TW_HOST_DEVICE int nearest_between(float value, int least, int most) {
  constexpr float kRounder = 0x1.8p23F;  // floats near it are the integers
  value = value > least ? value : least;
  value = value < most ? value : most;
  return bits_as<int>(value + kRounder) - bits_as<int>(kRounder);
}

struct Codec {
  static constexpr auto kFormat = QuantizedFormat::Int4;
  using ScaleBits = std::uint16_t;

  TW_HOST_DEVICE static float scale_of(ScaleBits bits, DType dtype) {
    return decode_scale(bits, dtype);
  }
  TW_HOST_DEVICE static float value_of(std::uint32_t code, int zero_point) {
    return decode_value(code, zero_point);
  }

  /// The least that holds the whole range.
  TW_HOST_DEVICE static formats::BlockScale scale_for(formats::Range range, const Scales& scales) {
    constexpr std::uint32_t kNanInBoth = 0x7FC0;
    if (!range.is_finite) return {kNanInBoth, decode_scale(kNanInBoth, scales.dtype)};
    // Halves, whose difference cannot overflow. The FMA is spelled out so that all devices agree.
    const float half_range = fmaf(range.most, 0.5F, range.least * -0.5F);
    const float wanted =
        scales.has_zero_points() ? half_range / 7.5F : fmaxf(range.most / 7, range.least / -8);
    formats::BlockScale scale{scale_above(wanted > 0 ? wanted : 1, scales.dtype)};
    scale.value = decode_scale(scale.bits, scales.dtype);
    if (scales.has_zero_points()) {
      scale.zero_point = nearest_between(-range.least / scale.value, 0, 15);
    }
    return scale;
  }

  TW_HOST_DEVICE static std::uint32_t code_of(float value, formats::BlockScale scale) {
    const int zero = scale.zero_point;
    return zero + nearest_between(value / scale.value, -zero, 15 - zero);
  }
};

}  // namespace tilewright::int4bit
