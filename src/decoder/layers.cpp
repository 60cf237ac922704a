// Projections and experts at any size, out of the public ops. A few rows go to fused.cpp first.
#include "core/text.hpp"
#include "decoder/cpu/kernels.hpp"
#include "decoder/cuda/kernels.hpp"
#include "decoder/fused.hpp"
#include "formats/operand.hpp"
#include "op/call.hpp"
#include "tilewright/moe.hpp"
#include "tilewright/pointwise.hpp"

namespace tilewright::ops {
namespace {

// Up to here a product is bound by reading its weights, and FP8 inputs would only cost accuracy.
constexpr std::int64_t kMostRowsIn16Bits = 32;

bool takes_fp8(const LinearWeights& layer, std::int64_t rows, const Call& call) {
  const auto* weight = std::get_if<QuantizedView>(&layer.weight);
  return layer.fp8_input && weight != nullptr && weight->format == QuantizedFormat::Fp8 &&
         rows > kMostRowsIn16Bits && call.target().allows(Tier::Sm90);
}

// The rows of a layer's input, in the forms that its weights take.
class LayerInput {
 public:
  LayerInput(const TensorView& x, const Norm* norm, Staging& staging) : x_(x), staging_(staging) {
    if (norm == nullptr) return;
    x_ = staging.allocate(x.dtype, x.shape);
    normalize(x, *norm, x_, false, staging.call().stream());
  }

  const TensorView& dense() const { return x_; }

  Operand operand_for(const LinearWeights& layer) {
    if (!takes_fp8(layer, x_.shape[0], staging_.call())) return x_;
    // A scale for each row costs the same as a calibrated one for all, and never clips.
    const BlockShape block{1, Input("linear", "weight", layer.weight).block().cols};
    if (!fp8_ || fp8_->block != block) {
      const QuantizedShapes shapes = quantize_shapes(x_, QuantizedFormat::Fp8, block);
      fp8_ = {.packed = staging_.allocate(DType::UInt8, shapes.packed),
              .scales = staging_.allocate(shapes.scale_dtype, shapes.scales),
              .format = QuantizedFormat::Fp8,
              .block = block};
      quantize(x_, *fp8_, {}, staging_.call().stream());
    }
    return *fp8_;
  }

 private:
  TensorView x_;
  Staging& staging_;
  std::optional<QuantizedView> fp8_;
};

bool are_stored_alike(const LinearWeights& gate, const LinearWeights& up) {
  return have_one_scheme(Input("linear", "w_gate", gate.weight).scales(),
                         Input("linear", "w_up", up.weight).scales());
}

void project_gated(LayerInput& x, const LinearWeights& gate, const LinearWeights& up,
                   const TensorView& out, Activation activation, Staging& staging) {
  const StreamRef stream = staging.call().stream();
  const bool is_one_product =
      !gate.bias && !up.bias && gate.fp8_input == up.fp8_input && are_stored_alike(gate, up);
  if (is_one_product) {
    return gated_linear(x.operand_for(gate), gate.weight, up.weight, out, activation, {}, stream);
  }
  const TensorView opened = staging.allocate(out.dtype, out.shape);
  linear(x.operand_for(gate), gate.weight, opened, {.bias = gate.bias, .activation = activation},
         stream);
  linear(x.operand_for(up), up.weight, out, {.bias = up.bias}, stream);
  mul(opened, out, out, stream);
}

void check_rows(std::string_view op, const TensorView& x, const TensorView& out) {
  check_model_dtype(op, {"x", x});
  check_view(op, {"out", out});
  if (x.rank() != 2 || out.rank() != 2) {
    throw ValueError(
        concat(op, ": x and out have shapes ", x.shape, " and ", out.shape, "; expected matrices"));
  }
}

}  // namespace

void normalize(const TensorView& x, const Norm& norm, const TensorView& out, bool adds_to_out,
               StreamRef stream) {
  if (norm.bias) {
    if (adds_to_out) throw ValueError("layernorm: it cannot add to its result");
    return layernorm(x, norm.weight, *norm.bias, out, norm.eps, stream);
  }
  RmsNormOptions options{.eps = norm.eps, .weight_offset = norm.weight_offset};
  if (adds_to_out) options.residual = out;
  rmsnorm(x, norm.weight, out, options, stream);
}

void project(const TensorView& x, std::span<const LinearWeights> layers, const TensorView& out,
             const ProjectOptions& options, StreamRef stream) {
  constexpr std::string_view kOp = "linear";
  check_rows(kOp, x, out);
  if (layers.empty() || (options.gate && (layers.size() > 1 || options.adds_to_out))) {
    throw ValueError("linear: expected a layer, and with a gate only one, which adds to nothing");
  }
  if (try_fused(x, layers, out, options, stream)) return;

  std::int64_t n = 0;
  for (const LinearWeights& layer : layers) n += linear_shape(x, layer.weight)[1];
  check_output(kOp, {"x", x}, {"out", out}, {x.shape[0], n});
  const Call call(kOp, x.device, stream);
  Staging staging(call);
  LayerInput input(x, options.norm, staging);
  if (options.gate != nullptr) {
    return project_gated(input, *options.gate, layers[0], out, options.activation, staging);
  }
  TensorView part = out;
  for (const LinearWeights& layer : layers) {
    part.shape[1] = linear_shape(x, layer.weight)[1];
    LinearOptions epilogue{.bias = layer.bias, .activation = options.activation};
    if (options.adds_to_out) epilogue.residual = part;
    linear(input.operand_for(layer), layer.weight, part, epilogue, stream);
    part.data =
        static_cast<std::byte*>(part.data) + part.shape[1] * out.strides[1] * size_of(out.dtype);
  }
}

void check_expert_formats(std::string_view op, std::string_view name,
                          const ExpertWeights& experts) {
  if (are_stored_alike(experts.gate, experts.up)) return;
  throw TypeError(concat(op, ": ", name, "gate and up are quantized differently; expected both ",
                         "to have one format, block and kind of scales, or to be dense"));
}

void check_routing(std::string_view op, std::string_view name, std::int64_t experts,
                   std::int64_t top_k) {
  if (experts > RouteProblem::kMostExperts) {
    throw ValueError(concat(op, ": ", name, " has ", experts, " experts; expected ",
                            RouteProblem::kMostExperts, " at most"));
  }
  const std::int64_t most = std::min<std::int64_t>(experts, RouteProblem::kLargestTopK);
  if (top_k < 1 || top_k > most) {
    throw ValueError(concat(op, ": ", name, " picks ", top_k, " experts; expected 1 to ", most));
  }
}

void mix_experts(const TensorView& x, const ExpertWeights& experts, const TensorView& out,
                 const ProjectOptions& options, StreamRef stream) {
  constexpr std::string_view kOp = "moe";
  check_rows(kOp, x, out);
  const Dims logits_shape = linear_shape(x, experts.router.weight, kOp);
  check_routing(kOp, "the router", logits_shape[1], experts.top_k);
  if (try_fused(x, experts, out, options, stream)) return;

  const Call call(kOp, "route", x.device, stream);
  Staging staging(call);
  const TensorView input = LayerInput(x, options.norm, staging).dense();
  const TensorView logits = staging.allocate(DType::Float32, logits_shape);
  const TensorView ids = staging.allocate(DType::Int32, {x.shape[0], experts.top_k});
  const TensorView shares = staging.allocate(DType::Float32, ids.shape);
  linear(Operand(input), experts.router.weight, logits, {.bias = experts.router.bias}, stream);
  call.launch(RouteProblem{.tokens = static_cast<int>(x.shape[0]),
                           .experts = static_cast<int>(logits_shape[1]),
                           .top_k = static_cast<int>(experts.top_k),
                           .renormalize = experts.renormalize,
                           .logits = static_cast<const float*>(logits.data),
                           .ids = static_cast<std::int32_t*>(ids.data),
                           .shares = static_cast<float*>(shares.data)});

  const std::int64_t rows_each = ids.numel() / logits_shape[1];
  const auto in_fp8 = [&](const LinearWeights& layer) { return takes_fp8(layer, rows_each, call); };
  MoeOptions mixing{
      .activation = experts.activation,
      .quantize_activations = in_fp8(experts.gate) && in_fp8(experts.up) && in_fp8(experts.down),
      .gate_bias = experts.gate.bias,
      .up_bias = experts.up.bias,
      .down_bias = experts.down.bias,
      .swiglu_limit = experts.swiglu_limit};
  if (options.adds_to_out) mixing.residual = out;
  moe(input, experts.gate.weight, experts.up.weight, experts.down.weight, ids, shares, out, mixing,
      stream);
}

}  // namespace tilewright::ops
