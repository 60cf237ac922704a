#include "formats/operand.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "core/text.hpp"
#include "formats/swizzle.hpp"

namespace tilewright::ops {
namespace {

// The parts of a quantized argument are named only in errors, since a name takes an allocation.
template <class Check>
void check_part(std::string_view name, std::string_view part, const Check& check) {
  try {
    check(part);
  } catch (const Error&) {
    check(concat(name, name.empty() ? "" : ".", part));
  }
}

void check_global_scale(std::string_view op, std::string_view name, const GlobalScale& scale,
                        const TensorView& packed) {
  if (const auto* number = std::get_if<float>(&scale)) {
    if (*number > 0 && std::isfinite(*number)) return;
    throw ValueError(
        concat(op, ": ", name, " is ", *number, "; expected a positive, finite number"));
  }
  const Argument argument{name, std::get<TensorView>(scale)};
  check_dtype(op, argument, DType::Float32);
  check_same_device(op, {"packed", packed}, argument);
  broadcast_to(op, argument, leading_axes(packed.shape));
}

std::string describe(BlockShape block) {
  const auto side = [](std::int64_t size, const char* whole) {
    return size == BlockShape::kWhole ? whole : std::to_string(size);
  };
  return concat('(', side(block.rows, "N"), ", ", side(block.cols, "K"), ')');
}

// Scales [..., the blocks along N, C] as [..., N, C].
TensorView for_each_row(Staging& staging, TensorView scales, BlockShape block, std::int64_t rows) {
  if (block.rows == 1 || scales.rank() < 2) return scales;
  if (block.rows == BlockShape::kWhole) {
    scales.strides[-2] = 0;
  } else {
    TensorView repeated = staging.read_flat(scales, 1);
    const std::int64_t cols = scales.shape[-1];
    repeated.shape = {repeated.shape[0], block.rows, cols};
    repeated.strides = {repeated.strides[0], 0, repeated.strides[1]};
    scales.data = staging.copy_in(repeated, row_major(repeated.shape)).data;
    scales.shape[-2] *= block.rows;
    scales.strides = row_major(scales.shape);
  }
  scales.shape[-2] = rows;
  return scales;
}

}  // namespace

Input::Input(std::string_view op, std::string_view name, const Operand& operand)
    : Input(std::visit([&](const auto& view) { return Input(op, name, view); }, operand)) {}

Input::Input(std::string_view op, std::string_view name, const TensorView& dense)
    : name_(name), values_(&dense), shape_(dense.shape) {
  check_floating(op, {name, dense});
}

Input::Input(std::string_view op, std::string_view name, const QuantizedView& quantized)
    : name_(name), values_(&quantized.packed), quantized_(&quantized), shape_(values_->shape) {
  const FormatInfo format = checked_format(op, quantized.format);
  const int per_byte = format.codes_per_byte();
  const TensorView& packed = quantized.packed;
  check_part(name, "packed", [&](std::string_view part) {
    check_dtype(op, {part, packed}, DType::UInt8);
    if (packed.rank() == 0 || packed.shape[-1] % (format.block / per_byte) != 0) {
      throw ValueError(concat(
          op, ": ", part, " has shape ", packed.shape, "; expected [..., N, K",
          per_byte == 1 ? "]"
                        : concat(" / ", per_byte, "], where K is a multiple of ", format.block)));
    }
    if (std::max(packed.numel(), packed.shape[-1]) >
        std::numeric_limits<std::int64_t>::max() / per_byte) {
      throw ValueError(concat(op, ": ", part, " has shape ", packed.shape,
                              "; expected fewer than 2^63 elements, at ", per_byte, " to a byte"));
    }
  });
  shape_[-1] *= per_byte;
  check_part(name, "block", [&](std::string_view part) {
    block_ = checked_block(op, part, format, quantized.block, shape_);
  });
  const auto check_blocks = [&](Argument blocks, DType dtype) {
    check_dtype(op, blocks, dtype);
    check_same_device(op, {"packed", packed}, blocks);
    const Dims expected = scales_shape(shape_, block_);
    if (blocks.view.shape == expected) return;
    const bool in_a_row = block_.rows == 1 && block_.cols != BlockShape::kWhole;
    throw ValueError(concat(op, ": ", blocks.name, " has shape ", blocks.view.shape, "; expected ",
                            expected, ", one for every ",
                            in_a_row ? std::to_string(block_.cols) : describe(block_),
                            " values of shape ", shape_));
  };
  check_part(name, "scales", [&](std::string_view part) {
    const DType dtype = quantized.scales.dtype;
    check_blocks({part, quantized.scales},
                 is_half(format.scale_dtype) && is_half(dtype) ? dtype : format.scale_dtype);
  });
  const auto check_has = [&](std::string_view part, bool has) {
    if (has) return;
    throw ValueError(concat(op, ": ", part, " is given, but ", format.name, " has none"));
  };
  if (quantized.zero_points) {
    check_part(name, "zero_points", [&](std::string_view part) {
      check_has(part, format.has_zero_points);
      check_blocks({part, *quantized.zero_points}, DType::UInt8);
    });
  }
  check_part(name, "global_scale", [&](std::string_view part) {
    check_global_scale(op, part, quantized.global_scale, packed);
  });
  if (quantized.swizzled_scales) {
    check_part(name, "swizzled_scales", [&](std::string_view part) {
      check_has(part, quantized.format == QuantizedFormat::Nvfp4);
      check_swizzled(op, quantized.scales, {part, *quantized.swizzled_scales});
    });
  }
  if (!quantized.input_scale) return;
  check_part(name, "input_scale", [&](std::string_view part) {
    check_global_scale(op, part, *quantized.input_scale, packed);
  });
}

bool Input::may_overlap(const TensorView& out) const {
  if (ops::may_overlap(*values_, out)) return true;
  if (quantized_ == nullptr) return false;
  const auto* global = std::get_if<TensorView>(&quantized_->global_scale);
  const auto& swizzled = quantized_->swizzled_scales;
  const auto& zero_points = quantized_->zero_points;
  return ops::may_overlap(quantized_->scales, out) ||
         (zero_points && ops::may_overlap(*zero_points, out)) ||
         (swizzled && ops::may_overlap(*swizzled, out)) ||
         (global != nullptr && ops::may_overlap(*global, out));
}

Scales Input::scales() const {
  Scales scales;
  if (quantized_ == nullptr) return scales;
  scales.format = quantized_->format;
  scales.dtype = quantized_->scales.dtype;
  const auto log_of = [](std::int64_t side, int if_whole) {
    return side == BlockShape::kWhole ? if_whole : std::countr_zero(static_cast<unsigned>(side));
  };
  scales.log_rows = log_of(block_.rows, 0);
  scales.log_cols = log_of(block_.cols, Scales::kWholeRow);
  scales.blocks = blocks_of(quantized_->scales, block_);
  if (quantized_->zero_points) scales.zero_points = blocks_of(*quantized_->zero_points, block_);
  set_global_scale(scales, quantized_->global_scale);
  return scales;
}

Scales Input::weight_scales() const {
  Scales result = scales();
  if (quantized_ == nullptr || !quantized_->swizzled_scales) return result;
  const TensorView& swizzled = *quantized_->swizzled_scales;
  const std::int64_t blocks = quantized_->scales.shape[-1];
  if (swizzled.numel() == 0 || blocks % kScaleTileBlocks != 0) return result;
  const std::int64_t slab = swizzled_slab_bytes(shape_[-2], blocks);
  result.blocks = {.data = swizzled.data, .outer_stride = shape_.size() > 2 ? slab : 0};
  result.swizzled = true;
  return result;
}

FormatInfo checked_format(std::string_view op, QuantizedFormat format) {
  if (const FormatInfo info = info_of(format); info.bits != 0) return info;
  throw ValueError(concat(op, ": format is ", static_cast<int>(format),
                          "; expected a value of QuantizedFormat"));
}

BlockShape checked_block(std::string_view op, std::string_view name, const FormatInfo& format,
                         std::optional<BlockShape> block, const Dims& shape) {
  if (!block) return format.block_shapes[0];
  const auto known = std::span(format.block_shapes).first(format.block_shape_count);
  if (std::ranges::find(known, *block) != known.end()) return *block;
  const auto means = [](std::int64_t given, std::int64_t side, std::int64_t size) {
    return given == side || (side == BlockShape::kWhole && given == size);
  };
  for (const BlockShape own : known) {
    if (means(block->rows, own.rows, shape.size() > 1 ? shape[-2] : 1) &&
        means(block->cols, own.cols, shape[-1])) {
      return own;
    }
  }
  std::string choices;
  for (const BlockShape own : known) {
    choices += concat(choices.empty() ? "" : own == known.back() ? " or " : ", ", describe(own));
  }
  throw ValueError(concat(op, ": ", name, " is ", describe(*block), "; expected ", choices, " for ",
                          format.name));
}

Matrix blocks_of(const TensorView& view, BlockShape block) {
  static float never_read = 0;  // An empty view may be null, which would read as absent.
  Matrix matrix = matrix_of(view);
  if (matrix.data == nullptr) matrix.data = &never_read;
  if (block.rows == BlockShape::kWhole) matrix.row_stride = 0;
  if (block.cols == BlockShape::kWhole) matrix.col_stride = 0;
  return matrix;
}

Dims scales_shape(Dims shape, BlockShape block) {
  const auto count = [](std::int64_t size, std::int64_t side) {
    return side == BlockShape::kWhole ? 1 : size / side + (size % side != 0 ? 1 : 0);
  };
  shape[-1] = count(shape[-1], block.cols);
  if (shape.size() > 1) shape[-2] = count(shape[-2], block.rows);
  return shape;
}

QuantizedView read_rows(Staging& staging, const Input& input) {
  const QuantizedView& q = *input.quantized();
  const std::int64_t rows = input.shape().size() > 1 ? input.shape()[-2] : 1;
  QuantizedView flat{
      .packed = staging.read_flat(q.packed, 1),
      .scales = staging.read_flat(for_each_row(staging, q.scales, input.block(), rows), 1),
      .format = q.format,
      .block = BlockShape{1, input.block().cols}};
  if (q.zero_points) flat.zero_points = staging.read_flat(*q.zero_points, 1);
  return flat;
}

void check_dtype(std::string_view op, Argument argument, DType expected) {
  check_view(op, argument);
  if (argument.view.dtype == expected) return;
  throw TypeError(
      concat(op, ": ", argument.name, " has dtype ", argument.view.dtype, "; expected ", expected));
}

void check_swizzled(std::string_view op, const TensorView& scales, Argument swizzled) {
  std::int64_t bytes = 1;
  for (const std::int64_t size : swizzle_scales_shape(scales, op)) bytes *= size;
  check_dtype(op, swizzled, DType::UInt8);
  check_same_device(op, {"scales", scales}, swizzled);
  const auto& [name, view] = swizzled;
  if (view.numel() == bytes && view.is_contiguous()) return;
  throw ValueError(concat(op, ": ", name, " has shape ", view.shape, " and strides ", view.strides,
                          "; expected ", bytes, " contiguous bytes for scales of shape ",
                          scales.shape));
}

Dims leading_axes(const Dims& shape) {
  return {shape.begin(), shape.begin() + std::max(shape.size() - 2, 0)};
}

Matrix matrix_of(const TensorView& view) {
  const auto stride = [&](int axis) { return view.rank() >= -axis ? view.strides[axis] : 0; };
  return {view.data, stride(-2), stride(-1), stride(-3)};
}

void set_global_scale(Scales& scales, const GlobalScale& scale) {
  if (const auto* view = std::get_if<TensorView>(&scale)) {
    scales.factors = static_cast<const float*>(view->data);
    scales.factor_stride = view->numel() > 1 ? view->strides[0] : 0;
  } else {
    scales.factor = std::get<float>(scale);
  }
}

GlobalScale read_flat(Staging& staging, const GlobalScale& scale, const Dims& leading) {
  const auto* view = std::get_if<TensorView>(&scale);
  if (view == nullptr) return scale;
  return staging.read_flat(broadcast_to(staging.call().op(), {"global_scale", *view}, leading), 0);
}

}  // namespace tilewright::ops
