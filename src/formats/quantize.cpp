#include "tilewright/quantize.hpp"

#include "core/text.hpp"
#include "formats/operand.hpp"
#include "formats/routines.hpp"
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
  dequantize_shape(out, kOp, "out");
  const TensorView* chosen = options.use_global_scale
                                 ? nullptr
                                 : &checked_scale_result(x, out.global_scale, shapes.global_scale);

  const ops::Call call(kOp, kernel_name(kOp, out.format), x.device, stream);
  if (x.numel() == 0) {
    if (chosen != nullptr) ops::fill(call, *chosen, 1);
    return;
  }
  ops::Staging staging(call);
  const auto result = [&](const TensorView& view, int kept) {
    return staging.write_flat(view, kept, !ops::may_overlap(x, view));
  };
  const QuantizedView flat{
      .packed = result(out.packed, 2),
      .scales = result(out.scales, 2),
      .global_scale = chosen != nullptr
                          ? result(*chosen, 0)
                          : ops::read_flat(staging, out.global_scale, shapes.global_scale),
      .format = out.format};
  routines_of(out.format).quantize(staging, staging.read_flat(x, 2), flat, options);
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
  const QuantizedView flat{
      .packed = staging.read_flat(q.packed, 2),
      .scales = staging.read_flat(q.scales, 2),
      .global_scale = ops::read_flat(staging, q.global_scale, ops::leading_axes(out.shape)),
      .format = q.format};
  routines_of(q.format).dequantize(call, flat, staging.write_flat(out, 2, !input.may_overlap(out)));
  staging.finish();
}

}  // namespace tilewright
