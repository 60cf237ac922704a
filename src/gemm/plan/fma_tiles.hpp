// The tiles that the FMA kernel is built for.
#pragma once

#include <algorithm>
#include <array>

#include "tilewright/dtype.hpp"

namespace tilewright {

struct FmaTile {
  int m;
  int n;
  int k;
  int thread_rows;
  int slices;  ///< split-K within the CTA: each slice has a part of every k-block
  int stages;
  int most_resident;  ///< CTAs that an SM has registers for, if the sums are float32

  static constexpr int kThreadCols = 8;
  static constexpr int kPadding = 4;  ///< spreads transposing stores over the banks

  constexpr int threads() const { return slices * (m / thread_rows) * (n / kThreadCols); }
  /// Whether operands come by cp.async, which cannot widen them. Otherwise they pass through
  /// registers, into one of two stages.
  constexpr bool is_async() const { return stages > 2; }
  /// Whether a cluster can split its K.
  constexpr bool splits_k_in_cluster() const { return is_async() && slices > 1; }
  constexpr int stage_elements() const { return k * (m + n + 2 * kPadding); }
  constexpr int shared_elements() const {
    const int epilogue_rows = slices > 1 ? slices * m : m / thread_rows * 4;
    return std::max(stages * stage_elements(), epilogue_rows * (n + kPadding));
  }
  constexpr int resident(DType dtype) const { return dtype == DType::Float64 ? 2 : most_resident; }
  constexpr bool fits(DType dtype) const {
    if (thread_rows == 16) return dtype != DType::Float64;
    return is_async() == (dtype == DType::Float32);
  }
};

inline constexpr std::array kFmaTiles = {
    // For float32 too. So large a tile hides its loads anyway, and those of 16 bytes cost it least.
    FmaTile{128, 128, 8, 16, 1, 2, 2},
    // For the other dtypes.
    FmaTile{128, 64, 8, 8, 1, 2, 3},
    FmaTile{64, 64, 16, 4, 1, 2, 4},
    FmaTile{128, 32, 16, 4, 1, 2, 3},
    FmaTile{32, 32, 32, 4, 4, 2, 4},
    FmaTile{16, 16, 64, 4, 16, 2, 4},
    // For float32.
    FmaTile{128, 64, 16, 8, 1, 3, 4},
    FmaTile{64, 64, 16, 4, 1, 4, 5},
    FmaTile{48, 64, 32, 12, 4, 3, 3},
    FmaTile{32, 32, 32, 4, 4, 4, 5},
    FmaTile{64, 16, 32, 4, 4, 4, 4},
    FmaTile{32, 16, 64, 4, 8, 4, 4},
    FmaTile{32, 8, 64, 4, 16, 4, 4},
    // Of one or two warps, for short sums and batches of small matrices.
    FmaTile{64, 64, 8, 8, 1, 3, 8},
    FmaTile{32, 32, 16, 4, 1, 3, 16},
};

}  // namespace tilewright
