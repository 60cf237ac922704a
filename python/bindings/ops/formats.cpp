// Into a quantized format, and out of it.
#include "entry.hpp"

namespace tilewright::entries {
namespace {

std::optional<BlockShape> block_of(OpCall& call) {
  const std::optional<Dims> sides = call.optional(&OpCall::integers, "block");
  if (!sides) return std::nullopt;
  if (sides->size() == 2) return BlockShape{(*sides)[0], (*sides)[1]};
  throw ValueError("quantize: block is " + to_string(*sides) + "; expected (rows, columns)");
}

// The results are the packed codes, the block scales, any zero points, and NVFP4's global scale if
// none is given.
void quantize_entry(OpCall& call) {
  const TensorView& x = call.input("x");
  const QuantizedFormat format = parse_format(call.text("format"), call.op());
  const std::optional<BlockShape> block = block_of(call);
  const std::optional<GlobalScale> given = call.optional(&OpCall::global_scale, "global_scale");
  const bool has_zero_points = call.flag("zero_points");
  const QuantizeOptions options{given.has_value(), call.flag("least_error")};
  const QuantizedShapes shapes = quantize_shapes(x, format, block);
  QuantizedView out{.packed = call.result(shapes.packed, DType::UInt8),
                    .scales = call.result(shapes.scales, shapes.scale_dtype),
                    .global_scale = given.value_or(1.0F),
                    .format = format,
                    .block = block};
  if (has_zero_points) out.zero_points = call.result(shapes.scales, DType::UInt8);
  if (!given && format == QuantizedFormat::Nvfp4) {
    out.global_scale = call.result(shapes.global_scale, DType::Float32);
  }
  call.run([&](StreamRef stream) { quantize(x, out, options, stream); });
}

void dequantize_entry(OpCall& call) {
  const QuantizedView q = call.quantized("q");
  const DType dtype = call.floating_dtype("dtype");
  const TensorView& out = call.output(dequantize_shape(q), dtype);
  call.run([&](StreamRef stream) { dequantize(q, out, stream); });
}

// Not public in Python: it lets the sanitizer reach this kernel on any GPU.
void swizzle_scales_entry(OpCall& call) {
  const TensorView& scales = call.input("scales");
  const TensorView& out = call.result(swizzle_scales_shape(scales), DType::UInt8);
  call.run([&](StreamRef stream) { swizzle_scales(scales, out, stream); });
}

constexpr Entry kEntries[] = {
    {"quantize", quantize_entry},
    {"dequantize", dequantize_entry},
    {"swizzle_scales", swizzle_scales_entry},
};

}  // namespace

std::span<const Entry> formats() { return kEntries; }

}  // namespace tilewright::entries
