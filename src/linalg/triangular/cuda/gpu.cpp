// Chooses between the kernels that substitute by FMA and those of blocked.hpp.
#include "linalg/triangular/cuda/gpu.hpp"

#include "linalg/operands.hpp"
#include "linalg/triangular/cuda/blocked.hpp"
#include "linalg/triangular/cuda/kernels.hpp"
#include "op/copy.hpp"

namespace tilewright::ops::gpu_triangular {
namespace {

using namespace gpu::triangular;

// Tensor cores take 16 right-hand sides at a time. Their kernel also loads a triangle sooner.
bool is_worth_blocks(const TriangularProblem& problem, const Target& target) {
  const std::int64_t batch = problem.x.shape[0], n = problem.x.shape[1], cols = problem.x.shape[2];
  if (n > kLargestSide) return cols > 1;
  if (n <= 16 || cols > 1 << 30) return false;
  return n * cols >= 384 || (n > 32 && batch > target.sm_count);
}

}  // namespace

void substitute(const Call& call, const TriangularProblem& problem) {
  const std::int64_t n = problem.r.shape[1], cols = problem.x.shape[2];
  if (!is_worth_blocks(problem, call.target())) {
    call.record(n <= kLargestSide ? "triangular_warp" : "triangular_sweep", Tier::Simt,
                linalg::fma_type(problem.r.dtype));
    return gpu::triangular::substitute(problem, call.target(), call.stream().handle);
  }
  linalg::check_sides_fit(call, problem.x);
  with_real_type(problem.r.dtype, [&]<class T>(T) {
    const Queue queue = Queue::of<T>(problem.x.shape[0], call.target(), call.stream().handle);
    call.record(queue.kernel<T>("triangular_blocked"));
    copy(call, problem.b, problem.x);
    solve_in_place<T>(
        {gpu::Block<T>::of(problem.r), gpu::Block<T>::of(problem.x), static_cast<int>(n),
         static_cast<int>(cols), problem.upper, problem.unitriangular},
        queue);
  });
}

}  // namespace tilewright::ops::gpu_triangular
