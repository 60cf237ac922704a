// FP8 to 16-bit floats, exactly, in registers. Its float32 scales stay out of the MMAs, so it needs
// no `times`.
#pragma once

#include "formats/cuda/codes.cuh"

namespace tilewright::gpu {

template <class T>
struct Fp8Decoder {
  using Element = T;
  using Codes = E4m3Codes<T>;
  using Stored = float;
  using Scale = float;
  static constexpr auto kFormat = QuantizedFormat::Fp8;
  static constexpr bool kScalesSums = true;
  static constexpr float kDeferredScale = 1;

  static TW_DEVICE Scale scale(Stored stored) { return stored; }
};

}  // namespace tilewright::gpu
