// A whole matrix in the registers of one CTA. A warp holds 16 columns of every row, so that it can
// search for a pivot by itself, and fetch its part of the pivot row by shuffles. Only the
// multipliers pass between warps. Each follows the warps to its left, and then leads for 16 steps.
#include <cstdlib>

#include "device/launch.cuh"
#include "device/ptx/barrier.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/lu/cuda/kernels.hpp"
#include "linalg/lu/cuda/pivot.cuh"

namespace tilewright::gpu::lu {
namespace {

constexpr int kCols = 16;     // of a warp
constexpr int kPlaces = 256;  // a power of two above any row

template <class T>
constexpr int kMostSlots = kIsFloat32<T> ? 6 : 4;

// Row `32 * slot + lane` is in that slot of that lane.
template <class T, int kSlots>
struct Shared {
  static constexpr int kRows = 32 * kSlots;

  struct alignas((kSlots & -kSlots) * sizeof(int)) Multipliers {
    T of[kSlots];
  };

  Multipliers multipliers[2][32];   // Steps take turns with the two.
  Positions<kSlots> positions[32];  // from one leader to the next
  int order[kRows], pivots[kRows];
  T columns[kRows][kRows + 1];  // as many as the matrix has, rounded up to a warp's

  static std::size_t bytes(int cols) {
    return sizeof(Shared) - (kRows - round_up(cols, kCols)) * sizeof columns[0];
  }
};

template <class T, int kSlots>
struct Strip {
  using Multipliers = typename Shared<T, kSlots>::Multipliers;

  T rows[kSlots][kCols];

  // Row `source`, for every lane.
  template <int kShift, int kLive, int kSlot = 0>
  TW_DEVICE void fetch(int source, T (&above)[kCols]) const {
    if constexpr (kSlot + 1 < kSlots) {
      if (source >= 32 * (kSlot + 1)) return fetch<kShift, kLive, kSlot + 1>(source, above);
    }
#pragma unroll
    for (int col = kShift; col < kLive; ++col)
      above[col] = __shfl_sync(kAllLanes, rows[kSlot][col], source);
  }

  // It also shifts the rows left by kShift columns.
  template <int kShift, int kLive>
  TW_DEVICE void subtract(const Multipliers& multipliers, const T (&above)[kCols]) {
#pragma unroll
    for (int col = kShift; col < kLive; ++col) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        rows[slot][col - kShift] = fma(-multipliers.of[slot], above[col], rows[slot][col]);
      }
    }
  }

  TW_DEVICE void follow(const Shared<T, kSlots>& shared, int k) {
    ptx::sync_cta();
    const Multipliers multipliers = shared.multipliers[k % 2][lane_index()];
    T above[kCols];
    fetch<0, kCols>(shared.order[k], above);
    subtract<0, kCols>(multipliers, above);
  }

  // Each step shifts the rows left, so that its column is always the first.
  template <int kLive>
  TW_DEVICE void lead(Shared<T, kSlots>& shared, Positions<kSlots>& positions, int k, int last) {
    const int lane = lane_index();
#pragma unroll 1
    for (; last - k > kLive - kCols / 2; ++k) {
      // A position here ends in its row, which the search then finds too.
      const Pivot<T> pivot = positions.search(rows);
      const int source = pivot.position() % kPlaces, chosen = pivot.position() / kPlaces;
      const Divisor<T> divisor = pivot.divisor();
      Multipliers multipliers;
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        int& own = positions.of[slot];
        const int row = 32 * slot + lane;
        if (own == k * kPlaces + row) own = chosen * kPlaces + row;
        if (row == source) own = positions.kFinished;
        const T entry = rows[slot][0], quotient = divisor.divide(entry);
        multipliers.of[slot] = positions.waits(slot) ? quotient : 0;
        shared.columns[k][row] = positions.waits(slot) ? quotient : entry;
      }
      shared.multipliers[k % 2][lane] = multipliers;
      if (k + 1 == last) shared.positions[lane] = positions;
      if (lane == 0) {
        shared.order[k] = source;
        shared.pivots[k] = chosen + 1;
      }
      T above[kCols];
      fetch<1, kLive>(source, above);
      ptx::sync_cta();
      subtract<1, kLive>(multipliers, above);
    }
    if constexpr (kLive == kCols) lead<kCols / 2>(shared, positions, k, last);
  }
};

// Lanes run along the shorter stride.
template <class T, int kSlots>
TW_DEVICE void load_strip(const Matrices<T>& a, int rows, int cols, Shared<T, kSlots>& shared,
                          int first) {
  const int lane = lane_index();
  const auto copy = [&](int row, int col, const T* from) {
    ptx::copy_small_async<sizeof(T)>(ptx::shared_address(&shared.columns[col][row]), from,
                                     row < rows && col < cols ? sizeof(T) : 0);
  };
  if (llabs(a.col_stride) < llabs(a.row_stride)) {
    const int top = lane / kCols * 16, col = first + lane % kCols;
    const T* from = &a(top, col);
    for (int row = top; row < shared.kRows; row += 32, from += 16 * a.row_stride) {
#pragma unroll
      for (int i = 0; i < 16; ++i, from += a.row_stride) copy(row + i, col, from);
    }
  } else {
#pragma unroll 4
    for (int col = first; col < first + kCols; ++col) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot)
        copy(32 * slot + lane, col, &a(32 * slot + lane, col));
    }
  }
  ptx::commit_copies();
  ptx::wait_copies<0>(0);
  __syncwarp();
}

// One right-hand side in a warp. Unknown `32 * slot + lane` has the row `sources[slot]`.
template <class T, int kSlots>
TW_DEVICE void substitute(const Shared<T, kSlots>& shared, const int (&sources)[kSlots], int n,
                          T (&x)[kSlots]) {
  const int lane = lane_index();
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
#pragma unroll 4
    for (int owner = 0; owner < min(n - 32 * slot, 32); ++owner) {
      const T solved = __shfl_sync(kAllLanes, x[slot], owner);
#pragma unroll
      for (int below = slot; below < kSlots; ++below) {
        const T rest = fma(-shared.columns[32 * slot + owner][sources[below]], solved, x[below]);
        x[below] = below > slot || lane > owner ? rest : x[below];
      }
    }
  }
#pragma unroll
  for (int slot = kSlots - 1; slot >= 0; --slot) {
    const Divisor<T> diagonal(shared.columns[min(32 * slot + lane, n - 1)][sources[slot]]);
#pragma unroll 4
    for (int owner = min(n - 32 * slot, 32) - 1; owner >= 0; --owner) {
      const T solved = __shfl_sync(kAllLanes, diagonal.divide(x[slot]), owner);
#pragma unroll
      for (int above = 0; above <= slot; ++above) {
        const T rest = fma(-shared.columns[32 * slot + owner][sources[above]], solved, x[above]);
        x[above] = above < slot || lane < owner ? rest : x[above];
      }
    }
    x[slot] = diagonal.divide(x[slot]);
  }
}

// By the number of slots, in float32.
constexpr int kResidentCtas[] = {0, 0, 8, 3, 2, 1, 1};

template <class T, int kSlots>
__global__ void __launch_bounds__(64 * kSlots, kResidentCtas[kSlots] * sizeof(float) / sizeof(T))
    resident_lu_kernel(const ResidentProblem<T> in) {
  auto& shared = *ptx::dynamic_shared<Shared<T, kSlots>>();
  const int lane = lane_index(), warps = blockDim.x / 32, matrix = blockIdx.x;
  // The leaders of the CTAs that share an SM should not all have the same scheduler.
  const int warp = __shfl_sync(kAllLanes, (threadIdx.x / 32 + matrix + matrix / 128) % warps, 0);
  const int first = warp * kCols, last = min(first + kCols, in.cols);
  wait_for_previous_kernel();

  load_strip(in.a.from(matrix), in.rows, in.cols, shared, first);
  Strip<T, kSlots> strip;
  Positions<kSlots> positions;
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const int row = 32 * slot + lane;
    positions.of[slot] = row < in.rows ? row * kPlaces + row : positions.kAbsent;
#pragma unroll
    for (int col = 0; col < kCols; ++col) strip.rows[slot][col] = shared.columns[first + col][row];
  }
#pragma unroll 1
  for (int k = 0; k < first; ++k) strip.follow(shared, k);
  if (first > 0) positions = shared.positions[lane];
  strip.template lead<kCols>(shared, positions, first, last);
#pragma unroll 1
  for (int k = last; k < in.cols; ++k) ptx::sync_cta();

  // Rows that were never chosen have their places too.
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    if (last < in.cols || !positions.waits(slot)) continue;
    shared.order[positions.of[slot] / kPlaces] = 32 * slot + lane;
  }
  ptx::sync_cta();

  const auto& [pivots, order, info] = in.pivoting;
  int sources[kSlots];
  std::uint32_t first_zero = ~0U;
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const int row = 32 * slot + lane;
    sources[slot] = shared.order[min(row, in.rows - 1)];
    if (warp > 0) continue;
    if (row < in.cols && shared.columns[row][sources[slot]] == 0)
      first_zero = min(first_zero, 0U + row);
    if (row < in.cols && pivots.data != nullptr) pivots.from(matrix)(row) = shared.pivots[row];
    if (row < in.rows && order.data != nullptr) order.from(matrix)(row) = sources[slot];
  }
  first_zero = least(first_zero);
  if (warp == 0 && lane == 0) info.from(matrix)(0) = static_cast<int>(first_zero + 1);
  if (in.lu.data != nullptr) {
#pragma unroll 4
    for (int col = first; col < last; ++col) {
      T* const to = &in.lu.from(matrix)(lane, col);
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (32 * slot + lane < in.rows)
          to[32 * slot * in.lu.row_stride] = shared.columns[col][sources[slot]];
      }
    }
  }
  for (int side = warp; side < in.sides; side += warps) {
    T x[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) x[slot] = in.b.from(matrix)(sources[slot], side);
    substitute(shared, sources, in.rows, x);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (32 * slot + lane < in.rows) in.x.from(matrix)(32 * slot + lane, side) = x[slot];
    }
  }
}

// Calls `body<kSlots>()` with the fewest that hold those rows, or else the most.
template <class T, int kSlots = 2, class Body>
auto with_slots(int rows, const Body& body) {
  if constexpr (kSlots < kMostSlots<T>) {
    if (rows > 32 * kSlots) return with_slots<T, kSlots + (kIsFloat32<T> ? 1 : 2)>(rows, body);
  }
  return body.template operator()<kSlots>();
}

}  // namespace

template <class T>
bool is_resident(std::int64_t batch, int rows, int cols, const Target& target) {
  // Past four slots an SM holds one matrix, and the blocked path is quicker over a large batch.
  if (rows > 4 * 32 && batch > std::int64_t{4} * target.sm_count) return false;
  return with_slots<T>(rows, [&]<int kSlots> {
    return cols <= rows && rows <= 32 * kSlots &&
           static_cast<std::int64_t>(Shared<T, kSlots>::bytes(cols)) <= target.shared_mem_per_block;
  });
}

template <class T>
void run_resident(const ResidentProblem<T>& problem, const Queue& queue) {
  with_slots<T>(problem.rows, [&]<int kSlots> {
    launch<resident_lu_kernel<T, kSlots>>(
        {static_cast<unsigned>(queue.batch), 32U * ceil_div(problem.cols, kCols),
         Shared<T, kSlots>::bytes(problem.cols)},
        queue.stream, problem);
  });
}

template bool is_resident<float>(std::int64_t, int, int, const Target&);
template bool is_resident<double>(std::int64_t, int, int, const Target&);
template void run_resident(const ResidentProblem<float>&, const Queue&);
template void run_resident(const ResidentProblem<double>&, const Queue&);

}  // namespace tilewright::gpu::lu
