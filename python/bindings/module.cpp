#include "module.hpp"

#include "tilewright/linalg_error.hpp"
#include "tilewright/version.h"

namespace tilewright::python {
namespace {

void translate(const std::exception_ptr& exception, void* cuda_error) {
  try {
    std::rethrow_exception(exception);
  } catch (const ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const MemoryError& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const CudaError& error) {
    PyErr_SetString(static_cast<PyObject*>(cuda_error), error.what());
  } catch (const Error& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void bind_errors(nb::module_& module) {
  const std::string name = message(PyModule_GetName(module.ptr()), ".CudaError");
  PyObject* cuda_error = PyErr_NewExceptionWithDoc(
      name.c_str(), "A failed CUDA call, or no usable GPU where one was asked for.",
      PyExc_RuntimeError, nullptr);
  if (cuda_error == nullptr) throw nb::python_error();
  module.attr("CudaError") = nb::handle(cuda_error);
  nb::register_exception_translator(translate, cuda_error);

  // A later translator is asked first.
  const nb::exception<LinAlgError> failure(module, "LinAlgError", PyExc_RuntimeError);
  failure.attr("__doc__") = "A matrix that is not positive definite, or is exactly singular.";
}

}  // namespace

NB_MODULE(_core, module) {
  // The dtype objects live for ever, and so may arrays that other libraries hold at exit.
  nb::set_leak_warnings(false);
  module.attr("VERSION") = TILEWRIGHT_VERSION;
  wait_for_calls_at_exit();
  bind_errors(module);
  bind_dtypes(module);
  bind_devices(module);
  bind_runtime(module);
  bind_scheduler(module);
  bind_array(module);
  bind_quantized(module);
  bind_entries(module);
  bind_torch_routing(module);
  bind_jax_routing(module);
  bind_engine(module);
}

}  // namespace tilewright::python
