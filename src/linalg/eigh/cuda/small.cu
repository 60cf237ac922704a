// Eigenproblems that fit a warp: whole small matrices, and the leaves of divide and conquer.
#include "device/launch.cuh"
#include "linalg/eigh/cuda/implicit_qr.cuh"
#include "linalg/eigh/cuda/kernels.hpp"

namespace tilewright::spectral {
namespace {

constexpr int kThreads = 64;

template <class T, int kLanes, bool kVectors>
__global__ void __launch_bounds__(kThreads) small_eigh_kernel(const SmallProblem<T> problem) {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  SmallEigenproblem<T, kLanes, kVectors> solver;
  const std::int64_t matrix = (std::int64_t{blockIdx.x} * kThreads + threadIdx.x) / kLanes;
  const int row = solver.lane, n = problem.n;
  const bool exists = matrix < problem.batch && row < n;
  gpu::wait_for_previous_kernel();

  const Matrices<T> given = problem.a.from(matrix);
  T a[kLanes], peak = 0;
#pragma unroll
  for (int c = 0; c < kLanes; ++c) {
    a[c] = exists && c < n ? given(max(row, c), min(row, c)) : 0;
    peak = fmax(peak, magnitude(a[c]));
  }
  peak = max_lanes<kLanes>(peak);
  // The solver's floor needs the whole lift, which for a tiny matrix no one factor can give.
  const ColumnScale<T> scale(peak), rest(peak * scale.forward);
#pragma unroll
  for (T& entry : a) entry = isfinite(peak) ? entry * scale.forward * rest.forward : 0;

  solver.tridiagonalize(a, n);
  solver.diagonalize();
  const int rank = solver.rank(n);
  const T value = solver.d * rest.back * scale.back;
  if (exists) problem.values.from(matrix)(rank) = isfinite(peak) ? value : kNan;
  const Matrices<T> vectors = problem.vectors.from(matrix);
  solver.for_columns(0, [&](int c) {
    const int column = __shfl_sync(kAllLanes, rank, c, kLanes);
    if (exists && c < n) vectors(row, column) = isfinite(peak) ? solver.z[c] : kNan;
  });
}

// Each coupling between leaves is torn out as a rank-one matrix, which a merge puts back.
template <class T>
__global__ void __launch_bounds__(kThreads) leaf_kernel(const Level<T> level) {
  SmallEigenproblem<T, kSide, true> solver;
  const int leaves = ceil_div(level.matrix.n, level.half);
  const std::int64_t leaf = (std::int64_t{blockIdx.x} * kThreads + threadIdx.x) / kSide;
  const std::int64_t matrix = leaf / leaves;
  const int first = static_cast<int>(leaf % leaves) * level.half;
  const int row = solver.lane, n = min(level.half, level.matrix.n - first);
  const std::int64_t start = matrix * level.matrix.n + first;
  gpu::wait_for_previous_kernel();
  if (matrix >= level.matrix.batch) return;

  if (row < n) {
    const T* const off = level.matrix.off + start + row;
    const T below = first + row + 1 < level.matrix.n ? off[1] : 0;
    solver.d = level.matrix.diagonal[start + row] - (row == 0 ? fabs(off[0]) : 0) -
               (row + 1 == n ? fabs(below) : 0);
    solver.e = row + 1 < n ? below : 0;
  }
  const ColumnScale<T> scale(max_lanes<kSide>(fmax(fabs(solver.d), fabs(solver.e))));
  solver.d *= scale.forward, solver.e *= scale.forward;

  solver.diagonalize();
  const int rank = solver.rank(n);
  if (row < n) level.values[start + rank] = solver.d * scale.back;
  const Matrices<T> vectors = level.vectors.from(matrix, first);
  solver.for_columns(0, [&](int c) {
    const int column = __shfl_sync(kAllLanes, rank, c);
    if (row < n && c < n) vectors(row, column) = solver.z[c];
  });
}

unsigned ctas_for(std::int64_t threads) {
  return static_cast<unsigned>(ceil_div(threads, kThreads));
}

template <class T, int kLanes = 4>
void launch_small(const SmallProblem<T>& problem, void* stream) {
  if constexpr (kLanes < kSide) {
    if (problem.n > kLanes) return launch_small<T, 2 * kLanes>(problem, stream);
  }
  const gpu::LaunchShape shape{ctas_for(problem.batch * kLanes), kThreads};
  if (problem.vectors.data == nullptr) {
    return gpu::launch<small_eigh_kernel<T, kLanes, false>>(shape, stream, problem);
  }
  gpu::launch<small_eigh_kernel<T, kLanes, true>>(shape, stream, problem);
}

}  // namespace

template <class T>
void Kernels<T>::diagonalize_small(const SmallProblem<T>& problem, void* stream) {
  launch_small(problem, stream);
}

template <class T>
void Kernels<T>::diagonalize_leaves(const Level<T>& level, void* stream) {
  const std::int64_t leaves = level.matrix.batch * ceil_div(level.matrix.n, level.half);
  gpu::launch<leaf_kernel<T>>({ctas_for(leaves * kSide), kThreads}, stream, level);
}

template void Kernels<float>::diagonalize_small(const SmallProblem<float>&, void*);
template void Kernels<double>::diagonalize_small(const SmallProblem<double>&, void*);
template void Kernels<float>::diagonalize_leaves(const Level<float>&, void*);
template void Kernels<double>::diagonalize_leaves(const Level<double>&, void*);

}  // namespace tilewright::spectral
