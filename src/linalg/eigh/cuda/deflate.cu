// Deflation: the eigenpairs of a merge that need no secular equation. A CTA takes each merge.
//
// A row whose z is negligible keeps its eigenpair. Rows whose eigenvalues are too close to tell
// apart share one pole, and the rotations that gather their z into it leave eigenvectors that have
// a closed form. So no rotation is applied here: each row only notes its part in them.
#include <algorithm>
#include <limits>

#include "device/launch.cuh"
#include "linalg/eigh/cuda/merge.cuh"

namespace tilewright::spectral {
namespace {

constexpr int kMostThreads = 256;

// How many of the ascending `values` come before `value`.
template <class T>
TW_DEVICE int count_before(const T* values, int count, T value, bool ties_too) {
  int low = 0;
  while (count > 0) {
    const int half = count / 2;
    const bool is_before = ties_too ? values[low + half] <= value : values[low + half] < value;
    low += is_before ? half + 1 : 0;
    count = is_before ? count - half - 1 : half;
  }
  return low;
}

// By one thread, over `entries`, which hold each eigenvalue and its z in ascending order. It is in
// float64 so that the squares neither drift nor underflow. `order` becomes each pole's first row.
template <class T>
TW_DEVICE int gather_poles(const Merge<T>& merge, double rho, double tolerance) {
  int poles = 0;
  double pole = 0, weight = 0;
  Term<T> next = merge.entries[0];
  int next_row = merge.order[0];
  for (int place = 0; place < merge.size; ++place) {
    const int row = next_row;
    const T z = next.weight;
    const double value = next.pole, square = static_cast<double>(z) * z;
    if (place + 1 < merge.size) next = merge.entries[place + 1], next_row = merge.order[place + 1];

    MergedRow<T> merged{z, 0, static_cast<T>(value), -1, place, 0};
    if (rho * rho * square > tolerance * tolerance) {
      // A rotation would leave gap * cosine * sine off the diagonal.
      const double gap = value - pole, joined = weight + square;
      if (poles > 0 && gap * gap * weight * square <= tolerance * tolerance * joined * joined) {
        const double moved = gap * (weight / joined);
        merged.before = sqrt(static_cast<T>(weight));
        merged.value = static_cast<T>(pole + moved);
        pole = value - moved, weight = joined;
      } else {
        merge.order[poles++] = row;
        pole = value, weight = square;
      }
      merged.pole = poles - 1;
      merge.terms[poles - 1] = {static_cast<T>(pole), static_cast<T>(rho * weight)};
    }
    merge.rows[row] = merged;
  }
  return poles;
}

template <class T>
__global__ void __launch_bounds__(kMostThreads) deflate_kernel(const Level<T> level) {
  const unsigned merges = level.merges();
  const Merge<T> merge(level, blockIdx.x / merges, blockIdx.x % merges * 2 * level.half);
  const int upper = min(level.half, merge.size), lower = merge.size - upper;
  const Matrices<T> vectors = level.vectors.from(merge.matrix, merge.first);
  const T* const values = merge.values;
  gpu::wait_for_previous_kernel();

  const T coupling =
      lower > 0 ? level.matrix.off[merge.matrix * level.matrix.n + merge.first + upper] : 0;
  T largest = fmax(fabs(coupling), fmax(fabs(values[0]), fabs(values[upper - 1])));
  if (lower > 0) largest = fmax(largest, fmax(fabs(values[upper]), fabs(values[merge.size - 1])));
  const PowerOfTwo<T> scale(largest, 0);

  for (int row = threadIdx.x; row < merge.size; row += blockDim.x) {
    const bool is_upper = row < upper;
    const int place = is_upper ? row + count_before(values + upper, lower, values[row], false)
                               : row - upper + count_before(values, upper, values[row], true);
    const T z =
        is_upper ? vectors(upper - 1, row) : copysign(T{1}, coupling) * vectors(upper, row - upper);
    merge.entries[place] = {values[row] * scale.forward, z};
    merge.order[place] = row;
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  const T rho = fabs(coupling) * scale.forward;
  merge.summary = {rho, scale.back, gather_poles(merge, rho, std::numeric_limits<T>::epsilon())};
}

}  // namespace

template <class T>
void Kernels<T>::deflate(const Level<T>& level, void* stream) {
  const auto ctas = static_cast<unsigned>(level.matrix.batch * level.merges());
  const unsigned threads = std::min(round_up(level.half / 2, 32), kMostThreads);
  gpu::launch<deflate_kernel<T>>({ctas, threads}, stream, level);
}

template void Kernels<float>::deflate(const Level<float>&, void*);
template void Kernels<double>::deflate(const Level<double>&, void*);

}  // namespace tilewright::spectral
