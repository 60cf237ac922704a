// Substitution into a triangle of up to 128 rows, for many right-hand sides. A warp holds 16 of
// them as the accumulators of 16 x 8 products. It solves for 8 unknowns by shuffles, and takes
// those out of the rest on tensor cores. No block is inverted, which would lose backward stability.
#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/cuda/divisor.cuh"
#include "linalg/triangular/cuda/arithmetic.cuh"
#include "linalg/triangular/cuda/blocked.hpp"

namespace tilewright::gpu::triangular {
namespace {

constexpr int kMostThreads = 256;
constexpr int kSidesInWarp = 16;
constexpr int kMostTiles = kLargestDiagonalBlock / 8;
constexpr int kTilesAtOnce = 3;  // between branches. The last few may lie past the triangle.

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T first, second;
};

// Numbered from the end, an upper triangle is a lower one. These are in that order.
template <class T>
struct Unknowns {
  std::int64_t r_rows[kLargestDiagonalBlock], r_cols[kLargestDiagonalBlock];
  std::int64_t x_rows[kLargestDiagonalBlock];
  Pair<T> reciprocals[kLargestDiagonalBlock];  // of the diagonal, in two factors
};

// The strict triangle is kept as row-major tiles of 8 x 8, one column of them after another.
TW_HOST_DEVICE int tiles_before(int col, int side) { return col * side - col * (col - 1) / 2; }

template <class T>
TW_DEVICE void load_triangle(const T* r, const Unknowns<T>& unknowns, int n, T* tiles) {
  const int side = ceil_div(n, 8), entry = threadIdx.x % 64, groups = blockDim.x / 64;
  for (int j = 0; j < side; ++j) {
    const int col = 8 * j + entry % 8;
    const T* const column = r + unknowns.r_cols[col];
    T* const to = tiles + (tiles_before(j, side) - j) * 64 + entry;
    for (int i = j + threadIdx.x / 64; i < side; i += groups) {
      const int row = 8 * i + entry / 8;
      ptx::copy_small_async<sizeof(T)>(ptx::shared_address(to + i * 64),
                                       column + unknowns.r_rows[row],
                                       col < row && row < n ? sizeof(T) : 0);
    }
  }
  ptx::commit_copies();
}

// The four lanes that share two right-hand sides take turns, each with its two unknowns.
template <bool kUnit, class T>
TW_DEVICE void solve_tile(const T* tile, const Pair<T>* reciprocals, T (&x)[4]) {
  const int t = lane_index() % 4;
  const auto* const rows = reinterpret_cast<const Pair<T>*>(tile) + 8 * t;
  const T coupling = rows[4 + t].first;
  const Pair<T> even = reciprocals[2 * t], odd = reciprocals[2 * t + 1];
  const auto solve_own = [&](const T* given) -> Pair<T> {
    if constexpr (kUnit) return {given[0], fma(-coupling, given[0], given[1])};
    const T first = given[0] * even.first * even.second;
    return {first, fma(-coupling, first, given[1]) * odd.first * odd.second};
  };
#pragma unroll
  for (int turn = 0; turn < 3; ++turn) {
    const Pair<T> weights[2] = {rows[turn], rows[4 + turn]};
#pragma unroll
    for (int side = 0; side < 4; side += 2) {
      const Pair<T> own = solve_own(x + side);
      const T first = __shfl_sync(kAllLanes, own.first, turn, 4);
      const T second = __shfl_sync(kAllLanes, own.second, turn, 4);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (t <= turn) continue;
        x[side + i] = fma(-weights[i].second, second, fma(-weights[i].first, first, x[side + i]));
      }
    }
  }
#pragma unroll
  for (int side = 0; side < 4; side += 2) {
    const Pair<T> own = solve_own(x + side);
    x[side] = own.first;
    x[side + 1] = own.second;
  }
}

template <class Products, class T = typename Products::Real>
__global__ void __launch_bounds__(kMostThreads, kIsFloat32<T> ? 2 : 1)
    diagonal_block_kernel(const System<T> in, int ctas_per_matrix) {
  __shared__ Unknowns<T> unknowns;
  T* const tiles = reinterpret_cast<T*>(ptx::dynamic_shared<Quad<T>>());
  const int matrix = blockIdx.x / ctas_per_matrix, n = in.n, side = ceil_div(n, 8);
  const Block<T> r = in.r.matrix(matrix), x = in.x.matrix(matrix);
  const int first_side =
      (blockIdx.x % ctas_per_matrix * (blockDim.x / 32) + warp_index()) * kSidesInWarp;
  const int g = lane_index() / 4, t = lane_index() % 4;
  wait_for_previous_kernel();

  const int unknown = min(static_cast<int>(threadIdx.x), n - 1);
  const int index = in.upper ? n - 1 - unknown : unknown;
  if (threadIdx.x < 8 * side) {
    unknowns.r_rows[threadIdx.x] = r.rows.offset(index);
    unknowns.r_cols[threadIdx.x] = r.cols.offset(index);
    unknowns.x_rows[threadIdx.x] = x.rows.offset(index);
  }
  // Lanes past the last right-hand side repeat it, and store nothing.
  T* const sides[2] = {x.data + x.cols.offset(min(first_side + g, in.cols - 1)),
                       x.data + x.cols.offset(min(first_side + g + 8, in.cols - 1))};
  __syncthreads();

  const T diagonal =
      in.unitriangular ? 1 : r.data[unknowns.r_rows[unknown] + unknowns.r_cols[unknown]];
  T pending[kMostTiles][4] = {};
#pragma unroll
  for (int tile = 0; tile < kMostTiles; ++tile) {
    if (tile >= side || first_side >= in.cols) continue;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pending[tile][i] = sides[i / 2][unknowns.x_rows[8 * tile + 2 * t + i % 2]];
  }
  load_triangle(r.data, unknowns, n, tiles);
  if (threadIdx.x < 8 * side) {
    unknowns.reciprocals[threadIdx.x] = {lift_of(diagonal), 1 / (diagonal * lift_of(diagonal))};
  }
  ptx::wait_copies<0>(0);
  __syncthreads();
  if (first_side >= in.cols) return;

  // Each step moves the pending tiles up by one, so that the loop need not be unrolled.
  const T* column = tiles;
  for (int step = 0; step < side; column += (side - step++) * 64) {
    T(&solved)[4] = pending[0];
    if (in.unitriangular) {
      solve_tile<true>(column, unknowns.reciprocals + 8 * step, solved);
    } else {
      solve_tile<false>(column, unknowns.reciprocals + 8 * step, solved);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = 8 * step + 2 * t + i % 2;
      if (row < n && first_side + g + i / 2 * 8 < in.cols)
        sides[i / 2][unknowns.x_rows[row]] = solved[i];
    }
    const typename Products::Left left[] = {left_fragment<Products>(solved, solved + 2)};
#pragma unroll
    for (int group = 1; group < kMostTiles; group += kTilesAtOnce) {
      if (step + group >= side) break;
#pragma unroll
      for (int tile = group; tile < group + kTilesAtOnce; ++tile) {
        const Pair<T> entries = reinterpret_cast<const Pair<T>*>(column + tile * 64)[lane_index()];
        const typename Products::Right right[] = {
            right_fragment<Products>(entries.first, entries.second)};
#pragma unroll
        for (int i = 0; i < 4; ++i) pending[tile - 1][i] = pending[tile][i];
        Products::subtract(pending[tile - 1], left, right);
      }
    }
  }
}

}  // namespace

template <class T>
void solve_diagonal_block(const System<T>& system, const Queue& queue) {
  const int side = ceil_div(system.n, 8), warps = ceil_div(system.cols, kSidesInWarp);
  // Larger CTAs load the triangle less often, and smaller ones spread over more SMs.
  const bool is_plenty = warps > 4 && queue.batch * warps > 4 * queue.sm_count;
  const int threads = is_plenty ? kMostThreads : kLargestDiagonalBlock;
  const int ctas = ceil_div(warps, threads / 32);
  const LaunchShape shape{static_cast<unsigned>(queue.batch * ctas), static_cast<unsigned>(threads),
                          (tiles_before(side, side) + kTilesAtOnce - 1) * 64 * sizeof(T)};
  if (queue.on_tensor_cores) {
    return launch<diagonal_block_kernel<TensorCoreProducts<T>>>(shape, queue.stream, system, ctas);
  }
  launch<diagonal_block_kernel<FmaProducts<T>>>(shape, queue.stream, system, ctas);
}

template void solve_diagonal_block(const System<float>&, const Queue&);
template void solve_diagonal_block(const System<double>&, const Queue&);

}  // namespace tilewright::gpu::triangular
