// A prompt's new tokens: RMSNorm and RoPE on each head, and the append to the cache. A CTA has a
// token, and its warps take the heads in turn.
#include "attention/cuda/head_transform.cuh"
#include "attention/cuda/kernels.hpp"
#include "device/launch.cuh"

namespace tilewright::gpu {
namespace {

constexpr int kAppendWarps = 8;

// The last one that starts at or before the row.
TW_DEVICE int sequence_of(const attn::Problem& problem, int row) {
  int low = 0;
  for (int high = problem.sequences; high - low > 1;) {
    const int middle = (low + high) / 2;
    (problem.query_starts[middle] <= row ? low : high) = middle;
  }
  return low;
}

template <class T, int kHead>
__global__ void __launch_bounds__(kAppendWarps* kWarpSize)
    append_kernel(const __grid_constant__ attn::Problem problem) {
  wait_for_previous_kernel();
  const int row = blockIdx.x, warp = threadIdx.x / kWarpSize;
  const int position = problem.positions[row];
  const attn::Sequence sequence{sequence_of(problem, row)};
  const int page = problem.outer_of(sequence, position), slot = problem.row_of(sequence, position);
  const HeadTransform<T, kHead> transform(problem, position);
  const auto input = [&](int head) { return attn::row_at<T>(problem.q, 0, head, row); };

  for (int head = warp; head < problem.kv_heads; head += kAppendWarps) {
    const T* value = input(problem.heads + problem.kv_heads + head);
    T* cached = attn::row_at<T>(problem.v, page, head, slot);
    for (int i = lane_index() * kVectorWidth<T>; i < problem.head_size;
         i += kWarpSize * kVectorWidth<T>) {
      *reinterpret_cast<Words<kVectorBytes>*>(cached + i) =
          load(value + i, 1, Mask<kVectorWidth<T>>(i, problem.head_size));
    }
    transform.apply(input(problem.heads + head), attn::row_at<T>(problem.k, page, head, slot),
                    true);
  }
  if (!problem.new_tokens.changes_queries()) return;
  for (int head = warp; head < problem.heads; head += kAppendWarps) {
    transform.apply(input(head), input(head), false);
  }
}

}  // namespace

void append_tokens(const attn::Problem& problem, void* stream) {
  with_type_and_head(problem, [&]<class T, int kHead>(T, Constant<kHead>) {
    launch<append_kernel<T, kHead>>({grid_size(problem.rows), kAppendWarps * kWarpSize}, stream,
                                    problem);
  });
}

}  // namespace tilewright::gpu
