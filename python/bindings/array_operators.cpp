// The operators of tw.Array.
#include <array>

#include "module.hpp"

namespace tilewright::python {
namespace {

bool is_operand(nb::handle object) { return is_array(object) || real_number(object); }

template <class Function>
void bind_operator(nb::class_<Array>& type, const std::string& method, Function function,
                   std::string_view result = "Array") {
  const std::string signature = message("def ", method, "(self, other: object, /) -> ", result);
  type.def(method.c_str(), std::move(function), nb::is_operator(), nb::sig(signature.c_str()));
}

// The operator `method` in its plain, reflected and in-place forms.
void bind_arithmetic(nb::class_<Array>& type, std::string_view op, std::string_view method) {
  const auto apply = [entry = entry_named(op)](nb::handle a, nb::handle b,
                                               nb::handle out) -> nb::object {
    if (!is_operand(a) || !is_operand(b)) return nb::not_implemented();
    return call_entry(entry, std::array{a.ptr(), b.ptr(), out.ptr()});
  };
  const auto bind = [&](std::string_view prefix, auto form) {
    bind_operator(type, message("__", prefix, method, "__"), std::move(form));
  };
  bind("", [=](nb::handle self, nb::handle other) { return apply(self, other, nb::none()); });
  bind("r", [=](nb::handle self, nb::handle other) { return apply(other, self, nb::none()); });
  bind("i", [=](nb::handle self, nb::handle other) { return apply(self, other, self); });
}

void bind_matmul(nb::class_<Array>& type) {
  const auto apply = [entry = entry_named("matmul")](nb::handle a, nb::handle b) -> nb::object {
    if (!is_array(a) || !is_array(b)) return nb::not_implemented();
    return call_entry(entry, std::array{a.ptr(), b.ptr()});
  };
  bind_operator(type, "__matmul__", apply);
  bind_operator(  // the result is of the other's library
      type, "__rmatmul__", [=](nb::handle self, nb::handle other) { return apply(other, self); },
      "typing.Any");
}

// Whether it holds numbers. An Array is simply unequal to anything else, such as None or a str.
bool is_comparable(nb::handle object) {
  return is_array(object) || PyNumber_Check(object.ptr()) != 0 || PyList_Check(object.ptr()) ||
         PyTuple_Check(object.ptr());
}

// On the host, by NumPy's rules. There are no kernels for integers, and most answers go to an `if`.
nb::object compare(const char* function, const Array& array, nb::handle other) {
  const nb::object values =
      is_array(other) ? to_numpy(import_array({function, "the other array"}, other, Access::Read))
                      : nb::borrow(other);
  return nb::module_::import_("numpy").attr(function)(to_numpy(array), values);
}

void bind_comparison(nb::class_<Array>& type, const char* method, const char* function) {
  bind_operator(
      type, method,
      [function](const Array& self, nb::handle other) -> nb::object {
        if (!is_comparable(other)) return nb::not_implemented();
        const Array mask = import_array({}, compare(function, self, other), Access::Read);
        return nb::cast(copied_to(function, mask, self.view.device));
      },
      "typing.Any");  // object's __eq__ is declared to give a bool
}

}  // namespace

void bind_operators(nb::class_<Array>& type) {
  bind_arithmetic(type, "add", "add");
  bind_arithmetic(type, "sub", "sub");
  bind_arithmetic(type, "mul", "mul");
  bind_arithmetic(type, "div", "truediv");
  bind_matmul(type);
  type.def(
      "__neg__",
      [entry = entry_named("mul")](nb::handle self) {
        return call_entry(entry, std::array{self.ptr(), nb::int_(-1).ptr()});
      },
      nb::sig("def __neg__(self) -> Array"));

  bind_comparison(type, "__eq__", "equal");
  bind_comparison(type, "__ne__", "not_equal");
  bind_comparison(type, "__lt__", "less");
  bind_comparison(type, "__le__", "less_equal");
  bind_comparison(type, "__gt__", "greater");
  bind_comparison(type, "__ge__", "greater_equal");
  type.def(
      "__contains__",
      [](const Array& self, nb::handle value) {
        return is_comparable(value) && nb::bool_(compare("equal", self, value).attr("any")());
      },
      nb::arg().none());
  // By identity, as a tensor's is, so that an array can be a key.
  type.def("__hash__", [](nb::handle self) {
    return reinterpret_cast<hashfunc>(PyType_GetSlot(&PyBaseObject_Type, Py_tp_hash))(self.ptr());
  });
}

}  // namespace tilewright::python
