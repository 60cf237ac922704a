// What it takes to register a boxed kernel with PyTorch and to call one, without its headers. Its
// stable C shim can do the first, but cannot call the kernel that ours has replaced.
//
// The linker's names vouch for the arguments, and pybind11's conduit for the C++ library. Nothing
// vouches for the layouts, so `_torch_private.py` lists the versions that have them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <typeindex>
#include <vector>

#include "support.hpp"

namespace c10 {
struct SafeKernelFunction {};  // only so that typeid has its name
}  // namespace c10

namespace tilewright::python::torch_abi {

/// The address of one that holds a tensor is also the C shim's handle of that tensor.
struct IValue {
  std::uint64_t payload;
  std::uint32_t tag;
};

using Stack = std::vector<IValue>;
using DispatchKeySet = std::uint64_t;

/// How a KernelFunction starts, and so a SafeKernelFunction.
struct BoxedKernel {
  using Function = void(void* functor, const void* op, DispatchKeySet keys, Stack* stack);

  void* functor = nullptr;
  Function* function = nullptr;

  void operator()(const void* op, DispatchKeySet keys, Stack* stack) const {
    function(functor, op, keys, stack);
  }
};

struct KernelFunction {
  BoxedKernel boxed;
  std::array<void*, 8> absent{};  ///< the unboxed functions and the tokens, with room to spare
};

struct OperatorName {
  std::string name;
  std::string overload;
};

/// RegistrationHandleRAII. Calling it removes the kernel.
using Deregister = std::function<void()>;

/// Borrowed from a result of `torch.library.get_kernel`. Empty if PyTorch has another C++ ABI.
inline std::optional<BoxedKernel> boxed_kernel_in(nb::handle safe_kernel) {
#if defined(__GLIBCXX__) && _GLIBCXX_USE_CXX11_ABI && !defined(_GLIBCXX_DEBUG)
  const nb::object found = safe_kernel.attr("_pybind11_conduit_v1_")(
      nb::bytes("system_libstdcpp_gxx_abi_1xxx_use_cxx11_abi_1"),
      nb::capsule(&typeid(c10::SafeKernelFunction), typeid(std::type_info).name()),
      nb::bytes("raw_pointer_ephemeral"));
  if (!found.is_none()) return *static_cast<BoxedKernel*>(nb::borrow<nb::capsule>(found).data());
#endif
  return std::nullopt;
}

/// The functions of the PyTorch that is loaded.
struct Functions {
  class Symbol {
   public:
    explicit Symbol(const char* name)
        : address_(nb::cast<std::uintptr_t>(
              nb::module_::import_("tilewright._torch_private").attr("address_of")(name))) {}

    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address_);
    }

   private:
    std::uintptr_t address_;
  };

  void* (*dispatcher)() = Symbol("_ZN3c1010Dispatcher13realSingletonEv");
  /// A class with a destructor is passed by its address, which `kernel` has to spell out.
  Deregister (*register_impl)(void* dispatcher, OperatorName op, std::optional<std::uint16_t> key,
                              KernelFunction* kernel, std::optional<std::type_index> signature,
                              std::unique_ptr<int> schema, std::string origin) =
      Symbol(
          "_ZN3c1010Dispatcher12registerImplENS_12OperatorNameESt8optionalINS_11DispatchKeyEENS_14"
          "KernelFunctionES2_INS_4impl12CppSignatureEESt10unique_ptrINS_14FunctionSchemaESt14"
          "default_deleteISA_EENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
  std::size_t (*hash)(const IValue*) = Symbol("_ZN3c106IValue4hashERKS0_");

  template <class T>
  using Getter = std::int32_t (*)(const IValue* tensor, T* found);
  Getter<std::int32_t> dtype = Symbol("aoti_torch_get_dtype");
  Getter<std::int32_t> device_index = Symbol("aoti_torch_get_device_index");
  Getter<std::int64_t> rank = Symbol("aoti_torch_get_dim");
  Getter<std::int64_t*> sizes = Symbol("aoti_torch_get_sizes");
  std::int32_t (*float32)() = Symbol("aoti_torch_dtype_float32");
  std::int32_t (*float64)() = Symbol("aoti_torch_dtype_float64");
};

template <class T>
T get(Functions::Getter<T> getter, const IValue& tensor) {
  T found{};
  getter(&tensor, &found);
  return found;
}

}  // namespace tilewright::python::torch_abi
