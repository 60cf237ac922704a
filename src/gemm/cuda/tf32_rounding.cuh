// Rounding to TF32, for the kernels whose operands do not come by TMA.
#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace tilewright::gpu {

/// Tensor cores ignore the low 13 bits of an operand, so adding half of TF32's last place rounds
/// to nearest. They also read a NaN whose payload is all in those bits as an infinity. cvt.rna
/// passes such a NaN on, but this FMA, in as many instructions, sets all of its payload.
/// Subnormal values gain nothing here, and so are truncated.
TW_DEVICE std::uint32_t plus_half_ulp(std::uint32_t bits) {
  constexpr std::uint32_t kSignAndExponent = 0xFF800000;
  return __float_as_uint(
      fmaf(__uint_as_float(bits & kSignAndExponent), 0x1p-11F, __uint_as_float(bits)));
}

}  // namespace tilewright::gpu
