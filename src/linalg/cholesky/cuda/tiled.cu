// Left-looking Cholesky in tiles, as one dataflow launch for the whole batch.
//
// A CTA computes one tile: it subtracts L[i, k] L[j, k].T from A[i, j] as those tiles appear, and
// then factors it or substitutes into it. CTAs take their tiles by ticket, in an order in which a
// tile needs only earlier ones. So whatever a CTA waits for is already running, however few run at
// once, and later columns get ahead while a diagonal tile is factored.
//
// The matrix is first equilibrated by powers of two, which changes no rounding.
#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/flag.cuh"
#include "linalg/cholesky/cuda/products.cuh"

namespace tilewright::gpu::cholesky {
namespace {

constexpr int kStages = 3;

// A long sum would round its small terms away, so it starts afresh after this many tile columns.
constexpr int kStretch = 16;

template <class T>
union Shared {
  alignas(16) std::byte slices[kStages][2][kSliceBytes];
  struct {
    Tile<T> own, diagonal;
    T roots[kTile];
  } tiles;
};

// Puts each diagonal entry in [2^28, 2^30), and clears the counters.
template <class T>
__global__ void __launch_bounds__(kTileThreads)
    prepare_cholesky_kernel(const Batch<T> in, const Workspace<T> workspace) {
  const std::int64_t index = std::int64_t{blockIdx.x} * kTileThreads + threadIdx.x;
  const std::int64_t matrix = index / (workspace.side * kTile);
  const int row = static_cast<int>(index % (workspace.side * kTile));
  wait_for_previous_kernel();
  if (matrix >= in.count) return;
  const T entry = row < in.n ? in.a.from(matrix)(row, row) : 0;
  workspace.scales[index] = is_valid_pivot(entry) ? ldexp(T{1}, 14 - (ilogb(entry) >> 1)) : 1;
  if (row % kTile == 0) *workspace.progress_of(matrix, row / kTile) = 0;
  if (row == 0) in.info.from(matrix)(0) = 0;
  if (index == 0) *workspace.ticket = 0;
}

struct Task {
  int matrix, row, col;

  TW_DEVICE bool is_diagonal() const { return row == col; }
};

// Column by column, for the whole batch. A column starts with its diagonal tiles.
TW_DEVICE Task task_of(int ticket, int count, int side) {
  const auto tiles_before = [&](int col) { return (col * side - col * (col - 1) / 2) * count; };
  int col = 0;
  for (int step = 1 << (31 - __clz(side)); step > 0; step /= 2) {
    if (col + step < side && tiles_before(col + step) <= ticket) col += step;
  }
  ticket -= tiles_before(col);
  if (ticket < count) return {ticket, col, col};
  const int below = side - 1 - col;
  return {(ticket - count) / below, col + 1 + (ticket - count) % below, col};
}

// The identity pads the matrix.
template <class Products, class T>
TW_DEVICE void load_tile(const Batch<T>& in, const Workspace<T>& workspace, Task task,
                         T (&c)[kOwned]) {
  const int first_row = Products::first_row(), first_col = Products::first_col();
  const int top = task.row * kTile + first_row, left = task.col * kTile + first_col;
  const Matrices<T> a = in.a.from(task.matrix, top, left);
  const auto read = [&](auto col_stride) {
#pragma unroll
    for (int entry = 0; entry < kOwned; ++entry) {
      const int row = Products::row(entry), col = Products::col(entry);
      c[entry] = row < in.n - top && col - row <= top - left
                     ? a.data[row * a.row_stride + col * col_stride]
                     : T(col - row == top - left);
    }
  };
  // The usual layout has constant offsets along a row.
  a.col_stride == 1 ? read(std::integral_constant<int, 1>{}) : read(a.col_stride);
  const T* const row_scales = workspace.scales_of(task.matrix, 0) + top;
  const T* const col_scales = workspace.scales_of(task.matrix, 0) + left;
#pragma unroll
  for (int entry = 0; entry < kOwned; ++entry) {
    c[entry] = c[entry] * row_scales[Products::row(entry)] * col_scales[Products::col(entry)];
  }
}

TW_DEVICE int wait_until_past(const int* counter, int value) {
  int seen;
  do seen = ptx::load_acquire(counter);
  while (seen <= value);
  return seen;
}

// Subtracts the products of the tile columns [first, last).
template <class Products, class T>
TW_DEVICE void subtract_columns(const Workspace<T>& workspace, Task task, int first, int last,
                                Shared<T>& shared, T (&c)[kOwned]) {
  const int count = (last - first) * kSlices<T>;
  const auto start_of = [&](int row) {
    return reinterpret_cast<const std::byte*>(workspace.tile(task.matrix, row, first)) +
           threadIdx.x * 16;
  };
  const std::byte *left = start_of(task.row), *right = start_of(task.col);
  const auto fetch = [&](int slice, int stage) {
    if (slice < count) {
      const std::uint32_t to = ptx::shared_address(shared.slices[stage]) + threadIdx.x * 16;
#pragma unroll
      for (int offset = 0; offset < kSliceBytes; offset += kTileThreads * 16) {
        ptx::copy_async(to + offset, left + offset, 16);
        if (!task.is_diagonal()) ptx::copy_async(to + kSliceBytes + offset, right + offset, 16);
      }
      left += kSliceBytes, right += kSliceBytes;
    }
    ptx::commit_copies();
  };
#pragma unroll
  for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage, stage);
  int stage = 0;
#pragma unroll 1
  for (int slice = 0; slice < count; ++slice) {
    ptx::wait_copies<kStages - 2>(kStages - 2);
    __syncthreads();
    fetch(slice + kStages - 1, (stage == 0 ? kStages : stage) - 1);
    Products::subtract(c, shared.slices[stage][0], shared.slices[stage][!task.is_diagonal()]);
    stage = stage == kStages - 1 ? 0 : stage + 1;
  }
}

// Between stretches, the total waits in the tile's packed place. The last stretch goes on from the
// total, which keeps this off the critical path.
template <class T>
TW_DEVICE void carry_total(T (&c)[kOwned], T* packed, bool was_parked, bool parks) {
#pragma unroll
  for (int entry = 0; entry < kOwned; ++entry) {
    if (was_parked) c[entry] += packed[entry * kTileThreads + threadIdx.x];
  }
  if (!parks) return;
#pragma unroll
  for (int entry = 0; entry < kOwned; ++entry) {
    packed[entry * kTileThreads + threadIdx.x] = c[entry];
    c[entry] = 0;
  }
}

template <class T>
TW_DEVICE void fetch_diagonal(const T* packed, Tile<T>& tile) {
  constexpr int kVector = 16 / sizeof(T), kColsAtOnce = kTileThreads * kVector / kTile;
  const unsigned first = threadIdx.x * kVector;
  const std::uint32_t to = ptx::shared_address(&tile(first % kTile, first / kTile));
  const T* const from = packed + first;
#pragma unroll
  for (int step = 0; step < kTile; step += kColsAtOnce) {
    ptx::copy_async(to + step * sizeof tile.values[0], from + step * kTile, 16);
  }
  ptx::commit_copies();
  ptx::wait_copies<0>(0);
}

// Diagonal tiles finish in order, so the first to report has the first invalid pivot.
template <class T>
TW_DEVICE void report_failure(const T (&roots)[kTile], int first_row, int* info) {
  const unsigned top = __ballot_sync(kAllLanes, isnan(roots[lane_index()]));
  const unsigned bottom = __ballot_sync(kAllLanes, isnan(roots[lane_index() + 32]));
  if ((top | bottom) != 0 && lane_index() == 0) {
    atomicCAS(info, 0, first_row + (top != 0 ? __ffs(top) : 32 + __ffs(bottom)));
  }
}

// Writes entries(row, col), which gives four rows, to a tile of the result.
template <class T, class Entries>
TW_DEVICE void store_tile(const Batch<T>& in, Task task, const Entries& entries) {
  const int row = threadIdx.x % 16 * 4, first_col = threadIdx.x / 16;
  const int rows = in.n - task.row * kTile - row, cols = min(in.n - task.col * kTile, kTile);
  const Matrices<T> l = in.l.from(task.matrix, task.row * kTile + row, task.col * kTile);
  const bool whole = rows >= 4 && l.has_vectors();
#pragma unroll 2
  for (int col = first_col; col < cols; col += kTileThreads / 16) {
    const Quad<T> quad = entries(row, col);
    T* const to = l.data + col * l.col_stride;
    if (whole) {
      store_quad(to, quad);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i < rows) to[i] = quad[i];
      }
    }
  }
}

template <class Products, class T = typename Products::Real>
__global__ void __launch_bounds__(kTileThreads, kIsFloat32<T> ? 4 : 2)
    tiled_cholesky_kernel(const Batch<T> in, const Workspace<T> workspace, int first_col) {
  Shared<T>& shared = *ptx::dynamic_shared<Shared<T>, 128>();
  auto& [own, diagonal, roots] = shared.tiles;
  __shared__ int ticket, ready;
  const bool leads = threadIdx.x == 0;
  wait_for_previous_kernel();
  if (leads) ticket = atomicAdd(workspace.ticket, 1);
  __syncthreads();
  const Task task = task_of(ticket, static_cast<int>(in.count), workspace.side);
  int* const row_progress = workspace.progress_of(task.matrix, task.row);
  const int* const col_progress = workspace.progress_of(task.matrix, task.col);
  T* const packed = workspace.tile(task.matrix, task.row, task.col);

  T c[kOwned];
  load_tile<Products>(in, workspace, task, c);
  if constexpr (std::is_same_v<Products, SplitHalfProducts>) {
    if (first_col > 0) Products::subtract_sums(c, packed);
  }
  for (int done = first_col; done < task.col;) {
    if (leads) {
      const int in_row = wait_until_past(row_progress, done);
      ready = task.is_diagonal() ? in_row : min(in_row, wait_until_past(col_progress, done));
    }
    __syncthreads();
    const int stretch_end = task.col - (task.col - done - 1) / kStretch * kStretch;
    const int last = min(ready, stretch_end);
    subtract_columns<Products>(workspace, task, done, last, shared, c);
    done = last;
    if (done == stretch_end && done < task.col) {
      carry_total(c, packed, done - first_col > kStretch, task.col - done > kStretch);
    }
  }
  __syncthreads();
#pragma unroll
  for (int entry = 0; entry < kOwned; ++entry) {
    own(Products::first_row() + Products::row(entry),
        Products::first_col() + Products::col(entry)) = c[entry];
  }
  if (leads && !task.is_diagonal()) wait_until_past(col_progress, task.col);
  __syncthreads();

  if (task.is_diagonal()) {
    factor_tile(own, diagonal, roots);
    if (task.row + 1 < workspace.side) pack_plain(diagonal, packed);
    if (warp_index() == 0) report_failure(roots, task.row * kTile, &in.info.from(task.matrix)(0));
  } else {
    fetch_diagonal(workspace.tile(task.matrix, task.col, task.col), diagonal);
    __syncthreads();
    substitute_tile(own, diagonal);
    __syncthreads();
    Products::pack(own, packed);
  }
  __syncthreads();
  if (leads) ptx::store_release(row_progress, task.col + 1);

  Quad<T> unscale = quad_at(workspace.scales_of(task.matrix, task.row)[threadIdx.x % 16 * 4]);
#pragma unroll
  for (int i = 0; i < 4; ++i) unscale[i] = 1 / unscale[i];
  store_tile(in, task, [&](int row, int col) {
    Quad<T> quad = quad_at((task.is_diagonal() ? diagonal : own)(row, col));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (task.is_diagonal() && row + i <= col) quad[i] = row + i == col ? roots[col] : 0;
      quad[i] *= unscale[i];
    }
    return quad;
  });
  if (task.is_diagonal()) return;
  store_tile(in, {task.matrix, task.col, task.row}, [](int, int) { return Quad<T>{}; });
}

}  // namespace

template <class T>
void prepare_tiles(const Batch<T>& batch, const Workspace<T>& workspace, void* stream) {
  const auto ctas =
      static_cast<unsigned>(ceil_div(batch.count * workspace.side * kTile, kTileThreads));
  launch<prepare_cholesky_kernel<T>>({ctas, kTileThreads}, stream, batch, workspace);
}

// The tickets go on from the last panel's.
template <class T>
void factor_panel(const Batch<T>& batch, const Workspace<T>& workspace, Columns panel,
                  bool on_tensor_cores, void* stream) {
  const std::int64_t tiles = workspace.triangle(workspace.side - panel.first) -
                             workspace.triangle(workspace.side - panel.last);
  const LaunchShape shape{static_cast<unsigned>(batch.count * tiles), kTileThreads,
                          sizeof(Shared<T>)};
  using MmaProducts = std::conditional_t<kIsFloat32<T>, SplitHalfProducts, Fp64MmaProducts>;
  if (on_tensor_cores) {
    return launch<tiled_cholesky_kernel<MmaProducts>>(shape, stream, batch, workspace, panel.first);
  }
  launch<tiled_cholesky_kernel<FmaProducts<T>>>(shape, stream, batch, workspace, panel.first);
}

template void prepare_tiles(const Batch<float>&, const Workspace<float>&, void*);
template void prepare_tiles(const Batch<double>&, const Workspace<double>&, void*);
template void factor_panel(const Batch<float>&, const Workspace<float>&, Columns, bool, void*);
template void factor_panel(const Batch<double>&, const Workspace<double>&, Columns, bool, void*);

}  // namespace tilewright::gpu::cholesky
