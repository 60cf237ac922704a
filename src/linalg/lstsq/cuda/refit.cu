// Groups of CTAs, each with a workspace, look through the flags and solve those matrices again.
#include <algorithm>

#include "device/launch.cuh"
#include "linalg/lstsq/cuda/jacobi.cuh"
#include "linalg/lstsq/refit.hpp"
#include "op/copy.hpp"

namespace tilewright::gpu {
namespace {

using namespace least_squares;

constexpr int kRefitWarps = 16;
constexpr std::int64_t kSpareBytes = std::int64_t{32} << 20;

template <class T>
struct Systems {
  Matrices<T> a, b, x, flags;
  std::int64_t batch, sides;
};

template <class T>
__global__ void __launch_bounds__(32 * kRefitWarps, 1)
    refit_kernel(const Systems<T> in, RefitShape shape, double rcond, double* workspaces,
                 std::uint64_t* counters) {
  Refitter<JacobiBlock, T> refitter(shape, rcond,
                                    workspaces + blockIdx.x * shape.workspace_length());
  CtaGroup::join(counters + blockIdx.x);
  wait_for_previous_kernel();
  const std::int64_t step = gridDim.x;
  for (std::int64_t first = blockIdx.x; first < in.batch; first += 32 * step) {
    const std::int64_t own = first + lane_index() * step;
    unsigned flagged = __ballot_sync(kAllLanes, own < in.batch && in.flags.from(own)(0) != 0);
    for (; flagged != 0; flagged &= flagged - 1) {
      const std::int64_t matrix = first + (__ffs(flagged) - 1) * step;
      refitter.solve(in.a.from(matrix), in.b.from(matrix), in.x.from(matrix), in.sides);
    }
  }
}

}  // namespace

void run(const Refit& problem, const ops::Call& call) {
  const std::int64_t batch = problem.a.shape[0];
  const int warps = static_cast<int>(std::min<std::int64_t>(
      ceil_div(std::min(problem.a.shape[1], problem.a.shape[2]), 2), kRefitWarps));
  const RefitShape shape = RefitShape::of(problem, warps);
  const std::int64_t bytes = shape.workspace_length() * sizeof(double);
  const std::int64_t distinct = problem.a.strides[0] == 0 ? 1 : batch;
  const std::int64_t allowed =
      distinct * shape.rows * shape.cols * size_of(problem.a.dtype) + kSpareBytes;
  const int sm_count = call.target().sm_count;
  const std::int64_t resident = sm_count * (kRefitWarps / warps);
  const std::int64_t groups =
      std::clamp<std::int64_t>(allowed / bytes, 1, std::min(batch, resident));
  // Barriers between CTAs repay their cost from about two columns a warp.
  const std::int64_t ctas = std::max<std::int64_t>(
      std::min<std::int64_t>(sm_count / groups, shape.cols / (2 * kRefitWarps)), 1);
  const Buffer memory = call.scratch(groups * (bytes + sizeof(std::uint64_t)));
  auto* const counters = reinterpret_cast<std::uint64_t*>(memory.data() + groups * bytes);
  if (ctas > 1) {
    ops::fill(call, TensorView::contiguous(counters, DType::Int64, {groups}, call.device()), 0);
  }

  with_real_type(problem.a.dtype, [&]<class T>(T) {
    const Systems<T> in{Matrices<T>::of(&problem.a),
                        Matrices<T>::of(&problem.b),
                        Matrices<T>::of(&problem.x),
                        Matrices<T>::of(&problem.flags),
                        batch,
                        problem.b.shape[2]};
    launch<refit_kernel<T>>({.grid = {static_cast<unsigned>(groups), static_cast<unsigned>(ctas)},
                             .block = 32U * warps,
                             .cooperative = ctas > 1},
                            call.stream().handle, in, shape, problem.rcond,
                            reinterpret_cast<double*>(memory.data()), counters);
  });
}

}  // namespace tilewright::gpu
