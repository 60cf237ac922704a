// Chooses a kernel. A few right-hand sides have too little arithmetic for tensor cores: they take
// one launch if the triangle fits in shared memory, and a single vector one for each block of rows.
#include "linalg/triangular/cuda/gpu.hpp"

#include "linalg/operands.hpp"
#include "linalg/triangular/cuda/blocked.hpp"
#include "linalg/triangular/cuda/kernels.hpp"
#include "op/copy.hpp"

namespace tilewright::ops::gpu_triangular {

using namespace gpu::triangular;

void substitute(const Call& call, const TriangularProblem& problem) {
  const std::int64_t n = problem.r.shape[1], cols = problem.x.shape[2];
  const bool is_slight = n <= tuning("TN", 32) || cols <= tuning("TC", 16);
  if (cols == 1 || (n <= kLargestSide && is_slight)) {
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
