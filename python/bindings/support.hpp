// Small things that every bindings file needs: messages, arguments and the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <concepts>
#include <optional>
#include <string>
#include <string_view>

#include "tilewright/tensor.hpp"

namespace tilewright::python {

namespace nb = nanobind;

/// An argument, as error messages call it.
struct Name {
  std::string_view op;
  std::string_view argument;
};

// Out of line, so that a message costs little to compile.
void append_text(std::string& text, std::string_view part);
void append_text(std::string& text, DType part);
void append_text(std::string& text, Device part);
void append_text(std::string& text, const Dims& part);
void append_text(std::string& text, Name part);  ///< "matmul: a"
void append_text(std::string& text, std::integral auto part) {
  append_text(text, std::to_string(part));
}

template <class... Parts>
std::string message(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

std::string class_name(nb::handle object);

/// "Type(first=1, second=2)", from those attributes.
std::string represent_fields(nb::handle object, std::initializer_list<const char*> fields);

/// The view lives as long as the str does.
std::string_view text_argument(Name name, nb::handle text);

/// Anything with `__index__`.
std::int64_t integer_argument(Name name, nb::handle integer);

/// The truth of any number.
bool flag_argument(Name name, nb::handle flag);

/// The value of one of Python's real numbers, or of a scalar of NumPy or ml_dtypes.
std::optional<double> real_number(nb::handle object);

/// The same, but not a bool.
double number_argument(Name name, nb::handle number);

/// Throws ValueError for more axes than a view can hold.
void check_rank(Name name, std::int64_t rank);

/// An integer, or a sequence of them.
Dims dims_argument(Name name, nb::handle dims);

/// A name, or a dtype of ours, NumPy's, JAX's or PyTorch's.
DType dtype_argument(Name name, nb::handle dtype);

/// The same, if it is a floating one.
DType floating_dtype_argument(Name name, nb::handle dtype);

/// An array's own `dtype` attribute.
DType dtype_of_array(Name name, nb::handle dtype);

inline constexpr std::string_view kDTypeChoices =
    "float32, float16, bfloat16 or float64 (or, to store and copy only, an integer dtype or bool)";

/// A name or a torch.device. None is the default device.
Device device_argument(std::string_view op, nb::handle device);

nb::typed<nb::tuple, int, nb::ellipsis> to_tuple(const Dims& dims);

/// `tw.float32` and its siblings.
nb::handle dtype_object(DType dtype);

/// The one instance of `T`, which is never destroyed. A static initialiser will not do for one that
/// runs Python code: a second thread could wait for it while holding the GIL.
template <class T>
T& instance() {
  static T* made = nullptr;
  if (made == nullptr) made = new T;
  return *made;
}

/// A str that lives for ever, for looking up an attribute quickly.
inline nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

PyThreadState* release_thread() noexcept;

/// Takes the GIL back for a thread that released it.
void restore_thread(PyThreadState* thread) noexcept;

/// Makes the interpreter's exit wait for the calls that daemon threads are making without the GIL.
/// OpenBLAS and CUDA would otherwise be torn down beneath them.
void wait_for_calls_at_exit();

/// Lets other Python threads run while it lives.
class GilRelease {
 public:
  GilRelease() : thread_(release_thread()) {}
  ~GilRelease() { restore_thread(thread_); }
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

 private:
  PyThreadState* thread_;
};

/// Undoes this thread's GilRelease while it lives.
class GilRetake {
 public:
  explicit GilRetake(PyThreadState* thread) { restore_thread(thread); }
  ~GilRetake() { release_thread(); }
  GilRetake(const GilRetake&) = delete;
  GilRetake& operator=(const GilRetake&) = delete;
};

}  // namespace tilewright::python
