// Plans and queues a product of FP8 tokens and FP8 weights on FP8 tensor cores.
#include "core/environment.hpp"
#include "gemm/cuda/kernels.hpp"
#include "grouped/cuda/gpu.hpp"
#include "grouped/cuda/sm90/fp8/launch.hpp"

namespace tilewright::ops {
namespace {

void run_product(const Call& call, GroupedProduct product, const Groups& groups,
                 const Fp8Plan& plan) {
  const GemmProblem whole = product.gemm;
  const std::int64_t pitch = round_up(whole.n, kPartialWidth);
  const Buffer partials =
      call.scratch(plan.splits > 1 ? plan.splits * whole.m * pitch * sizeof(float) : 0);
  if (plan.splits > 1) {
    product.gemm.out = {partials.data(), pitch, 1, whole.m * pitch};
    product.gemm.out_dtype = DType::Float32;
    product.gemm.epilogue = {};
  }
  const gpu::fp8_mma::Launch launch{product, groups, plan, call.target(), call.stream().handle};
#ifdef TILEWRIGHT_WITH_SM90
  whole.dtype == DType::Float16 ? gpu::fp8_mma::launch_product<DType::Float16>(launch)
                                : gpu::fp8_mma::launch_product<DType::BFloat16>(launch);
#endif
  if (plan.splits > 1) {
    gpu::launch_split_reduction(whole, product.gemm.out, plan.splits, launch.stream);
  }
}

}  // namespace

// Its plans have the first ranks.
bool try_fp8_on_gpu(const Call& call, const GroupedProblem& problem) {
  const std::vector<Fp8Plan> plans = rank_fp8_plans(problem, call.target());
  if (plans.empty() || requested_plan_rank() >= plans.size()) return false;
  const Fp8Plan& plan = plans[requested_plan_rank()];
  call.record(describe(plan, problem));
  for (int side = 0; side < problem.product_count; ++side) {
    run_product(call, problem.products[side], problem.groups, plan);
  }
  return true;
}

}  // namespace tilewright::ops
