// PyTorch, with no link to it and, from 2.11 on, no Python frame in a call.
#include <array>

#include "dlpack.hpp"

namespace tilewright::python {
namespace {

using namespace nb::literals;

// An attribute that may be missing or None, and is then null.
nb::object find_attribute(nb::handle object, const char* name) {
  const nb::object found = nb::getattr(object, name, nb::none());
  return found.is_none() ? nb::object() : found;
}

const dlpack::ExchangeApi* find_exchange_api(const nb::object& tensor_type) {
  constexpr const char* kName = dlpack::ExchangeApi::kCapsuleName;
  const nb::object capsule = find_attribute(tensor_type, "__dlpack_c_exchange_api__");
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return api->version.major == 1 && api->borrow != nullptr ? api : nullptr;
}

class TorchLibrary final : public Library {
 public:
  void view(Name name, Operand& operand, Access access) override {
    const nb::handle tensor = operand.object;
    check_plain(name, tensor);
    check_no_derivative(name, tensor);
    if (is_neg_(tensor).is(Py_True)) {
      if (access == Access::Write) {
        throw ValueError(message(name, " is negated lazily; expected a plain tensor"));
      }
      operand.object = tensor.attr("resolve_neg")();
      operand.copied = true;
    }
    // An alias keeps the memory even if the caller's tensor is given other data.
    if (access == Access::Share) operand.object = operand.object.attr("detach")();
    read(name, operand);
  }

  bool has_own_streams() const override { return true; }

  StreamRef current_stream(Device device) override {
    void* stream = nullptr;
    if (api_ == nullptr) {
      const nb::object current = torch_.attr("cuda").attr("current_stream")(device.index);
      stream = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(current.attr("cuda_stream")));
    } else if (api_->current_stream(dlpack::DeviceKind::Cuda, device.index, &stream) != 0) {
      throw nb::python_error();
    }
    return stream;
  }

  // The exchange API can allocate too, but its tensors wrap foreign memory: they cannot be resized,
  // and record_stream ignores them.
  void allocate(const Operand& like, const Dims& shape, DType dtype, Operand& result) override {
    try {
      result.object = new_tensor(like, shape, dtype);
    } catch (nb::python_error& error) {
      const std::string text = nb::str(error.value()).c_str();
      if (!error.matches(PyExc_RuntimeError) || text.find("allocate") == std::string::npos) throw;
      nb::raise_from(error, PyExc_MemoryError, "%s", text.c_str());
    }
    read({}, result);
  }

  // Autograd then notices if it had saved the old values.
  void after_write(const Operand& operand) override {
    if (api_ != nullptr && increment_versions_) {
      increment_versions_(nb::make_tuple(operand.object));
    } else if (increment_version_) {
      increment_version_(operand.object);
    }
  }

 private:
  // A subclass that intercepts dispatch (fake, distributed, masked) is not what its memory holds.
  void check_plain(Name name, nb::handle tensor) const {
    const nb::handle type = tensor.type();
    if (type.is(tensor_type_) || nb::getattr(type, dispatch_).is(plain_dispatch_)) return;
    throw TypeError(message(name, " is a ", class_name(tensor), "; expected a plain dense tensor"));
  }

  // Inside a kernel of the dispatcher's, whose caller has seen to the derivatives.
  bool is_below_autograd() const { return is_below_autograd_ && is_below_autograd_().is(Py_True); }

  void check_no_derivative(Name name, nb::handle tensor) const {
    if (nb::getattr(tensor, requires_grad_).is(Py_True) && is_grad_enabled_().is(Py_True) &&
        !is_below_autograd()) {
      throw Error(message(name, " requires a gradient, which this call does not compute; import ",
                          "tilewright.torch and give it only tensors, call it under ",
                          "torch.no_grad(), or pass ", name.argument, ".detach()"));
    }
    const nb::object level = nb::getattr(forward_ad_, current_level_, nb::handle());
    if (level && nb::cast<int>(level) >= 0 && !is_below_autograd() &&
        !forward_ad_.attr("unpack_dual")(tensor)[1].is_none()) {
      throw Error(message(name, " has a forward-mode tangent, which this op does not propagate; ",
                          "pass ", name.argument, ".detach()"));
    }
  }

  void read(Name name, Operand& operand) const {
    if (api_ == nullptr) {
      // Not `__dlpack__`, which refuses a tensor whose GPU is not the current one.
      try {
        operand.holder = to_dlpack_(operand.object.attr("detach")());
      } catch (nb::python_error& error) {
        dlpack::refuse(name, error);
      }
      dlpack::read_held_capsule(name, operand);
      return;
    }
    dlpack::Tensor tensor;
    if (api_->borrow(operand.object.ptr(), &tensor) != 0) {
      nb::python_error error;
      dlpack::refuse(name, error);
    }
    dlpack::read_tensor(name, tensor, operand);
  }

  nb::object new_tensor(const Operand& like, const Dims& shape, DType dtype) {
    nb::object& torch_dtype = dtypes_[static_cast<int>(dtype)];
    if (!torch_dtype) torch_dtype = torch_.attr(message(dtype).c_str());

    // The allocator of torch.compile's generated code skips argument parsing and the dispatcher,
    // which halves the time. It is private, and knows only the current GPU.
    const Device device = like.view.device;
    const nb::object& direct = device.is_cuda() ? empty_on_gpu_ : empty_on_cpu_;
    if (direct &&
        (!device.is_cuda() || (current_gpu_ && nb::cast<int>(current_gpu_()) == device.index))) {
      const Dims strides = TensorView::contiguous(nullptr, dtype, shape).strides;
      return direct(to_tuple(shape), to_tuple(strides), torch_dtype);
    }
    return torch_.attr("empty")(to_tuple(shape), "dtype"_a = torch_dtype,
                                "device"_a = like.object.attr("device"));
  }

  nb::handle requires_grad_ = interned("requires_grad");
  nb::handle dispatch_ = interned("__torch_dispatch__");

  nb::object torch_ = nb::module_::import_("torch");
  nb::object forward_ad_ = nb::module_::import_("torch.autograd.forward_ad");
  nb::object private_ = nb::module_::import_("tilewright._torch_private");
  nb::object current_level_ = private_.attr("FORWARD_AD_LEVEL");
  nb::object to_dlpack_ = nb::module_::import_("torch.utils.dlpack").attr("to_dlpack");
  nb::object tensor_type_ = torch_.attr("Tensor");
  nb::object plain_dispatch_ = tensor_type_.attr(dispatch_);
  nb::object is_neg_ = tensor_type_.attr("is_neg");
  nb::object is_grad_enabled_ = torch_.attr("is_grad_enabled");
  std::array<nb::object, kDTypeCount> dtypes_;

  // These are null in a version that lacks them.
  const dlpack::ExchangeApi* api_ = find_exchange_api(tensor_type_);
  nb::object is_below_autograd_ = find_attribute(private_, "is_below_autograd");
  nb::object current_gpu_ = find_attribute(private_, "current_gpu");
  nb::object empty_on_gpu_ = find_attribute(private_, "empty_on_gpu");
  nb::object empty_on_cpu_ = find_attribute(private_, "empty_on_cpu");
  nb::object increment_versions_ = find_attribute(private_, "increment_versions");
  nb::object increment_version_ =
      find_attribute(nb::module_::import_("torch.autograd.graph"), "increment_version");
};

}  // namespace

Library& torch_library() { return instance<TorchLibrary>(); }

}  // namespace tilewright::python
