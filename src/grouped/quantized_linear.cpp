// A layer with a quantized operand is a grouped product whose groups all take the one weight.
#include "tilewright/quantized_linear.hpp"

#include "core/choices.hpp"
#include "gemm/linear.hpp"
#include "gemm/product.hpp"
#include "grouped/operands.hpp"
#include "grouped/run.hpp"

namespace tilewright {
namespace {

using ops::Input;

struct Layer {
  std::string_view op;
  const Input& x;
  const Input& weight;
  const Input* up = nullptr;
  const Input* bias = nullptr;
  const Input* residual = nullptr;
  Activation activation = Activation::None;
  Precision precision = Precision::Default;
};

template <class... Operands>
bool are_dense(const Operands&... operands) {
  return (std::holds_alternative<TensorView>(operands) && ...);
}

const TensorView& dense(const Operand& operand) { return std::get<TensorView>(operand); }

Dims checked_shape(std::string_view op, const Input& x, const Input& weight) {
  ops::check_together(op, {&x, &weight});
  const Dims shape = ops::layer_shape(op, x.shape(), weight.name(), weight.shape());
  ops::check_sizes(op, weight.name(), weight.shape());
  return shape;
}

Dims checked_shape(std::string_view op, const Operand& x, std::string_view name,
                   const Operand& weight) {
  if (are_dense(x, weight)) return ops::layer_shape(op, dense(x), {name, dense(weight)});
  return checked_shape(op, {op, "x", x}, {op, name, weight});
}

// x as one matrix of rows, apart from its global scale, which stays one for each matrix.
GroupedProblem problem_of(const Layer& layer, DType dtype, ops::Staging& staging) {
  const QuantizedView* quantized = layer.x.quantized();
  const Operand rows = quantized == nullptr ? Operand(staging.read_flat(layer.x.values(), 1))
                                            : Operand(ops::read_rows(staging, layer.x));
  const Input x(layer.op, "x", rows);
  ops::check_sizes(layer.op, "x", x.shape());

  const std::int64_t m = x.shape()[0];
  GroupedProblem problem{{.max_rows = m, .capacity = m}, {ops::product_of(x, layer.weight, dtype)}};
  if (quantized == nullptr) return problem;
  Scales& scales = problem.products[0].a;
  ops::set_global_scale(
      scales, ops::read_flat(staging, quantized->global_scale, ops::leading_axes(layer.x.shape())));
  if (scales.factor_stride != 0) {
    problem.groups.max_rows = layer.x.shape()[-2];
    problem.groups.count = problem.groups.matrices = m / problem.groups.max_rows;
  }
  return problem;
}

void run(const Layer& layer, const TensorView& out, StreamRef stream) {
  const auto& [op, x, weight, up, bias, residual, activation, precision] = layer;
  ops::check_output(op, x.argument(), {"out", out}, checked_shape(op, x, weight));
  ops::check_floating(op, {"out", out});
  const DType dtype = ops::check_together(op, {&x, &weight, up, bias, residual});
  if (up != nullptr) ops::check_gated_weights(op, weight, *up);
  if (bias != nullptr) ops::check_bias_shape(op, bias->shape(), out.shape[-1]);
  std::optional<TensorView> added;
  if (residual != nullptr) added = ops::broadcast_to(op, residual->argument(), out.shape);
  check_activation(op, activation);
  ops::resolve_precision(op, precision, dtype);

  const ops::Call call(op, out.device, stream);
  if (out.numel() == 0) return call.record_no_kernel();
  ops::Staging staging(call);
  GroupedProblem problem = problem_of(layer, dtype, staging);
  GroupedProduct& product = problem.products[0];
  product.gemm.epilogue.activation = activation;
  if (up != nullptr) ops::set_up(product, *up);
  if (bias != nullptr) product.gemm.epilogue.bias = ops::matrix_of(bias->values());
  if (added) product.gemm.epilogue.c = ops::matrix_of(staging.read_flat(*added, 1));

  const auto overlaps = [&](const Input* input) {
    return input != nullptr && input->may_overlap(out);
  };
  const bool in_place = std::ranges::none_of(std::array{&x, &weight, up, bias}, overlaps) &&
                        (!overlaps(residual) || ops::same_elements(*added, out));
  ops::set_out(product,
               staging.write_flat(out, 1, in_place,
                                  out.dtype == DType::Float64 ? DType::Float32 : out.dtype));
  ops::run_grouped(call, problem);
  staging.finish();
}

}  // namespace

DType result_dtype(const Operand& x) { return are_dense(x) ? dense(x).dtype : DType::BFloat16; }

Dims linear_shape(const Operand& x, const Operand& weight, std::string_view op) {
  return checked_shape(op, x, "weight", weight);
}

Dims gated_linear_shape(const Operand& x, const Operand& w_gate, std::string_view op) {
  return checked_shape(op, x, "w_gate", w_gate);
}

void linear(const Operand& x, const Operand& weight, const TensorView& out,
            const LinearOptions& options, StreamRef stream, std::string_view op) {
  if (are_dense(x, weight)) return linear(dense(x), dense(weight), out, options, stream, op);
  std::optional<Input> bias, residual;
  if (options.bias) bias.emplace(op, "bias", *options.bias);
  if (options.residual) residual.emplace(op, "residual", *options.residual);
  run({.op = op,
       .x = Input(op, "x", x),
       .weight = Input(op, "weight", weight),
       .bias = bias ? &*bias : nullptr,
       .residual = residual ? &*residual : nullptr,
       .activation = options.activation,
       .precision = options.precision},
      out, stream);
}

void gated_linear(const Operand& x, const Operand& w_gate, const Operand& w_up,
                  const TensorView& out, Activation activation, const MatmulOptions& options,
                  StreamRef stream, std::string_view op) {
  if (are_dense(x, w_gate, w_up)) {
    return gated_linear(dense(x), dense(w_gate), dense(w_up), out, activation, options, stream, op);
  }
  const Input up(op, "w_up", w_up);
  run({.op = op,
       .x = Input(op, "x", x),
       .weight = Input(op, "w_gate", w_gate),
       .up = &up,
       .activation = activation,
       .precision = options.precision_alone(op)},
      out, stream);
}

}  // namespace tilewright
