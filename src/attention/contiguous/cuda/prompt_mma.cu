// Causal prefill attention on tensor cores, by the method of FlashAttention-2 (Dao, 2023). A warp
// keeps an online softmax for 16 queries. The scores never leave its registers: the accumulator
// fragments of Q K^T are already laid out as the A operand of P V.
#include "attention/contiguous/cuda/heads.cuh"
#include "attention/contiguous/cuda/kernels.hpp"
#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/mma.cuh"
#include "device/ptx/shared.cuh"
#include "math/reducers.hpp"

namespace tilewright::gpu::sm80 {
namespace {

constexpr int kThreads = 128;
constexpr int kTile = 64;  // of queries and of keys
constexpr int kVector = 8;
constexpr int kSmallHead = 64, kLargeHead = 128;

// A [kTile, kHead] matrix in shared memory. The padding gives eight rows different banks.
template <int kHead>
struct SharedTile {
  static constexpr int kPitch = (kHead + kVector) * 2;
  static constexpr int kBytes = kTile * kPitch;

  std::uint32_t base;

  TW_DEVICE std::uint32_t at(int row, int column) const { return base + row * kPitch + column * 2; }

  /// With zeros past the end of the sequence and of the head.
  template <class T>
  TW_DEVICE void fill(const QueryTile<T, kTile>& tile, Part part, int first) const {
    constexpr int kVectors = kHead / kVector;
    const int column = threadIdx.x % kVectors * kVector;
#pragma unroll 2
    for (int row = threadIdx.x / kVectors; row < kTile; row += kThreads / kVectors) {
      const bool exists = first + row < tile.length && column < tile.head.problem.head_size;
      const void* source =
          exists ? tile.head.input(part, tile.start + first + row) + column : tile.head.problem.qkv;
      ptx::copy_async(at(row, column), source, exists ? kVectorBytes : 0);
    }
  }
};

// Over the quad: the four lanes that share a row of a fragment.
template <class Reducer>
TW_DEVICE float quad_all_reduce(float value, const Reducer& reduce) {
  value = reduce(value, __shfl_xor_sync(~0U, value, 1));
  return reduce(value, __shfl_xor_sync(~0U, value, 2));
}

// A lane's part of 16 rows by 16 columns: element e is in row lane / 4 + 8 * half_of(e).
using Fragment = Packed<float, 8>;

TW_DEVICE constexpr int half_of(int e) { return e / 2 % 2; }
TW_DEVICE int column_of(int e, int lane) { return e / 4 * 8 + lane % 4 * 2 + e % 2; }

template <class T>
TW_DEVICE void multiply(Fragment& acc, const std::uint32_t (&a)[4], const std::uint32_t (&b)[4]) {
  ptx::mma<T>(acc.values, a, b);
  ptx::mma<T>(acc.values + 4, a, b + 2);
}

template <class T, int kHead>
__global__ void __launch_bounds__(kThreads)
    prompt_attention_kernel(const __grid_constant__ PromptAttention problem) {
  using Shared = SharedTile<kHead>;
  auto* const shared = ptx::dynamic_shared<uint4>();
  const std::uint32_t base = ptx::shared_address(shared);
  const Shared queries{base}, keys{base + Shared::kBytes}, values{base + 2 * Shared::kBytes};
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  wait_for_previous_kernel();
  const auto tile = QueryTile<T, kTile>::of_block(problem);
  if (tile.first >= tile.length) return;

  queries.fill(tile, kQueries, tile.first);
  keys.fill(tile, kKeys, 0);
  ptx::commit_copies();
  tile.append_to_cache();

  const int first_query = tile.first + warp * 16 + lane / 4;
  float row_max[2] = {-INFINITY, -INFINITY}, row_sum[2] = {};
  Fragment acc[kHead / 16] = {};
  // Values arrive while the keys are in use, and the next keys while the values are.
#pragma unroll 1
  for (int first_key = 0; first_key <= tile.first; first_key += kTile) {
    ptx::wait_copies<0>(0);
    __syncthreads();
    values.fill(tile, kValues, first_key);
    ptx::commit_copies();

    Fragment scores[kTile / 16] = {};
#pragma unroll
    for (int column = 0; column < kHead; column += 16) {
      std::uint32_t query[4], key[4];
      ptx::load_matrices<false>(query, queries.at(warp * 16 + lane % 16, column + lane / 16 * 8));
#pragma unroll
      for (int i = 0; i < kTile / 16; ++i) {
        ptx::load_matrices<false>(
            key, keys.at(i * 16 + lane / 16 * 8 + lane % 8, column + lane / 8 % 2 * 8));
        multiply<T>(scores[i], query, key);
      }
    }

    ptx::wait_copies<0>(0);
    __syncthreads();
    if (first_key < tile.first) keys.fill(tile, kKeys, first_key + kTile);
    ptx::commit_copies();

    float thread_max[2] = {row_max[0], row_max[1]}, rescale[2];
#pragma unroll
    for (int i = 0; i < kTile / 16; ++i) {
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const bool visible =
            first_key + i * 16 + column_of(e, lane) <= first_query + 8 * half_of(e);
        scores[i][e] = visible ? scores[i][e] * problem.scale_log2() : -INFINITY;
        thread_max[half_of(e)] = fmaxf(thread_max[half_of(e)], scores[i][e]);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float new_max = quad_all_reduce(thread_max[half], MaxReducer<float>{});
      rescale[half] = power_of_two(row_max[half] - new_max);
      row_max[half] = new_max;
      row_sum[half] *= rescale[half];
    }
#pragma unroll
    for (Fragment& part : acc) {
#pragma unroll
      for (int e = 0; e < 8; ++e) part[e] *= rescale[half_of(e)];
    }

#pragma unroll
    for (int i = 0; i < kTile / 16; ++i) {
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        scores[i][e] = power_of_two(scores[i][e] - row_max[half_of(e)]);
        row_sum[half_of(e)] += scores[i][e];
      }
      const auto weights = reinterpret<Words<kVectorBytes>>(narrow<T>(scores[i]));
#pragma unroll
      for (int j = 0; j < kHead / 16; ++j) {
        std::uint32_t value[4];
        ptx::load_matrices<true>(value, values.at(i * 16 + lane % 16, j * 16 + lane / 16 * 8));
        multiply<T>(acc[j], weights.values, value);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float inverse_sum = reciprocal(quad_all_reduce(row_sum[half], SumReducer<float>{}));
    const int position = first_query + 8 * half;
    T* out = tile.head.output(tile.start + position);
#pragma unroll
    for (int j = 0; j < kHead / 16; ++j) {
#pragma unroll
      for (int e = 2 * half; e < 8; e += 4) {
        const int column = j * 16 + column_of(e, lane);
        if (position >= tile.length || column >= problem.head_size) continue;
        store_aligned(out + column,
                      narrow<T, 2>({acc[j][e] * inverse_sum, acc[j][e + 1] * inverse_sum}));
      }
    }
  }
}

template <class T, int kHead>
void launch_for(const PromptAttention& problem, void* stream) {
  launch<prompt_attention_kernel<T, kHead>>(
      {QueryTile<T, kTile>::count(problem), kThreads, 3 * SharedTile<kHead>::kBytes}, stream,
      problem);
}

}  // namespace

bool supports(const PromptAttention& problem) {
  return is_half(problem.dtype) && problem.head_size % kVector == 0 &&
         problem.head_size <= kLargeHead;
}

void run(const PromptAttention& problem, void* stream) {
  with_model_type(problem.dtype, [&]<class T>(T) {
    if constexpr (kIs16BitFloat<T>) {
      problem.head_size <= kSmallHead ? launch_for<T, kSmallHead>(problem, stream)
                                      : launch_for<T, kLargeHead>(problem, stream);
    }
  });
}

}  // namespace tilewright::gpu::sm80
