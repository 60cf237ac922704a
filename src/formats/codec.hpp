// What the codecs of all formats have in common. A format's `Codec` has:
//
//   kFormat, ScaleBits                 its row of the table, and the integer that holds a scale
//   scale_of(bits, dtype)              a block scale's value
//   value_of(code, zero_point)         a code's value, from the low bits
//
// One that `quantize_block` (quantize_blocks.hpp) serves also has:
//
//   kAttempts, attempt(index, ...)     the scales that a block may take, the default first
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

/// Squared errors, summed in one order on the host and the device so that both choose alike.
class SquaredError {
 public:
  /// `rounded(value)` is what a value becomes. Errors are counted in `unit`s, which keeps their
  /// squares in range.
  template <class Rounded>
  TW_HOST_DEVICE void add(const float* octet, float unit, const Rounded& rounded) {
    TW_KEEP_LOOP_ON_HOST
    for (int i = 0; i < kOctet; ++i) {
      const float error = (rounded(octet[i]) - octet[i]) / unit;
      sums_[i] = fmaf(error, error, sums_[i]);
    }
  }

  TW_HOST_DEVICE float total() const {
    float sum = 0;
    for (const float part : sums_) sum += part;
    return sum;
  }

 private:
  float sums_[kOctet] = {};
};

}  // namespace tilewright::formats
