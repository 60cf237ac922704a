// Attention of a few queries, split along the keys as in flash-decoding. Every warp keeps an online
// softmax over its own chunks of keys, from the latest backwards, and their results are merged in a
// fixed order. In a decoder's step it also normalises, rotates and appends the new token, and with
// programmatic dependent launch the first chunks are in shared memory before that token exists.
//
// `Products` multiplies a chunk, on tensor cores or by FMA. With g = lane / 4 and t = lane % 4, a
// lane has the scores of query g for keys 2t, 2t + 1, 2t + 8 and 2t + 9, and acc[j][e] is column
// Products::column(j, e / 2) of query 2t + e % 2.
#pragma once

#include "attention/cuda/split_kv/cluster_inbox.cuh"
#include "attention/cuda/split_kv/token_rows.cuh"
#include "device/launch.cuh"

namespace tilewright::gpu::split_kv {

TW_DEVICE constexpr int key_of_score(int e, int t) { return e / 2 * 8 + 2 * t + e % 2; }

template <class Products, int kHead>
struct WarpSoftmax {
  float row_max = kNoScore;
  float row_sum = 0;
  float acc[kHead / 16][4] = {};

  /// `visible` counts from the chunk's first key.
  TW_DEVICE void add(const Products& products, const std::byte* stage, const Scoring& scoring,
                     attn::KeyRange visible) {
    const int t = lane_index() % 4;
    float scores[4], new_max = row_max;
    products.score(scores, stage);
    scoring.shape<false>(scores);
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      scores[e] = visible.has(key_of_score(e, t)) ? scores[e] * scoring.factor : -INFINITY;
      new_max = fmaxf(new_max, scores[e]);
    }
    new_max = quad_max(new_max);
    const float rescale = power_of_two(row_max - new_max);
    row_max = new_max;
    row_sum *= rescale;
#pragma unroll
    for (float& score : scores) row_sum += score = power_of_two(score - row_max);

    const float of_query[] = {__shfl_sync(~0U, rescale, 8 * t),
                              __shfl_sync(~0U, rescale, 8 * t + 4)};
#pragma unroll
    for (int i = 0; i < kHead / 4; ++i) acc[i / 4][i % 4] *= of_query[i % 2];
    products.accumulate(acc, scores, stage);
  }

  /// As a record for each of Plan::kRows queries.
  TW_DEVICE void write(float* records) const {
    constexpr int kPitch = Partial<kHead>::kRecordFloats;
    const int g = lane_index() / 4, t = lane_index() % 4;
#pragma unroll
    for (int i = 0; i < kHead / 4; ++i) {
      records[(2 * t + i % 2) * kPitch + Products::column(i / 4, i % 4 / 2)] = acc[i / 4][i % 4];
    }
    const float2 stats{row_max, quad_sum(row_sum)};
    if (t == 0) *reinterpret_cast<float2*>(records + g * kPitch + kHead) = stats;
  }
};

template <class T>
struct Destination {
  T* out;
  float sink;
};

template <class T, int kHead, class Products>
__global__ void __launch_bounds__(Plan::kMostWarps* kWarpSize, kHead * sizeof(T) <= 256 ? 2 : 1)
    split_kv_kernel(const __grid_constant__ SplitKvLaunch request, const Scoring scoring) {
  using Part = Partial<kHead>;
  __shared__ Destination<T> destinations[Plan::kRows];
  const attn::Problem& problem = request.problem;
  const Plan& plan = request.plan;
  problem.prefetches ? let_next_kernel_start() : wait_for_previous_kernel();

  const int index = blockIdx.x / plan.splits, split = blockIdx.x % plan.splits;
  const int warp = threadIdx.x / kWarpSize;
  const RowBlock block = RowBlock::at(request, index);
  if (block.rows <= 0) return;
  const attn::KeyRange keys{block.visible(0).begin, block.visible(block.rows - 1).end};
  const int end_chunk = ceil_div(keys.end, Plan::kChunk);
  const int chunk_count = end_chunk - keys.begin / Plan::kChunk;

  const int ring_bytes = plan.stages * Stage<T, kHead>::kBytes;
  std::byte* const shared = ptx::dynamic_shared<std::byte, kVectorBytes>();
  std::byte* const rings = shared + TokenRows<T, kHead>::kBytes;

  // A cluster leaves out the CTAs that a short sequence has no keys for.
  const int splits =
      plan.in_cluster ? min(max(ceil_div(chunk_count, plan.warps), 1), plan.splits) : plan.splits;
  const ClusterInbox<kHead> inbox{reinterpret_cast<float*>(rings + plan.warps * ring_bytes),
                                  block.rows, splits};
  const bool merges_in_cluster = plan.in_cluster && splits > 1;

  const bool appends = problem.new_tokens.are_appended && keys.end > 0;
  const int worker = split * plan.warps + warp, workers = splits * plan.warps;
  const Chunks chunks{end_chunk - 1 - worker, workers,
                      split < splits ? ceil_div(max(chunk_count - worker, 0), workers) : 0};
  Ring<T, kHead> ring(rings + warp * ring_bytes, plan, block, chunks,
                      {keys.begin, keys.end - appends});
  if (merges_in_cluster) inbox.open();
  if (split >= splits) return;

  const TokenRows<T, kHead> tokens(shared, block, appends && split == 0);
  const attn::KeyRange visible = block.visible(min(lane_index() / 4, block.rows - 1));
  if (const int row = threadIdx.x; row < block.rows) {
    destinations[row] = {block.row_of<T>(problem.out, block.head(row), block.token(row)),
                         sink_logit<T>(problem, block.head(row))};
  }
  if (problem.prefetches) wait_for_previous_kernel();
  tokens.load();

  const Products products(shared);
  WarpSoftmax<Products, kHead> softmax;
#pragma unroll 1
  for (int i = 0; i < chunks.count; ++i) {
    std::byte* const stage = ring.acquire();
    if (appends && worker == 0 && i == 0) tokens.insert_new_token(stage);
    const int first_key = chunks.first_key(i);
    softmax.add(products, stage, scoring, {visible.begin - first_key, visible.end - first_key});
    ring.release();
  }
  if (chunks.count > 0) softmax.write(reinterpret_cast<float*>(rings + warp * ring_bytes));
  __syncthreads();
  if (appends && worker == plan.warps - 1 && block.first == 0) tokens.append_new_token();

  const int busy_warps = min(chunk_count - split * plan.warps, plan.warps);
#pragma unroll 1
  for (int i = threadIdx.x; i < block.rows * Part::kPerRow; i += blockDim.x) {
    const int row = i / Part::kPerRow;
    Part part{i % Part::kPerRow * Part::kColumns};
    part.merge(reinterpret_cast<float*>(rings) + row * Part::kRecordFloats,
               ring_bytes / sizeof(float), busy_warps);
    if (splits == 1) {
      part.finish(destinations[row].out, problem.head_size, destinations[row].sink);
    } else if (merges_in_cluster) {
      inbox.send(split, row, part);
    } else {
      part.write(records_of<kHead>(request, index, row) + split * Part::kRecordFloats);
    }
  }
  if (!merges_in_cluster || split > 0) return;
#pragma unroll 1
  for (int i = threadIdx.x; i < block.rows * Part::kPerRow; i += blockDim.x) {
    const int row = i / Part::kPerRow;
    Part part{i % Part::kPerRow * Part::kColumns};
    inbox.receive(row, part);
    part.finish(destinations[row].out, problem.head_size, destinations[row].sink);
  }
}

template <class T, int kHead, class Products>
void launch_kernel(const SplitKvLaunch& request, void* stream) {
  const Plan& plan = request.plan;
  launch<split_kv_kernel<T, kHead, Products>>(
      {.grid = grid_size(plan.blocks(request.problem) * plan.splits),
       .block = static_cast<unsigned>(plan.warps * kWarpSize),
       .shared_bytes = plan.shared_bytes(request.problem),
       .cluster = plan.in_cluster ? static_cast<unsigned>(plan.splits) : 1},
      stream, request, Scoring::of(request.problem));
}

}  // namespace tilewright::gpu::split_kv
