#include "op/checks.hpp"

#include <cstdlib>
#include <utility>

#include "core/text.hpp"

namespace tilewright::ops {
namespace {

// The bytes [first, last) that a view which is not empty can touch.
std::pair<std::intptr_t, std::intptr_t> byte_range(const TensorView& view) {
  auto first = reinterpret_cast<std::intptr_t>(view.data);
  const int element_size = size_of(view.dtype);
  auto last = first + element_size;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const auto reach = (view.shape[axis] - 1) * view.strides[axis] * element_size;
    (reach < 0 ? first : last) += reach;
  }
  return {first, last};
}

// Slices and permutations of an array pass: each stride clears all that the smaller ones reach.
bool has_nested_strides(const TensorView& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1) continue;
    const auto stride = std::abs(view.strides[axis]);
    std::int64_t reach = 0;
    for (int other = 0; other < view.rank(); ++other) {
      const auto other_stride = std::abs(view.strides[other]);
      if (other != axis && other_stride <= stride) reach += (view.shape[other] - 1) * other_stride;
    }
    if (stride <= reach) return false;
  }
  return true;
}

}  // namespace

void check_view(std::string_view op, Argument argument) {
  const auto& [name, view] = argument;
  const int element_size = size_of(view.dtype);
  if (element_size == 0) {
    throw TypeError(concat(op, ": ", name, " has dtype ", static_cast<int>(view.dtype),
                           "; expected a value of DType"));
  }
  if (view.strides.size() != view.rank()) {
    throw ValueError(concat(op, ": ", name, " has shape ", view.shape, " but strides ",
                            view.strides, "; expected one stride per axis"));
  }
  if (std::any_of(view.shape.begin(), view.shape.end(), [](auto size) { return size < 0; })) {
    throw ValueError(concat(op, ": ", name, " has shape ", view.shape, "; sizes must be >= 0"));
  }
  if (view.numel() == 0) return;
  if (view.data == nullptr) {
    throw ValueError(concat(op, ": ", name, " has shape ", view.shape, " but a null data pointer"));
  }
  if (reinterpret_cast<std::uintptr_t>(view.data) % element_size != 0) {
    throw ValueError(concat(op, ": ", name, " starts at ", view.data, "; ", view.dtype,
                            " data must start at a multiple of ", element_size, " bytes"));
  }
}

void check_floating(std::string_view op, Argument argument) {
  if (!is_floating(argument.view.dtype)) {
    throw TypeError(concat(op, ": ", argument.name, " has dtype ", argument.view.dtype,
                           "; expected float32, float16, bfloat16 or float64"));
  }
  check_view(op, argument);
}

void check_model_dtype(std::string_view op, Argument argument) {
  if (argument.view.dtype == DType::Float32 || is_half(argument.view.dtype)) return;
  throw TypeError(concat(op, ": ", argument.name, " has dtype ", argument.view.dtype,
                         "; expected float32, float16 or bfloat16"));
}

void check_same_device(std::string_view op, Argument first, Argument other) {
  if (first.view.device == other.view.device) return;
  throw ValueError(concat(op, ": ", other.name, " is on ", other.view.device, " but ", first.name,
                          " is on ", first.view.device, "; expected one device"));
}

void check_same_dtype(std::string_view op, Argument first, Argument other) {
  if (first.view.dtype == other.view.dtype) return;
  throw TypeError(concat(op, ": ", other.name, " has dtype ", other.view.dtype, "; expected ",
                         first.view.dtype, ", the dtype of ", first.name));
}

void check_output(std::string_view op, Argument first, Argument out, const Dims& shape) {
  check_view(op, out);
  check_same_device(op, first, out);
  if (out.view.shape != shape) {
    throw ValueError(
        concat(op, ": ", out.name, " has shape ", out.view.shape, "; expected ", shape));
  }
  if (out.view.numel() > 0 && !has_nested_strides(out.view)) {
    throw ValueError(concat(op, ": ", out.name, " has shape ", shape, " and strides ",
                            out.view.strides, ", so its elements may overlap each other; ",
                            "expected an array that is not broadcast"));
  }
}

void check_result(std::string_view op, Argument first, Argument result, const Dims& shape) {
  check_output(op, first, result, shape);
  check_same_dtype(op, first, result);
}

void check_companion(std::string_view op, Argument first, Argument other) {
  check_same_device(op, first, other);
  check_same_dtype(op, first, other);
  check_view(op, other);
}

void check_row_vector(std::string_view op, Argument rows, Argument vector) {
  if (rows.view.rank() == 0) {
    throw ValueError(concat(op, ": ", rows.name, " has shape (); expected at least one axis"));
  }
  check_companion(op, rows, vector);
  if (const Dims expected{rows.view.shape[-1]}; vector.view.shape != expected) {
    throw ValueError(concat(op, ": ", vector.name, " has shape ", vector.view.shape, "; expected ",
                            expected, ", the last axis of ", rows.name));
  }
}

void check_dense(std::string_view op, Argument first, Argument other, DType dtype,
                 const Dims& shape, int alignment) {
  const auto& [name, view] = other;
  check_view(op, other);
  check_same_device(op, first, other);
  if (view.dtype != dtype) {
    throw TypeError(concat(op, ": ", name, " has dtype ", view.dtype, "; expected ", dtype));
  }
  if (view.shape != shape) {
    throw ValueError(concat(op, ": ", name, " has shape ", view.shape, "; expected ", shape));
  }
  if (!view.is_contiguous()) {
    throw ValueError(
        concat(op, ": ", name, " has strides ", view.strides, "; expected contiguous memory"));
  }
  if (reinterpret_cast<std::uintptr_t>(view.data) % alignment != 0) {
    throw ValueError(concat(op, ": ", name, " starts at ", view.data, "; expected a multiple of ",
                            alignment, " bytes"));
  }
}

int checked_axis(std::string_view op, std::int64_t axis, const Dims& shape, int rank) {
  if (axis >= -rank && axis < rank) return static_cast<int>(axis < 0 ? axis + rank : axis);
  throw ValueError(
      concat(op, ": axis is ", axis, " but x has shape ", shape, "; expected ",
             rank == 0 ? "no axis" : concat("an axis from ", -rank, " to ", rank - 1)));
}

std::optional<Dims> broadcast_shapes(const Dims& left, const Dims& right) {
  Dims result = left.size() >= right.size() ? left : right;
  for (int axis = -std::min(left.size(), right.size()); axis < 0; ++axis) {
    if (left[axis] != right[axis] && left[axis] != 1 && right[axis] != 1) return std::nullopt;
    result[axis] = left[axis] == 1 ? right[axis] : left[axis];
  }
  return result;
}

TensorView broadcast_to(std::string_view op, Argument argument, const Dims& shape) {
  const auto& [name, view] = argument;
  if (broadcast_shapes(view.shape, shape) != shape) {
    throw ValueError(concat(op, ": ", name, " has shape ", view.shape,
                            "; expected one that broadcasts to ", shape));
  }
  TensorView result{view.data, view.dtype, view.device, shape, {}};
  for (int axis = -shape.size(); axis < 0; ++axis) {
    const bool repeated = axis < -view.rank() || view.shape[axis] != shape[axis];
    result.strides.push_back(repeated ? 0 : view.strides[axis]);
  }
  return result;
}

bool may_overlap(const TensorView& left, const TensorView& right) {
  if (left.device != right.device || left.numel() == 0 || right.numel() == 0) return false;
  const auto [left_first, left_last] = byte_range(left);
  const auto [right_first, right_last] = byte_range(right);
  return left_first < right_last && right_first < left_last;
}

void check_apart(std::string_view op, Argument result, Argument other) {
  if (!may_overlap(result.view, other.view)) return;
  throw ValueError(
      concat(op, ": ", result.name, " overlaps ", other.name, "; expected memory of its own"));
}

void check_distinct(std::string_view op, Argument result, Argument other) {
  const auto has_no_gaps = [](const TensorView& view) {
    const auto [first, last] = byte_range(view);
    return last - first == view.numel() * size_of(view.dtype);
  };
  if (result.view.data == other.view.data || (has_no_gaps(result.view) && has_no_gaps(other.view)))
    check_apart(op, result, other);
}

bool same_elements(const TensorView& left, const TensorView& right) {
  if (left.data != right.data || left.dtype != right.dtype || left.shape != right.shape) {
    return false;
  }
  for (int axis = 0; axis < left.rank(); ++axis) {
    if (left.shape[axis] > 1 && left.strides[axis] != right.strides[axis]) return false;
  }
  return true;
}

}  // namespace tilewright::ops
