#include "support.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include "tilewright/device.hpp"

namespace tilewright::python {
namespace {

std::atomic<int> released_threads = 0;

bool is_real_number(nb::handle object) {
  if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr())) return true;
  if (nb::hasattr(object.type(), "__dlpack__") || PySequence_Check(object.ptr()) != 0) return false;
  const nb::module_ numbers = nb::module_::import_("numbers");
  if (nb::isinstance(object, numbers.attr("Complex"))) {
    return nb::isinstance(object, numbers.attr("Real"));
  }
  return nb::hasattr(object.type(), "__float__");
}

}  // namespace

void append_text(std::string& text, std::string_view part) { text += part; }
void append_text(std::string& text, DType part) { text += name_of(part); }
void append_text(std::string& text, Device part) { text += to_string(part); }
void append_text(std::string& text, const Dims& part) { text += to_string(part); }
void append_text(std::string& text, Name part) { text += message(part.op, ": ", part.argument); }

std::string class_name(nb::handle object) { return nb::inst_name(object).c_str(); }

std::string represent_fields(nb::handle object, std::initializer_list<const char*> fields) {
  std::string text;
  for (const char* field : fields) {
    text += message(text.empty() ? "" : ", ", field, "=", nb::repr(object.attr(field)).c_str());
  }
  return message(nb::str(object.type().attr("__name__")).c_str(), "(", text, ")");
}

std::string_view text_argument(Name name, nb::handle text) {
  if (!nb::isinstance<nb::str>(text)) {
    throw TypeError(message(name, " is ", nb::repr(text).c_str(), "; expected a str"));
  }
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw nb::python_error();
  return {data, static_cast<std::size_t>(size)};
}

std::int64_t integer_argument(Name name, nb::handle integer) {
  if (PyIndex_Check(integer.ptr()) == 0 || PyBool_Check(integer.ptr())) {
    throw TypeError(message(name, " is ", nb::repr(integer).c_str(), "; expected an integer"));
  }
  const Py_ssize_t value = PyNumber_AsSsize_t(integer.ptr(), nullptr);  // clamps a huge one
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

bool flag_argument(Name name, nb::handle flag) {
  if (PyBool_Check(flag.ptr())) return flag.is(Py_True);
  if (PyNumber_Check(flag.ptr()) == 0) {
    throw TypeError(message(name, " is ", nb::repr(flag).c_str(), "; expected True or False"));
  }
  return static_cast<bool>(nb::bool_(flag));
}

std::optional<double> real_number(nb::handle object) {
  if (!is_real_number(object)) return std::nullopt;
  const double value = PyFloat_AsDouble(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

double number_argument(Name name, nb::handle number) {
  const auto value = PyBool_Check(number.ptr()) ? std::nullopt : real_number(number);
  if (value) return *value;
  throw TypeError(message(name, " is ", nb::repr(number).c_str(), "; expected a real number"));
}

void check_rank(Name name, std::int64_t rank) {
  if (rank < 0 || rank > kMaxRank) {
    throw ValueError(message(name, " has ", rank, " axes; expected at most ", kMaxRank));
  }
}

Dims dims_argument(Name name, nb::handle dims) {
  const Py_ssize_t rank = PySequence_Check(dims.ptr()) != 0 ? PySequence_Size(dims.ptr()) : -1;
  if (rank < 0) {
    PyErr_Clear();  // An array of no axes passes for a sequence, but has no length.
    return {integer_argument(name, dims)};
  }
  check_rank(name, rank);
  Dims result;
  const std::string item = message("an item of ", name.argument);
  for (const nb::handle size : dims) result.push_back(integer_argument({name.op, item}, size));
  return result;
}

Device device_argument(std::string_view op, nb::handle device) {
  if (device.is_none()) return default_device();
  try {
    return parse_device(nb::str(device).c_str());
  } catch (const ValueError& error) {
    throw ValueError(message(op, ": ", error.what()));
  }
}

nb::typed<nb::tuple, int, nb::ellipsis> to_tuple(const Dims& dims) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  if (!tuple) throw nb::python_error();
  for (int axis = 0; axis < dims.size(); ++axis) {
    PyTuple_SetItem(tuple.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  }
  return tuple;
}

void wait_for_calls_at_exit() {
  pthread_atfork(nullptr, nullptr, [] { released_threads = 0; });  // A child has none of them.
  Py_AtExit([] {
    while (released_threads > 0) usleep(1000);
  });
}

PyThreadState* release_thread() noexcept {
  ++released_threads;
  return PyEval_SaveThread();
}

void restore_thread(PyThreadState* thread) noexcept {
  --released_threads;
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // At exit, Python before 3.14 ends a daemon thread by unwinding it, which would abort the
    // process from inside a destructor. Later versions park the thread, as this does.
    for (;;) pause();
  }
}

}  // namespace tilewright::python
