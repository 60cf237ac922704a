// A whole matrix in the registers of one CTA.
#include <cstdlib>
#include <utility>

#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "linalg/lu/cuda/elimination.cuh"
#include "linalg/lu/cuda/kernels.hpp"

namespace tilewright::gpu::lu {
namespace {

// A thread has 512 bytes of the matrix.
template <class T>
constexpr int kWidest = 512 / sizeof(T);

template <class T, int kWidth, int kRows>
__global__ void __launch_bounds__(32 * kMostWarps)
    resident_lu_kernel(Matrices<T> a, Matrices<T> lu, int rows, int cols, const Pivoting pivoting) {
  using Steps = Elimination<T, kWidth, kRows>;
  __shared__ typename Steps::Shared shared;
  const int lane = lane_index(), top = warp_index() * 32 * kRows;
  T* const entries = ptx::dynamic_shared<T>();
  int* const order = reinterpret_cast<int*>(entries + blockDim.x * kRows * Steps::kPitch);
  a = a.from(blockIdx.x);
  lu = lu.from(blockIdx.x);
  wait_for_previous_kernel();

  // Each warp loads its own rows, with lanes along the shorter stride.
  const auto load = [&](int row, int col) {
    ptx::copy_small_async<sizeof(T)>(ptx::shared_address(entries + row * Steps::kPitch + col),
                                     &a(row, col), row < rows && col < cols ? sizeof(T) : 0);
  };
  if (llabs(a.col_stride) < llabs(a.row_stride)) {
#pragma unroll 2
    for (int row = top; row < top + 32 * kRows; ++row) {
#pragma unroll
      for (int col = 0; col < kWidth; col += 32) load(row, col + lane);
    }
  } else {
#pragma unroll 4
    for (int col = 0; col < kWidth; ++col) {
#pragma unroll
      for (int slot = 0; slot < kRows; ++slot) load(top + 32 * slot + lane, col);
    }
  }
  ptx::commit_copies();
  ptx::wait_copies<0>(0);
  __syncwarp();

  Steps steps(shared, entries + (top + lane) * Steps::kPitch, top + lane, rows);
  const int info = steps.run(cols);
#pragma unroll
  for (int slot = 0; slot < kRows; ++slot) {
    const int position = steps.position(slot);
    if (position < 0) continue;
    order[position] = top + 32 * slot + lane;
    if (position < cols) pivoting.pivots.from(blockIdx.x)(position) = steps.pivot(slot) + 1;
  }
  __syncthreads();

  for (int row = threadIdx.x; row < rows; row += blockDim.x) {
    const T* const from = entries + order[row] * Steps::kPitch;
    T* to = &lu(row, 0);
#pragma unroll 8
    for (int col = 0; col < cols; ++col, to += lu.col_stride) *to = from[col];
    if (pivoting.order.data != nullptr) pivoting.order.from(blockIdx.x)(row) = order[row];
  }
  if (threadIdx.x == 0) pivoting.info.from(blockIdx.x)(0) = info;
}

template <class T, int kWidth>
struct Layout {
  static constexpr int kRows = kWidest<T> / kWidth;

  static unsigned threads(int rows) { return round_up(ceil_div(rows, kRows), 32); }
  static std::size_t bytes(int rows) {
    return std::size_t{threads(rows)} * kRows * ((kWidth + 1) * sizeof(T) + sizeof(int));
  }
  static constexpr auto kKernel = resident_lu_kernel<T, kWidth, kRows>;
  static constexpr std::size_t kFixedBytes = sizeof(Exchange<T, kWidth, false>);
};

template <class T, class Body>
auto with_layout(int cols, const Body& body) {
  return cols <= 64 ? body(Layout<T, 64>{}) : body(Layout<T, kWidest<T>>{});
}

}  // namespace

template <class T>
bool is_resident(int rows, int cols, const Target& target) {
  return cols <= rows && cols <= triangular::tuning("RESIDENT", kWidest<T>) &&
         with_layout<T>(cols, [&](auto layout) {
           return layout.threads(rows) <= 32 * kMostWarps &&
                  std::cmp_less_equal(layout.bytes(rows) + layout.kFixedBytes,
                                      target.shared_mem_per_block);
         });
}

template <class T>
void factor_resident(const Matrices<T>& a, const Matrices<T>& lu, int rows, int cols,
                     const Pivoting& pivoting, const Queue& queue) {
  with_layout<T>(cols, [&]<class Chosen>(Chosen) {
    launch<Chosen::kKernel>(
        {static_cast<unsigned>(queue.batch), Chosen::threads(rows), Chosen::bytes(rows)},
        queue.stream, a, lu, rows, cols, pivoting);
  });
}

#define TW_INSTANTIATE(T)                                                                          \
  template bool is_resident<T>(int, int, const Target&);                                           \
  template void factor_resident(const Matrices<T>&, const Matrices<T>&, int, int, const Pivoting&, \
                                const Queue&);
TW_INSTANTIATE(float)
TW_INSTANTIATE(double)
#undef TW_INSTANTIATE

}  // namespace tilewright::gpu::lu
