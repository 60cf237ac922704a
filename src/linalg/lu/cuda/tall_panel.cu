// A panel that no registers hold. Launch k takes column k - 1 out of the rows, a warp to a row, and
// leaves each CTA's best row in column k for the next launch to choose from.
#include "device/launch.cuh"
#include "linalg/lu/cuda/kernels.hpp"
#include "linalg/lu/cuda/pivot.cuh"

namespace tilewright::gpu::lu {
namespace {

constexpr int kTallThreads = 256, kWarps = kTallThreads / 32;
constexpr int kRowsAtOnce = 8;  // in a warp

struct Candidate {
  std::uint64_t magnitude = 0;
  std::uint32_t position = ~0U;
  int row = 0;
};

static_assert(2 * kTallThreads * sizeof(Candidate) == kTallPanelBytes);

TW_DEVICE Candidate best_in_warp(const Candidate& own) {
  const std::uint32_t position = tag_of_largest(own.magnitude, own.position);
  const int lane = __ffs(__ballot_sync(kAllLanes, own.position == position)) - 1;
  return {__shfl_sync(kAllLanes, own.magnitude, lane), position,
          __shfl_sync(kAllLanes, own.row, lane)};
}

TW_DEVICE Candidate best_in_cta(const Candidate& own, Candidate* of_warps) {
  const Candidate best = best_in_warp(own);
  if (lane_index() == 0) of_warps[threadIdx.x / 32] = best;
  __syncthreads();
  return best_in_warp(of_warps[lane_index() % kWarps]);
}

template <class T>
__global__ void __launch_bounds__(kTallThreads)
    tall_panel_kernel(const Panel<T> in, Candidate* candidates, int ctas, int k) {
  __shared__ std::uint64_t room[2][kWarps * sizeof(Candidate) / 8];
  const int matrix = blockIdx.x / ctas, cta = blockIdx.x % ctas, lane = lane_index();
  const Matrices<T> panel = in.matrix.from(matrix, 0, in.first);
  int* const order = &in.pivoting.order.from(matrix)(in.first);
  const auto offers = [&](int step) { return candidates + (2 * matrix + step % 2) * kTallThreads; };
  const bool is_new = in.first == 0 && k == 0;
  wait_for_previous_kernel();

  Candidate chosen;
  T above = 0;
  if (k > 0) {
    chosen = best_in_cta(threadIdx.x < ctas ? offers(k - 1)[threadIdx.x] : Candidate{},
                         reinterpret_cast<Candidate*>(room[0]));
    if (lane < in.width) above = panel(chosen.row, lane);
  }
  const T pivot = __shfl_sync(kAllLanes, above, max(k - 1, 0));
  const Divisor<T> divisor = divisor_for(pivot);
  if (cta == 0 && threadIdx.x == 0) {
    int& code = in.pivoting.info.from(matrix)(0);
    if (is_new) code = 0;
    if (k > 0) in.pivoting.pivots.from(matrix)(in.first + k - 1) = in.first + chosen.position + 1;
    if (k > 0 && pivot == 0 && code == 0) code = in.first + k;
  }

  Candidate best;  // lane k's counts
  for (int top = k + (cta * kWarps + warp_index()) * kRowsAtOnce; top < in.height();
       top += ctas * kWarps * kRowsAtOnce) {
    // Only the lane that has the pivot's position touches either entry of the swap.
    const int position = top + lane;
    int source = -1;
    if (lane < kRowsAtOnce && position < in.height()) {
      source = is_new ? position : order[position == chosen.position ? k - 1 : position];
      if (position == chosen.position) order[k - 1] = chosen.row;
      if (position == chosen.position || is_new) order[position] = source;
    }
    int rows[kRowsAtOnce];
    T values[kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      rows[i] = __shfl_sync(kAllLanes, source, i);
      values[i] = rows[i] >= 0 && lane >= k - 1 && lane < in.width ? panel(rows[i], lane) : 0;
    }
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      if (rows[i] < 0) break;
      if (k > 0) {
        const T multiplier = divisor.divide(__shfl_sync(kAllLanes, values[i], k - 1));
        values[i] = lane == k - 1 ? multiplier : fma(-multiplier, above, values[i]);
        if (lane >= k - 1 && lane < in.width) panel(rows[i], lane) = values[i];
      }
      const std::uint64_t magnitude = magnitude_of(values[i]);
      if (magnitude > best.magnitude || best.position == ~0U) {
        best = {magnitude, static_cast<std::uint32_t>(top + i), rows[i]};
      }
    }
  }
  if (k == in.width) return;
  best = best_in_cta(lane == k ? best : Candidate{}, reinterpret_cast<Candidate*>(room[1]));
  if (threadIdx.x == 0) offers(k)[cta] = best;
}

}  // namespace

template <class T>
void factor_tall_panel(const Panel<T>& panel, void* scratch, const Queue& queue) {
  const int ctas = std::min(ceil_div(panel.height(), kWarps * kRowsAtOnce), kTallThreads);
  for (int k = 0; k <= panel.width; ++k) {
    launch<tall_panel_kernel<T>>({static_cast<unsigned>(queue.batch * ctas), kTallThreads},
                                 queue.stream, panel, static_cast<Candidate*>(scratch), ctas, k);
  }
}

template void factor_tall_panel(const Panel<float>&, void*, const Queue&);
template void factor_tall_panel(const Panel<double>&, void*, const Queue&);

}  // namespace tilewright::gpu::lu
