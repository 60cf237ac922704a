// The table of quantized formats. Code outside a format's own folder takes its sizes from here.
#pragma once

#include <array>

#include "tilewright/quantize.hpp"

namespace tilewright {

struct FormatInfo {
  std::string_view name;
  int bits;           ///< of a code
  int block;          ///< k is a multiple of this: in NVFP4 and MXFP4, the values under one scale
  DType scale_dtype;  ///< as stored: an 8-bit float is its byte, and float16 may stand for bfloat16
  bool has_zero_points;

  int block_shape_count = 0;
  std::array<BlockShape, 4> block_shapes{};  ///< the default first; sides are powers of two

  constexpr int codes_per_byte() const { return 8 / bits; }
};

/// A switch, so that the compiler reports a missing row. A value that was cast from some other
/// number has 0 bits, and every op refuses it.
constexpr FormatInfo info_of(QuantizedFormat format) {
  constexpr std::int64_t kAll = BlockShape::kWhole;
  // clang-format off
  switch (format) {
    case QuantizedFormat::Nvfp4:
      return {"nvfp4", 4, 16, DType::UInt8,    false, 1, {{{1, 16}}}};
    case QuantizedFormat::Mxfp4:
      return {"mxfp4", 4, 32, DType::UInt8,    false, 1, {{{1, 32}}}};
    case QuantizedFormat::Fp8:
      return {"fp8",   8, 1,  DType::Float32,  false, 4, {{{1, kAll}, {1, 128}, {128, 128}, {kAll, kAll}}}};
    case QuantizedFormat::Int4:
      return {"int4",  4, 8,  DType::BFloat16, true,  4, {{{1, 128}, {1, 64}, {1, 32}, {1, kAll}}}};
  }
  // clang-format on
  return {"invalid", 0, 0, DType::UInt8, false};
}

/// The formats are the values from 0 up to this.
inline constexpr int kFormatCount = [] {
  int count = 0;
  while (info_of(static_cast<QuantizedFormat>(count)).bits != 0) ++count;
  return count;
}();

/// Cutting k at a multiple of this splits no block of any format, but one that is a whole row.
inline constexpr int kLargestBlock = 128;

}  // namespace tilewright
