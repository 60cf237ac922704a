#include "grouped/operands.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace tilewright::ops {

DType check_together(std::string_view op, std::initializer_list<const Input*> inputs) {
  const Input* dense = nullptr;
  bool any_quantized = false;
  for (const Input* input : inputs) {
    if (input == nullptr) continue;
    check_same_device(op, (*inputs.begin())->argument(), input->argument());
    if (input->quantized() != nullptr) {
      any_quantized = true;
    } else if (dense == nullptr) {
      dense = input;
    } else {
      check_same_dtype(op, dense->argument(), input->argument());
    }
  }
  if (dense == nullptr) return DType::BFloat16;
  if (any_quantized) check_multiplies_quantized(op, dense->argument());
  return dense->values().dtype;
}

void check_multiplies_quantized(std::string_view op, Argument dense) {
  const auto& [name, view] = dense;
  if (is_half(view.dtype) || (view.dtype == DType::Float32 && !view.device.is_cuda())) return;
  throw TypeError(concat(op, ": ", name, " has dtype ", view.dtype, " on ", view.device,
                         "; a product with a quantized operand expects float16 or bfloat16, or ",
                         "float32 on the CPU"));
}

void check_gated_weights(std::string_view op, const Input& gate, const Input& up) {
  if (up.shape() != gate.shape()) {
    throw ValueError(concat(op, ": w_up has shape ", up.shape(), "; expected ", gate.shape(),
                            ", the shape of w_gate"));
  }
  if (have_one_scheme(gate.scales(), up.scales())) return;
  if (gate.format() == up.format()) {
    throw TypeError(concat(op, ": w_gate and w_up are both ", name_of(*gate.format()),
                           ", but differ in their block, their scales' dtype or in having zero ",
                           "points; expected them to be quantized alike"));
  }
  const auto stored = [](const Input& weight) {
    const auto format = weight.format();
    return format ? concat("quantized to ", name_of(*format)) : "dense";
  };
  throw TypeError(concat(op, ": w_gate is ", stored(gate), " and w_up is ", stored(up),
                         "; expected both to have one format, or to be dense"));
}

void check_indices(std::string_view op, Argument first, Argument indices) {
  const DType dtype = indices.view.dtype;
  if (dtype != DType::Int32 && dtype != DType::UInt32 && dtype != DType::Int64) {
    throw TypeError(
        concat(op, ": ", indices.name, " has dtype ", dtype, "; expected int32, uint32 or int64"));
  }
  check_view(op, indices);
  check_same_device(op, first, indices);
}

void check_sizes(std::string_view op, std::string_view name, const Dims& shape) {
  if (std::ranges::all_of(shape, [](auto size) { return size < Groups::kMost; })) return;
  throw ValueError(
      concat(op, ": ", name, " has shape ", shape, "; expected sizes below ", Groups::kMost));
}

IndexVector indices_of(const TensorView& view) { return {view.data, view.strides[0], view.dtype}; }

GroupedProduct product_of(const Input& x, const Input& weight, DType dtype) {
  return {.gemm = {.m = x.shape()[-2],
                   .n = weight.shape()[-2],
                   .k = weight.shape()[-1],
                   .a = matrix_of(x.values()),
                   .b = matrix_of(weight.values()),
                   .dtype = dtype},
          .a = x.scales(),
          .b = weight.weight_scales()};
}

void set_up(GroupedProduct& product, const Input& up) {
  product.gemm.up = matrix_of(up.values());
  product.gemm.gated = true;
  product.up = up.weight_scales();
}

void set_out(GroupedProduct& product, const TensorView& out) {
  product.gemm.out = matrix_of(out);
  product.gemm.out_dtype = out.dtype;
}

}  // namespace tilewright::ops
