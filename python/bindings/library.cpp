// Finding an array's library, and the adapters that run on our streams: ours, JAX and plain DLPack.
#include "library.hpp"

#include <algorithm>

#include "array.hpp"
#include "dlpack.hpp"
#include "quantized.hpp"
#include "tilewright/runtime.hpp"

namespace tilewright::python {
namespace {

class ArrayLibrary final : public Library {
 public:
  void view(Name name, Operand& operand, Access /*access*/) override {
    if (!nb::inst_ready(operand.object)) throw TypeError(message(name, " was never initialised"));
    const Array& array = *nb::inst_ptr<Array>(operand.object);
    operand.view = array.view;
    operand.storage = array.storage.get();
    operand.read_only = array.read_only;
  }
};

class DlpackLibrary : public Library {
 public:
  void view(Name name, Operand& operand, Access /*access*/) override {
    const Device device = device_of(name, operand.object);
    nb::object stream = nb::none();
    if (device.is_cuda()) {
      const auto handle = reinterpret_cast<std::intptr_t>(current_stream(device).handle);
      stream = nb::int_(handle == 0 ? dlpack::kLegacyStream : handle);
    }
    dlpack::read_capsule(name, stream, operand);
  }

  // The array API standard is the one general way to reach a producer's own from_dlpack.
  nb::object publish(const Operand& like, const Operand& result) override {
    if (!nb::hasattr(like.object, "__array_namespace__")) return result.object;
    return like.object.attr("__array_namespace__")().attr("from_dlpack")(result.object);
  }

 private:
  static Device device_of(Name name, nb::handle array) try {
    const nb::object location = array.attr("__dlpack_device__")();
    return dlpack::device_at(name,
                             {static_cast<dlpack::DeviceKind>(integer_argument(name, location[0])),
                              static_cast<std::int32_t>(integer_argument(name, location[1]))});
  } catch (nb::python_error& error) {
    dlpack::refuse(name, error);
  }
};

class JaxLibrary final : public DlpackLibrary {
 public:
  void view(Name name, Operand& operand, Access access) override {
    if (nb::isinstance(operand.object, tracer_type_)) {
      throw TypeError(message(name, " cannot be viewed, as it is a JAX tracer. Under jit, vmap ",
                              "and grad, `import tilewright.jax` first: the dense products and ",
                              "tw.linalg then take tracers"));
    }
    if (access == Access::Write) {
      throw ValueError(
          message(name, " is a JAX array, which is immutable; expected a writable one"));
    }
    DlpackLibrary::view(name, operand, access);
    operand.read_only = true;
  }

 private:
  nb::object tracer_type_ = nb::module_::import_("jax.core").attr("Tracer");
};

struct KnownLibrary {
  const char* module;
  const char* type_name;
  Library& (*adapter)();
  nb::handle type{};  // once its module has been imported
};

KnownLibrary known_libraries[] = {{"torch", "Tensor", torch_library},
                                  {"numpy", "ndarray", numpy_library},
                                  {"cupy", "ndarray", cupy_library},
                                  {"jax", "Array", jax_library}};

void look_for_import(KnownLibrary& known) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), known.module);
  if (module == nullptr) return;
  nb::object type = nb::getattr(module, known.type_name, nb::none());
  if (type.is_type()) known.type = type.release();
}

}  // namespace

StreamRef Library::current_stream(Device device) { return tilewright::current_stream(device); }

void Library::allocate(const Operand& like, const Dims& shape, DType dtype, Operand& result) {
  result.object = nb::cast(empty_array(shape, dtype, like.view.device));
  array_library().view({}, result, Access::Write);
}

Library& array_library() { return instance<ArrayLibrary>(); }

Library& jax_library() { return instance<JaxLibrary>(); }

Library* find_library(nb::handle object) {
  static const nb::handle array_type = nb::type<Array>();
  const nb::handle type = object.type();
  if (type.is(array_type)) return &array_library();
  for (const KnownLibrary& known : known_libraries) {
    if (type.is(known.type)) return &known.adapter();
  }
  if (PyFloat_CheckExact(object.ptr()) || PyLong_CheckExact(object.ptr())) return nullptr;

  for (KnownLibrary& known : known_libraries) {
    if (!known.type) look_for_import(known);
    if (known.type && nb::isinstance(object, known.type)) return &known.adapter();
  }
  return nb::hasattr(type, "__dlpack__") ? &instance<DlpackLibrary>() : nullptr;
}

Library& library_of(Name name, nb::handle object) {
  if (Library* library = find_library(object)) return *library;
  if (is_quantized(object)) {
    throw TypeError(message(name, " is a QuantizedTensor; expected a dense array. tw.linear ",
                            "multiplies by one, and its dequantize() gives the values"));
  }
  throw TypeError(message(name, " is a ", class_name(object),
                          "; expected a tw.Array, or an array of NumPy, PyTorch, CuPy, JAX or "
                          "another library with DLPack"));
}

bool set_byte_strides(TensorView& view, const Dims& byte_strides) {
  const int element = size_of(view.dtype);
  bool aligned = reinterpret_cast<std::uintptr_t>(view.data) % element == 0;
  view.strides = byte_strides;
  for (int axis = 0; axis < view.rank(); ++axis) {
    aligned = aligned && (view.shape[axis] == 1 || byte_strides[axis] % element == 0);
    view.strides[axis] /= element;
  }
  return aligned || view.numel() == 0;
}

}  // namespace tilewright::python
