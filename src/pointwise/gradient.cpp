#include <span>
#include <vector>

#include "core/choices.hpp"
#include "core/text.hpp"
#include "op/call.hpp"
#include "op/checks.hpp"
#include "pointwise/cpu/kernels.hpp"
#include "pointwise/cuda/kernels.hpp"
#include "tilewright/gradients.hpp"

namespace tilewright {
namespace {

void check_arrays(std::string_view op, std::initializer_list<ops::Argument> inputs,
                  std::span<const ops::Argument> results) {
  const ops::Argument first = *inputs.begin();
  const auto check = [&](ops::Argument array) {
    ops::check_companion(op, first, array);
    if (array.view.shape != first.view.shape || !array.view.is_contiguous()) {
      throw ValueError(concat(op, ": ", array.name, " has shape ", array.view.shape,
                              " and strides ", array.view.strides,
                              "; expected a contiguous array of shape ", first.view.shape));
    }
  };
  ops::check_floating(op, first);
  std::ranges::for_each(inputs, check);
  for (std::size_t index = 0; index < results.size(); ++index) {
    const ops::Argument result = results[index];
    check(result);
    for (const ops::Argument input : inputs) {
      if (!ops::same_elements(result.view, input.view)) ops::check_apart(op, result, input);
    }
    for (const ops::Argument other : results.first(index)) ops::check_apart(op, result, other);
  }
}

void run(std::string_view op, const TensorView& grad, GradientProblem problem, StreamRef stream) {
  check_activation(op, problem.activation);
  const ops::Call call(op, "gradient", grad.device, stream);
  problem.dtype = grad.dtype;
  problem.count = grad.numel();
  problem.grad = grad.data;
  if (problem.count > 0) call.launch(problem);
}

}  // namespace

void activation_backward(const TensorView& grad, const TensorView& preactivation,
                         const TensorView& out, Activation activation, StreamRef stream) {
  constexpr std::string_view kOp = "activation_backward";
  const ops::Argument results[] = {{"out", out}};
  check_arrays(kOp, {{"grad", grad}, {"preactivation", preactivation}}, results);
  run(kOp, grad, {.activation = activation, .gate = preactivation.data, .grad_gate = out.data},
      stream);
}

void gate_backward(const TensorView& grad, const TensorView& gate, const TensorView& up,
                   const GateGradients& out, Activation activation, StreamRef stream) {
  constexpr std::string_view kOp = "gate_backward";
  std::vector<ops::Argument> results{{"out.gate", out.gate}, {"out.up", out.up}};
  if (out.hidden) results.push_back({"out.hidden", *out.hidden});
  check_arrays(kOp, {{"grad", grad}, {"gate", gate}, {"up", up}}, results);
  run(kOp, grad,
      {.activation = activation,
       .gate = gate.data,
       .up = up.data,
       .grad_gate = out.gate.data,
       .grad_up = out.up.data,
       .hidden = out.hidden ? out.hidden->data : nullptr},
      stream);
}

}  // namespace tilewright
