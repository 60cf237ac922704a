// A model of src/device/ptx/bfloat16.cuh.
#pragma once

#include <cuda_bf16.h>

#include "core/portable.hpp"

namespace tilewright::gpu::ptx {

inline __nv_bfloat162 multiply_add(__nv_bfloat162 a, __nv_bfloat162 b, __nv_bfloat162 c) {
  const auto one = [](float x, float y, float z) { return __double2bfloat16(double{x} * y + z); };
  return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)};
}

}  // namespace tilewright::gpu::ptx
