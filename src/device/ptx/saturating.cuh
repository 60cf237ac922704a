// Arithmetic that stops at the largest finite number.
#pragma once

#include "core/portable.hpp"

namespace tilewright::gpu::ptx {

/// a * b + c, rounded toward zero, and so never from a finite number up to an infinity.
TW_DEVICE float fma_toward_zero(float a, float b, float c) { return __fmaf_rz(a, b, c); }

}  // namespace tilewright::gpu::ptx
