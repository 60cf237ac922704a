// Quantizing to MXFP4 and INT4, a block of one row at a time.
#pragma once

#include <algorithm>

#include "formats/matrices.hpp"

namespace tilewright::formats {

struct QuantizeBlocksProblem : Conversion {
  TW_HOST_DEVICE std::int64_t blocks_per_row() const {
    return quantized.scales.per_row(quantized.k);
  }
};

/// Calls `body(Codec{})`, if the format is one of those.
template <class Body>
void with_block_codec(QuantizedFormat format, const Body& body) {
  with_codec(format, [&]<class Codec>(Codec codec) {
    if constexpr (requires { &Codec::scale_for; }) body(codec);
  });
}

/// The threads that share a block, and take its octets in turns. On the CPU there is one.
struct OneThread {
  constexpr int rank() const { return 0; }
  constexpr int size() const { return 1; }

  /// Of all the threads' values.
  template <class Bits>
  constexpr Bits greatest(Bits own) const {
    return own;
  }

  /// The four bytes of an octet's codes.
  static constexpr void store(std::uint8_t* bytes, std::int64_t stride, std::uint32_t word) {
    for (int i = 0; i < 4; ++i) bytes[i * stride] = word >> 8 * i;
  }
};

/// `at.col` counts blocks. `load(place, room)` returns an octet of the dense values as floats,
/// which it may put in `room`. It reads the block twice, since a block may be a whole row.
template <class Codec, class Load, class Team = OneThread>
TW_HOST_DEVICE void quantize_block(const QuantizeBlocksProblem& problem, Place at, const Load& load,
                                   Team team = {}) {
  const QuantizedMatrices& out = problem.quantized;
  const bool is_last = at.col + 1 == problem.blocks_per_row();
  const std::int64_t end = is_last ? out.k : (at.col + 1) << out.scales.log_cols;
  at.col <<= out.scales.log_cols;
  const auto for_each_octet = [&](const auto& body) {
    Place place = at;
    for (place.col += team.rank() * kOctet; place.col < end; place.col += team.size() * kOctet) {
      float room[kOctet];
      body(place, load(place, room));
    }
  };

  // A float's bits are greatest as a signed integer at the top of the range, and as an unsigned one
  // at the bottom. Infinity and NaN lie beyond both.
  std::int32_t tops[kOctet] = {};
  std::uint32_t bottoms[kOctet] = {};
  for_each_octet([&](const Place&, const float* octet) {
    TW_KEEP_LOOP_ON_HOST
    for (int i = 0; i < kOctet; ++i) {
      tops[i] = std::max(tops[i], bits_as<std::int32_t>(octet[i]));
      bottoms[i] = std::max(bottoms[i], bits_as<std::uint32_t>(octet[i]));
    }
  });
  std::int32_t top = 0;
  std::uint32_t bottom = 0x80000000U;
  for (int i = 0; i < kOctet; ++i) {
    top = std::max(top, tops[i]);
    bottom = std::max(bottom, bottoms[i]);
  }
  Range range{bits_as<float>(team.greatest(bottom)), bits_as<float>(team.greatest(top))};
  range.is_finite = magnitude_of(range.least) < kInfinity && magnitude_of(range.most) < kInfinity;

  const BlockScale scale = Codec::scale_for(range, out.scales);
  if (team.rank() == 0) {
    *out.scale_at<Codec>(at) = scale.bits;
    if (out.scales.has_zero_points()) *out.zero_point_at(at) = scale.zero_point;
  }
  for_each_octet([&](const Place& place, const float* octet) {
    std::uint32_t word = 0;
    TW_KEEP_LOOP_ON_HOST
    for (int i = 0; i < kOctet; ++i) word |= Codec::code_of(octet[i], scale) << 4 * i;
    if (!range.is_finite) word = 0;  // the sign of a NaN depends on the processor
    std::uint8_t* bytes = out.codes_at<Codec>(place);
    team.store(bytes, out.packed.col_stride, word);
  });
}

}  // namespace tilewright::formats

namespace tilewright::cpu {
void run(const formats::QuantizeBlocksProblem& problem);
}

namespace tilewright::gpu {
void run(const formats::QuantizeBlocksProblem& problem, void* stream);
}
