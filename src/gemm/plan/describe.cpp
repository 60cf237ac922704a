#include <array>

#include "core/text.hpp"
#include "gemm/plan/planner.hpp"

namespace tilewright::ops {

KernelInfo family_info(const GemmPlan& plan, DType dtype) {
  using enum KernelType;
  const auto arithmetic = static_cast<std::size_t>(plan.arithmetic);
  const std::string tensor_name = std::array{"fp16", "bf16", "tf32", "tf32x3", "fp64"}[arithmetic];
  const KernelType tensor_type =
      std::array{FP16_MMA, BF16_MMA, TF32_MMA, TF32X3_MMA, FP64_MMA}[arithmetic];
  const std::string name = std::array{"fp32", "fp16", "bf16", "fp64"}[static_cast<int>(dtype)];
  switch (plan.family) {
    case GemmFamily::Tcgen05:
      return {"tcgen05_" + tensor_name, Tier::Sm100, tensor_type};
    case GemmFamily::Wgmma:
    case GemmFamily::NonPersistent:
      return {"wgmma_" + tensor_name, Tier::Sm90, tensor_type};
    case GemmFamily::DirectMma:
    case GemmFamily::Mma:
      return {"mma_" + tensor_name, Tier::Sm80, tensor_type};
    case GemmFamily::Fma:
      return {"fma_" + name, Tier::Simt,
              std::array{FP32_FMA, TILED_SMEM, TILED_SMEM, FP64_FMA}[static_cast<int>(dtype)]};
    case GemmFamily::Gemv:
      return {(plan.b.major == Major::K ? "dot_" : "axpy_") + name, Tier::Simt, L2_NAIVE};
    case GemmFamily::Direct:
      return {"direct_" + name, Tier::Simt, L2_NAIVE};
    default:
      return {"openblas_" + name, Tier::Cpu, CPU_BLAS};
  }
}

KernelInfo describe(const GemmPlan& plan, const GemmShape& shape) {
  KernelInfo info = family_info(plan, shape.dtype);
  std::string& name = info.name;
  if (plan.stages > 0) name += concat('_', plan.tile_m, 'x', plan.tile_n, "_s", plan.stages);

  if (plan.family == GemmFamily::Wgmma && kWgmmaTiles[plan.tile].ping_pong) name += "_pingpong";
  if (plan.cluster_m * plan.cluster_n > 1)
    name += concat("_c", plan.cluster_m, 'x', plan.cluster_n);
  if (plan.family == GemmFamily::Direct && plan.tile_n > 1) name += "_vec4";
  if (plan.family == GemmFamily::DirectMma) name += "_direct";
  if (plan.family == GemmFamily::NonPersistent) name += "_nonpersistent";
  if (plan.stores_from_registers) name += "_regstore";
  if (plan.cluster_k > 1) name += concat("_k", plan.cluster_k);
  if (plan.splits > 1) name += concat("_split", plan.splits);
  if (plan.swapped) name += "_swapped";
  if (plan.scratch_bytes() > plan.partial_bytes) name += "_staged";
  if (shape.gated) name += "_gated";
  return info;
}

}  // namespace tilewright::ops
