#include "attention/cuda/kernels.hpp"
#include "tilewright/error.hpp"

namespace tilewright::gpu {

void attend(const attn::Problem& problem, const attn::Plan& plan, const Target& target,
            void* scratch, void* stream) {
  SplitKvLaunch request{problem, plan.split_kv, static_cast<float*>(scratch)};
  if (problem.new_tokens.are_appended && problem.most_queries > 1) {
    append_tokens(problem, stream);
    request.problem.new_tokens = {};
  }
  switch (plan.kernel) {
    case attn::Kernel::ShortStep:
      return attend_short_step(problem, plan.short_step, stream);
    case attn::Kernel::SplitKvFma:
      attend_split_kv_by_fma(request, stream);
      break;
    case attn::Kernel::SplitKvMma:
      attend_split_kv_by_mma(request, stream);
      break;
    case attn::Kernel::PrefillMma:
      return sm80::prefill(request.problem, stream);
    case attn::Kernel::PrefillWgmma:
#ifdef TILEWRIGHT_WITH_SM90
      return sm90::prefill(request.problem, target, stream);
#else
      throw Error("the planned kernel is not in this build");
#endif
    case attn::Kernel::PlainStep:
      return attend_plain_step(problem, target, stream);
    case attn::Kernel::Float64:
      return attend_in_float64(problem, stream);
  }
  if (plan.split_kv.splits > 1 && !plan.split_kv.in_cluster) merge_splits(request, stream);
}

}  // namespace tilewright::gpu
