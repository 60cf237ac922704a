// Rounding eight floats to FP8.
#pragma once

#include <cuda_fp8.h>

#include "formats/cuda/octets.cuh"

namespace tilewright::gpu {

using Codes = Packed<std::uint8_t, kOctet>;

TW_DEVICE Codes encode(const float (&octet)[kOctet], float divisor) {
  Codes codes;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) codes[i] = fp8::encode_value(octet[i], divisor);
  return codes;
}

// Whether no step of `encode_quickly` can overflow, or underflow to any effect.
TW_DEVICE bool is_in_range(formats::Magnitude largest, float divisor) {
  return largest < formats::magnitude_of(0x1p80F) && divisor > 0x1p-40F && divisor < 0x1p40F;
}

// The same codes in a quarter of the instructions, where the GPU converts to E4M3 itself.
TW_DEVICE Codes encode_quickly(const float (&octet)[kOctet], float divisor) {
#if __CUDA_ARCH__ >= 890
  // Markstein's correction makes a product with the reciprocal the rounded quotient.
  const float reciprocal = 1 / divisor;
  const auto quotient = [&](int i) {
    const float estimate = __fmul_rn(octet[i], reciprocal);
    return fmaf(-fmaf(estimate, divisor, -octet[i]), reciprocal, estimate);
  };
  Packed<std::uint16_t, kOctet / 2> pairs;
#pragma unroll
  for (int i = 0; i < kOctet; i += 2) {
    pairs[i / 2] =
        __nv_cvt_float2_to_fp8x2({quotient(i), quotient(i + 1)}, __NV_SATFINITE, __NV_E4M3);
  }
  return reinterpret<Codes>(pairs);
#else
  return encode(octet, divisor);
#endif
}

}  // namespace tilewright::gpu
