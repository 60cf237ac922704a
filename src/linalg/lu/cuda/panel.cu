// A panel of the blocked factorisation, in the registers of a CTA, a cluster or a grid.
#include "device/ptx/cp_async.cuh"
#include "linalg/lu/cuda/elimination.cuh"
#include "linalg/lu/cuda/kernels.hpp"
#include "linalg/qr/cuda/clusters.cuh"

namespace tilewright::gpu::lu {
namespace {

template <class T>
constexpr int kMostRowsInThread = 16 / sizeof(T);

// A warp moves its rows through shared memory, with a lane for each column.
template <class T, int kRows, Span kSpan>
__global__ void __launch_bounds__(32 * kMostWarps)
    lu_panel_kernel(const Panel<T> in, int ctas, Mailbox<T>* mailboxes) {
  using Steps = Elimination<T, kRows, kSpan>;
  __shared__ typename Steps::Shared shared;
  const int matrix = blockIdx.x / ctas, rank = blockIdx.x % ctas, lane = lane_index();
  const int top = (rank * blockDim.x + warp_index() * 32) * kRows;
  T* const entries = ptx::dynamic_shared<T>() + warp_index() * 32 * kRows * Steps::kPitch;
  T* const column = &in.matrix.from(matrix)(0, in.first + lane);
  const auto pitch = static_cast<std::uint32_t>(in.matrix.row_stride);
  int* const order = &in.pivoting.order.from(matrix)(in.first);
  if constexpr (kSpan == Span::Cluster) {
    if (threadIdx.x < 2) ptx::Barrier{ptx::shared_address(&shared.arrived[threadIdx.x])}.init(1);
    householder::share_barriers(ctas);
  }
  wait_for_previous_kernel();

  int sources[kRows];
#pragma unroll
  for (int slot = 0; slot < kRows; ++slot) {
    const int row = top + 32 * slot + lane;
    sources[slot] = row >= in.height() ? -1 : in.first == 0 ? row : order[row];
  }
  const auto for_each_entry = [&](const auto& visit) {
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
#pragma unroll 8
      for (int i = 0; i < 32; ++i) {
        const int source = __shfl_sync(kAllLanes, sources[slot], i);
        visit(entries[(32 * slot + i) * Steps::kPitch + lane],
              column + std::uint64_t{pitch} * static_cast<std::uint32_t>(max(source, 0)),
              source >= 0 && lane < in.width);
      }
    }
  };
  for_each_entry([&](T& entry, const T* place, bool exists) {
    ptx::copy_small_async<sizeof(T)>(ptx::shared_address(&entry), shifted(place, in.source_shift),
                                     exists ? sizeof(T) : 0);
  });
  ptx::commit_copies();
  ptx::wait_copies<0>(0);
  __syncwarp();

  Steps steps(shared, entries + lane * Steps::kPitch, top + lane, in.height(), ctas, rank,
              mailboxes + matrix * ctas);
  const int info = steps.run(in.width);
  __syncwarp();

  for_each_entry([](T entry, T* place, bool exists) {
    if (exists) *place = entry;
  });
#pragma unroll
  for (int slot = 0; slot < kRows; ++slot) {
    if (sources[slot] >= 0) order[steps.position(slot)] = sources[slot];
  }
  if (top > 0) return;
  if (lane < in.width)
    in.pivoting.pivots.from(matrix)(in.first + lane) = in.first + steps.pivot() + 1;
  if (lane > 0) return;
  int& code = in.pivoting.info.from(matrix)(0);
  if (in.first == 0 || (info != 0 && code == 0)) code = info == 0 ? 0 : in.first + info;
}

template <class T>
int most_rows_in_cta(const Target& target) {
  constexpr int kRowsInWarp = 32 * kMostRowsInThread<T>;
  const std::int64_t room = target.shared_mem_per_block - sizeof(Exchange<T, true>);
  const std::int64_t warps = room / (kRowsInWarp * (kPanelWidth + 1) * sizeof(T));
  return std::min<int>(warps, kMostWarps) * kRowsInWarp;
}

template <class T, int kRows, Span kSpan>
void launch_panel(const Panel<T>& panel, int ctas, const Queue& queue,
                  Mailbox<T>* mailboxes = nullptr) {
  const unsigned threads = round_up(ceil_div(panel.height(), ctas * kRows), 32);
  householder::launch_clusters<lu_panel_kernel<T, kRows, kSpan>>(
      {static_cast<unsigned>(queue.batch * ctas), threads,
       threads * kRows * (kPanelWidth + 1) * sizeof(T), kSpan == Span::Cluster ? ctas : 1U,
       kSpan == Span::Grid},
      queue.stream, panel, ctas, mailboxes);
}

}  // namespace

template <class T>
int tallest_panel(const Target& target) {
  return most_rows_in_cta<T>(target) * target.largest_cluster(kLargestCluster);
}

template <class T>
void factor_panel(const Panel<T>& panel, const Target& target, const Queue& queue) {
  constexpr int kMost = kMostRowsInThread<T>, kLeastWorthACta = 64 * kMost;
  const int height = panel.height();
  int ctas = ceil_div(height, most_rows_in_cta<T>(target));
  // Once a step has to cross the cluster, more CTAs only shorten it.
  const int spread =
      std::min(ceil_div(height, kLeastWorthACta), target.largest_cluster(kLargestCluster));
  for (int more = ctas + 1; ctas > 1 && more <= spread; ++more) {
    if (queue.batch <= target.clusters_at_once(more)) ctas = more;
  }
  const auto launch_with = [&]<int kRows> {
    ctas == 1 ? launch_panel<T, kRows, Span::Cta>(panel, ctas, queue)
              : launch_panel<T, kRows, Span::Cluster>(panel, ctas, queue);
  };
  if (ceil_div(height, ctas) <= 32 * kMostWarps * kMost / 2)
    return launch_with.template operator()<kMost / 2>();
  launch_with.template operator()<kMost>();
}

template <class T>
int tallest_grid_panel(const Target& target) {
  return most_rows_in_cta<T>(target) * std::min(target.sm_count, kMostGridCtas);
}

template <class T>
void factor_grid_panel(const Panel<T>& panel, void* scratch, const Target& target,
                       const Queue& queue) {
  const int ctas = ceil_div(panel.height(), most_rows_in_cta<T>(target));
  const std::int64_t at_once = std::min(target.sm_count, kMostGridCtas) / ctas;
  for (std::int64_t first = 0; first < queue.batch; first += at_once) {
    Panel<T> part = panel;
    part.matrix = panel.matrix.from(first);
    for (auto* of : {&part.pivoting.pivots, &part.pivoting.order, &part.pivoting.info})
      *of = of->from(first);
    Queue wave = queue;
    wave.batch = std::min(at_once, queue.batch - first);
    runtime::check(cudaMemsetAsync(scratch, 0, wave.batch * ctas * sizeof(Mailbox<T>),
                                   static_cast<cudaStream_t>(queue.stream)),
                   "clearing scratch memory");
    launch_panel<T, kMostRowsInThread<T>, Span::Grid>(part, ctas, wave,
                                                      static_cast<Mailbox<T>*>(scratch));
  }
}

#define TW_INSTANTIATE(T)                                                   \
  template int tallest_panel<T>(const Target&);                             \
  template int tallest_grid_panel<T>(const Target&);                        \
  template void factor_panel(const Panel<T>&, const Target&, const Queue&); \
  template void factor_grid_panel(const Panel<T>&, void*, const Target&, const Queue&);
TW_INSTANTIATE(float)
TW_INSTANTIATE(double)
#undef TW_INSTANTIATE

}  // namespace tilewright::gpu::lu
