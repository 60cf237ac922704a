// A decoder's step for small heads that nothing is done to, such as GPT-2's. It waits on latency
// alone, and this takes half as long as split_kv/ does. The keys are split as in flash-decoding. A
// block has one head of one sequence, or for a long cache a cluster has. A group of lanes spans a
// key, and the groups take turns along the cache, from the new token backwards. With programmatic
// dependent launch, the first tile of the cache is in registers before the query exists.
#include <cfloat>

#include "attention/cuda/kernels.hpp"
#include "attention/cuda/load_cached.cuh"
#include "attention/cuda/warp_merge.cuh"
#include "device/launch.cuh"
#include "device/model_element.cuh"
#include "device/prefetch.cuh"

namespace tilewright::gpu {
namespace {

constexpr int kVector = attn::ShortStepPlan::kVector;
using attn::kPageKeys;

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kLanes = attn::kLargestPlainHead / kVector;
constexpr int kCluster = 4;
static_assert(attn::kMostPlainKeys <= kWarpSize * kPageKeys);

template <class T>
using HeadVector = Words<kVector * sizeof(T)>;

// A lane's columns of one head's cache. Each lane of a warp knows one page.
template <class T>
struct Pages {
  T* keys;
  T* values;
  std::int64_t page_stride;
  int row_stride;
  int page;

  /// The whole warp must call it.
  TW_DEVICE std::int64_t offset_of(int position) const {
    const unsigned key = max(position, 0);
    return __shfl_sync(~0U, page, key / kPageKeys) * page_stride + key % kPageKeys * row_stride;
  }
};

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
  TW_DEVICE void load(const Pages<T>& pages, int latest, int cached) {
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const int position = latest - i * kGroups;
      const std::int64_t offset = pages.offset_of(position);
      const bool exists = position >= 0 && position < cached;
      keys[i] = exists ? load_cached<HeadVector<T>>(pages.keys + offset) : HeadVector<T>{};
      values[i] = exists ? load_cached<HeadVector<T>>(pages.values + offset) : HeadVector<T>{};
    }
  }
};

// One warp's online softmax, and its unnormalised output.
template <class T, int kGroups>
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

template <class T, int kBlocks>
__global__ void __launch_bounds__(kThreads, 2)
    plain_step_kernel(const __grid_constant__ attn::Problem problem, float scale_log2) {
  constexpr int kGroups = kBlocks * kThreads / kLanes, kDepth = KvTile<T, kGroups>::kDepth;
  __shared__ SoftmaxMerge<kBlocks, kWarps, kLanes * kVector> merge;
  let_next_kernel_start();

  const int sequence = blockIdx.x / kBlocks / problem.heads,
            head = blockIdx.x / kBlocks % problem.heads;
  const int thread = blockIdx.x % kBlocks * kThreads + threadIdx.x, lane = thread % kWarpSize;
  const int group = thread / kLanes, column = thread % kLanes * kVector;
  const bool in_head = column < problem.head_size;
  const int position = __ldcg(problem.positions + sequence);
  const std::int32_t* table = problem.page_table + sequence * problem.table_pitch;
  const Pages<T> pages{attn::row_at<T>(problem.k, 0, head, 0) + column,
                       attn::row_at<T>(problem.v, 0, head, 0) + column, problem.k.outer_stride,
                       static_cast<int>(problem.k.row_stride),
                       lane * kPageKeys < problem.most_keys ? __ldcg(table + lane) : 0};
  T* const out = attn::row_at<T>(problem.out, sequence, head, 0);
  if (position < 0) {  // padding
    wait_for_previous_kernel();
    if (thread < problem.head_size) out[thread] = T{};
    return;
  }

  const int cached = in_head ? position : 0;
  KvTile<T, kGroups> tile;
  tile.load(pages, position - group, cached);
#pragma unroll 1
  for (int latest = position - kDepth * kGroups; latest >= 0; latest -= kGroups) {
    const std::int64_t offset = pages.offset_of(latest - group);
    if (in_head && column * sizeof(T) % kCacheLineBytes == 0) {
      prefetch_address(pages.keys + offset);
      prefetch_address(pages.values + offset);
    }
  }
  merge.prepare();

  const std::int64_t appended = pages.offset_of(position),
                     width = problem.heads * problem.head_size;
  const T* input = attn::row_at<T>(problem.q, sequence, head, 0) + column;
  if (in_head) prefetch_address(input);
  HeadVector<T> loaded_query{};

  wait_for_previous_kernel();
  if (in_head) loaded_query = load_aligned<kVector>(input);
  if (in_head && group == 0) {
    tile.keys[0] = load_aligned<kVector>(input + width);
    tile.values[0] = load_aligned<kVector>(input + 2 * width);
  }
  float query[kVector];
#pragma unroll
  for (int e = 0; e < kVector; ++e) query[e] = element<T>(loaded_query, e) * scale_log2;

  OnlineSoftmax<T, kGroups> softmax;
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
    tile.load(pages, latest - group, cached);
  }
  softmax.send_to(merge, thread);
  if (thread < problem.head_size) out[thread] = merge.result(thread);
  if (group == kGroups - 1 && in_head) {
    *reinterpret_cast<HeadVector<T>*>(pages.keys + appended) = load_aligned<kVector>(input + width);
    *reinterpret_cast<HeadVector<T>*>(pages.values + appended) =
        load_aligned<kVector>(input + 2 * width);
  }
}

template <class T, int kBlocks>
void launch_for(const attn::Problem& problem, void* stream) {
  const auto blocks = grid_size(std::int64_t{problem.sequences} * problem.heads * kBlocks);
  launch<plain_step_kernel<T, kBlocks>>({.grid = blocks,
                                         .block = kThreads,
                                         .cluster = kBlocks,
                                         .overlaps_previous = problem.prefetches},
                                        stream, problem,
                                        static_cast<float>(problem.scale * kLog2E));
}

}  // namespace

void attend_plain_step(const attn::Problem& problem, const Target& target, void* stream) {
  with_model_type(problem.dtype, [&]<class T>(T) {
    constexpr int kGroups = kThreads / kLanes;
    const bool outgrows_block = problem.most_keys > KvTile<T, kGroups>::kDepth * kGroups;
    const bool has_room =
        std::int64_t{problem.sequences} * problem.heads * kCluster <= target.sm_count;
    outgrows_block && has_room && target.allows(Tier::Sm90)
        ? launch_for<T, kCluster>(problem, stream)
        : launch_for<T, 1>(problem, stream);
  });
}

}  // namespace tilewright::gpu
