#include "core/choices.hpp"
#include "core/text.hpp"
#include "op/checks.hpp"
#include "op/copy.hpp"
#include "pointwise/cpu/kernels.hpp"
#include "pointwise/cuda/kernels.hpp"
#include "tilewright/pointwise.hpp"

namespace tilewright {
namespace {

constexpr std::string_view kKernel = "elementwise";

void unary(std::string_view name, UnaryOp op, const TensorView& x, const TensorView& out,
           StreamRef stream) {
  ops::check_floating(name, {"x", x});
  ops::check_result(name, {"x", x}, {"out", out}, x.shape);
  const ops::Call call(name, kKernel, x.device, stream);
  if (out.numel() == 0) return;
  ops::Staging staging(call);
  const TensorView& input = ops::elementwise_input(staging, x, out);
  call.launch(UnaryProblem{op, out.dtype, out.data, input.data,
                           LoopNest::over(out.shape, {&out.strides, &input.strides})});
}

// The operands have been checked.
void run_arithmetic(std::string_view name, BinaryOp op, const ArrayOrNumber& a,
                    const ArrayOrNumber& b, const TensorView& out, StreamRef stream) {
  const ops::Call call(name, kKernel, out.device, stream);
  if (out.numel() == 0) return;
  ops::Staging staging(call);
  const auto staged = [&](const TensorView& array) -> TensorView {
    return ops::elementwise_input(staging,
                                  ops::broadcast_to(name, {"an operand", array}, out.shape), out);
  };
  if (a.array() != nullptr && b.array() != nullptr) {
    const auto left = staged(*a.array());
    const auto right = staged(*b.array());
    const auto nest = LoopNest::over(out.shape, {&out.strides, &left.strides, &right.strides});
    return call.launch(BinaryProblem{op, out.dtype, out.data, left.data, right.data, nest});
  }
  const bool scalar_first = a.array() == nullptr;
  const auto x = staged(*(scalar_first ? b : a).array());
  call.launch(ScalarProblem{op, out.dtype, out.data, x.data,
                            LoopNest::over(out.shape, {&out.strides, &x.strides}),
                            (scalar_first ? a : b).number(), scalar_first});
}

ops::Argument first_array(std::string_view op, const ArrayOrNumber& a, const ArrayOrNumber& b) {
  if (const TensorView* array = a.array()) return {"a", *array};
  if (const TensorView* array = b.array()) return {"b", *array};
  throw TypeError(concat(op, ": a and b are both numbers; expected at least one array"));
}

void arithmetic(std::string_view name, BinaryOp op, const ArrayOrNumber& a, const ArrayOrNumber& b,
                const TensorView& out, StreamRef stream) {
  ops::check_result(name, first_array(name, a, b), {"out", out}, arithmetic_shape(a, b, name));
  run_arithmetic(name, op, a, b, out, stream);
}

}  // namespace

void gelu(const TensorView& x, const TensorView& out, GeluApproximation approximate,
          StreamRef stream) {
  check_choice("gelu", "approximate", approximate, GeluApproximation::None);
  const bool by_tanh = approximate == GeluApproximation::Tanh;
  unary("gelu", by_tanh ? UnaryOp::GeluTanh : UnaryOp::Gelu, x, out, stream);
}

void relu(const TensorView& x, const TensorView& out, StreamRef stream) {
  unary("relu", UnaryOp::Relu, x, out, stream);
}

void silu(const TensorView& x, const TensorView& out, StreamRef stream) {
  unary("silu", UnaryOp::Silu, x, out, stream);
}

void exp(const TensorView& x, const TensorView& out, StreamRef stream) {
  unary("exp", UnaryOp::Exp, x, out, stream);
}

void log(const TensorView& x, const TensorView& out, StreamRef stream) {
  unary("log", UnaryOp::Log, x, out, stream);
}

Dims arithmetic_shape(const ArrayOrNumber& a, const ArrayOrNumber& b, std::string_view op) {
  const ops::Argument first = first_array(op, a, b);
  ops::check_floating(op, first);
  if (a.array() == nullptr || b.array() == nullptr) return first.view.shape;

  const ops::Argument second{"b", *b.array()};
  ops::check_companion(op, first, second);
  if (auto shape = ops::broadcast_shapes(first.view.shape, second.view.shape)) return *shape;
  throw ValueError(concat(op, ": a has shape ", first.view.shape, " and b has shape ",
                          second.view.shape, "; expected shapes that broadcast together"));
}

void add(const ArrayOrNumber& a, const ArrayOrNumber& b, const TensorView& out, StreamRef stream) {
  arithmetic("add", BinaryOp::Add, a, b, out, stream);
}

void sub(const ArrayOrNumber& a, const ArrayOrNumber& b, const TensorView& out, StreamRef stream) {
  arithmetic("sub", BinaryOp::Sub, a, b, out, stream);
}

void mul(const ArrayOrNumber& a, const ArrayOrNumber& b, const TensorView& out, StreamRef stream) {
  arithmetic("mul", BinaryOp::Mul, a, b, out, stream);
}

void div(const ArrayOrNumber& a, const ArrayOrNumber& b, const TensorView& out, StreamRef stream) {
  arithmetic("div", BinaryOp::Div, a, b, out, stream);
}

void bias_add_inplace(const TensorView& out, const TensorView& bias, StreamRef stream) {
  constexpr std::string_view kOp = "bias_add_inplace";
  ops::check_floating(kOp, {"out", out});
  ops::check_output(kOp, {"out", out}, {"out", out}, out.shape);
  ops::check_row_vector(kOp, {"out", out}, {"bias", bias});
  run_arithmetic(kOp, BinaryOp::Add, out, bias, out, stream);
}

}  // namespace tilewright
