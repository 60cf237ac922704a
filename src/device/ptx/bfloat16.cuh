// Arithmetic on pairs of bfloat16.
#pragma once

#include <cuda_bf16.h>

#include "core/portable.hpp"

namespace tilewright::gpu::ptx {

/// a * b + c, rounded once.
TW_DEVICE __nv_bfloat162 multiply_add(__nv_bfloat162 a, __nv_bfloat162 b, __nv_bfloat162 c) {
  return __hfma2(a, b, c);
}

}  // namespace tilewright::gpu::ptx
