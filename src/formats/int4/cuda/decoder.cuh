// INT4 to 16-bit floats in registers: (code - zero point) x scale, rounded once, as `dequantize`
// gives it in that type.
#pragma once

#include "device/ptx/bfloat16.cuh"
#include "formats/cuda/codes.cuh"
#include "formats/int4/codec.hpp"

namespace tilewright::gpu {

template <class T>
struct Int4Decoder {
  using Element = T;
  using Codes = NibbleCodes<T>;
  using Stored = std::uint16_t;
  using Scale = std::uint32_t;  ///< the stored bits, and above them the zero point as a code
  static constexpr auto kFormat = QuantizedFormat::Int4;
  static constexpr bool kScalesSums = false;
  static constexpr float kDeferredScale = 1;

  static TW_DEVICE Scale scale(Stored bits, unsigned zero_point = formats::kSymmetricZero) {
    return bits + ((Codes::kOffsetBits + zero_point) << 16);
  }

  /// Whether they have the type T.
  static TW_DEVICE bool are_simple(const Scales& scales, const Scale (& /*halves*/)[2]) {
    return (scales.dtype == DType::Float16) == std::is_same_v<T, Half>;
  }

  // The two parts of `times`, for a kernel that scales its sums.

  static TW_DEVICE std::uint32_t less_zero(std::uint32_t pair, Scale scale) {
    const T zero = reinterpret_cast<const PairOf<T>&>(scale).y;
    const auto steps = __hsub2_rn(reinterpret_cast<const PairOf<T>&>(pair), PairOf<T>(zero, zero));
    return reinterpret_cast<const std::uint32_t&>(steps);
  }

  static TW_DEVICE float factor(Scale scale, DType dtype) {
    if (dtype == DType::Float16) return reinterpret_cast<const __half2&>(scale).x;
    return __uint_as_float(scale << 16);
  }

  template <bool kSimple>
  static TW_DEVICE std::uint32_t times(std::uint32_t pair, Scale scale, int /*index*/) {
    using Pair = PairOf<T>;
    const auto both = [](T value) { return Pair(value, value); };
    pair = less_zero(pair, scale);
    const Pair& steps = reinterpret_cast<const Pair&>(pair);
    Pair values;
    if constexpr (kSimple) {
      values = __hmul2_rn(steps, both(reinterpret_cast<const Pair&>(scale).x));
    } else if constexpr (std::is_same_v<T, Half>) {
      const float2 wide = __half22float2(steps);
      const float whole = factor(scale, DType::BFloat16);
      values = __floats2half2_rn(wide.x * whole, wide.y * whole);
    } else {
      // A float16 is a bfloat16 and three more bits, whose product with four bits is exact.
      const float whole = factor(scale, DType::Float16);
      const float high = __uint_as_float(__float_as_uint(whole) & 0xFFFF0000), low = whole - high;
      const auto top = [&](const float& value) {
        return both(reinterpret_cast<const Pair&>(value).y);
      };
      values = ptx::multiply_add(steps, top(high), __hmul2_rn(steps, top(low)));
    }
    return reinterpret_cast<const std::uint32_t&>(values);
  }
};

/// The commonest INT4 beside bfloat16: long blocks, no zero points, and scales of that type. It
/// gives the same values with one FMA. A code in bits 4 to 7 reads as code x 2^-129, and the scale
/// times -8 is exact.
struct PlainInt4Decoder : Int4Decoder<BFloat16> {
  static constexpr int kShortestBlock = 128;
  static constexpr Stored kHalf = 0x3F00;

  static bool reads(const Scales& scales) {
    return scales.dtype == DType::BFloat16 && !scales.has_zero_points() &&
           std::int64_t{1} << scales.log_cols >= kShortestBlock;
  }

  struct Codes {
    static constexpr std::uint32_t kMask = 0x00F000F0;

    static TW_DEVICE Pairs interleaved(std::uint32_t word) {
      return {word << 4 & kMask, word & kMask, word >> 4 & kMask, word >> 8 & kMask};
    }
    static TW_DEVICE std::uint32_t selector(int index) { return 0x4440 + index; }
    static TW_DEVICE std::uint32_t pair(std::uint32_t word, std::uint32_t selector) {
      return ptx::permute_bytes(word, 0, selector) * 0x10010 & kMask;
    }
  };

  /// A scale below a half, as those of real weights are, has room for the 2^129.
  static TW_DEVICE bool are_simple(const Scales& /*scales*/, const Scale (&halves)[2]) {
    return __all_sync(~0U, Stored(halves[0]) < kHalf && Stored(halves[1]) < kHalf);
  }

  /// Two stored scales, with a sign bit set if one is not simple.
  static TW_DEVICE std::uint32_t marked(std::uint32_t two) {
    return two | (two + (0x8000 - kHalf) * 0x10001);
  }

  template <bool kSimple>
  static TW_DEVICE std::uint32_t times(std::uint32_t pair, Scale scale, int index) {
    if constexpr (kSimple) {
      using Pair = __nv_bfloat162;
      const BFloat16 step = reinterpret_cast<const Pair&>(scale).x;
      const Pair terms =
          __hmul2_rn(__hmul2_rn(Pair(step, step), Pair(0x1p127F, -8.0F)), Pair(4.0F, 1.0F));
      const Pair values = ptx::multiply_add(reinterpret_cast<const Pair&>(pair),
                                            Pair(terms.x, terms.x), Pair(terms.y, terms.y));
      return reinterpret_cast<const std::uint32_t&>(values);
    } else {
      return Int4Decoder::times<true>(pair >> 4 | NibbleCodes<BFloat16>::kOffsetBits * 0x10001,
                                      scale, index);
    }
  }
};

}  // namespace tilewright::gpu
