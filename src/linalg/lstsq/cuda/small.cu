// Small fits in one kernel. A few lanes pass over the rows of [A | b], a block at a time, and fold
// each block into the triangle [R | Q.T b], of which each lane holds a row: sequential TSQR.
#include <limits>

#include "device/launch.cuh"
#include "linalg/cuda/reflector.cuh"
#include "linalg/lstsq/kernels.hpp"

namespace tilewright::gpu {
namespace {

using namespace least_squares;

constexpr int kThreads = 128;

template <class T>
struct SmallSystems {
  Matrices<T> a, b, x, flags;
  std::int64_t batch;
  int rows, cols, sides;
  T limit;
};

// b is column kCols, and the columns between the last of A and that are zero.
template <class T, int kCols>
struct Fit {
  static constexpr int kLanes = kCols < 8 ? 8 : kCols;
  static constexpr int kRows = kCols * sizeof(T) <= 32 ? 8 : kCols * sizeof(T) <= 64 ? 4 : 2;

  const int lane = threadIdx.x % kLanes;
  T r[kCols + 1] = {};
  T block[kCols + 1][kRows];
  T scales[kCols + 1];

  static TW_DEVICE T from(T value, int source) {
    return __shfl_sync(kAllLanes, value, source, kLanes);
  }

  // The first block sets each column's scale. If later ones leave its range, the matrix is flagged.
  TW_DEVICE void load(const Matrices<T>& a, const Matrices<T>& b, int first, int rows, int cols) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = first + i * kLanes + lane;
#pragma unroll
      for (int c = 0; c < kCols; ++c) block[c][i] = row < rows && c < cols ? a(row, c) : 0;
      block[kCols][i] = row < rows ? b(row) : 0;
    }
#pragma unroll
    for (int c = 0; c <= kCols; ++c) {
      if (first == 0) {
        T peak = 0;
#pragma unroll
        for (const T entry : block[c]) peak = fmax(peak, fabs(entry));
        peak = max_lanes<kLanes>(peak);
        scales[c] = PowerOfTwo<T>(peak == 0 ? 1 : peak, 16).forward;
      }
#pragma unroll
      for (T& entry : block[c]) entry *= scales[c];
    }
  }

  TW_DEVICE T dot(int left, int right) const {
    T sum = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) sum = fma(block[left][i], block[right][i], sum);
    return sum_lanes<kLanes>(sum);
  }

  TW_DEVICE void fold(int cols) {
#pragma unroll
    for (int j = 0; j < kCols; ++j) {
      if (j == cols) break;
      const Reflector<T> reflector(from(r[j], j), dot(j, j));
      if (lane == j) r[j] = reflector.beta;
#pragma unroll
      for (int c = j + 1; c <= kCols; ++c) {
        const T weight = reflector.tau * fma(reflector.scale, dot(j, c), from(r[c], j));
        if (lane == j) r[c] -= weight;
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          block[c][i] = fma(block[j][i], -weight * reflector.scale, block[c][i]);
        }
      }
    }
  }

  // The square of the norm of R's inverse, were its columns of length 1. A lane finds one row.
  TW_DEVICE T squared_condition(int cols) const {
    T row[kCols], squares = 0, own_length = 0;
#pragma unroll
    for (int c = 0; c < kCols; ++c) {
      if (c == cols) break;
      T rest = lane == c, length = 0;
#pragma unroll
      for (int k = 0; k <= c; ++k) {
        const T entry = from(r[c], k);
        length = fma(entry, entry, length);
        if (k < c) rest = fma(-row[k], entry, rest);
        if (k == c) row[c] = rest * estimate_inverse(entry);
      }
      squares = fma(row[c], row[c], squares);
      if (lane == c) own_length = length > T{0x1p-40} ? length : std::numeric_limits<T>::infinity();
    }
    return sum_lanes<kLanes>(squares * own_length);
  }

  // This lane's unknown.
  TW_DEVICE T substitute(int cols) const {
    T rest = r[kCols], own = 0;
#pragma unroll
    for (int c = kCols - 1; c >= 0; --c) {
      if (c >= cols) continue;
      const T solved = from(rest, c) / from(r[c], c);
      rest = fma(-solved, r[c], rest);
      if (lane == c) own = solved * scales[c];
    }
    return own / scales[kCols];
  }
};

template <class T, int kCols>
__global__ void __launch_bounds__(kThreads) small_fit_kernel(const SmallSystems<T> in) {
  constexpr int kLanes = Fit<T, kCols>::kLanes, kBlockRows = kLanes * Fit<T, kCols>::kRows;
  const std::int64_t matrix = (std::int64_t{blockIdx.x} * kThreads + threadIdx.x) / kLanes;
  const bool exists = matrix < in.batch;  // the other lanes still take part in shuffles
  wait_for_previous_kernel();
  bool stands = true;
#pragma unroll 1
  for (int side = 0; side < in.sides; ++side) {
    Fit<T, kCols> fit;
#pragma unroll 1
    for (int first = 0; first < in.rows; first += kBlockRows) {
      fit.load(in.a.from(matrix), in.b.from(matrix, 0, side), first, exists ? in.rows : 0, in.cols);
      fit.fold(in.cols);
    }
    const T x = fit.substitute(in.cols);
    if (exists && fit.lane < in.cols) in.x.from(matrix)(fit.lane, side) = x;
    stands &= fit.squared_condition(in.cols) + sum_lanes<kLanes>(x * 0) < in.limit * in.limit;
  }
  if (exists && threadIdx.x % kLanes == 0) in.flags.from(matrix)(0) = !stands;
}

template <class T, int kCols = 4>
void launch_small(const SmallSystems<T>& in, void* stream) {
  if constexpr (kCols < kMostSmallUnknowns) {
    if (in.cols > kCols) return launch_small<T, 2 * kCols>(in, stream);
  }
  const auto ctas = static_cast<unsigned>(ceil_div(in.batch * Fit<T, kCols>::kLanes, kThreads));
  launch<small_fit_kernel<T, kCols>>({ctas, kThreads}, stream, in);
}

}  // namespace

void run(const SmallFit& problem, void* stream) {
  with_real_type(problem.a.dtype, [&]<class T>(T) {
    const Dims& shape = problem.a.shape;
    launch_small<T>({Matrices<T>::of(&problem.a), Matrices<T>::of(&problem.b),
                     Matrices<T>::of(&problem.x), Matrices<T>::of(&problem.flags), shape[0],
                     static_cast<int>(shape[1]), static_cast<int>(shape[2]),
                     static_cast<int>(problem.b.shape[2]), static_cast<T>(problem.limit)},
                    stream);
  });
}

}  // namespace tilewright::gpu
