#pragma once

#include <cmath>

namespace tilewright::gpu::ptx {

inline float fma_toward_zero(float a, float b, float c) {
  const double exact = double{a} * b + c;
  const auto nearest = static_cast<float>(exact);
  return std::fabs(nearest) > std::fabs(exact) ? std::nextafter(nearest, 0.0F) : nearest;
}

}  // namespace tilewright::gpu::ptx
