// Other views of an array's memory, and the joins that are built from them.
#include <vector>

#include "array.hpp"

namespace tilewright::python {
namespace {

void add_axis(TensorView& view, std::int64_t size, std::int64_t stride) {
  view.shape.push_back(size);
  view.strides.push_back(stride);
}

void advance(TensorView& view, std::int64_t elements) {
  view.data = static_cast<std::byte*>(view.data) + elements * size_of(view.dtype);
}

[[noreturn]] void throw_index_error(const std::string& text) {
  throw nb::index_error(message("Array index: ", text).c_str());
}

// Applies an integer or a slice to one axis of `source`.
void index_axis(const TensorView& source, int axis, nb::handle item, TensorView& view) {
  const std::int64_t size = source.shape[axis];
  const std::int64_t stride = source.strides[axis];
  if (nb::isinstance<nb::slice>(item)) {
    const auto [start, stop, step, length] = nb::borrow<nb::slice>(item).compute(size);
    if (length > 0) advance(view, start * stride);
    add_axis(view, static_cast<std::int64_t>(length), length > 1 ? step * stride : stride);
    return;
  }
  if (PyIndex_Check(item.ptr()) == 0 || PyBool_Check(item.ptr()) || PySequence_Check(item.ptr())) {
    throw_index_error(
        message("got a ", class_name(item), "; expected integers, slices, None or ..."));
  }
  const std::int64_t position = integer_argument({"Array", "index"}, item);
  if (position < -size || position >= size) {
    throw_index_error(message(position, " is outside axis ", axis, " of shape ", source.shape));
  }
  advance(view, (position < 0 ? position + size : position) * stride);
}

// The strides that give a view which is not empty a new shape, if any do. From the innermost axis
// out, old axes that step evenly into each other merge into a run, which new axes then divide up.
std::optional<Dims> strides_for(const TensorView& view, const Dims& shape) {
  Dims strides = shape;
  int next = view.rank() - 1;
  std::int64_t run_size = 1;
  std::int64_t run_stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    for (; run_size % shape[axis] != 0; --next) {
      if (view.shape[next] == 1) continue;
      if (run_size == 1) run_stride = view.strides[next];
      if (view.strides[next] != run_size * run_stride) return std::nullopt;
      run_size *= view.shape[next];
    }
    strides[axis] = run_stride;
    run_size /= shape[axis];
    run_stride *= shape[axis];
  }
  return strides;
}

// Replaces a -1, and checks the number of elements.
Dims resolved_shape(const TensorView& view, const Dims& asked) {
  Dims shape = asked;
  auto* const unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  std::int64_t count = 1;
  bool valid = true;
  for (const std::int64_t size : shape) {
    valid = valid && size >= 0 && !__builtin_mul_overflow(count, size, &count);
  }
  if (valid && unknown != shape.end()) {
    valid = count > 0;
    if (valid) count *= * unknown = view.numel() / count;
  }
  if (!valid || count != view.numel()) {
    throw ValueError(message("reshape: shape is ", asked, "; expected one for the ", view.numel(),
                             " elements of ", view.shape, ", with at most one -1"));
  }
  return shape;
}

int resolved_axis(std::string_view op, nb::handle given, int rank) {
  const std::int64_t axis = integer_argument({op, "axis"}, given);
  if (axis < -rank || axis >= rank) {
    throw ValueError(message(op, ": axis is ", axis, ", but the result has ", rank, " axes"));
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

// At least one array, all of one dtype and device.
std::vector<Array> parts_of(std::string_view op, nb::handle arrays) {
  if (!nb::isinstance<nb::iterable>(arrays)) {
    throw TypeError(message(op, ": arrays is a ", class_name(arrays), "; expected a list of them"));
  }
  std::vector<Array> parts;
  for (const nb::handle array : arrays) {
    const std::string argument = message("arrays[", parts.size(), "]");
    const Name name{op, argument};
    parts.push_back(import_array(name, array, Access::Read));
    const TensorView& first = parts.front().view;
    const TensorView& part = parts.back().view;
    if (part.dtype != first.dtype) {
      throw TypeError(message(name, " has dtype ", part.dtype, "; expected ", first.dtype));
    }
    if (part.device != first.device) {
      throw ValueError(message(name, " is on ", part.device, "; expected ", first.device));
    }
  }
  if (parts.empty()) throw ValueError(message(op, ": arrays is empty; expected at least one"));
  return parts;
}

[[noreturn]] void throw_mismatch(std::string_view op, const std::vector<Array>& parts,
                                 const Array& part, std::string_view exception) {
  throw ValueError(message(op, ": arrays[", &part - parts.data(), "] has shape ", part.view.shape,
                           "; expected ", parts.front().view.shape, exception));
}

Array joined(std::string_view op, const std::vector<Array>& parts, int axis) {
  const TensorView& first = parts.front().view;
  Dims shape = first.shape;
  shape[axis] = 0;
  for (const Array& part : parts) {
    if (__builtin_add_overflow(shape[axis], part.view.shape[axis], &shape[axis])) {
      throw MemoryError(message(op, ": the result is too large for any memory"));
    }
  }

  Array result = empty_array(shape, first.dtype, first.device);
  Array slot = result;
  for (const Array& part : parts) {
    slot.view.shape = part.view.shape;
    copy_array(op, part, slot);
    advance(slot.view, slot.view.shape[axis] * slot.view.strides[axis]);
  }
  return result;
}

}  // namespace

Array indexed(const Array& array, nb::handle index) {
  const TensorView& source = array.view;
  const auto items =
      nb::isinstance<nb::tuple>(index) ? nb::borrow<nb::tuple>(index) : nb::make_tuple(index);
  int ellipses = 0;
  int unnamed_axes = source.rank();
  for (const nb::handle item : items) {
    ellipses += static_cast<int>(item.is(Py_Ellipsis));
    unnamed_axes -= static_cast<int>(!item.is(Py_Ellipsis) && !item.is_none());
  }
  if (ellipses > 1) throw_index_error("there is more than one ...");
  if (unnamed_axes < 0) {
    throw_index_error(message(source.rank() - unnamed_axes, " indices for shape ", source.shape));
  }

  TensorView view{source.data, source.dtype, source.device, {}, {}};
  int axis = 0;
  const auto keep_axes_before = [&](int end) {
    for (; axis < end; ++axis) add_axis(view, source.shape[axis], source.strides[axis]);
  };
  for (const nb::handle item : items) {
    if (item.is_none()) {
      add_axis(view, 1, 1);
    } else if (item.is(Py_Ellipsis)) {
      keep_axes_before(axis + unnamed_axes);
    } else {
      index_axis(source, axis++, item, view);
    }
  }
  keep_axes_before(source.rank());
  if (view.numel() == 0) view.data = source.data;
  return {array.storage, view, array.read_only};
}

Array reshaped(const Array& array, Dims shape) {
  shape = resolved_shape(array.view, shape);
  const bool contiguous = array.view.numel() == 0 || array.view.is_contiguous();
  const auto strides = contiguous ? std::nullopt : strides_for(array.view, shape);
  Array result = contiguous || strides ? array : converted("reshape", array, array.view.dtype);
  TensorView& view = result.view;
  view = TensorView::contiguous(view.data, view.dtype, shape, view.device);
  if (strides) view.strides = *strides;
  return result;
}

Array with_axes_reversed(Array array) {
  std::ranges::reverse(array.view.shape);
  std::ranges::reverse(array.view.strides);
  return array;
}

Array concatenate(nb::handle arrays, nb::handle axis) {
  constexpr std::string_view kOp = "concatenate";
  const std::vector<Array> parts = parts_of(kOp, arrays);
  const TensorView& first = parts.front().view;
  const int along = resolved_axis(kOp, axis, first.rank());
  for (const Array& part : parts) {
    Dims shape = part.view.shape;
    if (shape.size() == first.rank()) shape[along] = first.shape[along];
    if (shape != first.shape) throw_mismatch(kOp, parts, part, message(" but for axis ", along));
  }
  return joined(kOp, parts, along);
}

Array stack(nb::handle arrays, nb::handle axis) {
  constexpr std::string_view kOp = "stack";
  std::vector<Array> parts = parts_of(kOp, arrays);
  const int rank = parts.front().view.rank() + 1;
  check_rank({kOp, "the result"}, rank);
  const int along = resolved_axis(kOp, axis, rank);
  for (const Array& part : parts) {
    if (part.view.shape != parts.front().view.shape) throw_mismatch(kOp, parts, part, "");
  }
  for (Array& part : parts) {
    add_axis(part.view, 1, 1);
    for (Dims* dims : {&part.view.shape, &part.view.strides}) {
      std::rotate(dims->begin() + along, dims->end() - 1, dims->end());
    }
  }
  return joined(kOp, parts, along);
}

}  // namespace tilewright::python
