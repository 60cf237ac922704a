// GEMV, a [1, k] @ b [n, k].T: one pass over b, straight from global memory.
#include "device/launch.cuh"
#include "device/load_ahead.cuh"
#include "device/prefetch.cuh"
#include "device/ptx/barrier.cuh"
#include "device/ptx/cluster.cuh"
#include "device/ptx/opaque.cuh"
#include "gemm/cuda/dispatch.cuh"
#include "gemm/cuda/epilogue.cuh"
#include "gemm/cuda/kernels.hpp"
#include "gemm/cuda/operand_prefetch.cuh"
#include "gemm/cuda/scheduler.cuh"

namespace tilewright::gpu::simt {
namespace {

struct GemvParams {
  OperandPrefetch prefetch;
  GemmProblem problem;
  DenseScheduler scheduler;
  Divisor32 cluster_k;
  int lanes;
  bool packed;  // the matrices, and for dot products the vector, can be read 16 bytes at a time
};

template <class T>
constexpr int kWidth = 16 / sizeof(T);

using Loaded = Words<16>;

constexpr int kWarps = kGemvThreads / 32;

// Loads in flight for each thread.
constexpr int kDepth = 8;

// A small matrix has few threads, and each would go to memory several times in a row.
constexpr int kCacheLinesAhead = 8;

TW_DEVICE void fetch_ahead(const OperandPrefetch& prefetch) {
#pragma unroll 1
  for (unsigned cache_line = blockIdx.x * kGemvThreads + threadIdx.x; cache_line < prefetch.count();
       cache_line += gridDim.x * kGemvThreads) {
    prefetch.fetch(cache_line);
  }
}

/// A CTA's tile, and its rank among those of its cluster, which split the tile's K.
struct Share {
  WorkTile tile;
  int rank;
};

TW_DEVICE Share share_of_cta(const GemvParams& params) {
  auto item = static_cast<int>(blockIdx.x);
  const int rank = ptx::kHasClusters ? params.cluster_k.take_from(item) : 0;
  return {params.scheduler.tile(item, rank), rank};
}

// Every thread calls this. The first CTA of a cluster adds the others' sums to its own, in order.
// Gated products are never split.
template <class T>
TW_DEVICE void finish_output(const GemvParams& params, int rank, bool has_output,
                             const Position& output, Wide<T> sum, Wide<T> up) {
  const int ctas = ptx::kHasClusters ? params.cluster_k.value() : 1;
  has_output = has_output && rank == 0;
  if constexpr (ptx::kHasClusters) {
    __shared__ Wide<T> of_thread[kGemvThreads];
    if (ctas > 1) {
      of_thread[threadIdx.x] = sum;
      ptx::publish_to_cluster();
      load_ahead<kPortableCluster - 1>(
          1, has_output ? ctas : 0, 1,
          [&](int other) { return *ptx::pointer_in_cta(&of_thread[threadIdx.x], other); },
          [&](Wide<T> part) { sum += part; });
    }
  }
  if (has_output) finish<T>(params.problem, output, sum, up);
  if constexpr (ptx::kHasClusters) {
    if (ctas > 1) ptx::sync_cluster();  // the first may still be reading this CTA's sums
  }
}

/// Every `step`-th element from `first` on. Indexing would keep an offset for each load in flight.
template <class T>
class StridedCursor {
 public:
  TW_DEVICE StridedCursor(const T* data, std::int64_t stride, int first, int step)
      : at_(data + (first - step) * stride), step_(step * stride) {}

  TW_DEVICE const T* next() {
    ptx::pin(at_);
    __builtin_assume(__isGlobal(at_));
    return at_ += step_;
  }

 private:
  const T* at_;
  std::int64_t step_;
};

/// Part of the matrix, and what multiplies it.
template <class Values, class Factors>
struct Term {
  Values values;
  Factors factors;
};

// This lane's part of the dot product of `row` and `vector`, both `length` long.
template <class T>
TW_DEVICE Wide<T> dot(const GemvParams& params, const T* row, std::int64_t row_step,
                      const T* vector, int length, int lane) {
  using W = Wide<T>;
  using Vector = Packed<T, kWidth<T>>;
  const int step = params.lanes * kWidth<T>;
  const int packed_length = params.packed ? length - length % kWidth<T> : 0;
  W sums[2] = {};
  const auto factors_at = [&](int k) { return *reinterpret_cast<const Loaded*>(vector + k); };
  const auto add = [&](const Loaded& values, const Loaded& factors, W& sum) {
    const Vector loaded = reinterpret<Vector>(values), x = reinterpret<Vector>(factors);
#pragma unroll
    for (int e = 0; e < kWidth<T>; ++e) sum = fma(W(loaded[e]), W(x[e]), sum);
  };
  int k = lane * kWidth<T>;
#pragma unroll 1
  for (; packed_length - k > (kDepth - 1) * step; k += kDepth * step) {
    Loaded loads[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) loads[i] = load_once(row + k + i * step);
#pragma unroll
    for (int i = 0; i < kDepth; ++i) add(loads[i], factors_at(k + i * step), sums[i % 2]);
  }
  load_ahead<kDepth / 2>(
      k, packed_length, step,
      [&](int at) { return Term<Loaded, Loaded>{load_once(row + at), factors_at(at)}; },
      [&](const Term<Loaded, Loaded>& term) { add(term.values, term.factors, sums[0]); });
  StridedCursor<T> values(row, row_step, packed_length + lane, params.lanes);
  StridedCursor<T> factors(vector, params.problem.a.col_stride, packed_length + lane, params.lanes);
  // Streamed like the vectors, or the matrix would push all else out of L2.
  const auto load_element = [&](int) { return Term<T, T>{__ldcs(values.next()), *factors.next()}; };
  const auto add_element = [&](Term<T, T> term) {
    sums[1] = fma(W(term.values), W(term.factors), sums[1]);
  };
  k = packed_length + lane;
  if constexpr (sizeof(T) < sizeof(double)) {  // it takes more such loads to keep memory busy
    constexpr int kElements = 5 * kDepth / 2;
#pragma unroll 1
    for (; length - k > (kElements - 1) * params.lanes; k += kElements * params.lanes) {
      load_ahead<kElements>(0, kElements, 1, load_element, add_element);
    }
  }
  load_ahead<sizeof(T) < sizeof(double) ? 3 * kDepth / 2 : kDepth>(k, length, params.lanes,
                                                                   load_element, add_element);
  return sums[0] + sums[1];
}

// The total of each group of `lanes` neighbouring threads, in its first.
template <class W>
TW_DEVICE W add_across(int lanes, W sum) {
  __shared__ W of_warp[kWarps];
  for (int distance = min(lanes, 32) / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(~0U, sum, distance);
  }
  if (lanes <= 32) return sum;
  const int warp = static_cast<int>(threadIdx.x / 32);
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[warp] = sum;
  __syncthreads();
  for (int other = 1; other < lanes / 32; ++other) sum += of_warp[(warp + other) % kWarps];
  return sum;
}

// For a matrix that runs along k: `lanes` neighbouring threads share each row. The bound
// keeps ptxas from trading the loads in flight for occupancy.
template <class T>
__global__ void __launch_bounds__(kGemvThreads, 3)
    dot_kernel(const __grid_constant__ GemvParams params) {
  fetch_ahead(params.prefetch);
  const GemmProblem& problem = params.problem;
  const auto [tile, rank] = share_of_cta(params);
  const int lane = static_cast<int>(threadIdx.x) & (params.lanes - 1);
  const std::int64_t row =
      (std::int64_t{tile.n} * kGemvThreads + threadIdx.x) >> (__ffs(params.lanes) - 1);
  const std::int64_t first_k = std::int64_t{tile.first_block} * kGemvBlock;
  const auto length =
      static_cast<int>(min(problem.k - first_k, std::int64_t{tile.blocks} * kGemvBlock));
  wait_for_previous_kernel();

  Wide<T> sum = 0, up = 0;
#pragma unroll 1
  for (int product = problem.gated; product >= 0; --product) {
    const Matrix& matrix = product == 1 ? problem.up : problem.b;
    up = sum;
    sum =
        dot(params, element_at<const T>(matrix, {tile.outer, tile.inner, row, first_k}),
            matrix.col_stride, element_at<const T>(problem.a, {tile.outer, tile.inner, 0, first_k}),
            row < problem.n ? length : 0, lane);
    sum = add_across(params.lanes, sum);
  }
  finish_output<T>(params, rank, lane == 0 && row < problem.n, {tile.out_outer, tile.inner, 0, row},
                   sum, up);
}

// For a matrix that runs along n: `lanes` threads span the CTA's outputs, and the groups of them
// take turns along k. Packed, a thread's outputs are neighbours; otherwise its lanes' are.
template <class T>
__global__ void __launch_bounds__(kGemvThreads, sizeof(T) == 2 ? 2 : 3)
    axpy_kernel(const __grid_constant__ GemvParams params) {
  using W = Wide<T>;
  __shared__ W partial[kWarps][32 * kWidth<T>];
  fetch_ahead(params.prefetch);
  const GemmProblem& problem = params.problem;
  const auto [tile, rank] = share_of_cta(params);
  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread & (params.lanes - 1), lane_bits = __ffs(params.lanes) - 1;
  const int group = thread >> lane_bits, groups = kGemvThreads >> lane_bits;
  const int width = params.lanes * kWidth<T>;
  const std::int64_t first_row = std::int64_t{tile.n} * width;
  const auto rows = static_cast<int>(min(problem.n - first_row, std::int64_t{width}));
  const std::int64_t first_k = std::int64_t{tile.first_block} * kGemvBlock;
  const auto length =
      static_cast<int>(min(problem.k - first_k, std::int64_t{tile.blocks} * kGemvBlock));
  const bool packed = params.packed && rows % kWidth<T> == 0;
  const int mine = packed ? lane * kWidth<T> : lane, spread = packed ? 1 : params.lanes;
  const T* vector = element_at<const T>(problem.a, {tile.outer, tile.inner, 0, first_k});
  wait_for_previous_kernel();

  W sum = 0, up = 0;
#pragma unroll 1
  for (int product = problem.gated; product >= 0; --product) {
    const Matrix& matrix = product == 1 ? problem.up : problem.b;
    const T* source =
        element_at<const T>(matrix, {tile.outer, tile.inner, first_row + mine, first_k});
    W sums[kWidth<T>] = {};
    using Vector = Packed<T, kWidth<T>>;
    StridedCursor<T> values(source, matrix.col_stride, group, groups);
    StridedCursor<T> factors(vector, problem.a.col_stride, group, groups);
    const int end = mine < rows ? length : 0;
    const auto add = [&](const Vector& loaded, T factor) {
#pragma unroll
      for (int e = 0; e < kWidth<T>; ++e) sums[e] = fma(W(loaded[e]), W(factor), sums[e]);
    };
    if (packed) {
      load_ahead<kDepth>(
          group, end, groups,
          [&](int) { return Term<Loaded, T>{load_once(values.next()), *factors.next()}; },
          [&](const Term<Loaded, T>& term) {
            add(reinterpret<Vector>(term.values), term.factors);
          });
    } else {
      const auto gather = [&](int) {
        Term<Vector, T> term{{}, *factors.next()};
        StridedCursor<T> across(values.next(), matrix.row_stride, 0, spread);
#pragma unroll
        for (int e = 0; e < kWidth<T>; ++e) {
          const T* value = across.next();
          if (mine + e * spread < rows) term.values[e] = __ldcs(value);
        }
        return term;
      };
      load_ahead<sizeof(T) == 2 ? kDepth / 2 : kDepth>(
          group, end, groups, gather,
          [&](const Term<Vector, T>& term) { add(term.values, term.factors); });
    }

#pragma unroll 1
    for (int distance = params.lanes; distance < 32; distance *= 2) {
#pragma unroll
      for (int e = 0; e < kWidth<T>; ++e) sums[e] += __shfl_xor_sync(~0U, sums[e], distance);
    }
    __syncthreads();
    if (thread % 32 == lane) {
#pragma unroll
      for (int e = 0; e < kWidth<T>; ++e) partial[thread / 32][mine + e * spread] = sums[e];
    }
    __syncthreads();
    up = sum;
    sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sum += thread < rows ? partial[warp][thread] : 0;
  }
  finish_output<T>(params, rank, thread < rows, {tile.out_outer, tile.inner, 0, first_row + thread},
                   sum, up);
}

}  // namespace

void launch_gemv(const GemmLaunch& request) {
  const GemmProblem& problem = request.problem;
  const int bytes = size_of(problem.dtype);
  const bool along_k = request.plan.b.major == Major::K;
  const int outputs = request.plan.tile_n / (problem.gated ? 2 : 1);
  const auto is_packed = [&](const Matrix& matrix) {
    return along_k ? has_aligned_rows(matrix, problem.n, problem.k, bytes)
                   : has_aligned_rows(matrix.transposed(), problem.k, problem.n, bytes);
  };
  const DenseScheduler scheduler(problem, request.plan, kGemvBlock, 1);
  const int cluster = request.plan.cluster_k, ctas = scheduler.items() * cluster;
  const GemvParams params{
      OperandPrefetch(request, std::int64_t{kCacheLinesAhead} * kGemvThreads * ctas),
      problem,
      scheduler,
      Divisor32(cluster),
      along_k ? kGemvThreads / outputs : outputs * bytes / 16,
      is_packed(problem.b) && (!problem.gated || is_packed(problem.up)) &&
          (!along_k || has_aligned_rows(problem.a, 1, problem.k, bytes))};
  const LaunchShape shape{static_cast<unsigned>(ctas), kGemvThreads, 0,
                          static_cast<unsigned>(cluster)};
  with_floating_type(problem.dtype, [&]<class T>(T) {
    along_k ? launch<dot_kernel<T>>(shape, request.stream, params)
            : launch<axpy_kernel<T>>(shape, request.stream, params);
  });
}

}  // namespace tilewright::gpu::simt
