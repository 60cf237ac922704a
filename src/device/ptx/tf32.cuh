// Products of float32's accuracy from TF32 tensor cores.
#pragma once

#include "device/ptx/bits.cuh"
#include "device/ptx/saturating.cuh"

namespace tilewright::gpu::ptx {

/// The nearest TF32 number, but a finite one for any finite value: within 0.03% of the largest
/// float, plain rounding gives an infinity.
TW_DEVICE float tf32_high_part(float value) {
  constexpr std::uint32_t kSignAndExponent = 0xFF800000, kTf32Bits = 0xFFFFE000;
  const float power = __uint_as_float(__float_as_uint(value) & kSignAndExponent);
  return __uint_as_float(__float_as_uint(fma_toward_zero(power, 0x1p-11F, value)) & kTf32Bits);
}

/// Two TF32 numbers whose sum is `value` to 22 bits.
struct SplitTf32 {
  float high;
  float low;

  TW_DEVICE explicit SplitTf32(float value)
      : high(tf32_high_part(value)), low(round_to_tf32(value - high)) {}
};

}  // namespace tilewright::gpu::ptx
