// Panels of operands that no strides describe: quantized ones, and those whose rows are gathered.
#pragma once

#include "formats/scales.hpp"
#include "gemm/cpu/panel.hpp"

namespace tilewright::cpu {

/// How the rows of one matrix are stored.
struct Encoding {
  Scales scales{};         ///< if it is quantized, its own Matrix counts bytes
  std::int64_t k = 0;      ///< the length of its rows
  float global_scale = 1;  ///< left out of the panels, for the epilogue to apply
  const std::int32_t* source_rows = nullptr;

  bool is_plain() const { return !scales.quantized() && source_rows == nullptr; }
};

/// A part of a matrix. If it is quantized, `col` is a multiple of 64.
struct Window {
  std::int64_t row;
  std::int64_t col;
  std::int64_t rows;
  std::int64_t cols;
};

/// Widens the window into `buffer`. T is float, or for a dense matrix also double. `dtype` is that
/// of a dense matrix.
template <class T>
Panel<T> decode_panel(const Matrix& matrix, DType dtype, const Encoding& encoding,
                      const Window& window, T* buffer);

}  // namespace tilewright::cpu
