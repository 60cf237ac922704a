// Attention of many queries by mma.sync, by the method of FlashAttention-2 (Dao, 2023). A warp
// keeps an online softmax for 16 queries. The scores never leave its registers: the accumulator
// fragments of Q K^T are already laid out as the A operand of P V.
#include "attention/cuda/kernels.hpp"
#include "attention/cuda/online_softmax.cuh"
#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/mma.cuh"
#include "device/ptx/shared.cuh"

namespace tilewright::gpu::sm80 {
namespace {

constexpr int kThreads = 128, kQueries = 64;

// A tile of keys lies in one page.
template <int kHead>
constexpr int kKeys = kHead <= 128 ? 64 : 32;

// A matrix in shared memory. The padding gives eight rows different banks.
template <int kRows, int kHead>
struct SharedTile {
  static constexpr int kPitch = 2 * kHead + kVectorBytes, kBytes = kRows * kPitch;

  std::uint32_t base;

  TW_DEVICE std::uint32_t at(int row, int column) const { return base + row * kPitch + column * 2; }

  /// With zeros past `rows` and past `columns`.
  template <class T>
  TW_DEVICE void fill(const T* first, std::int64_t stride, int rows, int columns) const {
    constexpr int kVectors = kHead / 8, kStep = kThreads / kVectors;
    const int row = threadIdx.x / kVectors, column = threadIdx.x % kVectors * 8;
    const T* from = first + row * stride + column;
#pragma unroll
    for (int i = 0; i < kRows; i += kStep, from += kStep * stride) {
      ptx::copy_whole_async<kVectorBytes>(at(row + i, column), from,
                                          row + i < rows && column < columns);
    }
    ptx::commit_copies();
  }
};

// acc[16, 16] += a[16, 16] @ b[16, 16].T
template <class T>
TW_DEVICE void multiply(float* acc, const std::uint32_t (&a)[4], const std::uint32_t (&b)[4]) {
  ptx::mma<T>(acc, a, b);
  ptx::mma<T>(acc + 4, a, b + 2);
}

template <class T, int kHead>
__global__ void __launch_bounds__(kThreads, 2)
    prefill_kernel(const __grid_constant__ attn::Problem problem, const Scoring scoring) {
  constexpr int kTile = kKeys<kHead>;
  const SharedTile<kQueries, kHead> queries{ptx::shared_address(ptx::dynamic_shared<uint4>())};
  const SharedTile<kTile, kHead> keys{queries.base + queries.kBytes},
      values{keys.base + keys.kBytes};
  const int warp = threadIdx.x / kWarpSize, lane = lane_index();
  wait_for_previous_kernel();

  // A head's tiles run together, to share its keys in L2. Its last, which see most keys, go first.
  const int tiles = ceil_div(problem.most_queries, kQueries), heads = blockIdx.x / tiles;
  const int first_query = (tiles - 1 - blockIdx.x % tiles) * kQueries, head = heads % problem.heads;
  const attn::Sequence sequence = problem.sequence(heads / problem.heads);
  const int rows = min(sequence.queries - first_query, kQueries), kv_head = head / problem.group();
  if (rows <= 0) return;
  const int first_row = sequence.first_row + first_query;
  const int begin = problem.visible(sequence, first_query).begin / kTile * kTile;
  const int end = problem.visible(sequence, first_query + rows - 1).end;
  const int key_end = key_end_of(problem, sequence, first_query + warp * 16);

  const auto fetch = [&](const SharedTile<kTile, kHead>& tile, const Matrix& from, int first_key) {
    const int outer = problem.outer_of(sequence, first_key),
              row = problem.row_of(sequence, first_key);
    tile.fill(attn::row_at<T>(from, outer, kv_head, row), from.row_stride, end - first_key,
              problem.head_size);
  };
  if (begin < end) {
    queries.fill(attn::row_at<T>(problem.q, sequence.index, head, first_row), problem.q.row_stride,
                 rows, problem.head_size);
    fetch(keys, problem.k, begin);
  }

  OnlineSoftmax softmax;
  float acc[kHead / 2] = {};
  // Values arrive while the keys are in use, and the next keys while the values are.
#pragma unroll 1
  for (int first_key = begin; first_key < end; first_key += kTile) {
    ptx::wait_copies<0>(0);
    __syncthreads();
    fetch(values, problem.v, first_key);

    float scores[kTile / 2] = {};
#pragma unroll
    for (int column = 0; column < kHead; column += 16) {
      std::uint32_t query[4], key[4];
      ptx::load_matrices<false>(query, queries.at(warp * 16 + lane % 16, column + lane / 16 * 8));
#pragma unroll
      for (int i = 0; i < kTile; i += 16) {
        ptx::load_matrices<false>(key,
                                  keys.at(i + lane / 16 * 8 + lane % 8, column + lane / 8 % 2 * 8));
        multiply<T>(scores + i / 2, query, key);
      }
    }

    ptx::wait_copies<0>(0);
    __syncthreads();
    if (first_key + kTile < end) fetch(keys, problem.k, first_key + kTile);

    scoring.shape<true>(scores);
    mask_scores(scores, problem, key_end - first_key);
    scale_rows(acc, softmax.add(scores, scoring.factor));
#pragma unroll
    for (int i = 0; i < kTile; i += 16) {
      std::uint32_t weights[4], value[4];
      round_fragment<T>(weights, scores + i / 2);
#pragma unroll
      for (int column = 0; column < kHead; column += 16) {
        ptx::load_matrices<true>(value, values.at(i + lane % 16, column + lane / 16 * 8));
        multiply<T>(acc + column / 2, weights, value);
      }
    }
  }

  scale_rows(acc, softmax.normalisers(sink_logit<T>(problem, head)));
  const int row = warp * 16 + lane / 4;
  T* const out = attn::row_at<T>(problem.out, sequence.index, head, first_row + row) + lane % 4 * 2;
#pragma unroll
  for (int e = 0; e < kHead / 2; e += 2) {
    ptx::store_if(row + 8 * half_of(e) < rows && column_of(e) < problem.head_size,
                  out + 8 * half_of(e) * problem.out.row_stride + column_of(e),
                  round_pair<T>(acc[e], acc[e + 1]));
  }
}

}  // namespace

void prefill(const attn::Problem& problem, void* stream) {
  const unsigned tiles = grid_size(std::int64_t{problem.sequences} * problem.heads *
                                   ceil_div(problem.most_queries, kQueries));
  with_type_and_head(problem, [&]<class T, int kHead>(T, Constant<kHead>) {
    if constexpr (kIs16BitFloat<T>) {
      launch<prefill_kernel<T, kHead>>(
          {tiles, kThreads, SharedTile<kQueries + 2 * kKeys<kHead>, kHead>::kBytes}, stream,
          problem, Scoring::of(problem));
    }
  });
}

}  // namespace tilewright::gpu::sm80
