// MXFP4 to 16-bit floats, exactly, in registers.
#pragma once

#include "formats/cuda/codes.cuh"
#include "formats/mxfp4/codec.hpp"

namespace tilewright::gpu {

template <class T>
struct Mxfp4Decoder;

/// bfloat16 has the range of the scales. One below 2, as those of real weights are, also has room
/// for the codes' shortfall, so that one multiplication does for both.
template <>
struct Mxfp4Decoder<BFloat16> {
  using Element = BFloat16;
  using Codes = E2m1Codes<BFloat16>;
  using Stored = std::uint8_t;
  using Scale = std::uint32_t;  ///< that one factor, and above it the stored byte
  static constexpr auto kFormat = QuantizedFormat::Mxfp4;
  static constexpr bool kScalesSums = false;
  static constexpr float kDeferredScale = 1;

  static TW_DEVICE Scale scale(Stored byte) { return byte * 0x10080U + (126 << 7); }

  static TW_DEVICE bool are_simple(const Scales& /*scales*/, const Scale (&halves)[2]) {
    return __all_sync(~0U, ((halves[0] | halves[1]) & 128 << 16) == 0);
  }

  template <bool kSimple>
  static TW_DEVICE std::uint32_t times(std::uint32_t pair, Scale scale, int /*index*/) {
    if constexpr (kSimple) {
      return multiply_pair(pair, reinterpret_cast<const __nv_bfloat162&>(scale).x);
    } else {
      return multiply_pair(multiply_pair(pair, BFloat16(Codes::kShortfall)),
                           BFloat16(mxfp4::decode_scale(scale >> 16)));
    }
  }
};

/// Always the two multiplications, for a loop that cannot afford to ask.
struct BranchlessMxfp4Decoder : Mxfp4Decoder<BFloat16> {
  static TW_DEVICE Scale scale(Stored byte) { return __float_as_uint(mxfp4::decode_scale(byte)); }

  template <bool kSimple>
  static TW_DEVICE std::uint32_t times(std::uint32_t pair, Scale scale, int /*index*/) {
    return multiply_pair(multiply_pair(pair, BFloat16(Codes::kShortfall)),
                         reinterpret_cast<const __nv_bfloat162&>(scale).y);
  }
};

/// float16 has a seventh of that range.
template <>
struct Mxfp4Decoder<Half> {
  using Element = Half;
  using Codes = E2m1Codes<Half>;
  using Stored = std::uint8_t;
  using Scale = float;
  static constexpr auto kFormat = QuantizedFormat::Mxfp4;
  static constexpr bool kScalesSums = true;
  static constexpr float kDeferredScale = 1;

  static TW_DEVICE Scale scale(Stored byte) { return mxfp4::decode_scale(byte); }

  static TW_DEVICE bool are_simple(const Scales& /*scales*/, const Scale (& /*halves*/)[2]) {
    return true;
  }

  template <bool kSimple>
  static TW_DEVICE std::uint32_t times(std::uint32_t pair, Scale /*scale*/, int /*index*/) {
    return multiply_pair(pair, Half(Codes::kShortfall));
  }
};

}  // namespace tilewright::gpu
