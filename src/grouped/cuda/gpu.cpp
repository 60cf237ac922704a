#include "grouped/cuda/gpu.hpp"

#include <atomic>

#include "core/environment.hpp"
#include "gemm/cuda/kernels.hpp"
#include "grouped/cuda/blackwell/block_scaled.hpp"
#include "grouped/cuda/few_tokens/launch.hpp"
#include "grouped/cuda/grouped.hpp"
#include "grouped/plan/block_scaled_planner.hpp"
#include "grouped/plan/planner.hpp"
#include "runtime/cuda_api.hpp"

namespace tilewright::ops {
namespace {

// As rank_grouped_plans takes it. Only Hopper's plans were fitted to more than one memory.
double bandwidth_of(const Call& call) {
  constexpr int kKnownDevices = 64;
  constexpr double kH100 = 2619e3 * 5120 / 132;  // kHz times bits, for each SM
  static std::atomic<double> known[kKnownDevices];
  const int device = call.device().index;
  if (!call.target().allows(Tier::Sm90) || device >= kKnownDevices) return 1;
  if (known[device] == 0) {
    const auto read = [&](cudaDeviceAttr attribute) {
      int value = 0;
      runtime::check(cudaDeviceGetAttribute(&value, attribute, device),
                     "reading a device's memory speed");
      return std::max<double>(value, 1);
    };
    known[device] = read(cudaDevAttrMemoryClockRate) * read(cudaDevAttrGlobalMemoryBusWidth);
  }
  return known[device] / call.target().sm_count / kH100;
}

GroupedPlan choose(const Call& call, const GroupedProblem& problem, std::size_t rank) {
  const std::vector<GroupedPlan> plans =
      rank_grouped_plans(problem, call.target(), bandwidth_of(call));
  return plans[std::min(rank, plans.size() - 1)];
}

void run_few_tokens(const Call& call, const GroupedProblem& problem, const RouteGroups& routes,
                    const FewTokensPlan& plan) {
  call.record(describe(plan, problem, routes));
  gpu::few_tokens::run(problem, routes, plan, call.stream().handle);
}

void run_slices(const Call& call, const GroupedProblem& problem, const GroupedPlan& plan) {
  const GemmProblem& whole = problem.products[0].gemm;
  const std::int64_t pitch = round_up(whole.n, kPartialWidth);
  const Buffer sums = call.scratch(plan.slices * whole.m * pitch * sizeof(float));
  GroupedProblem sliced = problem;
  GemmProblem& gemm = sliced.products[0].gemm;
  gemm.out = {sums.data(), pitch, 1, whole.m * pitch};
  gemm.out_dtype = DType::Float32;
  gemm.epilogue = {};
  gpu::grouped::run({sliced, plan, call.target(), call.stream().handle});
  gpu::launch_split_reduction(whole, gemm.out, plan.slices, call.stream().handle);
}

void run_block_scaled(const Call& call, GroupedProblem problem, const BlockScaledPlan& plan,
                      std::span<std::byte> workspace) {
  const bool fits = plan.scratch_bytes <= workspace.size();
  const Buffer scratch = call.scratch(fits ? 0 : plan.scratch_bytes);
  void* const stream = call.stream().handle;
  problem.groups =
      gpu::blackwell::run_block_scaled(problem, plan, gpu::blackwell::collective_of(plan.tier),
                                       fits ? workspace.data() : scratch.data(), stream);
  if (plan.may_leave_groups) {
    gpu::grouped::run(
        {problem, choose(call, problem, requested_plan_rank()), call.target(), stream});
  }
}

}  // namespace

void run_grouped_on_gpu(const Call& call, const GroupedProblem& problem,
                        std::span<std::byte> workspace) {
  if (const auto plan = plan_block_scaled(problem, call.target())) {
    call.record(describe(*plan, problem));
    return run_block_scaled(call, problem, *plan, workspace);
  }
  // The kernel for few tokens has the first rank or the second.
  std::size_t rank = requested_plan_rank();
  if (const auto plan = plan_few_tokens(problem, {}, call.target(), bandwidth_of(call))) {
    const std::size_t own_rank = plan->is_quickest ? 0 : 1;
    if (rank == own_rank) return run_few_tokens(call, problem, {}, *plan);
    if (rank > own_rank) --rank;
  }
  const GroupedPlan plan = choose(call, problem, rank);
  call.record(describe(plan, problem));
  if (plan.slices > 1 && !plan.has_twins) return run_slices(call, problem, plan);
  gpu::grouped::run({problem, plan, call.target(), call.stream().handle});
}

bool try_routes_on_gpu(const Call& call, const GroupedProblem& problem, const RouteGroups& routes) {
  const auto plan = plan_few_tokens(problem, routes, call.target());
  if (!plan || requested_plan_rank() > 0) return false;
  run_few_tokens(call, problem, routes, *plan);
  return true;
}

}  // namespace tilewright::ops
