// A decoder's step for small heads that nothing is done to, such as GPT-2's. It waits on latency
// alone, and this takes half as long as split_kv/ does. The keys are split as in flash-decoding. A
// block has one head of one sequence, or for a long cache a cluster has. A group of lanes spans a
// key, and the groups take turns along the cache, from the new token backwards. With programmatic
// dependent launch, the first tile of the cache is in registers before the query exists.
#include "attention/cuda/kernels.hpp"
#include "attention/cuda/step_tile.cuh"
#include "device/launch.cuh"
#include "device/model_element.cuh"
#include "device/prefetch.cuh"

namespace tilewright::gpu {
namespace {

using namespace step;
using attn::kPageKeys;

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kLanes = attn::kLargestPlainHead / kVector;
constexpr int kCluster = 4;
static_assert(attn::kMostPlainKeys <= kWarpSize * kPageKeys);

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

// From `latest` down to 0, with zeros for positions from `cached` on.
template <int kGroups, class T>
TW_DEVICE void load(KvTile<T>& tile, const Pages<T>& pages, int latest, int cached) {
#pragma unroll
  for (int i = 0; i < KvTile<T>::kDepth; ++i) {
    const int position = latest - i * kGroups;
    const std::int64_t offset = pages.offset_of(position);
    const bool exists = position >= 0 && position < cached;
    tile.keys[i] = exists ? load_cached(pages.keys + offset) : HeadVector<T>{};
    tile.values[i] = exists ? load_cached(pages.values + offset) : HeadVector<T>{};
  }
}

template <class T, int kBlocks>
__global__ void __launch_bounds__(kThreads, 2)
    plain_step_kernel(const __grid_constant__ attn::Problem problem, float scale_log2) {
  constexpr int kGroups = kBlocks * kThreads / kLanes, kDepth = KvTile<T>::kDepth;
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
  KvTile<T> tile;
  load<kGroups>(tile, pages, position - group, cached);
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
  Floats query = widened<T>(loaded_query);
#pragma unroll
  for (float& value : query.values) value *= scale_log2;

  OnlineSoftmax<T, kLanes, kGroups, false> softmax;
#pragma unroll 1
  for (int latest = position;;) {
    softmax.add(query, tile, latest + 1, group);
    if ((latest -= kDepth * kGroups) < 0) break;
    load<kGroups>(tile, pages, latest - group, cached);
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
    const bool outgrows_block = problem.most_keys > KvTile<T>::kDepth * kGroups;
    const bool has_room =
        std::int64_t{problem.sequences} * problem.heads * kCluster <= target.sm_count;
    outgrows_block && has_room && target.allows(Tier::Sm90)
        ? launch_for<T, kCluster>(problem, stream)
        : launch_for<T, 1>(problem, stream);
  });
}

}  // namespace tilewright::gpu
