// The kernels that only tilewright.torch calls, for its backward passes.
#include "tilewright/training.hpp"

#include "call.hpp"
#include "module.hpp"
#include "tilewright/quantized_linear.hpp"

namespace tilewright::python {
namespace {

using namespace nb::literals;

Activation named_activation(std::string_view op, nb::handle name) {
  return parse_activation(text_argument({op, "activation"}, name), op);
}

nb::object call_linear_forward(nb::handle x, nb::handle weight, nb::handle bias,
                               nb::handle activation, nb::handle residual, nb::handle precision) {
  constexpr std::string_view kOp = "linear";
  Call call(kOp);
  const TensorView& input = call.input("x", x);
  const TensorView& weights = call.input("weight", weight);
  const LinearOptions options{.bias = call.optional_input("bias", bias),
                              .activation = named_activation(kOp, activation),
                              .residual = call.optional_input("residual", residual),
                              .precision = precision_argument(kOp, precision)};
  const Dims shape = linear_shape(input, weights, kOp);
  const TensorView& out = call.result(shape, input.dtype);
  const TensorView& preactivation = call.result(shape, input.dtype);
  return call.run([&](StreamRef stream) {
    linear_forward(input, weights, out, preactivation, options, stream);
  });
}

nb::object call_gated_forward(nb::handle x, nb::handle w_gate, nb::handle w_up,
                              nb::handle activation, nb::handle precision) {
  constexpr std::string_view kOp = "gated_linear";
  const Activation function = named_activation(kOp, activation);
  const MatmulOptions options{precision_argument(kOp, precision)};
  Call call(kOp);
  const TensorView& input = call.input("x", x);
  const TensorView& gate_weights = call.input("w_gate", w_gate);
  const TensorView& up_weights = call.input("w_up", w_up);
  const Dims shape = gated_linear_shape(input, gate_weights, kOp);
  const TensorView& out = call.result(shape, input.dtype);
  const TensorView& gate = call.result(shape, input.dtype);
  const TensorView& up = call.result(shape, input.dtype);
  return call.run([&](StreamRef stream) {
    gated_linear_forward(input, gate_weights, up_weights, out, gate, up, function, options, stream);
  });
}

nb::object call_activation_backward(nb::handle grad, nb::handle preactivation,
                                    nb::handle activation) {
  constexpr std::string_view kOp = "activation_backward";
  const Activation function = named_activation(kOp, activation);
  Call call(kOp);
  const TensorView& incoming = call.input("grad", grad);
  const TensorView& kept = call.input("preactivation", preactivation);
  const TensorView& out = call.result(incoming.shape, incoming.dtype);
  return call.run(
      [&](StreamRef stream) { activation_backward(incoming, kept, out, function, stream); });
}

nb::object call_gate_backward(nb::handle grad, nb::handle gate, nb::handle up,
                              nb::handle activation, nb::handle hidden) {
  constexpr std::string_view kOp = "gate_backward";
  const Activation function = named_activation(kOp, activation);
  Call call(kOp);
  const TensorView& incoming = call.input("grad", grad);
  const TensorView& gates = call.input("gate", gate);
  const TensorView& ups = call.input("up", up);
  GateGradients out{call.result(incoming.shape, incoming.dtype),
                    call.result(incoming.shape, incoming.dtype)};
  if (!hidden.is_none()) out.hidden = call.in_place("hidden", hidden);
  return call.run(
      [&](StreamRef stream) { gate_backward(incoming, gates, ups, out, function, stream); });
}

}  // namespace

void bind_training(nb::module_& module) {
  const auto none = nb::none();
  module.def("linear_forward", call_linear_forward, "x"_a, "weight"_a, "bias"_a.none(),
             "activation"_a, "residual"_a = none, "precision"_a = none);
  module.def("gated_linear_forward", call_gated_forward, "x"_a, "w_gate"_a, "w_up"_a,
             "activation"_a, "precision"_a = none);
  module.def("activation_backward", call_activation_backward, "grad"_a, "preactivation"_a,
             "activation"_a);
  module.def("gate_backward", call_gate_backward, "grad"_a, "gate"_a, "up"_a, "activation"_a,
             "hidden"_a = none);
}

}  // namespace tilewright::python
