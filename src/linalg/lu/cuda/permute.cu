// What follows from the pivots: an order of the rows, a copy in that order, and the determinant.
#include <limits>

#include "device/launch.cuh"
#include "linalg/cuda/lanes.cuh"
#include "linalg/lu/cuda/kernels.hpp"
#include "linalg/lu/determinant.hpp"

namespace tilewright::gpu::lu {
namespace {

constexpr int kPermuteThreads = 256;

// The swaps depend on each other, but each thread can follow one row through all of them.
__global__ void __launch_bounds__(kPermuteThreads)
    order_kernel(Matrices<int> pivots, Matrices<int> order, int n, bool inverse, int ctas) {
  constexpr int kAtOnce = 1024;
  __shared__ int chosen[kAtOnce];
  const int matrix = blockIdx.x / ctas, row = blockIdx.x % ctas * blockDim.x + threadIdx.x;
  const auto step_at = [&](int turn) { return inverse ? turn : n - 1 - turn; };
  wait_for_previous_kernel();

  int place = row;
  bool is_valid = true;
  for (int first = 0; first < n; first += kAtOnce) {
    const int count = min(n - first, kAtOnce);
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const int pivot = pivots.from(matrix)(step_at(first + i));
      is_valid &= pivot >= 1 && pivot <= n;
      chosen[i] = is_valid ? pivot - 1 : 0;
    }
    __syncthreads();
#pragma unroll 8
    for (int i = 0; i < count; ++i) {
      const int step = step_at(first + i), other = chosen[i];
      place = place == step ? other : place == other ? step : place;
    }
    is_valid = __syncthreads_and(is_valid);
  }
  if (row < n) order.from(matrix)(row) = is_valid ? place : -1;
}

constexpr int kTile = 64;

template <class T>
__global__ void __launch_bounds__(kPermuteThreads)
    gather_kernel(Block<T> from, Matrices<T> to, int rows, int cols, int down, int across) {
  constexpr int kLinesAtOnce = kPermuteThreads / kTile, kOwn = kTile / kLinesAtOnce;
  __shared__ T tile[kTile][kTile + 1];
  __shared__ int sources[kTile];
  const int matrix = blockIdx.x / (down * across), index = blockIdx.x % (down * across);
  const int top = index % down * kTile, left = index / down * kTile;
  const int along = threadIdx.x % kTile, line = threadIdx.x / kTile;
  const bool is_identity = from.data == nullptr;
  const bool transposes =
      !is_identity && cols > 1 && llabs(from.cols.stride) < llabs(from.rows.stride);
  from = from.matrix(matrix);
  wait_for_previous_kernel();

  const auto source = static_cast<int>(from.rows.place(min(top + along, rows - 1)));
  T values[kOwn];
  if (transposes) {
    if (line == 0) sources[along] = max(source, 0);
    __syncthreads();
    const T* const column = from.data + min(left + along, cols - 1) * from.cols.stride;
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      values[i] = column[sources[line + i * kLinesAtOnce] * from.rows.stride];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) tile[line + i * kLinesAtOnce][along] = values[i];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const int col = left + line + i * kLinesAtOnce;
    if (col >= cols) break;
    values[i] = source < 0    ? std::numeric_limits<T>::quiet_NaN()
                : transposes  ? tile[along][col - left]
                : is_identity ? T(source == col)
                              : from.data[source * from.rows.stride + col * from.cols.stride];
  }
  T* out = &to.from(matrix)(top + along, left + line);
#pragma unroll
  for (int i = 0; i < kOwn; ++i, out += kLinesAtOnce * to.col_stride) {
    if (top + along < rows && left + line + i * kLinesAtOnce < cols) *out = values[i];
  }
}

// `lanes` is a power of two, and that many share a matrix.
template <class T>
__global__ void __launch_bounds__(kPermuteThreads)
    determinant_kernel(Block<T> lu, Matrices<int> pivots, int n, Matrices<T> value,
                       Matrices<T> sign, std::int64_t batch, int lanes) {
  const std::int64_t matrix = (std::int64_t{blockIdx.x} * kPermuteThreads + threadIdx.x) / lanes;
  const int lane = threadIdx.x % lanes;
  wait_for_previous_kernel();

  Determinant product;
  for (int k = lane; k < n && matrix < batch; k += lanes) {
    const T pivot = lu.matrix(matrix)(k, k);
    product *= Determinant::of(pivots.from(matrix)(k) == k + 1 ? pivot : -pivot);
  }
  for (int bit = 1; bit < lanes; bit *= 2) {
    product *= {__shfl_xor_sync(kAllLanes, product.fraction, bit),
                __shfl_xor_sync(kAllLanes, product.exponent, bit)};
  }
  if (lane == 0 && matrix < batch) product.store(value.from(matrix).data, sign.from(matrix).data);
}

}  // namespace

void order_from_pivots(const Matrices<int>& pivots, const Matrices<int>& order, int n, bool inverse,
                       const Queue& queue) {
  const int threads = std::min(round_up(n, 32), kPermuteThreads / 2), ctas = ceil_div(n, threads);
  launch<order_kernel>({static_cast<unsigned>(queue.batch * ctas), static_cast<unsigned>(threads)},
                       queue.stream, pivots, order, n, inverse, ctas);
}

template <class T>
void gather_rows(const Block<T>& from, const Matrices<T>& to, int rows, int cols,
                 const Queue& queue) {
  const int down = ceil_div(rows, kTile), across = ceil_div(cols, kTile);
  launch<gather_kernel<T>>({static_cast<unsigned>(queue.batch * down * across), kPermuteThreads},
                           queue.stream, from, to, rows, cols, down, across);
}

template <class T>
void multiply_pivots(const Block<T>& lu, const Matrices<int>& pivots, int n,
                     const Matrices<T>& value, const Matrices<T>& sign, const Queue& queue) {
  const int lanes = std::min<int>(std::bit_ceil(ceil_div<unsigned>(n, 4)), 32);
  launch<determinant_kernel<T>>(
      {static_cast<unsigned>(ceil_div(queue.batch * lanes, kPermuteThreads)), kPermuteThreads},
      queue.stream, lu, pivots, n, value, sign, queue.batch, lanes);
}

#define TW_INSTANTIATE(T)                                                                       \
  template void gather_rows(const Block<T>&, const Matrices<T>&, int, int, const Queue&);       \
  template void multiply_pivots(const Block<T>&, const Matrices<int>&, int, const Matrices<T>&, \
                                const Matrices<T>&, const Queue&);
TW_INSTANTIATE(float)
TW_INSTANTIATE(double)
#undef TW_INSTANTIATE

}  // namespace tilewright::gpu::lu
