// Arguments that may be dense or quantized: their checks, and what a kernel is told of them.
#pragma once

#include "formats/scales.hpp"
#include "op/checks.hpp"
#include "op/staging.hpp"

namespace tilewright::ops {

/// A checked operand. It borrows the views that it was made from.
class Input {
 public:
  Input(std::string_view op, std::string_view name, const Operand& operand);
  Input(std::string_view op, std::string_view name, const TensorView& dense);
  Input(std::string_view op, std::string_view name, const QuantizedView& quantized);

  std::string_view name() const { return name_; }
  const Dims& shape() const { return shape_; }
  Device device() const { return values_->device; }

  /// The dense values, or the packed codes.
  const TensorView& values() const { return *values_; }
  Argument argument() const { return {name_, *values_}; }

  /// Null if it is dense.
  const QuantizedView* quantized() const { return quantized_; }

  /// Nothing if it is dense.
  std::optional<QuantizedFormat> format() const {
    return quantized_ != nullptr ? std::optional(quantized_->format) : std::nullopt;
  }

  /// One of its format's, if it is quantized.
  BlockShape block() const { return block_; }

  /// Whether writing `out` may change it.
  bool may_overlap(const TensorView& out) const;

  /// The scales of one matrix or of a bank [E, N, K].
  Scales scales() const;

  /// The same for a weight, which may come with a swizzled copy.
  Scales weight_scales() const;

 private:
  std::string_view name_;
  const TensorView* values_;
  const QuantizedView* quantized_ = nullptr;
  Dims shape_;
  BlockShape block_{};
};

/// The row of a format that a caller gave. Throws ValueError if there is none.
FormatInfo checked_format(std::string_view op, QuantizedFormat format);

/// The entry of `format.block_shapes` that a caller's `block` means for matrices of this shape.
/// Throws ValueError if there is none.
BlockShape checked_block(std::string_view op, std::string_view name, const FormatInfo& format,
                         std::optional<BlockShape> block, const Dims& shape);

/// Block scales or zero points, with a stride of 0 along an axis that is one block.
Matrix blocks_of(const TensorView& view, BlockShape block);

/// Of the block scales of matrices of this shape.
Dims scales_shape(Dims shape, BlockShape block);

/// Checked matrices [..., N, K] as rows [R, K] with scales of their own, and no global scale.
QuantizedView read_rows(Staging& staging, const Input& input);

/// check_view, and this very dtype.
void check_dtype(std::string_view op, Argument argument, DType expected);

/// Checks that `swizzled` has the room that swizzle_scales needs for `scales`.
void check_swizzled(std::string_view op, const TensorView& scales, Argument swizzled);

/// All but the last two axes.
Dims leading_axes(const Dims& shape);

/// A view [cols], [rows, cols] or [outer, rows, cols].
Matrix matrix_of(const TensorView& view);

/// A number, or a view [] or [matrices], as the global scale of `scales`.
void set_global_scale(Scales& scales, const GlobalScale& scale);

/// The scale of each of the matrices with these leading axes, as a number or a view [matrices].
GlobalScale read_flat(Staging& staging, const GlobalScale& scale, const Dims& leading);

}  // namespace tilewright::ops
