// Decode attention: one new token over the cache, split along the keys as in flash-decoding. A
// block has one head of one sequence, or for a long cache a cluster has. A group of lanes spans a
// key, and the groups take turns along the cache, from the new token backwards. With programmatic
// dependent launch, the first tile of the cache is in registers before the query exists.
#include <cfloat>

#include "attention/contiguous/cuda/kernels.hpp"
#include "attention/contiguous/cuda/merge.cuh"
#include "device/launch.cuh"
#include "device/prefetch.cuh"

namespace tilewright::gpu {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kVector = KvCache::kVector;
constexpr int kSmallGroup = 8;
constexpr int kCluster = 4;
static_assert(Attention::kLargestGpuHead <= kWarpSize * kVector);

// From L2: before wait_for_previous_kernel(), L1 may hold what an earlier step saw.
template <class T>
TW_DEVICE HeadVector<T> load_cached(const T* first) {
  Packed<uint4, sizeof(HeadVector<T>) / sizeof(uint4)> vectors;
#pragma unroll
  for (uint4& vector : vectors.values) {
    vector = __ldcg(reinterpret_cast<const uint4*>(first));
    first += kVectorWidth<T>;
  }
  return reinterpret<HeadVector<T>>(vectors);
}

template <class T>
TW_DEVICE float element(const HeadVector<T>& vector, int index) {
  return reinterpret<Packed<T, kVector>>(vector)[index];
}

// Over the lanes that differ only in the bits from kFrom up to, but without, kTo.
template <int kFrom, int kTo>
TW_DEVICE float sum_lanes(float value) {
#pragma unroll
  for (int distance = kFrom; distance < kTo; distance *= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

// A lane's part of the keys and values at kDepth positions, kGroups apart.
template <class T, int kGroups>
struct KvTile {
  static constexpr int kDepth = 16 / sizeof(T);
  HeadVector<T> keys[kDepth], values[kDepth];

  /// From `latest` down to 0, with zeros for positions from `cached` on.
  TW_DEVICE void load(const Head<T>& head, int column, int latest, int cached) {
    const int stride = kGroups * KvCache::pitch_for(head.problem.head_size);
    const T* key = head.cached(kKeys, latest) + column;
    const T* value = head.cached(kValues, latest) + column;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const int position = latest - i * kGroups;
      const bool exists = position >= 0 && position < cached && column < head.problem.head_size;
      keys[i] = exists ? load_cached(key - i * stride) : HeadVector<T>{};
      values[i] = exists ? load_cached(value - i * stride) : HeadVector<T>{};
    }
  }
};

// One warp's online softmax, and its unnormalised output.
template <class T, int kLanes, int kGroups>
struct OnlineSoftmax {
  float row_max = -FLT_MAX;  // not -inf, for the sake of a warp that gets no key
  float row_sum = 0;
  float acc[kVector] = {};

  /// The first kDepth keys of a tile that was loaded from `latest`.
  template <int kDepth>
  TW_DEVICE void add(const float (&query)[kVector], const KvTile<T, kGroups>& tile, int latest) {
    float scores[kDepth] = {}, new_max = row_max;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
#pragma unroll
      for (int e = 0; e < kVector; ++e) scores[i] += query[e] * element<T>(tile.keys[i], e);
      scores[i] = sum_lanes<1, kLanes>(scores[i]);
      if (latest < i * kGroups) scores[i] = -INFINITY;
      new_max = fmaxf(new_max, scores[i]);
    }
#pragma unroll
    for (int distance = kLanes; distance < kWarpSize; distance *= 2) {
      new_max = fmaxf(new_max, __shfl_xor_sync(~0U, new_max, distance));
    }
    const float rescale = power_of_two(row_max - new_max);
    row_max = new_max;
    row_sum *= rescale;
#pragma unroll
    for (float& part : acc) part *= rescale;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const float weight = power_of_two(scores[i] - row_max);
      row_sum += weight;
#pragma unroll
      for (int e = 0; e < kVector; ++e) acc[e] += weight * element<T>(tile.values[i], e);
    }
  }

  template <class Merge>
  TW_DEVICE void send_to(Merge& merge, int thread) const {
    typename Merge::Vector of_warp;
#pragma unroll
    for (int e = 0; e < kVector; ++e) of_warp[e] = sum_lanes<kLanes, kWarpSize>(acc[e]);
    merge.contribute(thread / kWarpSize, thread % kWarpSize, of_warp, row_max,
                     sum_lanes<kLanes, kWarpSize>(row_sum));
  }
};

template <class T, int kLanes, int kBlocks>
__global__ void __launch_bounds__(kThreads, 2)
    step_attention_kernel(const __grid_constant__ StepAttention problem) {
  constexpr int kGroups = kBlocks * kThreads / kLanes, kDepth = KvTile<T, kGroups>::kDepth;
  constexpr int kPerCacheLine = kCacheLineBytes / sizeof(T);
  __shared__ SoftmaxMerge<kBlocks, kWarps, kLanes * kVector> merge;
  let_next_kernel_start();

  const Head<T> head{problem, static_cast<int>(blockIdx.x / kBlocks / problem.heads),
                     static_cast<int>(blockIdx.x / kBlocks % problem.heads)};
  const int thread = blockIdx.x % kBlocks * kThreads + threadIdx.x;
  const int group = thread / kLanes, column = thread % kLanes * kVector;
  const int position = __ldcg(problem.positions + head.sequence);
  KvTile<T, kGroups> tile;
  tile.load(head, column, position - group, position);
  const int rest = (position + 1 - kDepth * kGroups) * KvCache::pitch_for(problem.head_size);
#pragma unroll 1
  for (int i = thread * kPerCacheLine; i < rest; i += kBlocks * kThreads * kPerCacheLine) {
    ptx::prefetch_to_l2(head.cached(kKeys, 0) + i);
    ptx::prefetch_to_l2(head.cached(kValues, 0) + i);
  }

  merge.prepare();

  const bool in_head = column < problem.head_size;
  const T* input = head.input(kQueries, head.sequence) + column;
  if (in_head) prefetch_address(input);
  HeadVector<T> loaded_query{};
  const auto load_own = [&](const auto& load_part) {
    loaded_query = load_part(kQueries);
    if (group == 0) tile.keys[0] = load_part(kKeys), tile.values[0] = load_part(kValues);
  };

  wait_for_previous_kernel();
  if (problem.head_size % kVector != 0) {
    load_own([&](Part part) { return head.load_input(part, head.sequence, column); });
  } else if (in_head) {
    load_own([&](Part part) { return load_aligned<kVector>(input + part * problem.width()); });
  }
  float query[kVector];
#pragma unroll
  for (int e = 0; e < kVector; ++e) query[e] = element<T>(loaded_query, e) * problem.scale_log2();

  OnlineSoftmax<T, kLanes, kGroups> softmax;
#pragma unroll 1
  for (int latest = position;;) {
    if (latest < kDepth / 4 * kGroups) {
      softmax.template add<kDepth / 4>(query, tile, latest - group);
    } else if (latest < kDepth / 2 * kGroups) {
      softmax.template add<kDepth / 2>(query, tile, latest - group);
    } else {
      softmax.template add<kDepth>(query, tile, latest - group);
    }
    if ((latest -= kDepth * kGroups) < 0) break;
    tile.load(head, column, latest - group, position);
  }
  softmax.send_to(merge, thread);
  if (thread < problem.head_size) head.output(head.sequence)[thread] = merge.result(thread);
  if (group == kGroups - 1 && in_head) head.append_to_cache(head.sequence, position, column);
}

template <class T, int kLanes, int kBlocks>
void launch_for(const StepAttention& problem, void* stream) {
  const auto blocks = grid_size(std::int64_t{problem.sequences} * problem.heads * kBlocks);
  launch<step_attention_kernel<T, kLanes, kBlocks>>({.grid = blocks,
                                                     .block = kThreads,
                                                     .cluster = kBlocks,
                                                     .overlaps_previous = problem.prefetches},
                                                    stream, problem);
}

}  // namespace

void run(const StepAttention& problem, const Target& target, void* stream) {
  with_model_type(problem.dtype, [&]<class T>(T) {
    if (problem.head_size > kSmallGroup * kVector)
      return launch_for<T, kWarpSize, 1>(problem, stream);
    constexpr int kGroups = kThreads / kSmallGroup;
    const bool outgrows_block = problem.cache.capacity > KvTile<T, kGroups>::kDepth * kGroups;
    const bool has_room =
        std::int64_t{problem.sequences} * problem.heads * kCluster <= target.sm_count;
    outgrows_block && has_room && target.allows(Tier::Sm90)
        ? launch_for<T, kSmallGroup, kCluster>(problem, stream)
        : launch_for<T, kSmallGroup, 1>(problem, stream);
  });
}

}  // namespace tilewright::gpu
