// A quantized operand as kernels see it: a Matrix of its packed codes, in bytes, and these scales.
#pragma once

#include <optional>

#include "core/matrix.hpp"
#include "formats/format.hpp"

namespace tilewright {

struct Scales {
  /// `log_cols` where a whole row has one scale. The `col_stride` of the blocks is then 0.
  static constexpr int kWholeRow = 31;

  /// The value at (row, k) has the scale at (row >> log_rows, k >> log_cols); absent if the operand
  /// is dense. Strides count scales, and `outer_stride` goes from one weight matrix to the next. If
  /// a matrix has one scale, it is that of each row, with a `row_stride` of 0.
  Matrix blocks{};

  /// In the order of swizzle.hpp. If so, `blocks` has only its `outer_stride`, and k is whole
  /// tiles. Activations then have a slab for each group, with rows counted from the group's first.
  bool swizzled = false;

  // If there are `blocks`. The defaults are NVFP4's.
  QuantizedFormat format{};
  DType dtype = DType::UInt8;
  std::uint8_t log_rows = 0;  ///< 7 for FP8 weights in blocks of 128 x 128, and otherwise 0
  std::uint8_t log_cols = 4;

  /// The global scale is `factor`, times `factors[matrix * factor_stride]` if there are any. The
  /// matrix is the group's weight matrix, for activations too.
  float factor = 1;
  const float* factors = nullptr;
  std::int64_t factor_stride = 0;

  Matrix zero_points{};  ///< bytes, indexed as `blocks` are; INT4 may have them

  TW_HOST_DEVICE bool quantized() const { return blocks.data != nullptr; }
  TW_HOST_DEVICE bool has_zero_points() const { return zero_points.data != nullptr; }

  /// The scales that one row of `k` values has.
  TW_HOST_DEVICE std::int64_t per_row(std::int64_t k) const {
    return log_cols == kWholeRow ? 1 : (k + (std::int64_t{1} << log_cols) - 1) >> log_cols;
  }

  TW_HOST_DEVICE float global(std::int64_t matrix) const {
    return factors == nullptr ? factor : factor * factors[matrix * factor_stride];
  }
};

/// Nothing for a dense operand.
inline std::optional<QuantizedFormat> format_of(const Scales& scales) {
  return scales.quantized() ? std::optional(scales.format) : std::nullopt;
}

/// Whether one decoder reads both, or both are dense.
inline bool have_one_scheme(const Scales& left, const Scales& right) {
  return format_of(left) == format_of(right) && left.dtype == right.dtype &&
         left.log_rows == right.log_rows && left.log_cols == right.log_cols &&
         left.has_zero_points() == right.has_zero_points();
}

}  // namespace tilewright
