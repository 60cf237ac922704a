// Small fits in one kernel. A few lanes pass over the rows of [A | b], a block at a time, and fold
// each block into the triangle [R | Q.T b], of which each lane holds a row or two: sequential TSQR.
#include <algorithm>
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

// b is column kCols, and A lies just before it, from column `begin` on. So no work is spent on the
// columns that a narrower A leaves empty.
template <class T, int kCols>
struct Fit {
  static constexpr int kLanes = kCols <= 8 ? 8 : 16, kSlots = ceil_div(kCols, kLanes);
  static constexpr int kRows = kCols * sizeof(T) <= 32 ? 8 : kCols * sizeof(T) <= 96 ? 4 : 2;

  const int begin, lane = threadIdx.x % kLanes;
  T r[kSlots][kCols + 1] = {};  // row `slot * kLanes + lane`
  T block[kCols + 1][kRows];
  T scales[kCols + 1];

  TW_DEVICE explicit Fit(int cols) : begin(kCols - cols) {}

  static TW_DEVICE T from(T value, int source) {
    return __shfl_sync(kAllLanes, value, source, kLanes);
  }

  // An entry of R, for every lane.
  TW_DEVICE T entry_of_r(int row, int col) const { return from(r[row / kLanes][col], row); }

  // The first block sets each column's scale. If later ones leave its range, the matrix is flagged.
  TW_DEVICE void load(const Matrices<T>& a, const Matrices<T>& b, int first, int rows) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = first + i * kLanes + lane;
#pragma unroll
      for (int c = 0; c < kCols; ++c) block[c][i] = row < rows && c >= begin ? a(row, c) : 0;
      block[kCols][i] = row < rows ? b(row) : 0;
    }
#pragma unroll
    for (int c = 0; c <= kCols; ++c) {
      if (c < begin) continue;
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

  TW_DEVICE void fold() {
#pragma unroll
    for (int j = 0; j < kCols; ++j) {
      if (j < begin) continue;
      const Reflector<T> reflector(entry_of_r(j, j), dot(j, j));
      if (lane == j % kLanes) r[j / kLanes][j] = reflector.beta;
#pragma unroll
      for (int c = j + 1; c <= kCols; ++c) {
        const T weight = reflector.tau * fma(reflector.scale, dot(j, c), entry_of_r(j, c));
        if (lane == j % kLanes) r[j / kLanes][c] -= weight;
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          block[c][i] = fma(block[j][i], -weight * reflector.scale, block[c][i]);
        }
      }
    }
  }

  // The square of the norm of R's inverse, were its columns of length 1. A lane finds its own rows.
  TW_DEVICE T squared_condition() const {
    T total = 0;
#pragma unroll
    for (int top = 0; top < kCols; top += kLanes) {
      T row[kCols] = {}, squares = 0, own_length = 0;
#pragma unroll
      for (int c = top; c < kCols; ++c) {
        if (c < begin) continue;
        T rest = top + lane == c, length = 0;
#pragma unroll
        for (int k = 0; k <= c; ++k) {
          const T entry = entry_of_r(k, c);
          length = fma(entry, entry, length);
          if (k >= top && k < c) rest = fma(-row[k], entry, rest);
          if (k == c) row[c] = rest * estimate_inverse(entry);
        }
        squares = fma(row[c], row[c], squares);
        if (top + lane == c)
          own_length = length > T{0x1p-40} ? length : std::numeric_limits<T>::infinity();
      }
      total = fma(squares, own_length, total);
    }
    return sum_lanes<kLanes>(total);
  }

  // This lane's unknowns.
  TW_DEVICE void substitute(T (&x)[kSlots]) {
#pragma unroll
    for (int c = kCols - 1; c >= 0; --c) {
      if (c < begin) continue;
      const T solved = entry_of_r(c, kCols) / entry_of_r(c, c);
#pragma unroll
      for (int slot = 0; slot <= c / kLanes; ++slot)
        r[slot][kCols] = fma(-solved, r[slot][c], r[slot][kCols]);
      if (lane == c % kLanes) x[c / kLanes] = solved * scales[c];
    }
#pragma unroll
    for (T& unknown : x) unknown /= scales[kCols];
  }
};

template <class T, int kCols>
__global__ void __launch_bounds__(kThreads, kCols * sizeof(T) == 16 ? 6
                                            : kCols <= 16           ? 3
                                                                    : 2)
    small_fit_kernel(const SmallSystems<T> in) {
  constexpr int kLanes = Fit<T, kCols>::kLanes, kBlockRows = kLanes * Fit<T, kCols>::kRows;
  const std::int64_t matrix = (std::int64_t{blockIdx.x} * kThreads + threadIdx.x) / kLanes;
  const bool exists = matrix < in.batch;  // the other lanes still take part in shuffles
  wait_for_previous_kernel();
  bool stands = true;
#pragma unroll 1
  for (int side = 0; side < in.sides; ++side) {
    Fit<T, kCols> fit(in.cols);
#pragma unroll 1
    for (int first = 0; first < in.rows; first += kBlockRows) {
      fit.load(in.a.from(matrix, 0, -fit.begin), in.b.from(matrix, 0, side), first,
               exists ? in.rows : 0);
      fit.fold();
    }
    T x[Fit<T, kCols>::kSlots] = {}, zero_if_finite = 0;
    fit.substitute(x);
#pragma unroll
    for (int slot = 0; slot < fit.kSlots; ++slot) {
      const int unknown = slot * kLanes + fit.lane - fit.begin;
      if (exists && unknown >= 0 && unknown < in.cols) in.x.from(matrix)(unknown, side) = x[slot];
      zero_if_finite += x[slot] * 0;
    }
    stands &= fit.squared_condition() + sum_lanes<kLanes>(zero_if_finite) < in.limit * in.limit;
  }
  if (exists && threadIdx.x % kLanes == 0) in.flags.from(matrix)(0) = !stands;
}

template <class T, int kCols = 4>
void launch_small(const SmallSystems<T>& in, void* stream) {
  if constexpr (kCols < most_small_unknowns(sizeof(T))) {
    if (in.cols > kCols) return launch_small<T, std::min(2 * kCols, kCols + 8)>(in, stream);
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
