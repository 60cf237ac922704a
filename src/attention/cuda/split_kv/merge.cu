// Merges splits that met in scratch memory. A CTA has one query, and each y of it some splits.
#include "attention/cuda/split_kv/block.cuh"
#include "device/launch.cuh"

namespace tilewright::gpu {
namespace split_kv {
namespace {

constexpr int kGroups = 8;

template <class T, int kHead>
__global__ void __launch_bounds__(kGroups* Partial<kHead>::kPerRow)
    merge_kernel(const __grid_constant__ SplitKvLaunch request) {
  using Part = Partial<kHead>;
  static_assert(kGroups <= Part::kMostMerged);
  alignas(16) __shared__ float of_group[kGroups][Part::kRecordFloats];
  wait_for_previous_kernel();
  const int index = blockIdx.x / request.plan.rows, row = blockIdx.x % request.plan.rows;
  const int column = threadIdx.x * Part::kColumns, splits = request.plan.splits;
  const RowBlock block = RowBlock::at(request, index);
  if (row >= block.rows) return;
  const float sink = sink_logit<T>(request.problem, block.head(row));

  Part some{column}, all{column};
  const float* records = records_of<kHead>(request, index, row);
  for (int first = threadIdx.y * Part::kMostMerged; first < splits;
       first += kGroups * Part::kMostMerged) {
    some.merge(records + first * Part::kRecordFloats, Part::kRecordFloats, splits - first);
  }
  some.write(of_group[threadIdx.y]);
  __syncthreads();
  if (threadIdx.y > 0) return;
  all.merge(of_group[0], Part::kRecordFloats, kGroups);
  all.finish(block.row_of<T>(request.problem.out, block.head(row), block.token(row)),
             request.problem.head_size, sink);
}

}  // namespace
}  // namespace split_kv

void merge_splits(const SplitKvLaunch& request, void* stream) {
  const attn::Problem& problem = request.problem;
  const unsigned rows = grid_size(request.plan.blocks(problem) * request.plan.rows);
  with_type_and_head(problem, [&]<class T, int kHead>(T, Constant<kHead>) {
    launch<split_kv::merge_kernel<T, kHead>>(
        {rows, dim3(split_kv::Partial<kHead>::kPerRow, split_kv::kGroups)}, stream, request);
  });
}

}  // namespace tilewright::gpu
