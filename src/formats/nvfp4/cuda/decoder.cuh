// NVFP4 to 16-bit floats, exactly, in registers. One multiplication by the scale makes up most of
// the codes' shortfall, and the epilogue makes up the rest.
#pragma once

#include "formats/cuda/codes.cuh"
#include "formats/nvfp4/codec.hpp"

namespace tilewright::gpu {

template <class T>
struct Nvfp4Decoder {
  using Element = T;
  using Codes = E2m1Codes<T>;
  using Stored = std::uint16_t;  ///< a chunk has two blocks
  using Scale = PairOf<T>;
  static constexpr auto kFormat = QuantizedFormat::Nvfp4;
  static constexpr bool kScalesSums = false;

  /// With a block scale of 448, T has no room for it.
  static constexpr float kDeferredScale = std::is_same_v<T, Half> ? 128 : 256;

  static TW_DEVICE Scale scale(Stored bytes) {
    const T factor = Codes::kShortfall / kDeferredScale;
    return E4m3Codes<T>::pair(bytes) * Scale(factor, factor);
  }

  static TW_DEVICE bool are_simple(const Scales& /*scales*/, const Scale (& /*halves*/)[2]) {
    return true;
  }

  template <bool kSimple = true>
  static TW_DEVICE std::uint32_t times(std::uint32_t pair, Scale scale, int index) {
    return multiply_pair(pair, index < 2 ? scale.x : scale.y);
  }
};

}  // namespace tilewright::gpu
