#include "attention/run.hpp"

#include "attention/cpu/kernels.hpp"
#include "attention/cuda/kernels.hpp"
#include "core/text.hpp"

namespace tilewright::attn {
namespace {

KernelInfo describe(const Plan& plan, DType dtype) {
  const SplitKvPlan& split_kv = plan.split_kv;
  const auto with_splits = [&](const char* name) {
    if (split_kv.splits == 1) return std::string(name);
    return concat(name, split_kv.in_cluster ? "_cluster" : "_split", split_kv.splits);
  };
  switch (plan.kernel) {
    case Kernel::ShortStep:
      return {plan.short_step.ctas > 1 ? "short_step_cluster" : "short_step", Tier::Simt,
              is_half(dtype) ? KernelType::TILED_SMEM : KernelType::FP32_FMA};
    case Kernel::SplitKvFma:
      return {with_splits("split_kv_fma"), Tier::Simt,
              is_half(dtype) ? KernelType::TILED_SMEM : KernelType::FP32_FMA};
    case Kernel::SplitKvMma:
      return {with_splits("split_kv_mma"), Tier::Sm80, ops::half_mma_type(dtype)};
    case Kernel::PrefillMma:
      return {"prefill_mma", Tier::Sm80, ops::half_mma_type(dtype)};
    case Kernel::PrefillWgmma:
      return {"prefill_wgmma", Tier::Sm90, ops::half_mma_type(dtype)};
    case Kernel::PlainStep:
      return {"plain_step", Tier::Simt, KernelType::L2_NAIVE};
    case Kernel::Float64:
      break;
  }
  return {"warp_per_query", Tier::Simt, KernelType::FP64_FMA};
}

}  // namespace

void run(const ops::Call& call, const Problem& problem) {
  call.dispatch(
      [&] {
        call.record("bands", Tier::Cpu, KernelType::CPU_BLAS);
        if (problem.new_tokens.are_appended) cpu::append_tokens(problem);
        cpu::attend(problem);
      },
      [&] {
        const Plan plan = plan_for(problem, call.target());
        call.record(describe(plan, problem.dtype));
        const Buffer scratch = call.scratch(plan.split_kv.scratch_bytes(problem));
        gpu::attend(problem, plan, call.target(), scratch.data(), call.stream().handle);
      });
}

}  // namespace tilewright::attn
