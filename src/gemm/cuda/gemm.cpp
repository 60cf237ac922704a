#include "gemm/cuda/gemm.hpp"

#include <utility>

#include "gemm/cuda/kernels.hpp"

namespace tilewright::gpu {
namespace {

using Launcher = void (*)(const GemmLaunch&);

Launcher launcher_for(const GemmPlan& plan, DType dtype) {
  using enum Arithmetic;
  const auto arithmetic = static_cast<int>(plan.arithmetic);
  switch (plan.family) {
    case GemmFamily::Direct:
      return simt::launch_direct;
    case GemmFamily::Gemv:
      return simt::launch_gemv;
    case GemmFamily::Fma:
      return std::array{simt::launch_tiled<DType::Float32>, simt::launch_tiled<DType::Float16>,
                        simt::launch_tiled<DType::BFloat16>,
                        simt::launch_tiled<DType::Float64>}[static_cast<int>(dtype)];
    case GemmFamily::DirectMma:
      return sm80::launch_direct;
    case GemmFamily::Mma:
      return std::array{sm80::launch_tiled<Fp16>, sm80::launch_tiled<Bf16>,
                        sm80::launch_tiled<Tf32>, sm80::launch_tiled<Tf32x3>,
                        sm80::launch_tiled<Fp64>}[arithmetic];
#ifdef TILEWRIGHT_WITH_SM90
    case GemmFamily::Wgmma:
      return std::array{sm90::launch_tiled<Fp16>, sm90::launch_tiled<Bf16>,
                        sm90::launch_tiled<Tf32>, sm90::launch_tiled<Tf32x3>}[arithmetic];
    case GemmFamily::NonPersistent:
      return std::array{sm90::launch_nonpersistent<Fp16>, sm90::launch_nonpersistent<Bf16>,
                        sm90::launch_nonpersistent<Tf32>}[arithmetic];
#endif
#ifdef TILEWRIGHT_WITH_SM100
    case GemmFamily::Tcgen05:
      return std::array{sm100::launch_tiled<Fp16>, sm100::launch_tiled<Bf16>,
                        sm100::launch_tiled<Tf32>}[arithmetic];
#endif
    default:
      throw Error("the planned kernel is not in this build");
  }
}

// The plain product of `problem`, into one padded matrix per split and batch.
GemmProblem as_partial_sums(GemmProblem problem, std::byte* partials) {
  const std::int64_t pitch = round_up(problem.n, kPartialWidth);
  problem.out = {partials, pitch, 1, problem.inner_batch * problem.m * pitch, problem.m * pitch};
  problem.out_dtype = compute_dtype(problem.dtype);
  problem.epilogue = {};
  return problem;
}

// Copies `operand` [rows, k] to `destination`, once for each matrix that is not a repeat.
Matrix stage(const Matrix& operand, std::int64_t rows, const OperandPlan& how,
             const GemmLaunch& launch, std::byte* destination, bool follows_copy) {
  const GemmProblem& problem = launch.problem;
  const bool along_k = how.major == Major::K;
  const std::int64_t staged_rows = along_k ? rows : problem.k;
  const std::int64_t outer = operand.outer_stride == 0 ? 1 : problem.outer_batch;
  const std::int64_t inner = operand.inner_stride == 0 ? 1 : problem.inner_batch;
  const std::int64_t size = staged_rows * how.staged_pitch;
  const Matrix staged{destination, how.staged_pitch, 1, outer == 1 ? 0 : inner * size,
                      inner == 1 ? 0 : size};
  launch_staging({.source = along_k ? operand : operand.transposed(),
                  .destination = staged,
                  .rows = staged_rows,
                  .cols = along_k ? problem.k : rows,
                  .outer_batch = outer,
                  .inner_batch = inner,
                  .dtype = problem.dtype,
                  .split_tf32 = launch.plan.family == GemmFamily::Wgmma &&
                                launch.plan.arithmetic == Arithmetic::Tf32x3,
                  .follows_copy = follows_copy},
                 launch.stream);
  return along_k ? staged : staged.transposed();
}

}  // namespace

void gemm(const GemmProblem& problem, const GemmPlan& plan, const Target& target,
          std::byte* scratch, void* stream) {
  const auto take = [&scratch](std::size_t bytes) {
    return std::exchange(scratch, scratch + bytes);
  };

  GemmProblem work = plan.splits > 1 ? as_partial_sums(problem, take(plan.partial_bytes)) : problem;
  const Matrix partials = work.out;
  if (plan.swapped) work = work.swapped();

  const GemmLaunch launch{work, plan, target, stream};
  int copies = 0;
  const auto stage_if_planned = [&](Matrix& operand, std::int64_t rows, const OperandPlan& how) {
    if (how.staged_bytes == 0) return;
    operand = stage(operand, rows, how, launch, take(how.staged_bytes), copies++ > 0);
  };
  stage_if_planned(work.a, work.m, plan.a);
  stage_if_planned(work.b, work.n, plan.b);
  stage_if_planned(work.up, work.n, plan.up);

  launcher_for(plan, problem.dtype)(launch);
  if (plan.splits > 1) launch_split_reduction(problem, partials, plan.splits, stream);
}

}  // namespace tilewright::gpu
