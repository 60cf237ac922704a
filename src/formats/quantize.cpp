#include "tilewright/quantize.hpp"

#include "core/text.hpp"
#include "formats/fp8/problem.hpp"
#include "formats/nvfp4/problem.hpp"
#include "formats/operand.hpp"
#include "formats/quantize_blocks.hpp"
#include "op/copy.hpp"

namespace tilewright {
namespace {

const TensorView& checked_scale_result(const TensorView& x, const GlobalScale& scale,
                                       const Dims& shape) {
  const auto* view = std::get_if<TensorView>(&scale);
  if (view == nullptr) {
    throw ValueError(concat("quantize: out.global_scale is a number; expected float32 of shape ",
                            shape, " on ", x.device, " to write to, or use_global_scale"));
  }
  ops::check_output("quantize", {"x", x}, {"out.global_scale", *view}, shape);
  return *view;
}

// The view that is to receive the global scale, if any is.
const TensorView* check_global_scale(const TensorView& x, const ops::Input& out, const Dims& shape,
                                     bool is_given) {
  const QuantizedView& q = *out.quantized();
  const bool is_nvfp4 = q.format == QuantizedFormat::Nvfp4;
  if (is_given) {
    if (is_nvfp4 || out.block().rows == BlockShape::kWhole) return nullptr;
    throw ValueError(concat("quantize: global_scale is given, but the block scales of ",
                            name_of(q.format),
                            " need none; expected nvfp4, or fp8 with one block for a tensor"));
  }
  const auto* number = std::get_if<float>(&q.global_scale);
  if (!is_nvfp4 && number != nullptr && *number == 1) return nullptr;
  return &checked_scale_result(x, q.global_scale, shape);
}

// Both are [matrices, rows, ...].
formats::Conversion conversion_of(std::string_view op, const TensorView& dense,
                                  const QuantizedView& q) {
  return {dense.shape[0],
          dense.shape[1],
          {ops::matrix_of(q.packed), ops::Input(op, "q", q).scales(), dense.shape[2]},
          ops::matrix_of(dense),
          dense.dtype};
}

// Such as "quantize_nvfp4".
std::string kernel_name(std::string_view op, QuantizedFormat format) {
  return std::string(op).append("_").append(name_of(format));
}

}  // namespace

QuantizedShapes quantize_shapes(const TensorView& x, QuantizedFormat format,
                                std::optional<BlockShape> block) {
  ops::check_floating("quantize", {"x", x});
  const FormatInfo info = ops::checked_format("quantize", format);
  if (x.rank() == 0 || x.shape[-1] % info.block != 0) {
    throw ValueError(concat("quantize: x has shape ", x.shape,
                            "; expected [..., N, K], where K is a multiple of ", info.block));
  }
  QuantizedShapes shapes{
      x.shape,
      ops::scales_shape(x.shape, ops::checked_block("quantize", "block", info, block, x.shape)),
      ops::leading_axes(x.shape),
      is_half(info.scale_dtype) && is_half(x.dtype) ? x.dtype : info.scale_dtype};
  shapes.packed[-1] /= info.codes_per_byte();
  return shapes;
}

void quantize(const TensorView& x, const QuantizedView& out, const QuantizeOptions& options,
              StreamRef stream) {
  constexpr auto kOp = "quantize";
  const QuantizedShapes shapes = quantize_shapes(x, out.format, out.block);
  ops::check_output(kOp, {"x", x}, {"out.packed", out.packed}, shapes.packed);
  ops::check_output(kOp, {"x", x}, {"out.scales", out.scales}, shapes.scales);
  if (out.zero_points) {
    ops::check_output(kOp, {"x", x}, {"out.zero_points", *out.zero_points}, shapes.scales);
  }
  if (options.least_error && out.format != QuantizedFormat::Nvfp4) {
    throw ValueError(
        concat("quantize: least_error is for nvfp4, and the format is ", name_of(out.format)));
  }
  const ops::Input checked(kOp, "out", out);
  const TensorView* chosen =
      check_global_scale(x, checked, shapes.global_scale, options.use_global_scale);

  const ops::Call call(kOp, kernel_name(kOp, out.format), x.device, stream);
  if (x.numel() == 0) {
    if (chosen != nullptr) ops::fill(call, *chosen, 1);
    // A row of no values still has a scale, if it is one block.
    if (out.scales.numel() != 0) ops::fill(call, out.scales, 1);
    if (out.scales.numel() != 0 && out.zero_points) ops::fill(call, *out.zero_points, 0);
    return;
  }
  ops::Staging staging(call);
  const auto result = [&](const TensorView& view, int kept) {
    return staging.write_flat(view, kept, !ops::may_overlap(x, view));
  };
  QuantizedView flat{.packed = result(out.packed, 2),
                     .scales = result(out.scales, 2),
                     .global_scale = chosen != nullptr ? result(*chosen, 0)
                                                       : ops::read_flat(staging, out.global_scale,
                                                                        shapes.global_scale),
                     .format = out.format,
                     .block = checked.block()};
  if (out.zero_points) flat.zero_points = result(*out.zero_points, 2);
  if (chosen != nullptr && out.format != QuantizedFormat::Nvfp4) {
    ops::fill(call, std::get<TensorView>(flat.global_scale), 1);
  }
  const TensorView values = staging.read_flat(x, 2);
  switch (out.format) {
    case QuantizedFormat::Nvfp4:
      nvfp4::quantize(staging, values, flat, options);
      break;
    case QuantizedFormat::Fp8:
      fp8::quantize(staging, conversion_of(kOp, values, flat), checked.block(),
                    options.use_global_scale);
      break;
    case QuantizedFormat::Mxfp4:
    case QuantizedFormat::Int4:
      call.launch(formats::QuantizeBlocksProblem{conversion_of(kOp, values, flat)});
      break;
  }
  staging.finish();
}

Dims dequantize_shape(const QuantizedView& q, std::string_view op, std::string_view name) {
  return ops::Input(op, name, q).shape();
}

void dequantize(const QuantizedView& q, const TensorView& out, StreamRef stream) {
  constexpr auto kOp = "dequantize";
  const ops::Input input(kOp, "q", q);
  ops::check_output(kOp, input.argument(), {"out", out}, input.shape());
  ops::check_floating(kOp, {"out", out});

  const ops::Call call(kOp, kernel_name(kOp, q.format), out.device, stream);
  if (out.numel() == 0) return;
  ops::Staging staging(call);
  QuantizedView flat{
      .packed = staging.read_flat(q.packed, 2),
      .scales = staging.read_flat(q.scales, 2),
      .global_scale = ops::read_flat(staging, q.global_scale, ops::leading_axes(out.shape)),
      .format = q.format,
      .block = input.block()};
  if (q.zero_points) flat.zero_points = staging.read_flat(*q.zero_points, 2);
  const TensorView values = staging.write_flat(out, 2, !input.may_overlap(out));
  call.launch(formats::DequantizeProblem{conversion_of(kOp, values, flat)});
  staging.finish();
}

}  // namespace tilewright
