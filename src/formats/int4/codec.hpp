// INT4: codes from 0 to 15, with a 16-bit scale and perhaps a zero point for each block.
#pragma once

#include "formats/small_floats.hpp"

namespace tilewright::int4bit {  // `int4` is a type of CUDA's

/// The zero point of a matrix that stores none.
inline constexpr int kSymmetricZero = 8;

/// Reads the low four bits.
TW_HOST_DEVICE float decode_value(std::uint32_t code, int zero_point) {
  return static_cast<float>(static_cast<int>(code & 15U) - zero_point);
}

}  // namespace tilewright::int4bit
