// Quantized matrices in any format, a few values at a time, on the host or the device.
#pragma once

#include "formats/fp8/codec.hpp"
#include "formats/int4/codec.hpp"
#include "formats/mxfp4/codec.hpp"
#include "formats/nvfp4/codec.hpp"
#include "formats/swizzle.hpp"

namespace tilewright::formats {

#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
/// Calls `body(Codec{})`.
template <class Body>
TW_HOST_DEVICE void with_codec(QuantizedFormat format, const Body& body) {
  // clang-format off
  switch (format) {
    case QuantizedFormat::Nvfp4: return body(nvfp4::Codec{});
    case QuantizedFormat::Mxfp4: return body(mxfp4::Codec{});
    case QuantizedFormat::Fp8:   return body(fp8::Codec{});
    case QuantizedFormat::Int4:  return body(int4bit::Codec{});
  }
  // clang-format on
}

template <class Codec>
inline constexpr int kBitsOf = info_of(Codec::kFormat).bits;

struct Place {
  std::int64_t matrix;
  std::int64_t row;
  std::int64_t col;
};

/// The element of `dense` at a place.
template <class T>
TW_HOST_DEVICE T* element_at(const Matrix& dense, const Place& at) {
  return static_cast<T*>(dense.data) + dense.offset(at.matrix, 0, at.row, at.col);
}

struct QuantizedMatrices {
  Matrix packed{};
  Scales scales{};
  std::int64_t k = 0;

  template <class Codec>
  TW_HOST_DEVICE std::uint8_t* codes_at(const Place& at) const {
    return element_at<std::uint8_t>(
        packed, {at.matrix, at.row, kBitsOf<Codec> == 4 ? at.col >> 1 : at.col});
  }

  TW_HOST_DEVICE Place block_of(const Place& at) const {
    return {at.matrix, at.row >> scales.log_rows, at.col >> scales.log_cols};
  }

  template <class Codec>
  TW_HOST_DEVICE auto* scale_at(const Place& at) const {
    using Bits = typename Codec::ScaleBits;
    const Place block = block_of(at);
    if (!scales.swizzled) return element_at<Bits>(scales.blocks, block);
    return static_cast<Bits*>(scales.blocks.data) + at.matrix * scales.blocks.outer_stride +
           swizzled_scale_offset(block.row, block.col, scales.per_row(k) / kScaleTileBlocks);
  }

  /// Only if there are any.
  TW_HOST_DEVICE std::uint8_t* zero_point_at(const Place& at) const {
    return element_at<std::uint8_t>(scales.zero_points, block_of(at));
  }

  /// The first `count` values of the octet at a place, times `global_scale`. Real is float, or
  /// double, in which a code times its block scale is exact.
  template <class Codec, class Real>
  TW_HOST_DEVICE void decode(const Place& at, int count, float global_scale, Real* values) const {
    constexpr int kBits = kBitsOf<Codec>;
    using Word = std::conditional_t<kBits == 4, std::uint32_t, std::uint64_t>;
    const std::uint8_t* bytes = codes_at<Codec>(at);
    Word codes = 0;
    if (count == kOctet && packed.col_stride == 1 &&
        reinterpret_cast<std::uintptr_t>(bytes) % sizeof(Word) == 0) {
      codes = *reinterpret_cast<const Word*>(bytes);
    } else {
      for (int i = 0; i < count * kBits / 8; ++i)
        codes |= Word{bytes[i * packed.col_stride]} << 8 * i;
    }
    const Real scale = Codec::scale_of(*scale_at<Codec>(at), scales.dtype);
    const int zero_point = scales.has_zero_points() ? *zero_point_at(at) : kSymmetricZero;
    for (int i = 0; i < kOctet; ++i) {
      const float value =
          Codec::value_of(static_cast<std::uint32_t>(codes >> kBits * i), zero_point);
      if (i < count) values[i] = value * scale * global_scale;
    }
  }
};

/// Matrices [matrices, rows, quantized.k], dense and quantized. No size is 0.
struct Conversion {
  std::int64_t matrices = 1;
  std::int64_t rows = 0;
  QuantizedMatrices quantized{};
  Matrix dense{};
  DType dtype = DType::Float32;  ///< of `dense`
};

struct DequantizeProblem : Conversion {};

}  // namespace tilewright::formats

namespace tilewright::cpu {
void run(const formats::DequantizeProblem& problem);
}

namespace tilewright::gpu {
void run(const formats::DequantizeProblem& problem, void* stream);
}
