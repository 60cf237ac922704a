// The adapters: what the bindings need from each array library.
#pragma once

#include <cstdint>

#include "support.hpp"
#include "tilewright/stream.hpp"

namespace tilewright::python {

class Library;
class Storage;

enum class Access : std::uint8_t {
  Read,
  Write,
  Share,  ///< kept beyond the call, by tw.asarray
};

/// One array of a call.
struct Operand {
  Operand(Library& its_library, nb::object array)
      : library(&its_library), object(std::move(array)) {}

  Library* library;
  nb::object object;
  nb::object holder;           ///< keeps the viewed memory alive, where `object` alone does not
  Storage* storage = nullptr;  ///< set if the memory is a tw.Array's
  TensorView view;
  bool read_only = false;
  bool copied = false;  ///< `holder` is a copy, because the array itself cannot be viewed
  bool written = false;
  bool is_new = false;
  bool transposed = false;  ///< a new array whose last two axes are yet to be exchanged
};

/// The defaults suit a library with no stream or allocator to offer, which gets ours.
class Library {
 public:
  virtual ~Library() = default;

  /// Fills in the operand's view. The data is ready in the order of current_stream.
  virtual void view(Name name, Operand& operand, Access access) = 0;

  /// Whether current_stream and allocate are the library's own. Then it frees memory in that
  /// stream's order, and scratch comes from it too.
  virtual bool has_own_streams() const { return false; }
  virtual StreamRef current_stream(Device device);

  /// Makes `result` a new contiguous array on the device of `like`.
  virtual void allocate(const Operand& like, const Dims& shape, DType dtype, Operand& result);

  /// The array that the caller gets for a new result, once the op is queued.
  virtual nb::object publish(const Operand& /*like*/, const Operand& result) {
    return result.object;
  }

  /// A published array with its last two axes exchanged.
  virtual nb::object transpose(const nb::object& array) { return array.attr("mT"); }

  /// Called once an op that writes the caller's array is queued.
  virtual void after_write(const Operand& /*operand*/) {}
};

/// The library of an array, or null for any other object. It imports nothing.
Library* find_library(nb::handle object);

/// The same, but throws TypeError instead.
Library& library_of(Name name, nb::handle object);

inline bool is_array(nb::handle object) { return find_library(object) != nullptr; }

/// Sets the view's strides from strides in bytes. False if an element would not be aligned.
bool set_byte_strides(TensorView& view, const Dims& byte_strides);

// Each adapter is made at its first use, which imports its library, and is never destroyed.
Library& array_library();
Library& numpy_library();
Library& torch_library();
Library& cupy_library();
Library& jax_library();

/// NumPy's dtype, or for bfloat16 that of ml_dtypes.
nb::handle numpy_dtype(DType dtype);

}  // namespace tilewright::python
