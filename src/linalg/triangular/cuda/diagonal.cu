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

// The loop over the tiles has a version for each this many, which may read that far past the end.
template <class Products>
constexpr int kPhase =
    std::is_same_v<Products, TensorCoreProducts<typename Products::Real>> ? 2 : 8;

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T first, second;
};

// Numbered from the end, an upper triangle is a lower one. These are in that order.
template <class T>
struct Unknowns {
  std::int64_t r_rows[kLargestDiagonalBlock];
  Pair<std::int64_t> x_rows[kLargestDiagonalBlock / 2];  // in bytes
  Pair<T> reciprocals[kLargestDiagonalBlock];            // of the diagonal, in two factors
};

// The strict triangle is kept as row-major tiles of 8 x 8, one column of them after another.
TW_HOST_DEVICE int tiles_before(int col, int side) { return col * side - col * (col - 1) / 2; }

// `r` is at the first unknown's column, and the next is `step` further.
template <class T>
TW_DEVICE void load_triangle(const T* r, std::int64_t step, const Unknowns<T>& unknowns, int n,
                             T* tiles) {
  const int side = ceil_div(n, 8), entry = threadIdx.x % 64, col = entry % 8;
#pragma unroll 1
  for (int i = threadIdx.x / 64; i < side; i += blockDim.x / 64) {
    const int row = 8 * i + entry / 8;
    const T* from = r + unknowns.r_rows[row] + col * step;
    std::uint32_t to = ptx::shared_address(tiles + i * 64 + entry);
#pragma unroll 4
    for (int j = 0; j <= i; ++j) {
      ptx::copy_small_async<sizeof(T)>(to, from, 8 * j + col < row && row < n ? sizeof(T) : 0);
      from += 8 * step;
      to += (side - 1 - j) * 64 * sizeof(T);
    }
  }
  ptx::commit_copies();
}

// The four lanes that share two right-hand sides take turns, each with its two unknowns.
template <class T>
TW_DEVICE void solve_tile(const T* tile, const Pair<T>* reciprocals, T (&x)[4]) {
  const int t = lane_index() % 4;
  const auto* const rows = reinterpret_cast<const Pair<T>*>(tile) + 8 * t;
  const T coupling = rows[4 + t].first;
  const Pair<T> even = reciprocals[2 * t], odd = reciprocals[2 * t + 1];
  const auto solve_own = [&](const T* given) -> Pair<T> {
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
        const T rest = fma(-weights[i].second, second, fma(-weights[i].first, first, x[side + i]));
        x[side + i] = t > turn ? rest : x[side + i];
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

// A warp's 16 right-hand sides. Each step moves the pending tiles up by one, so that the loop need
// not be unrolled. It has no branches, so the products fill the gaps in the next tile's solution.
template <class Products, class T = typename Products::Real>
struct Substitution {
  const Unknowns<T>& unknowns;
  std::byte* sides[2];
  int rows_to_store[2];
  int side;
  T pending[kMostTiles][4] = {};

  TW_DEVICE T& entry(const Pair<std::int64_t>& rows, int i) const {
    return *reinterpret_cast<T*>(sides[i / 2] + (i % 2 == 0 ? rows.first : rows.second));
  }

  TW_DEVICE void load(int first_tile, std::int64_t shift) {
#pragma unroll
    for (int tile = 0; tile < kMostTiles; ++tile) {
      if (first_tile + tile >= side) break;
      const Pair<std::int64_t> rows = unknowns.x_rows[4 * (first_tile + tile) + lane_index() % 4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pending[tile][i] = __ldca(shifted(&entry(rows, i), shift));
    }
  }

  TW_DEVICE void finish_tile(int step, const T* diagonal) {
    solve_tile(diagonal, unknowns.reciprocals + 8 * step, pending[0]);
    const int pair = 4 * step + lane_index() % 4;
    const Pair<std::int64_t> rows = unknowns.x_rows[pair];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (2 * pair + i % 2 < rows_to_store[i / 2]) __stwb(&entry(rows, i), pending[0][i]);
    }
  }

  // The tile before `step` is finished, and `column` is its column of the triangle.
  template <int kLive>
  TW_DEVICE void run_from(int step, const T* column) {
#pragma unroll 1
    for (; side - step > max(kLive - kPhase<Products>, 0); ++step) {
      const typename Products::Left left[] = {left_fragment<Products>(pending[0], pending[0] + 2)};
#pragma unroll
      for (int tile = 1; tile <= kLive; ++tile) {
        const Pair<T> entries = reinterpret_cast<const Pair<T>*>(column + tile * 64)[lane_index()];
        const typename Products::Right right[] = {
            right_fragment<Products>(entries.first, entries.second)};
#pragma unroll
        for (int i = 0; i < 4; ++i) pending[tile - 1][i] = pending[tile][i];
        Products::subtract(pending[tile - 1], left, right);
      }
      column += (side - step + 1) * 64;
      finish_tile(step, column);
    }
    if constexpr (kLive > kPhase<Products>) run_from<kLive - kPhase<Products>>(step, column);
  }
};

template <class Products, class T = typename Products::Real>
__global__ void __launch_bounds__(kMostThreads, kIsFloat32<T> ? 2 : 1)
    diagonal_block_kernel(const System<T> in, int ctas_per_matrix) {
  __shared__ Unknowns<T> unknowns;
  T* const tiles = reinterpret_cast<T*>(ptx::dynamic_shared<Quad<T>>());
  const int matrix = blockIdx.x / ctas_per_matrix, n = in.n, side = ceil_div(n, 8);
  const Block<T> r = in.r.matrix(matrix), x = in.x.matrix(matrix);
  const int first_side =
      (blockIdx.x % ctas_per_matrix * (blockDim.x / 32) + warp_index()) * kSidesInWarp;
  wait_for_previous_kernel();

  // Threads past the last unknown repeat it, and so do lanes past the last right-hand side.
  const int unknown = min(static_cast<int>(threadIdx.x), n - 1);
  const int index = in.upper ? n - 1 - unknown : unknown;
  const std::int64_t r_row = r.rows.offset(index), x_row = x.rows.offset(index) * sizeof(T);
  Substitution<Products> warp{.unknowns = unknowns, .side = side};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int col = first_side + 8 * i + lane_index() / 4;
    warp.sides[i] = reinterpret_cast<std::byte*>(x.data + x.cols.offset(min(col, in.cols - 1)));
    warp.rows_to_store[i] = col < in.cols ? n : 0;
  }
  if (threadIdx.x < 8 * side) {
    unknowns.r_rows[threadIdx.x] = r_row;
    Pair<std::int64_t>& pair = unknowns.x_rows[threadIdx.x / 2];
    (threadIdx.x % 2 == 0 ? pair.first : pair.second) = x_row;
  }
  const T diagonal = in.unitriangular ? 1 : r.data[r_row + index * r.cols.stride];
  __syncthreads();

  const int first_tile = in.b_is_lower ? max(first_side - (in.cols - n), 0) / 8 : 0;
  if (first_side < in.cols) warp.load(first_tile, in.source_shift);
  load_triangle(r.data + (in.upper ? n - 1 : 0) * r.cols.stride,
                in.upper ? -r.cols.stride : r.cols.stride, unknowns, n, tiles);
  if (threadIdx.x < 8 * side) {
    unknowns.reciprocals[threadIdx.x] = {lift_of(diagonal), 1 / (diagonal * lift_of(diagonal))};
  }
  ptx::wait_copies<0>(0);
  __syncthreads();
  if (first_side >= in.cols) return;

  const T* const column = tiles + tiles_before(first_tile, side) * 64;
  warp.finish_tile(first_tile, column);
  warp.template run_from<kMostTiles - 1>(first_tile + 1, column);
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
                          (tiles_before(side, side) + kPhase<FmaProducts<T>>)*64 * sizeof(T)};
  if (queue.on_tensor_cores) {
    return launch<diagonal_block_kernel<TensorCoreProducts<T>>>(shape, queue.stream, system, ctas);
  }
  launch<diagonal_block_kernel<FmaProducts<T>>>(shape, queue.stream, system, ctas);
}

template void solve_diagonal_block(const System<float>&, const Queue&);
template void solve_diagonal_block(const System<double>&, const Queue&);

}  // namespace tilewright::gpu::triangular
