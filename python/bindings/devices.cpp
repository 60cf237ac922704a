// Devices, tiers, plans and the last kernel.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <list>

#include "module.hpp"
#include "tilewright/device.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright::python {
namespace {

using namespace nb::literals;

Precision precision_argument(Name name, nb::handle precision) {
  if (precision.is_none()) return Precision::Default;
  return parse_precision(text_argument(name, precision), name.op);
}

Precision tf32_precision(Name name, nb::handle use_tf32) {
  if (use_tf32.is_none()) return Precision::Default;
  return flag_argument(name, use_tf32) ? Precision::Tf32 : Precision::Fp32;
}

// What tw.use_tier returns. One object may be entered again, and by several threads.
struct TierContext {
  Tier tier;
};

struct EnteredTier {
  explicit EnteredTier(Tier entered) : tier(entered), scope(entered) {}

  Tier tier;
  TierScope scope;
};

thread_local std::list<EnteredTier> tier_scopes;

void bind_kernels(nb::module_& module) {
  nb::enum_<KernelType> types(module, "KernelType", "The arithmetic of a kernel.");
  for (int index = 0; index <= static_cast<int>(KernelType::FP8_MMA); ++index) {
    const auto type = static_cast<KernelType>(index);
    types.value(message(name_of(type)).c_str(), type);
  }

  nb::class_<KernelInfo>(module, "KernelInfo", "A kernel's name, tier and type.")
      .def_ro("name", &KernelInfo::name)
      .def_prop_ro("tier", [](const KernelInfo& self) { return name_of(self.tier); })
      .def_ro("type", &KernelInfo::type)
      .def(
          "__eq__",
          [](const KernelInfo& self, const KernelInfo& other) {
            return self.name == other.name && self.tier == other.tier && self.type == other.type;
          },
          nb::is_operator())
      .def("__hash__", [](const KernelInfo& self) { return std::hash<std::string>()(self.name); })
      .def("__repr__", [](const KernelInfo& self) {
        return message("KernelInfo(name='", self.name, "', tier='", name_of(self.tier),
                       "', type=", name_of(self.type), ")");
      });
  module.def("last_kernel", last_kernel, "The main kernel of this thread's last op, or None.");

  nb::class_<MatmulPlan>(module, "MatmulPlan", "What the planner decides for one product.")
      .def_ro("kernel", &MatmulPlan::kernel)
      .def_ro("tile_m", &MatmulPlan::tile_m)
      .def_ro("tile_n", &MatmulPlan::tile_n)
      .def_ro("stages", &MatmulPlan::stages)
      .def_ro("split_k", &MatmulPlan::split_k)
      .def_ro("swapped", &MatmulPlan::swapped)
      .def_ro("shared_bytes", &MatmulPlan::shared_bytes)
      .def_ro("scratch_bytes", &MatmulPlan::scratch_bytes)
      .def("__repr__", [](nb::handle self) {
        return represent_fields(self, {"kernel", "tile_m", "tile_n", "stages", "split_k", "swapped",
                                       "shared_bytes", "scratch_bytes"});
      });
}

KernelType best_matmul_kernel(const DeviceCapabilities& device, nb::handle dtype,
                              nb::handle use_tf32, nb::handle shape) {
  constexpr std::string_view kOp = "best_matmul_kernel";
  const Dims sizes = dims_argument({kOp, "shape"}, shape);
  if (sizes.size() != 3)
    throw ValueError(message(kOp, ": shape is ", sizes, "; expected (M, N, K)"));
  return plan_matmul(device, dtype_argument({kOp, "dtype"}, dtype), sizes[0], sizes[1], sizes[2],
                     {tf32_precision({kOp, "use_tf32"}, use_tf32)})
      .kernel.type;
}

void bind_capabilities(nb::module_& module) {
  using Caps = DeviceCapabilities;
  nb::class_<Caps>(module, "DeviceCapabilities", "What a device can do.")
      .def_ro("name", &Caps::name)
      .def_ro("sm_version", &Caps::sm_version)
      .def_ro("sm_count", &Caps::sm_count)
      .def_ro("total_memory", &Caps::total_memory)
      .def_ro("l2_cache_size", &Caps::l2_cache_size)
      .def_ro("shared_mem_per_block", &Caps::shared_mem_per_block)
      .def_ro("tensorcore", &Caps::tensorcore)
      .def_ro("tensorcore_fp16", &Caps::tensorcore_fp16)
      .def_ro("tensorcore_bf16", &Caps::tensorcore_bf16)
      .def_ro("tensorcore_fp4", &Caps::tensorcore_fp4)
      .def_ro("async_copy", &Caps::async_copy)
      .def_prop_ro("tier", [](const Caps& self) { return name_of(self.tier); })
      .def_static(
          "for_sm", &Caps::for_sm, "sm_version"_a,
          "A typical device of that compute capability, present or not, whatever was built.")
      .def("best_matmul_kernel", best_matmul_kernel, "dtype"_a = "float32",
           "use_tf32"_a.none() = false, "shape"_a = nb::make_tuple(4096, 4096, 4096),
           "The type of the kernel that the planner picks for shape (M, N, K).")
      .def(
          "plan_matmul",
          [](const Caps& self, nb::handle dtype, std::int64_t m, std::int64_t n, std::int64_t k,
             nb::handle precision) {
            return plan_matmul(self, dtype_argument({"plan_matmul", "dtype"}, dtype), m, n, k,
                               {precision_argument({"plan_matmul", "precision"}, precision)});
          },
          "dtype"_a, "m"_a, "n"_a, "k"_a, nb::kw_only(), "precision"_a = nb::none(),
          "The plan for aligned row-major operands [m, k] and [n, k].")
      .def("__repr__", [](nb::handle self) {
        return represent_fields(
            self, {"name", "sm_version", "sm_count", "total_memory", "l2_cache_size",
                   "shared_mem_per_block", "tensorcore", "tensorcore_fp16", "tensorcore_bf16",
                   "tensorcore_fp4", "async_copy", "tier"});
      });

  module.def("is_cuda_available", is_cuda_available, "Whether ops can run on a GPU.");
  module.def("cuda_unavailable_reason", cuda_unavailable_reason,
             "Why is_cuda_available() is false, and what to do about it; empty when it is true.");
  module.def("cuda_device_count", cuda_device_count, "The number of GPUs; 0 if none can be used.");
  module.def(
      "device_name",
      [](std::string_view op, nb::handle device) { return to_string(device_argument(op, device)); },
      "op"_a, "device"_a.none(),
      "The full name of `device`, such as \"cuda:0\". Errors name `op`.");
  module.def(
      "get_device_capabilities",
      [](nb::handle device) -> const Caps& {
        return get_device_capabilities(device_argument("get_device_capabilities", device));
      },
      "device"_a = nb::none(), nb::rv_policy::reference,
      "Describes `device`: by default the GPU if there is one, else the CPU.");
}

void bind_tiers(nb::module_& module) {
  module.def(
      "available_tiers",
      [](nb::handle device) {
        nb::typed<nb::list, nb::str> names;
        for (const Tier tier : available_tiers(device_argument("available_tiers", device))) {
          names.append(name_of(tier));
        }
        return names;
      },
      "device"_a = nb::none(), "The tiers that `device` can run, best first.");

  nb::class_<TierContext>(module, "_TierContext")
      .def("__enter__", [](const TierContext& self) { tier_scopes.emplace_back(self.tier); })
      .def("__exit__", [](const TierContext& /*self*/, const nb::args& /*exception*/) {
        if (!tier_scopes.empty()) tier_scopes.pop_back();
      });
  module.def(
      "use_tier",
      [](nb::handle name) {
        const Tier tier = parse_tier(text_argument({"use_tier", "tier"}, name));
        const TierScope refuses_now_if_it_cannot_run(tier);
        return TierContext{tier};
      },
      "tier"_a, "A context manager that caps this thread's GPU tier.");
  module.def(
      "entered_tier",
      []() -> std::optional<TierContext> {
        if (tier_scopes.empty()) return std::nullopt;
        return TierContext{tier_scopes.back().tier};
      },
      "This thread's innermost use_tier, for another thread to enter; or None.");
}

}  // namespace

void bind_devices(nb::module_& module) {
  bind_kernels(module);
  bind_capabilities(module);
  bind_tiers(module);
}

}  // namespace tilewright::python
