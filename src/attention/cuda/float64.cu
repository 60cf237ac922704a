// Attention in float64, which is for checking results more than for speed. A warp has a query, and
// takes its keys one by one.
#include "attention/cuda/kernels.hpp"
#include "device/launch.cuh"
#include "device/reduce.cuh"
#include "math/reducers.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kColumns = attn::kLargestHead / kWarpSize;

__global__ void __launch_bounds__(kWarpSize)
    float64_attention_kernel(const __grid_constant__ attn::Problem problem) {
  wait_for_previous_kernel();
  const int query = blockIdx.x % problem.most_queries, heads = blockIdx.x / problem.most_queries;
  const int head = heads % problem.heads;
  const attn::Sequence sequence = problem.sequence(heads / problem.heads);
  const auto for_each_column = [&](const Matrix& matrix, int its_head, int row, const auto& body) {
    double* values = attn::row_at<double>(matrix, sequence.index, its_head, row);
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      const int column = i * kWarpSize + threadIdx.x;
      if (column < problem.head_size) body(i, values[column]);
    }
  };

  double q[kColumns], acc[kColumns] = {};
  double row_max = std::numeric_limits<double>::lowest(), row_sum = 0;
  for_each_column(problem.q, head, query, [&](int i, double value) { q[i] = value; });
  const attn::KeyRange keys = problem.visible(sequence, query);
  for (int key = keys.begin; key < keys.end; ++key) {
    const int kv_head = head / problem.group(), row = problem.row_of(sequence, key);
    double score = 0;
    for_each_column(problem.k, kv_head, row, [&](int i, double value) { score += q[i] * value; });
    score = warp_all_reduce(score, kWarpSize, SumReducer<double>{}) * problem.scale;
    if (problem.softcap > 0) score = problem.softcap * tanh(score / problem.softcap);
    const double new_max = fmax(row_max, score);
    const double rescale = exp(row_max - new_max), weight = exp(score - new_max);
    row_max = new_max;
    row_sum = row_sum * rescale + weight;
    for_each_column(problem.v, kv_head, row,
                    [&](int i, double value) { acc[i] = acc[i] * rescale + weight * value; });
  }
  const double total = row_sum + exp(problem.sink<double, double>(head) - row_max);
  for_each_column(problem.out, head, query,
                  [&](int i, double& result) { result = row_sum == 0 ? 0 : acc[i] / total; });
}

}  // namespace

void attend_in_float64(const attn::Problem& problem, void* stream) {
  const std::int64_t queries =
      std::int64_t{problem.sequences} * problem.heads * problem.most_queries;
  launch<float64_attention_kernel>({grid_size(queries), kWarpSize}, stream, problem);
}

}  // namespace tilewright::gpu
