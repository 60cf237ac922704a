// LU of matrices of up to 32 rows, and the solves that follow, in one kernel. A lane holds a row
// while the matrix is factored, and then a right-hand side. Rows are not swapped: each lane tracks
// where LAPACK would have its own.
#include <cstdlib>
#include <limits>

#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/lu/cuda/kernels.hpp"
#include "linalg/lu/cuda/pivot.cuh"

namespace tilewright::gpu::lu {
namespace {

constexpr int kThreads = 64;

// The padding spreads the rows over the banks, and keeps their quads aligned.
template <class T, int kSide>
using Square = T[kSide][kSide + 16 / sizeof(T)];

// Neighbouring lanes read neighbouring addresses in either layout. Zeros pad the matrix.
template <class T, int kSide>
TW_DEVICE void start_loading(const Matrices<T>& from, int rows, int cols, int lane,
                             Square<T, kSide>& to) {
  const bool along_rows = llabs(from.col_stride) < llabs(from.row_stride);
  const T* source = along_rows ? &from(0, lane) : &from(lane, 0);
  const std::int64_t step = along_rows ? from.row_stride : from.col_stride;
  std::uint32_t place = ptx::shared_address(along_rows ? &to[0][lane] : &to[lane][0]);
  const int count = lane >= (along_rows ? cols : rows) ? 0 : along_rows ? rows : cols;
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    ptx::copy_small_async<sizeof(T)>(place, source, i < count ? sizeof(T) : 0);
    source += step;
    place += along_rows ? sizeof to[0] : sizeof(T);
  }
  ptx::commit_copies();
}

template <class T, int kSide>
TW_DEVICE void copy_row(const T* from, T* to) {
#pragma unroll
  for (int col = 0; col < kSide; col += 4) quad_at(to[col]) = quad_at(const_cast<T&>(from[col]));
}

struct Swaps {
  int position;  // of this lane's row
  int pivot;     // of step `lane`, from 1
  int info;
};

template <class T, int kSide>
TW_DEVICE Swaps factor(Square<T, kSide>& lu, int rows, int steps, int lane) {
  alignas(16) T row[kSide];
  copy_row<T, kSide>(lu[lane], row);
  __syncwarp();
  Swaps swaps{lane, 0, 0};
#pragma unroll
  for (int k = 0; k < kSide; ++k) {
    if (k >= steps) break;
    const bool waits = swaps.position >= k && lane < rows;
    const std::uint32_t tag = tag_of_largest<kSide>(waits ? magnitude_of(row[k]) : 0,
                                                    waits ? swaps.position * kSide + lane : ~0U);
    const int chosen = tag / kSide;
    if (lane == k) swaps.pivot = chosen + 1;
    swaps.position = swaps.position == chosen ? k : swaps.position == k ? chosen : swaps.position;

    const T pivot = __shfl_sync(kAllLanes, row[k], tag, kSide);
    if (swaps.info == 0 && pivot == 0) swaps.info = k + 1;
    const bool is_below = swaps.position > k && lane < rows;
    if (is_below) row[k] = divisor_for(pivot).divide(row[k]);
#pragma unroll
    for (int col = k + 1; col < kSide; ++col) {
      const T above = __shfl_sync(kAllLanes, row[col], tag, kSide);
      if (is_below) row[col] = fma(-row[k], above, row[col]);
    }
  }
  copy_row<T, kSide>(row, lu[swaps.position]);
  __syncwarp();
  return swaps;
}

// Where the pivots move this lane's row to. If one is out of range, `info` says so.
template <int kSide>
TW_DEVICE Swaps follow(int pivot, int n, int lane) {
  Swaps swaps{lane, pivot, 0};
  for (int k = 0; k < n; ++k) {
    const int chosen = __shfl_sync(kAllLanes, pivot, k, kSide);
    if (chosen < 1 || chosen > n) {
      swaps.info = -1;
    } else if (swaps.position == chosen - 1 || swaps.position == k) {
      swaps.position = chosen - 1 + k - swaps.position;
    }
  }
  return swaps;
}

// Into both triangles. The upper one has the diagonal, unless the factors are transposed.
template <class T, int kSide>
TW_DEVICE void substitute(Square<T, kSide>& lu, int n, bool transposed, T (&x)[kSide]) {
  alignas(16) T row[kSide];
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    if (i >= n) break;
    copy_row<T, kSide>(lu[i], row);
#pragma unroll
    for (int k = 0; k < i; ++k) x[i] = fma(-row[k], x[k], x[i]);
    if (transposed) x[i] = Divisor<T>(row[i]).divide(x[i]);
  }
#pragma unroll
  for (int i = kSide - 1; i >= 0; --i) {
    if (i >= n) continue;
    copy_row<T, kSide>(lu[i], row);
#pragma unroll
    for (int k = kSide - 1; k > i; --k) x[i] = fma(-row[k], x[k], x[i]);
    if (!transposed) x[i] = Divisor<T>(row[i]).divide(x[i]);
  }
}

// The same for one right-hand side, with a lane for each row.
template <class T, int kSide>
TW_DEVICE T substitute_vector(Square<T, kSide>& lu, int n, bool transposed, int lane, T x) {
  alignas(16) T row[kSide];
  copy_row<T, kSide>(lu[lane], row);
  const Divisor<T> diagonal(lu[lane][lane]);
#pragma unroll
  for (int k = 0; k < kSide - 1; ++k) {
    if (k >= n) break;
    const T solved = __shfl_sync(kAllLanes, transposed ? diagonal.divide(x) : x, k, kSide);
    if (lane > k) x = fma(-row[k], solved, x);
  }
  if (transposed) x = diagonal.divide(x);
#pragma unroll
  for (int k = kSide - 1; k > 0; --k) {
    if (k >= n) continue;
    const T solved = __shfl_sync(kAllLanes, transposed ? x : diagonal.divide(x), k, kSide);
    if (lane < k) x = fma(-row[k], solved, x);
  }
  return transposed ? x : diagonal.divide(x);
}

// The CTAs along y share the right-hand sides, and each factors for itself.
// Without kManySides there is at most one, and more CTAs fit in an SM.
template <class T, int kSide, bool kManySides>
__global__ void __launch_bounds__(kThreads, sizeof(T) * kSide > 64 ? 1
                                            : kManySides           ? 12
                                                                   : 20)
    small_lu_kernel(const SmallProblem<T> in, std::int64_t batch) {
  constexpr int kMatrices = kThreads / kSide;
  const int lane = threadIdx.x % kSide, slot = threadIdx.x / kSide;
  auto* const squares = reinterpret_cast<Square<T, kSide>*>(ptx::dynamic_shared<Quad<T>>());
  Square<T, kSide>&lu = squares[slot], &sides = squares[kMatrices + slot];
  // Lanes past the batch repeat its last matrix, and store nothing.
  const std::int64_t own = std::int64_t{blockIdx.x} * kMatrices + slot;
  const std::int64_t matrix = own < batch ? own : batch - 1;
  const bool stores = own < batch && lane < in.rows;
  const int steps = min(in.rows, in.cols);
  const auto start_loading_sides = [&](int first) {
    if (in.b.data == nullptr) return;
    start_loading<T, kSide>(in.b.from(matrix, 0, first), in.rows, in.sides - first, lane, sides);
  };
  wait_for_previous_kernel();

  start_loading<T, kSide>(in.a.from(matrix), in.rows, in.cols, lane, lu);
  const bool is_vector = in.sides == 1 && in.b.data != nullptr;
  T side = is_vector && lane < in.rows ? in.b.from(matrix)(lane) : 0;
  if (kManySides && !is_vector) start_loading_sides(blockIdx.y * kSide);
  const int given = in.is_factored && lane < steps ? in.pivots.from(matrix)(lane) : 0;
  ptx::wait_copies<0>(0);
  __syncwarp();
  const Swaps swaps = in.is_factored ? follow<kSide>(given, steps, lane)
                                     : factor<T, kSide>(lu, in.rows, steps, lane);

  alignas(16) T values[kSide];
  if (stores && blockIdx.y == 0 && lane == 0 && in.info.data != nullptr) {
    in.info.from(matrix)(0) = swaps.info;
  }
  if (stores && in.lu.data != nullptr) {
    if (lane < steps) in.pivots.from(matrix)(lane) = swaps.pivot;
    copy_row<T, kSide>(lu[lane], values);
    T* out = &in.lu.from(matrix)(lane, 0);
#pragma unroll
    for (int col = 0; col < kSide; ++col, out += in.lu.col_stride) {
      if (col < in.cols) *out = values[col];
    }
  }

  // The rows of b move before the solves, or if the factors are transposed, those of x after them.
  const int row_of_b = in.transposed ? lane : swaps.position;
  const int row_of_x = in.transposed ? swaps.position : lane;
  const auto checked = [&](T value) {
    return swaps.info < 0 ? std::numeric_limits<T>::quiet_NaN() : value;
  };
  if (is_vector) {
    sides[0][row_of_b] = side;
    __syncwarp();
    side = substitute_vector<T, kSide>(lu, in.rows, in.transposed, lane, sides[0][lane]);
    side = __shfl_sync(kAllLanes, side, row_of_x, kSide);
    if (stores) in.x.from(matrix)(lane) = checked(side);
    return;
  }
  for (int first = blockIdx.y * kSide; kManySides && first < in.sides;) {
    if (in.b.data != nullptr) {
      copy_row<T, kSide>(sides[lane], values);
      __syncwarp();
    } else {
#pragma unroll
      for (int col = 0; col < kSide; ++col) values[col] = T(col == lane && lane < in.rows);
    }
    copy_row<T, kSide>(values, sides[row_of_b]);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kSide; ++i) values[i] = sides[i][lane];
    substitute<T, kSide>(lu, in.rows, in.transposed, values);
#pragma unroll
    for (int i = 0; i < kSide; ++i) sides[i][lane] = values[i];
    __syncwarp();
    copy_row<T, kSide>(sides[row_of_x], values);
    T* out = &in.x.from(matrix)(lane, first);
#pragma unroll
    for (int col = 0; col < kSide; ++col, out += in.x.col_stride) {
      if (!stores || first + col >= in.sides) break;
      *out = checked(values[col]);
    }
    first += gridDim.y * kSide;
    if (first >= in.sides) break;
    __syncwarp();
    start_loading_sides(first);
    ptx::wait_copies<0>(0);
    __syncwarp();
  }
}

template <class T, int kSide>
void launch_small(const SmallProblem<T>& problem, const Queue& queue) {
  constexpr int kMatrices = kThreads / kSide, kCtasInSm = 16;
  const std::int64_t ctas = ceil_div(queue.batch, kMatrices);
  const std::int64_t shares = std::min<std::int64_t>(ceil_div(std::max(problem.sides, 1), kSide),
                                                     ceil_div(kCtasInSm * queue.sm_count, ctas));
  const LaunchShape shape{dim3(static_cast<unsigned>(ctas), static_cast<unsigned>(shares)),
                          kThreads,
                          (problem.sides > 0 ? 2 : 1) * kMatrices * sizeof(Square<T, kSide>)};
  if constexpr (kIsFloat32<T> && kSide == 16) {  // Elsewhere it saves few registers, or spills.
    if (problem.sides <= 1) {
      return launch<small_lu_kernel<T, kSide, false>>(shape, queue.stream, problem, queue.batch);
    }
  }
  launch<small_lu_kernel<T, kSide, true>>(shape, queue.stream, problem, queue.batch);
}

}  // namespace

template <class T>
void run_small(const SmallProblem<T>& problem, const Queue& queue) {
  const int side = std::max(problem.rows, problem.cols);
  if (side <= 4) return launch_small<T, 4>(problem, queue);
  if (side <= 8) return launch_small<T, 8>(problem, queue);
  if (side <= 16) return launch_small<T, 16>(problem, queue);
  launch_small<T, kLargestSmall>(problem, queue);
}

template void run_small(const SmallProblem<float>&, const Queue&);
template void run_small(const SmallProblem<double>&, const Queue&);

}  // namespace tilewright::gpu::lu
