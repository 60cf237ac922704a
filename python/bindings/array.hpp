// tw.Array: a strided view that shares the ownership of its memory.
#pragma once

#include <memory>

#include "storage.hpp"

namespace tilewright::python {

struct Array {
  std::shared_ptr<Storage> storage;
  TensorView view;
  bool read_only = false;
};

// Making and copying arrays (array_data.cpp). Errors name `op`.

/// The size of a contiguous array. Throws MemoryError if it overflows.
std::size_t checked_bytes(const Dims& shape, DType dtype);
Array empty_array(const Dims& shape, DType dtype, Device device);

/// Any array, or what NumPy can make one of. With Access::Share it is never a copy of an array.
Array import_array(Name name, nb::handle object, Access access);

void fill_array(std::string_view op, const Array& out, double value);
/// On one device, broadcasting and converting.
void copy_array(std::string_view op, const Array& source, const Array& out);
/// A contiguous copy.
Array converted(std::string_view op, const Array& array, DType dtype);
/// A contiguous copy, on any device.
Array copied_to(std::string_view op, const Array& array, Device device);
nb::object to_numpy(const Array& array);

// Views (array_views.cpp).

/// NumPy's basic indexing: integers, slices, None and Ellipsis.
Array indexed(const Array& array, nb::handle index);
/// A view if the strides allow one, else a copy. One size may be -1.
Array reshaped(const Array& array, Dims shape);
Array with_axes_reversed(Array array);
Array concatenate(nb::handle arrays, nb::handle axis);
Array stack(nb::handle arrays, nb::handle axis);

/// `Array.__dlpack__` (dlpack.cpp).
nb::object export_dlpack(const Array& array, nb::handle stream, nb::handle max_version,
                         nb::handle dl_device, nb::handle copy);

}  // namespace tilewright::python
