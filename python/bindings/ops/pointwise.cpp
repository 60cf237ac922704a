// Elementwise ops, row-wise ops and reductions.
#include <string>

#include "entry.hpp"

namespace tilewright::entries {
namespace {

void transpose_entry(OpCall& call) {
  const TensorView& a = call.input("a");
  const TensorView& out = call.output(transpose_shape(a), a.dtype);
  call.run([&](StreamRef stream) { transpose(a, out, stream); });
}

template <auto function>
void unary_entry(OpCall& call) {
  const TensorView& x = call.input("x");
  const TensorView& out = call.output(x.shape, x.dtype);
  call.run([&](StreamRef stream) { function(x, out, stream); });
}

GeluApproximation parse_approximation(std::string_view name) {
  if (name == "tanh") return GeluApproximation::Tanh;
  if (name == "none") return GeluApproximation::None;
  throw ValueError("gelu: approximate is \"" + std::string(name) +
                   R"("; expected "tanh" or "none")");
}

void gelu_entry(OpCall& call) {
  const TensorView& x = call.input("x");
  const GeluApproximation approximation = parse_approximation(call.text("approximate"));
  const TensorView& out = call.output(x.shape, x.dtype);
  call.run([&](StreamRef stream) { gelu(x, out, approximation, stream); });
}

template <auto function>
void arithmetic_entry(OpCall& call) {
  const ArrayOrNumber a = call.input_or_number("a");
  const ArrayOrNumber b = call.input_or_number("b");
  const Dims shape = arithmetic_shape(a, b, call.op());
  const TensorView& out = call.output(shape, (a.array() != nullptr ? a : b).array()->dtype);
  call.run([&](StreamRef stream) { function(a, b, out, stream); });
}

void bias_add_inplace_entry(OpCall& call) {
  const TensorView& out = call.in_place("out");
  const TensorView& bias = call.input("bias");
  call.run([&](StreamRef stream) { bias_add_inplace(out, bias, stream); });
}

void layernorm_entry(OpCall& call) {
  const TensorView& x = call.input("x");
  const TensorView& gamma = call.input("gamma");
  const TensorView& beta = call.input("beta");
  const double eps = call.number("eps");
  const TensorView& out = call.output(x.shape, x.dtype);
  call.run([&](StreamRef stream) { layernorm(x, gamma, beta, out, eps, stream); });
}

void rmsnorm_entry(OpCall& call) {
  const TensorView& x = call.input("x");
  const TensorView& weight = call.input("weight");
  const RmsNormOptions options{.eps = call.number("eps"),
                               .weight_offset = call.number("weight_offset"),
                               .residual = call.optional(&OpCall::input, "residual")};
  const TensorView& out = call.output(x.shape, x.dtype);
  call.run([&](StreamRef stream) { rmsnorm(x, weight, out, options, stream); });
}

void softmax_entry(OpCall& call) {
  const TensorView& x = call.input("x");
  const std::int64_t axis = call.integer("axis");
  const TensorView& out = call.output(x.shape, x.dtype);
  call.run([&](StreamRef stream) { softmax(x, out, axis, stream); });
}

template <auto function>
void reduction_entry(OpCall& call) {
  const TensorView& x = call.input("x");
  const ReduceOptions options{.axes = call.optional(&OpCall::integers, "axis"),
                              .keepdims = call.flag("keepdims")};
  const TensorView& out = call.output(reduce_shape(x, options, call.op()), x.dtype);
  call.run([&](StreamRef stream) { function(x, out, options, stream); });
}

constexpr Entry kEntries[] = {
    {"transpose", transpose_entry},
    {"gelu", gelu_entry},
    {"relu", unary_entry<relu>},
    {"silu", unary_entry<silu>},
    {"exp", unary_entry<exp>},
    {"log", unary_entry<log>},
    {"add", arithmetic_entry<add>},
    {"sub", arithmetic_entry<sub>},
    {"mul", arithmetic_entry<mul>},
    {"div", arithmetic_entry<div>},
    {"bias_add_inplace", bias_add_inplace_entry},
    {"layernorm", layernorm_entry},
    {"rmsnorm", rmsnorm_entry},
    {"softmax", softmax_entry},
    {"sum", reduction_entry<sum>},
    {"mean", reduction_entry<mean>},
    {"max", reduction_entry<max>},
};

}  // namespace

std::span<const Entry> pointwise() { return kEntries; }

}  // namespace tilewright::entries
