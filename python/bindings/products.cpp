// matmul, and the layers that are fused into one product.
#include <algorithm>
#include <functional>

#include "module.hpp"
#include "quantized.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/quantized_linear.hpp"

namespace tilewright::python {
namespace {

using namespace nb::literals;

nb::object call_matmul(nb::handle a, nb::handle b, nb::handle use_tf32, nb::handle precision,
                       nb::handle out, nb::handle out_dtype) {
  constexpr std::string_view kOp = "matmul";
  const MatmulOptions options{precision_argument(kOp, precision, use_tf32)};
  Call call(kOp);
  const TensorView& left = call.input("a", a);
  const TensorView& right = call.input("b", b);
  const Dims shape = matmul_shape(left, right);
  const DType dtype =
      out_dtype.is_none() ? left.dtype : dtype_argument({kOp, "out_dtype"}, out_dtype);
  if (!is_floating(dtype)) {
    throw TypeError(
        message(kOp, ": out_dtype is ", dtype, "; expected float32, float16, bfloat16 or float64"));
  }
  const TensorView& product = call.result(shape, dtype, out);
  return call.run([&](StreamRef stream) { matmul(left, right, product, options, stream); });
}

// Calls `layer` with the function that reads its operands. Dense layers keep to plain views, which
// are not copied.
template <class Layer>
nb::object with_reader(std::initializer_list<nb::handle> operands, const Layer& layer) {
  if (std::ranges::any_of(operands, is_quantized)) return layer(dense_or_quantized);
  return layer(std::mem_fn(&Call::input));
}

DType result_dtype(const TensorView& x) { return x.dtype; }
using tilewright::result_dtype;

nb::object call_linear(std::string_view op, nb::handle x, nb::handle weight, nb::handle bias,
                       Activation activation, nb::handle residual, nb::handle precision,
                       nb::handle out) {
  return with_reader({x, weight}, [&](const auto& read) {
    Call call(op);
    const auto& input = read(call, "x", x);
    const auto& weights = weight_of(call, input, "weight", weight);
    const LinearOptions options{.bias = call.optional_input("bias", bias),
                                .activation = activation,
                                .residual = call.optional_input("residual", residual),
                                .precision = precision_argument(op, precision)};
    const TensorView& result =
        call.result(linear_shape(input, weights, op), result_dtype(input), out);
    return call.run([&](StreamRef stream) { linear(input, weights, result, options, stream, op); });
  });
}

nb::object call_gated(std::string_view op, nb::handle x, nb::handle w_gate, nb::handle w_up,
                      Activation activation, nb::handle precision, nb::handle out) {
  const MatmulOptions options{precision_argument(op, precision)};
  return with_reader({x, w_gate, w_up}, [&](const auto& read) {
    Call call(op);
    const auto& input = read(call, "x", x);
    const auto& gate = weight_of(call, input, "w_gate", w_gate);
    const auto& up = weight_of(call, input, "w_up", w_up);
    const TensorView& result =
        call.result(gated_linear_shape(input, gate, op), result_dtype(input), out);
    return call.run([&](StreamRef stream) {
      gated_linear(input, gate, up, result, activation, options, stream, op);
    });
  });
}

void bind_gated(nb::module_& module, const char* op, Activation activation, const char* doc) {
  module.def(
      op,
      [op, activation](nb::handle x, nb::handle w_gate, nb::handle w_up, nb::handle precision,
                       nb::handle out) {
        return call_gated(op, x, w_gate, w_up, activation, precision, out);
      },
      "x"_a.none(), "w_gate"_a.none(), "w_up"_a.none(), nb::kw_only(), "precision"_a = nb::none(),
      "out"_a = nb::none(), doc);
}

nb::object matmul_operator(nb::handle a, nb::handle b) {
  if (!is_array(a) || !is_array(b)) return nb::not_implemented();
  return call_matmul(a, b, nb::none(), nb::none(), nb::none(), nb::none());
}

}  // namespace

Activation activation_argument(std::string_view op, nb::handle activation) {
  return parse_activation(text_argument({op, "activation"}, activation), op);
}

Precision precision_argument(std::string_view op, nb::handle precision, nb::handle use_tf32) {
  if (use_tf32.is_none()) {
    return precision.is_none() ? Precision::Default
                               : parse_precision(text_argument({op, "precision"}, precision), op);
  }
  if (!precision.is_none()) {
    throw ValueError(message(op, ": got use_tf32=", nb::repr(use_tf32).c_str(), " and precision=",
                             nb::repr(precision).c_str(), "; expected only one of them"));
  }
  if (PyNumber_Check(use_tf32.ptr()) == 0) {
    throw TypeError(message(op, ": use_tf32 is ", nb::repr(use_tf32).c_str(),
                            "; expected True, False or None"));
  }
  return nb::bool_(use_tf32) ? Precision::Tf32 : Precision::Fp32;
}

void bind_products(nb::module_& module, nb::class_<Array>& array) {
  const auto none = nb::none();
  module.def("matmul", call_matmul, "a"_a.none(), "b"_a.none(), nb::kw_only(), "use_tf32"_a = none,
             "precision"_a = none, "out"_a = none, "out_dtype"_a = none,
             "a @ b, with NumPy's shape rules.\n\n"
             "For float32 operands `precision` is \"fp32\" (the default), \"tf32x3\" or \"tf32\".\n"
             "`use_tf32=True` means \"tf32\", and None follows TILEWRIGHT_ALLOW_TF32.");
  module.def(
      "linear",
      [](nb::handle x, nb::handle weight, nb::handle bias, nb::handle activation,
         nb::handle residual, nb::handle precision, nb::handle out) {
        const Activation function =
            activation.is_none() ? Activation::None : activation_argument("linear", activation);
        return call_linear("linear", x, weight, bias, function, residual, precision, out);
      },
      "x"_a.none(), "weight"_a.none(), "bias"_a = none, nb::kw_only(), "activation"_a = none,
      "residual"_a = none, "precision"_a = none, "out"_a = none,
      "activation(x @ weight.T + bias) + residual, in one kernel.\n\n"
      "x is [..., K] and weight is [N, K]; either may be a QuantizedTensor.\n"
      "Activations: \"relu\", \"gelu\", \"gelu_tanh\", \"silu\".");
  module.def(
      "linear_bias_gelu",
      [](nb::handle x, nb::handle weight, nb::handle bias, nb::handle residual,
         nb::handle precision, nb::handle out) {
        return call_linear("linear_bias_gelu", x, weight, bias, Activation::GeluTanh, residual,
                           precision, out);
      },
      "x"_a.none(), "weight"_a.none(), "bias"_a.none(), nb::kw_only(), "residual"_a = none,
      "precision"_a = none, "out"_a = none, "linear with the activation \"gelu_tanh\".");
  module.def(
      "gated_linear",
      [](nb::handle x, nb::handle w_gate, nb::handle w_up, nb::handle activation,
         nb::handle precision, nb::handle out) {
        constexpr std::string_view kOp = "gated_linear";
        return call_gated(kOp, x, w_gate, w_up, activation_argument(kOp, activation), precision,
                          out);
      },
      "x"_a.none(), "w_gate"_a.none(), "w_up"_a.none(), nb::kw_only(), "activation"_a.none(),
      "precision"_a = none, "out"_a = none,
      "activation(x @ w_gate.T) * (x @ w_up.T), in one kernel and rounded once.");
  bind_gated(module, "geglu", Activation::GeluTanh, "gated_linear with \"gelu_tanh\".");
  bind_gated(module, "swiglu", Activation::Silu, "gated_linear with \"silu\".");

  array.def("__matmul__", matmul_operator, nb::is_operator())
      .def(
          "__rmatmul__",
          [](nb::handle self, nb::handle other) { return matmul_operator(other, self); },
          nb::is_operator());
}

}  // namespace tilewright::python
