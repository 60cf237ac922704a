// Choices that are made in every call: whether ours must go through PyTorch's dispatcher, and
// whether PyTorch's is ours. After a kernel launch has emptied the caches, Python takes too long.
#include <algorithm>
#include <cstdlib>

#include "module.hpp"
#include "quantized.hpp"
#include "torch_gate.hpp"

namespace tilewright::python {
namespace {

class Router {
 public:
  /// Never with an array of another library, which only the kernels take.
  bool needs_dispatcher(const nb::tuple& args) const {
    Seen seen;
    for (const nb::handle value : args) {
      look_at(value, seen);
      if (seen.foreign) return false;
    }
    return seen.tensor && (seen.special || is_watched());
  }

 private:
  struct Seen {
    bool tensor = false;
    bool special = false;  ///< a subclass, or a tensor that needs a gradient or has no memory
    bool foreign = false;
  };

  void look_at(nb::handle value, Seen& seen) const {
    if (value.is_none() || PyBool_Check(value.ptr()) || PyUnicode_CheckExact(value.ptr())) return;
    if (value.type().is(tensor_type_) || value.type().is(parameter_type_)) {
      seen.tensor = true;
      seen.special = seen.special || has(value, is_meta_) ||
                     (has(value, requires_grad_) && is_grad_enabled_().is(Py_True));
    } else if (nb::isinstance<Array>(value)) {  // NOLINT(bugprone-branch-clone): the quick test
      seen.foreign = true;
    } else if (is_quantized(value)) {
      if (const nb::object packed = value.attr("packed"); !is_quantized(packed)) {
        look_at(packed, seen);
      }
    } else if (nb::isinstance(value, tensor_type_) && !nb::bool_(value.attr("is_nested"))) {
      seen.tensor = seen.special = true;
    } else if (is_array(value)) {
      seen.foreign = true;
    }
  }

  static bool has(nb::handle tensor, nb::handle flag) {
    return nb::getattr(tensor, flag).is(Py_True);
  }

  bool is_watched() const {
    if (nb::cast<int>(nb::getattr(forward_ad_, forward_level_)) >= 0) return true;
    return std::any_of(watchers_.begin(), watchers_.end(),
                       [](nb::handle is_active) { return bool{nb::bool_(is_active())}; });
  }

  nb::handle is_meta_ = interned("is_meta");
  nb::handle requires_grad_ = interned("requires_grad");

  nb::object torch_ = nb::module_::import_("torch");
  nb::object tensor_type_ = torch_.attr("Tensor");
  nb::object parameter_type_ = torch_.attr("nn").attr("Parameter");
  nb::object is_grad_enabled_ = torch_.attr("is_grad_enabled");
  nb::object forward_ad_ = nb::module_::import_("torch.autograd.forward_ad");
  nb::object private_ = nb::module_::import_("tilewright._torch_private");
  nb::object forward_level_ = private_.attr("FORWARD_AD_LEVEL");
  nb::tuple watchers_{private_.attr("WATCHERS")};
};

/// What `enable()` registers with `torch.library`.
struct DecliningKernel {
  /// Returns the results, or a string that says why it declines. That is of a subclass if a like
  /// call might be taken.
  nb::object ours;
  nb::object theirs;     ///< PyTorch's own
  nb::object reason_in;  ///< that string for an error of `ours`, unless it raises the error again
  nb::object log;

  nb::object float32 = nb::module_::import_("torch").attr("float32");
  nb::object float64 = nb::module_::import_("torch").attr("float64");
  nb::handle dtype = interned("dtype");
  nb::handle not_real = interned("it is not float32 or float64");

  /// The type's `tp_call`. A bound function would take the arguments apart and pack them again.
  static PyObject* call(PyObject* self, PyObject* args, PyObject* options) {
    const DecliningKernel& kernel = *nb::inst_ptr<DecliningKernel>(self);
    nb::object found;
    try {
      found = kernel.attempt(args, options);
    } catch (nb::python_error& error) {
      error.restore();
      return nullptr;
    }
    PyObject* results = PyUnicode_Check(found.ptr())
                            ? PyObject_Call(kernel.theirs.ptr(), args, options)
                            : found.inc_ref().ptr();
    declines_all_alike = PyUnicode_CheckExact(found.ptr());  // last: those calls may have set it
    return results;
  }

  nb::object attempt(PyObject* args, PyObject* options) const {
    const nb::handle first = PyTuple_GetItem(args, 0);
    if (!first) throw nb::python_error();
    const nb::object type = nb::getattr(first, dtype);
    nb::object found = type.is(float32) || type.is(float64)
                           ? nb::steal(PyObject_Call(ours.ptr(), args, options))
                           : nb::borrow(not_real);
    if (!found) found = reason_in(nb::python_error().value());
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here sets it
    if (std::getenv("TILEWRIGHT_LOG") != nullptr) log(first, found);
    return found;
  }
};

/// `kinds` has a letter for each argument: "t" for a tensor, "o" for an out=, and any for the rest.
Gate* register_gate(std::size_t slot, const char* name, const char* overload, std::uint16_t key,
                    const char* kinds, nb::handle ours, nb::handle theirs) {
  const auto stand_in = torch_abi::boxed_kernel_in(ours);
  const auto original = torch_abi::boxed_kernel_in(theirs);
  if (!stand_in || !original) return nullptr;
  std::vector<Gate::Argument> arguments;
  for (const char kind : std::string_view(kinds)) {
    using enum Gate::Argument;
    arguments.push_back(kind == 't' ? Operand : kind == 'o' ? Out : Option);
  }
  return new Gate(slot, {name, overload}, key, std::move(arguments), *stand_in, *original);
}

}  // namespace

void bind_torch_routing(nb::module_& module) {
  module.def("needs_dispatcher",
             [](const nb::tuple& args) { return instance<Router>().needs_dispatcher(args); });

  static const PyType_Slot kSlots[] = {{Py_tp_call, reinterpret_cast<void*>(DecliningKernel::call)},
                                       {0, nullptr}};
  nb::class_<DecliningKernel>(module, "DecliningKernel", nb::type_slots(kSlots))
      .def(nb::init<nb::object, nb::object, nb::object, nb::object>());

  nb::class_<Gate>(module, "Gate").def("remove", &Gate::remove);
  module.def("register_gate", register_gate, nb::keep_alive<0, 6>(), nb::keep_alive<0, 7>());
}

}  // namespace tilewright::python
