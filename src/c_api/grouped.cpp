// The C forms of quantize.hpp, quantized_linear.hpp, grouped.hpp and moe.hpp.
#include "tilewright/grouped.hpp"

#include "c_api/products.hpp"
#include "tilewright/moe.hpp"

namespace tilewright::c_api {
namespace {

// A scalar on the CPU may go with values on any device.
GlobalScale scale_of(const Arguments& in, const std::string& name, const tw_tensor* scale,
                     Device device) {
  const TensorView view = in.tensor(name, scale);
  if (view.device == device || view.device.is_cuda() || view.rank() != 0 ||
      view.dtype != DType::Float32) {
    return view;
  }
  return in.required(name, static_cast<const float*>(view.data));
}

static_assert(TW_INT4 == static_cast<int>(QuantizedFormat::Int4));
static_assert(TW_BLOCK_WHOLE == BlockShape::kWhole);

QuantizedView quantized(const Arguments& in, const std::string& name, const tw_operand* operand) {
  const tw_operand given = in.grown(name, operand, offsetof(tw_operand, format));
  QuantizedView view{in.tensor(name + ".values", given.values),
                     in.tensor(name + ".scales", given.scales)};
  if (given.global_scale != nullptr) {
    view.global_scale =
        scale_of(in, name + ".global_scale", given.global_scale, view.packed.device);
  }
  if (given.input_scale != nullptr) {
    view.input_scale = scale_of(in, name + ".input_scale", given.input_scale, view.packed.device);
  }
  view.format = in.choice(name + ".format", given.format, QuantizedFormat::Int4);
  if (given.block_rows != 0 || given.block_cols != 0)
    view.block = {given.block_rows, given.block_cols};
  if (given.zero_points != nullptr)
    view.zero_points = in.tensor(name + ".zero_points", given.zero_points);
  return view;
}

Operand operand(const Arguments& in, const std::string& name, const tw_operand* operand) {
  const tw_operand given = in.grown(name, operand, offsetof(tw_operand, format));
  const bool dense = given.scales == nullptr && given.global_scale == nullptr &&
                     given.input_scale == nullptr && given.zero_points == nullptr &&
                     given.format == 0;
  if (dense) return in.tensor(name + ".values", given.values);
  return quantized(in, name, operand);
}

RowGroups groups(const Arguments& in, const tw_tensor* indices, const tw_tensor* rows,
                 const tw_tensor* offsets) {
  return {in.tensor("indices", indices), in.tensor("rows", rows), in.tensor("offsets", offsets)};
}

QuantizeOptions convert(const Arguments& in, const tw_quantize_options* options) {
  if (options == nullptr) return {};
  const auto given = in.grown("options", options, offsetof(tw_quantize_options, least_error));
  return {given.use_global_scale != 0, given.least_error != 0};
}

GroupedOptions convert(const Arguments& in, const tw_grouped_options* options) {
  if (options == nullptr) return {};
  const auto& given = in.sized("options", options);
  return {given.max_rows != 0 ? std::optional(given.max_rows) : std::nullopt,
          given.zero_other_rows != 0};
}

MoeOptions convert(const Arguments& in, const tw_moe_options* options) {
  if (options == nullptr) return {};
  const auto given = in.grown("options", options, offsetof(tw_moe_options, gate_bias));
  const auto if_any = [&](const char* name, const tw_tensor* tensor) {
    return tensor != nullptr ? std::optional(in.tensor(name, tensor)) : std::nullopt;
  };
  return {in.choice("activation", given.activation, Activation::Silu),
          given.quantize_activations != 0,
          if_any("gate_bias", given.gate_bias),
          if_any("up_bias", given.up_bias),
          if_any("down_bias", given.down_bias),
          given.swiglu_limit != 0 ? std::optional(given.swiglu_limit) : std::nullopt,
          if_any("residual", given.residual)};
}

}  // namespace
}  // namespace tilewright::c_api

using namespace tilewright::c_api;

int tw_quantize(const tw_tensor* x, const tw_operand* out, const tw_quantize_options* options,
                void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    quantize(in.tensor("x", x), quantized(in, "out", out), convert(in, options), stream);
  });
}

int tw_dequantize(const tw_operand* q, const tw_tensor* out, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    dequantize(quantized(in, "q", q), in.tensor("out", out), stream);
  });
}

int tw_quantized_linear(const tw_operand* x, const tw_operand* weight, const tw_tensor* out,
                        const tw_linear_options* options, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    linear(operand(in, "x", x), operand(in, "weight", weight), in.tensor("out", out),
           convert(in, options), stream);
  });
}

int tw_quantized_gated_linear(const tw_operand* x, const tw_operand* w_gate, const tw_operand* w_up,
                              const tw_tensor* out, int activation,
                              const tw_matmul_options* options, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    gated_linear(operand(in, "x", x), operand(in, "w_gate", w_gate), operand(in, "w_up", w_up),
                 in.tensor("out", out),
                 in.choice("activation", activation, tilewright::Activation::Silu),
                 convert(in, options), stream);
  });
}

int tw_grouped_linear(const tw_operand* x, const tw_operand* weights, const tw_tensor* indices,
                      const tw_tensor* rows, const tw_tensor* offsets, const tw_tensor* out,
                      const tw_grouped_options* options, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    grouped_linear(operand(in, "x", x), operand(in, "weights", weights),
                   groups(in, indices, rows, offsets), in.tensor("out", out), convert(in, options),
                   stream);
  });
}

int tw_paired_grouped_linear(const tw_operand* x_left, const tw_operand* w_left,
                             const tw_operand* x_right, const tw_operand* w_right,
                             const tw_tensor* indices, const tw_tensor* rows,
                             const tw_tensor* offsets, const tw_tensor* out_left,
                             const tw_tensor* out_right, const tw_grouped_options* options,
                             void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    paired_grouped_linear(operand(in, "x_left", x_left), operand(in, "w_left", w_left),
                          operand(in, "x_right", x_right), operand(in, "w_right", w_right),
                          groups(in, indices, rows, offsets), in.tensor("out_left", out_left),
                          in.tensor("out_right", out_right), convert(in, options), stream);
  });
}

int tw_moe(const tw_tensor* x, const tw_operand* w_gate, const tw_operand* w_up,
           const tw_operand* w_down, const tw_tensor* expert_ids, const tw_tensor* expert_weights,
           const tw_tensor* out, const tw_moe_options* options, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    moe(in.tensor("x", x), operand(in, "w_gate", w_gate), operand(in, "w_up", w_up),
        operand(in, "w_down", w_down), in.tensor("expert_ids", expert_ids),
        in.tensor("expert_weights", expert_weights), in.tensor("out", out), convert(in, options),
        stream);
  });
}
