// Whether a call must go through PyTorch's dispatcher. Once tilewright.torch is imported every call
// asks, and after a kernel launch has emptied the caches the same test in Python takes too long.
#include <algorithm>
#include <cstdlib>

#include "module.hpp"
#include "quantized.hpp"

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

}  // namespace

void bind_torch_routing(nb::module_& module) {
  module.def("needs_dispatcher",
             [](const nb::tuple& args) { return instance<Router>().needs_dispatcher(args); });
  // os.environ takes a microsecond to miss, which is a fifth of what a declined call may cost.
  module.def("log_switch_is_set", [] {
    return std::getenv("TILEWRIGHT_LOG") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  });
}

}  // namespace tilewright::python
