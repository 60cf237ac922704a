// A decoder's step over a short cache, which waits on latency and not on memory. A CTA, or on
// Hopper a cluster, has one query head. A group of lanes spans a key, and the groups take turns
// along the cache, from the new token backwards. With programmatic dependent launch the whole cache
// is in registers before the query exists, and few instructions are left for afterwards.
#include "attention/cuda/head_transform.cuh"
#include "attention/cuda/kernels.hpp"
#include "attention/cuda/step_tile.cuh"
#include "device/launch.cuh"
#include "device/prefetch.cuh"

namespace tilewright::gpu {
namespace step {
namespace {

using Plan = attn::ShortStepPlan;

// RMSNorm and RoPE on a head that kLanes lanes hold. The constants wait in shared memory.
template <class T, int kLanes>
struct Transform {
  static constexpr int kHead = kLanes * kVector;

  Floats weights[2][kLanes];              // of the query, and of the key
  Floats cosines[kLanes], sines[kLanes];  // the first half's sines are negated

  TW_DEVICE void prepare(const attn::NewTokens& tokens, int position) {
    if (const int i = threadIdx.x; i < kHead) {
      const auto keep = [&](Floats* row, float value) { row[i / kVector][i % kVector] = value; };
      const auto keep_weight = [&](Floats* row, const void* norm) {
        if (norm == nullptr) return;
        keep(row, static_cast<float>(static_cast<const T*>(norm)[i]) + tokens.weight_offset);
      };
      keep_weight(weights[0], tokens.query_norm);
      keep_weight(weights[1], tokens.key_norm);
      if (tokens.inverse_frequencies != nullptr) {
        const float angle = rope_angle(position, tokens.inverse_frequencies[i % (kHead / 2)]);
        keep(cosines, __cosf(angle) * tokens.rope_factor);
        keep(sines, __sinf(angle) * (i < kHead / 2 ? -tokens.rope_factor : tokens.rope_factor));
      }
    }
    __syncthreads();
  }

  TW_DEVICE void apply(const attn::NewTokens& tokens, Floats& x, bool is_key) const {
    const int lane = threadIdx.x % kLanes;
    if ((is_key ? tokens.key_norm : tokens.query_norm) != nullptr) {
      float squares = 0;
#pragma unroll
      for (const float value : x.values) squares += value * value;
      const float scale = rsqrtf(sum_lanes<1, kLanes>(squares) * (1.0F / kHead) + tokens.eps);
#pragma unroll
      for (int e = 0; e < kVector; ++e) x[e] *= scale * weights[is_key][lane][e];
    }
    if (tokens.inverse_frequencies == nullptr) return;
#pragma unroll
    for (int e = 0; e < kVector; ++e) {
      x[e] = x[e] * cosines[lane][e] + __shfl_xor_sync(~0U, x[e], kLanes / 2) * sines[lane][e];
    }
  }
};

template <class T, int kLanes, int kCtas>
__global__ void __launch_bounds__(Plan::kThreads, 2)
    short_step_kernel(const __grid_constant__ attn::Problem problem, const float scale_log2) {
  constexpr int kHead = kLanes * kVector, kGroups = kCtas * Plan::kThreads / kLanes;
  constexpr int kDepth = KvTile<T>::kDepth;
  __shared__ SoftmaxMerge<kCtas, Plan::kThreads / kWarpSize, kHead> merge;
  __shared__ Transform<T, kLanes> transform;
  let_next_kernel_start();

  const attn::NewTokens& tokens = problem.new_tokens;
  const int head = blockIdx.x / kCtas % problem.heads, kv_head = head / problem.group();
  const int thread = blockIdx.x % kCtas * Plan::kThreads + threadIdx.x;
  const int group = thread / kLanes, column = thread % kLanes * kVector;
  const attn::Sequence sequence = problem.sequence(blockIdx.x / kCtas / problem.heads);
  const int position = sequence.keys - 1, seen = min(sequence.keys, problem.window);
  const auto cached = [&](const Matrix& matrix, int page, int key) {
    return attn::row_at<T>(matrix, page, kv_head, problem.row_of(sequence, key)) + column;
  };

  KvTile<T> tile;
  int pages[kDepth];
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    const int age = group + i * kGroups;
    pages[i] = age < seen ? problem.outer_of(sequence, position - age) : 0;
  }
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    const int age = group + i * kGroups;
    tile.keys[i] = tile.values[i] = {};
    if (age == 0 || age >= seen) continue;
    tile.keys[i] = load_cached(cached(problem.k, pages[i], position - age));
    tile.values[i] = load_cached(cached(problem.v, pages[i], position - age));
  }
  const bool transforms = tokens.changes_queries() || tokens.key_norm != nullptr;
  if (transforms) transform.prepare(tokens, position);
  merge.prepare();

  const float sink = sink_logit<T>(problem, head);
  const T* input = attn::row_at<T>(problem.q, sequence.index, 0, sequence.first_row) + column;
  T* out = attn::row_at<T>(problem.out, sequence.index, head, sequence.first_row) + thread;
  ptx::pin(input);
  ptx::pin(out);
  prefetch_address(input + head * kHead);
  const auto load_head = [&](int index) { return load_aligned<kVector>(input + index * kHead); };
  const bool has_new_token = group == 0 && seen > 0;

  wait_for_previous_kernel();
  const HeadVector<T> loaded_query = load_head(head);
  if (has_new_token) {
    tile.keys[0] = load_head(problem.heads + kv_head);
    tile.values[0] = load_head(problem.heads + problem.kv_heads + kv_head);
  }
  Floats query = widened<T>(loaded_query);
  if (transforms) {
    transform.apply(tokens, query, false);
    if (thread < kWarpSize) {
      Floats key = widened<T>(tile.keys[0]);
      transform.apply(tokens, key, true);
      if (has_new_token) tile.keys[0] = reinterpret<HeadVector<T>>(narrow<T>(key));
    }
  }
#pragma unroll
  for (float& value : query.values) value *= scale_log2;

  OnlineSoftmax<T, kLanes, kGroups, true> softmax;
  softmax.add(query, tile, seen, group);
  softmax.send_to(merge, thread);
  if (thread < kHead) *out = merge.result(thread, sink);
  if (has_new_token && head == kv_head * problem.group()) {
    *reinterpret_cast<HeadVector<T>*>(cached(problem.k, pages[0], position)) = tile.keys[0];
    *reinterpret_cast<HeadVector<T>*>(cached(problem.v, pages[0], position)) = tile.values[0];
  }
}

template <class T, int kHead, int kCtas>
void launch_kernel(const attn::Problem& problem, void* stream) {
  launch<short_step_kernel<T, kHead / kVector, kCtas>>(
      {.grid = grid_size(std::int64_t{problem.sequences} * problem.heads * kCtas),
       .block = Plan::kThreads,
       .cluster = kCtas,
       .overlaps_previous = problem.prefetches},
      stream, problem, static_cast<float>(problem.scale * kLog2E));
}

}  // namespace
}  // namespace step

void attend_short_step(const attn::Problem& problem, attn::ShortStepPlan plan, void* stream) {
  with_type_and_head(problem, [&]<class T, int kHead>(T, Constant<kHead>) {
    if constexpr (kHead <= 128) {
      plan.ctas == 1
          ? step::launch_kernel<T, kHead, 1>(problem, stream)
          : step::launch_kernel<T, kHead, attn::ShortStepPlan::kCluster>(problem, stream);
    }
  });
}

}  // namespace tilewright::gpu
