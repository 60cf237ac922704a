// tw.DType, and the other ways of naming a dtype.
#include <array>

#include "module.hpp"

namespace tilewright::python {
namespace {

struct DTypeObject {
  DType dtype;
};

std::array<nb::handle, kDTypeCount> dtype_objects;

std::string attribute_name(DType dtype) { return dtype == DType::Bool ? "bool_" : message(dtype); }

std::optional<DType> dtype_named(std::string_view name) {
  for (int index = 0; index < kDTypeCount; ++index) {
    if (name_of(static_cast<DType>(index)) == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

std::optional<DType> dtype_of_another_library(nb::handle dtype) try {
  // NumPy takes microseconds to work out a name.
  static auto& known = *new nb::dict;
  if (PyObject* ours = PyDict_GetItem(known.ptr(), dtype.ptr())) {
    return nb::inst_ptr<DTypeObject>(ours)->dtype;
  }
  constexpr std::string_view kTorch = "torch.";
  const std::string text = nb::str(dtype).c_str();
  const auto found = dtype_named(
      text.starts_with(kTorch)
          ? text.substr(kTorch.size())
          : nb::str(nb::module_::import_("numpy").attr("dtype")(dtype).attr("name")).c_str());
  if (found) known[dtype] = dtype_object(*found);
  return found;
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
  return std::nullopt;
}

std::optional<DType> find_dtype(nb::handle dtype) {
  if (dtype.is_none()) return std::nullopt;
  if (nb::isinstance<nb::str>(dtype)) return dtype_named(text_argument({}, dtype));
  if (nb::isinstance<DTypeObject>(dtype)) return nb::inst_ptr<DTypeObject>(dtype)->dtype;
  return dtype_of_another_library(dtype);
}

}  // namespace

nb::handle dtype_object(DType dtype) { return dtype_objects[static_cast<int>(dtype)]; }

DType dtype_argument(Name name, nb::handle dtype) {
  if (const auto found = find_dtype(dtype)) return *found;
  throw TypeError(message(name, " is ", nb::repr(dtype).c_str(), "; expected ", kDTypeChoices));
}

DType floating_dtype_argument(Name name, nb::handle dtype) {
  const DType found = dtype_argument(name, dtype);
  if (is_floating(found)) return found;
  throw TypeError(message(name, " is ", found, "; expected float32, float16, bfloat16 or float64"));
}

DType dtype_of_array(Name name, nb::handle dtype) {
  if (const auto found = find_dtype(dtype)) return *found;
  throw TypeError(
      message(name, " has dtype ", nb::str(dtype).c_str(), "; expected ", kDTypeChoices));
}

nb::handle numpy_dtype(DType dtype) {
  static std::array<nb::handle, kDTypeCount> dtypes;
  nb::handle& known = dtypes[static_cast<int>(dtype)];
  if (!known) {
    if (dtype == DType::BFloat16) nb::module_::import_("ml_dtypes");  // teaches NumPy the name
    known = nb::module_::import_("numpy").attr("dtype")(message(dtype).c_str()).release();
  }
  return known;
}

void bind_dtypes(nb::module_& module) {
  const auto name = [](const DTypeObject& self) { return nb::str(message(self.dtype).c_str()); };
  nb::class_<DTypeObject>(module, "DType",
                          "An element type. It equals its name, and NumPy's and PyTorch's dtypes.")
      .def_prop_ro("name", name)
      .def_prop_ro("itemsize", [](const DTypeObject& self) { return size_of(self.dtype); })
      .def_prop_ro(
          "dtype", [](const DTypeObject& self) { return numpy_dtype(self.dtype); },
          "NumPy's dtype. Through it, NumPy accepts this one in its place.",
          nb::sig("def dtype(self) -> numpy.dtype[typing.Any]"))
      .def("__str__", name)
      .def("__repr__",
           [](const DTypeObject& self) {
             return nb::str("tilewright.{}").format(attribute_name(self.dtype).c_str());
           })
      .def("__reduce__",
           [](const DTypeObject& self) { return nb::str(attribute_name(self.dtype).c_str()); })
      .def(
          "__eq__",
          [](const DTypeObject& self, nb::handle other) { return find_dtype(other) == self.dtype; },
          nb::arg().none())
      .def("__hash__", [=](const DTypeObject& self) { return nb::hash(name(self)); });

  for (int index = 0; index < kDTypeCount; ++index) {
    const auto dtype = static_cast<DType>(index);
    dtype_objects[index] = nb::cast(DTypeObject{dtype}).release();
    module.attr(attribute_name(dtype).c_str()) = dtype_objects[index];
  }
}

}  // namespace tilewright::python
