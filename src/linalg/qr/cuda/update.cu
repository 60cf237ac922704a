// Applies a run of panels to a matrix: C -= V (T (V.T C)) for each in turn.
//
// This is the compact WY form of Schreiber and Van Loan (1989).
// Some warps keep a tile of 32 columns in their registers throughout, so C is read and written
// once however many panels there are. Strips are dealt to the warps in turn, which keeps them
// equally busy as the panels get shorter. Each warp fetches its own strips of V; only V.T C is
// shared, through shared memory, then the cluster's, or failing that a launch for each panel.
#include <cooperative_groups.h>

#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/qr/cuda/products.cuh"

namespace tilewright::householder {
namespace {

namespace ptx = gpu::ptx;

// Starts to copy a quad to shared memory, or zeros if it does not exist.
template <class T>
TW_DEVICE void fetch_quad(std::uint32_t to, const T* from, bool exists = true) {
#pragma unroll
  for (int byte = 0; byte < sizeof(Quad<T>); byte += 16) {
    ptx::copy_async(to + byte, from + byte / sizeof(T), exists ? 16 : 0);
  }
}

template <class T>
TW_DEVICE void fetch_element(std::uint32_t to, const T* from, bool exists) {
  ptx::copy_small_async<sizeof(T)>(to, from, exists ? int{sizeof(T)} : 0);
}

// One warp's strips of the reflectors, on their way through shared memory. A lane copies four rows
// of every eighth column.
template <class T>
struct Reflectors {
  static constexpr int kColumnBytes = kStripRows * sizeof(T);

  Window<T> v;
  Strip<T>* strips;
  int first_row, row_step;  // of the strips

  TW_DEVICE int strips_above(int row) const { return ceil_div(max(row - first_row, 0), row_step); }

  // Calls `vacate(s)` for each strip, and then starts to fill it from `panel` if it is in `range`.
  template <int kStrips, class Vacate>
  TW_DEVICE void fetch(int panel, StripRange range, Vacate vacate) const {
    const int row = first_row + patch_row(), col = panel * kWidth + lane_index() / 4;
    const T* const from = &v.matrix(row, col);
    const std::uint32_t to = ptx::shared_address(&strips[0](patch_row(), lane_index() / 4));
    const bool plain = v.has_quads() && (panel + 1) * kWidth <= v.cols;
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      vacate(s);
      __syncwarp();
      if (!plain || !range.has(s)) continue;
#pragma unroll
      for (int j = 0; j < kWidth; j += 8) {
        fetch_quad(to + s * sizeof(Strip<T>) + j * kColumnBytes,
                   from + s * row_step + j * v.matrix.col_stride, row + s * row_step < v.rows);
      }
    }
    if (plain) return;
#pragma unroll 1
    for (int s = range.begin; s < range.end; ++s) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int r = s * row_step + i % 4, j = i / 4 * 8;
        fetch_element(to + s * sizeof(Strip<T>) + j * kColumnBytes + i % 4 * sizeof(T),
                      from + r * v.matrix.row_stride + j * v.matrix.col_stride,
                      row + r < v.rows && col + j < v.cols);
      }
    }
  }

  // Once they have arrived: where the panel's top square holds R, V has ones and zeros.
  TW_DEVICE void mask(int panel, StripRange range) const {
#pragma unroll 1
    for (int strip = range.begin; strip < range.end; ++strip) {
      const int row = first_row + strip * row_step + patch_row() - panel * kWidth;
      if (row >= kWidth) break;
#pragma unroll
      for (int j = 0; j < kWidth; j += 8) {
        const int col = j + lane_index() / 4;
        Quad<T> entries = quad_at(strips[strip](patch_row(), col));
#pragma unroll
        for (int r = 0; r < 4; ++r) entries[r] = row + r > col ? entries[r] : T(row + r == col);
        quad_at(strips[strip](patch_row(), col)) = entries;
      }
    }
    __syncwarp();
  }
};

// to(index) = the sum of term(i, index) over i < count, for every quad of a square.
template <class T, class To, class Term>
TW_DEVICE void add_squares(To to, int count, Term term) {
  for (int index = threadIdx.x; index < Square<T>::kQuads; index += blockDim.x) {
    Quad<T> sum{};
#pragma unroll 4
    for (int i = 0; i < count; ++i) sum += Quad<T>(term(i, index));
    to(index) = sum;
  }
}

// Only a device with clusters is given a clustered split.
TW_DEVICE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  cooperative_groups::cluster_group::sync();
#endif
}

template <class T>
TW_DEVICE T& in_cta(T& own, [[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 900
  return *cooperative_groups::cluster_group::map_shared_rank(&own, rank);
#else
  return own;
#endif
}

template <class T, class Arithmetic>
__global__ void __launch_bounds__(kMostUpdateWarps * 32, 1)
    update_kernel(const Update<T> update, const RowSplit split, const UpdateLaunch<T> launch) {
  constexpr int kStrips = update_strips(sizeof(T));
  auto* const shared = ptx::dynamic_shared<std::byte, 16>();
  const int warp = warp_index();
  auto* const squares = reinterpret_cast<Square<T>*>(shared);
  Square<T>&triangle = squares[0], &weights = squares[1];
  Square<T>* const partials = squares + 2;            // one for each warp
  Square<T>* const offered = partials + split.warps;  // to the cluster; two take turns
  auto* const strips = reinterpret_cast<Strip<T>*>(offered + (split.clustered() ? 2 : 0));

  // The last tiles of Q have the most panels, so they go first.
  const unsigned tiles = ceil_div(update.cols, kWidth), tile = blockIdx.x / launch.ranks;
  const int rank = launch.first_rank + blockIdx.x % launch.ranks, matrix = tile / tiles;
  const int first_col = (tiles - 1 - tile % tiles) * kWidth;
  const Reflectors<T> reflectors{{update.v.from(matrix), update.rows, update.reflectors},
                                 strips + warp * split.strips,
                                 (rank * split.warps + warp) * kStripRows,
                                 split.ctas * split.warps * kStripRows};
  const int row = reflectors.first_row + patch_row(), col = first_col + patch_col();

  // Step i takes the i-th panel to be applied. Panels to the right of a tile of the identity
  // leave it as it is.
  const int panels = ceil_div(update.reflectors, kWidth);
  const bool from_identity = update.source.data == nullptr;
  const int start =
      from_identity ? max(panels - 1 - (update.identity_col + first_col) / kWidth, 0) : 0;
  if (split.multi_launch && launch.step < start) {  // its term is still added up, though never used
    gpu::wait_for_previous_kernel();
    for (int index = threadIdx.x; index < Square<T>::kQuads; index += blockDim.x) {
      quad_at(launch.sent[std::int64_t{blockIdx.x} * kSquare + 4 * index]) = {};
    }
    return;
  }
  const int begin = split.multi_launch ? max(launch.step - 1, start) : start;
  const int end = split.multi_launch ? min(launch.step + 1, panels) : panels;
  const int strip_count = reflectors.strips_above(update.rows);
  const auto panel_of = [&](int step) { return update.transpose ? step : panels - 1 - step; };
  const auto range_of = [&](int step) {
    return StripRange{reflectors.strips_above(panel_of(step) * kWidth),
                      step < end ? strip_count : 0};
  };

  gpu::wait_for_previous_kernel();
  StripRange range = range_of(begin);
  reflectors.template fetch<kStrips>(panel_of(begin), range, [](int) {});

  Patch<T> c[kStrips];
  if (from_identity && begin == start) {
    const int diagonal = update.identity_col + col - row;
#pragma unroll
    for (int i = 0; i < kStrips * 16; ++i) {
      c[i / 16][i / 4 % 4][i % 4] = i % 4 == i / 4 % 4 && i / 16 * reflectors.row_step == diagonal;
    }
  } else {
    const Matrices<T> source = begin == start ? update.source : update.c;
    Window<T>{source.from(matrix), update.rows, update.cols}.load(c, row, reflectors.row_step, col);
  }

  for (int step = begin; step < end; ++step) {
    const int panel = panel_of(step);
    ptx::commit_copies();
    const T* const t = update.t.from(matrix, panel * kWidth).data;
    for (int index = threadIdx.x; index < Square<T>::kQuads; index += blockDim.x) {
      fetch_quad(ptx::shared_address(&triangle.quad(index)), t + 4 * index);
    }
    ptx::commit_copies();
    ptx::wait_copies<1>(1);
    reflectors.mask(panel, range);

    const auto total = [&](int index) -> Quad<T>& { return partials[0].quad(index); };
    if (split.multi_launch && step < launch.step) {
      T* const received = launch.received + std::int64_t{tile} * split.terms() * kSquare;
      add_squares<T>(total, split.terms(),
                     [&](int i, int index) { return quad_at(received[i * kSquare + 4 * index]); });
    } else {
      Arithmetic::project(partials[warp], reflectors.strips, c, range);
      __syncthreads();
      Square<T>& own = split.clustered() ? offered[step % 2] : partials[0];
      add_squares<T>(
          [&](int index) -> Quad<T>& {
            if (!split.multi_launch) return own.quad(index);
            return quad_at(launch.sent[std::int64_t{blockIdx.x} * kSquare + 4 * index]);
          },
          split.warps, [&](int i, int index) { return partials[i].quad(index); });
      if (split.clustered()) {
        sync_cluster();
        add_squares<T>(total, split.ctas,
                       [&](int i, int index) { return in_cta(own, i).quad(index); });
      }
    }
    ptx::wait_copies<0>(0);
    if (split.multi_launch && step == launch.step) break;
    __syncthreads();
    multiply_triangle(weights, triangle, update.transpose, partials[0]);
    __syncthreads();

    // As each strip of V is used up, the next panel's takes its place.
    const Arithmetic arithmetic(weights);
    const StripRange next = range_of(step + 1);
    reflectors.template fetch<kStrips>(panel_of(step + 1), next, [&](int s) {
      if (range.has(s)) arithmetic.subtract(c[s], reflectors.strips[s]);
    });
    range = next;
  }

  if (split.clustered()) sync_cluster();  // others may still be reading what this CTA offered
  if (!split.multi_launch || launch.step > start || panels == 0) {
    Window<T>{update.c.from(matrix), update.rows, update.cols}.store(c, row, reflectors.row_step,
                                                                     col);
  }
}

}  // namespace

template <class T>
void Kernels<T>::update(const Update<T>& update, const RowSplit& split, Products products,
                        const UpdateLaunch<T>& launch, void* stream) {
  const gpu::LaunchShape shape{
      static_cast<unsigned>(update.batch * ceil_div(update.cols, kWidth) * launch.ranks),
      32U * split.warps, split.shared_bytes(sizeof(T)), split.clustered() ? split.ctas : 1U};
  if constexpr (std::is_same_v<T, float>) {
    if (products == Products::Tf32x3) {
      return gpu::launch<update_kernel<T, MmaProducts<Products::Tf32x3>>>(shape, stream, update,
                                                                          split, launch);
    }
    if (products == Products::Tf32) {
      return gpu::launch<update_kernel<T, MmaProducts<Products::Tf32>>>(shape, stream, update,
                                                                        split, launch);
    }
  } else if (products == Products::Fp64) {
    return gpu::launch<update_kernel<T, Fp64MmaProducts>>(shape, stream, update, split, launch);
  }
  gpu::launch<update_kernel<T, FmaProducts<T>>>(shape, stream, update, split, launch);
}

template void Kernels<float>::update(const Update<float>&, const RowSplit&, Products,
                                     const UpdateLaunch<float>&, void*);
template void Kernels<double>::update(const Update<double>&, const RowSplit&, Products,
                                      const UpdateLaunch<double>&, void*);

}  // namespace tilewright::householder
