// Causal prefill attention by FMA, for any dtype and head size: FlashAttention's tiling, with no
// tensor cores. A warp keeps an online softmax for four queries. Its lanes span a tile's keys for
// Q K^T, and then the head's columns for P V.
#include "attention/contiguous/cuda/heads.cuh"
#include "attention/contiguous/cuda/kernels.hpp"
#include "device/launch.cuh"
#include "device/ptx/shared.cuh"
#include "device/reduce.cuh"
#include "math/reducers.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kWarps = 8;
constexpr int kWarpRows = 4;
constexpr int kTile = kWarpSize;  // of queries and of keys
constexpr int kMostColumns = Attention::kLargestGpuHead / kWarpSize;
static_assert(kWarps * kWarpRows == kTile);

using PerQuery = Packed<float, kWarpRows>;

// Odd, so that a column of the tile lies in 32 banks.
TW_HOST_DEVICE int tile_pitch(int head_size) { return head_size | 1; }

template <class T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    prompt_attention_kernel(const __grid_constant__ PromptAttention problem) {
  auto* const shared =
      ptx::dynamic_shared<PerQuery>();  // the queries [kWarps, head_size], then keys or values
  __shared__ PerQuery weights[kWarps][kTile];
  wait_for_previous_kernel();
  const auto tile = QueryTile<T, kTile>::of_block(problem);
  if (tile.first >= tile.length) return;
  tile.append_to_cache();

  const int size = problem.head_size, pitch = tile_pitch(size);
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  PerQuery* queries = shared + warp * size;
  float* staged = reinterpret_cast<float*>(shared + kWarps * size);
  // Hands over this warp's four rows of the tile at `first`, with zeros past the sequence's end.
  const auto read_rows = [&](Part part, int first, const auto& take) {
    for (int column = lane; column < size; column += kWarpSize) {
      PerQuery read;
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        const int position = first + warp * kWarpRows + r;
        read[r] =
            position < tile.length ? tile.head.input(part, tile.start + position)[column] : T{};
      }
      take(column, read);
    }
  };
  const auto stage = [&](Part part, int first) {
    __syncthreads();
    read_rows(part, first, [&](int column, const PerQuery& read) {
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) staged[(warp * kWarpRows + r) * pitch + column] = read[r];
    });
    __syncthreads();
  };
  read_rows(kQueries, tile.first,
            [&](int column, const PerQuery& read) { queries[column] = read; });

  const int first_query = tile.first + warp * kWarpRows;
  PerQuery row_max{-INFINITY, -INFINITY, -INFINITY, -INFINITY}, row_sum{}, acc[kMostColumns] = {};
  for (int first_key = 0; first_key <= tile.first; first_key += kTile) {
    stage(kKeys, first_key);
    PerQuery scores{};
#pragma unroll 8
    for (int column = 0; column < size; ++column) {
      const PerQuery query = queries[column];
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) scores[r] += query[r] * staged[lane * pitch + column];
    }
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const bool visible = first_key + lane <= first_query + r;
      const float score = visible ? scores[r] * problem.scale_log2() : -INFINITY;
      const float new_max =
          warp_all_reduce(fmaxf(row_max[r], score), kWarpSize, MaxReducer<float>{});
      const float rescale = power_of_two(row_max[r] - new_max);
      row_max[r] = new_max;
      scores[r] = power_of_two(score - new_max);
      row_sum[r] = row_sum[r] * rescale + scores[r];
#pragma unroll
      for (PerQuery& part : acc) part[r] *= rescale;
    }
    weights[warp][lane] = scores;

    stage(kValues, first_key);
#pragma unroll
    for (int i = 0; i < kMostColumns; ++i) {
      if (lane + i * kWarpSize >= size) continue;
#pragma unroll 4
      for (int key = 0; key < kTile; ++key) {
        const PerQuery weight = weights[warp][key];
        const float value = staged[key * pitch + lane + i * kWarpSize];
#pragma unroll
        for (int r = 0; r < kWarpRows; ++r) acc[i][r] += weight[r] * value;
      }
    }
  }

#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) {
    const float inverse_sum = 1 / warp_all_reduce(row_sum[r], kWarpSize, SumReducer<float>{});
    if (first_query + r >= tile.length) break;
    T* out = tile.head.output(tile.start + first_query + r);
#pragma unroll
    for (int i = 0; i < kMostColumns; ++i) {
      if (lane + i * kWarpSize < size) out[lane + i * kWarpSize] = acc[i][r] * inverse_sum;
    }
  }
}

}  // namespace

void run(const PromptAttention& problem, void* stream) {
  const std::size_t floats = kTile * (problem.head_size + tile_pitch(problem.head_size));
  with_model_type(problem.dtype, [&]<class T>(T) {
    launch<prompt_attention_kernel<T>>(
        {QueryTile<T, kTile>::count(problem), kWarps * kWarpSize, floats * sizeof(float)}, stream,
        problem);
  });
}

}  // namespace tilewright::gpu
