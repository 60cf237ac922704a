// What the codecs of all formats have in common. A format's `Codec` has:
//
//   kFormat, ScaleBits                 its row of the table, and the integer that holds a scale
//   scale_of(bits, dtype)              a block scale's value
//   value_of(code, zero_point)         a code's value, from the low bits
//
// One that `quantize_block` (quantize_blocks.hpp) serves also has:
//
//   scale_for(range, scales)           the scale of a block whose values have that range
//   code_of(value, scale)              the nearest code
#pragma once

#include "formats/scales.hpp"
#include "formats/small_floats.hpp"

namespace tilewright::formats {

/// Conversions move this many neighbours of a row at a time. They share a scale in every format.
inline constexpr int kOctet = 8;

/// The zero point of a matrix that stores none. Only INT4 reads it.
inline constexpr int kSymmetricZero = 8;

/// Of the values in a block, and 0.
struct Range {
  float least = 0;
  float most = 0;
  bool is_finite = true;
};

struct BlockScale {
  std::uint32_t bits = 0;  ///< as stored
  float value = 1;
  int zero_point = kSymmetricZero;
};

}  // namespace tilewright::formats
