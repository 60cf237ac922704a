// Quantizing to MXFP4 and INT4, a block of one row at a time.
#pragma once

#include "formats/matrices.hpp"

namespace tilewright::formats {

struct QuantizeBlocksProblem : Conversion {
  bool least_error = false;

  TW_HOST_DEVICE std::int64_t blocks_per_row() const {
    return quantized.scales.per_row(quantized.k);
  }
};

/// Calls `body(Codec{})`, if the format is one of those.
template <class Body>
void with_block_codec(QuantizedFormat format, const Body& body) {
  with_codec(format, [&]<class Codec>(Codec codec) {
    if constexpr (requires { Codec::kAttempts; }) body(codec);
  });
}

/// `at.col` counts blocks. `load(place, octet)` reads the dense values as floats. It reads the
/// block again for each step, since a block may be a whole row.
template <class Codec, class Load>
TW_HOST_DEVICE void quantize_block(const QuantizeBlocksProblem& problem, Place at,
                                   const Load& load) {
  const QuantizedMatrices& out = problem.quantized;
  const bool is_last = at.col + 1 == problem.blocks_per_row();
  const std::int64_t end = is_last ? out.k : (at.col + 1) << out.scales.log_cols;
  at.col <<= out.scales.log_cols;
  const auto for_each_octet = [&](const auto& body) {
    for (Place place = at; place.col < end; place.col += kOctet) {
      float octet[kOctet];
      load(place, octet);
      body(place, octet);
    }
  };

  // As integers, the largest magnitude on each side of 0.
  Magnitude above = 0, below = 0;
  for_each_octet([&](const Place&, const float* octet) {
    TW_KEEP_LOOP_ON_HOST
    for (int i = 0; i < kOctet; ++i) {
      const Magnitude magnitude = magnitude_of(octet[i]);
      const Magnitude negative = octet[i] < 0 ? magnitude : 0, other = magnitude - negative;
      below = negative > below ? negative : below;
      above = other > above ? other : above;
    }
  });
  const Range range{-bits_as<float>(below), bits_as<float>(above),
                    below < kInfinity && above < kInfinity};

  BlockScale best = Codec::attempt(0, range, out.scales);
  if (problem.least_error && range.is_finite) {
    const float unit = best.value;
    float least = 0;
    for (int index = 0; index < Codec::kAttempts; ++index) {
      const BlockScale scale = Codec::attempt(index, range, out.scales);
      SquaredError error;
      for_each_octet([&](const Place&, const float* octet) {
        error.add(octet, unit, [&](float value) {
          return Codec::value_of(Codec::code_of(value, scale), scale.zero_point) * scale.value;
        });
      });
      if (index == 0 || error.total() < least) {
        best = scale;
        least = error.total();
      }
    }
  }

  *out.scale_at<Codec>(at) = best.bits;
  if (out.scales.has_zero_points()) *out.zero_point_at(at) = best.zero_point;
  for_each_octet([&](const Place& place, const float* octet) {
    std::uint32_t word = 0;
    TW_KEEP_LOOP_ON_HOST
    for (int i = 0; i < kOctet; ++i) word |= Codec::code_of(octet[i], best) << 4 * i;
    if (!range.is_finite) word = 0;  // the sign of a NaN depends on the processor
    std::uint8_t* bytes = out.codes_at<Codec>(place);
    for (int i = 0; i < 4; ++i) bytes[i * out.packed.col_stride] = word >> 8 * i;
  });
}

}  // namespace tilewright::formats

namespace tilewright::cpu {
void run(const formats::QuantizeBlocksProblem& problem);
}

namespace tilewright::gpu {
void run(const formats::QuantizeBlocksProblem& problem, void* stream);
}
