// The tiles that the FMA kernel is built for.
#pragma once

#include <array>

#include "tilewright/dtype.hpp"

namespace tilewright {

struct FmaTile {
  int m;
  int n;
  int k;
  int thread_rows;
  int slices = 1;  ///< split-K within the CTA: each slice has a part of every k-block

  static constexpr int kThreadCols = 8;
  static constexpr int kPadding = 4;  ///< spreads transposing stores over the banks

  constexpr int threads() const { return slices * (m / thread_rows) * (n / kThreadCols); }
  constexpr int shared_elements() const { return 2 * k * (m + n + 2 * kPadding); }
  /// CTAs that an SM has registers for.
  constexpr int resident(DType dtype) const {
    return dtype == DType::Float64 || thread_rows == 16 ? 2 : m == 128 ? 3 : 4;
  }
  constexpr bool fits(DType dtype) const { return dtype != DType::Float64 || thread_rows <= 8; }
};

inline constexpr std::array kFmaTiles = {
    FmaTile{128, 128, 8, 16}, FmaTile{128, 64, 8, 8},    FmaTile{64, 64, 16, 4},
    FmaTile{128, 32, 16, 4},  FmaTile{32, 32, 32, 4, 4}, FmaTile{16, 16, 64, 4, 16},
};

}  // namespace tilewright
