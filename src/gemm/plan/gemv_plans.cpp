#include "gemm/plan/gemv_plans.hpp"

#include "gemm/plan/cost_model.hpp"

namespace tilewright::ops {
namespace {

// The least of a row that is worth a CTA of its own, for that many lanes.
std::int64_t shortest_dot(const GemmShape& shape, int lanes) {
  return std::int64_t{16} * lanes * (shape.b.aligned_rows ? 16 / size_of(shape.dtype) : 2);
}

// Enough CTAs to keep memory busy, provided that each thread has a few loads to make.
std::int64_t gemv_splits(const GemmShape& shape, int lanes, std::int64_t ctas,
                         const Target& target) {
  if (shape.b.along_rows) {
    return std::min(6 * target.sm_count / ctas, shape.k / shortest_dot(shape, lanes));
  }
  // The second kernel costs as much as a few trips to memory.
  const int loads_at_once = shape.b.aligned_columns || !is_half(shape.dtype) ? 8 : 4;
  const std::int64_t trips = shape.k / (loads_at_once * kGemvThreads / lanes);
  return trips < 4 ? 1 : std::min(3 * target.sm_count / ctas, trips);
}

// The threads that lie side by side along the matrix's contiguous axis.
int choose_lanes(const GemmShape& shape, const Target& target) {
  const int bytes = size_of(shape.dtype);
  const bool along_k = shape.b.along_rows;
  int lanes = gemv_lanes(along_k ? shape.k : shape.n, bytes);
  // A small matrix that runs along n is cut into narrower strips, for more CTAs with less to do,
  // as long as k has a row for each group of lanes, and another.
  const auto most_ctas = [&] {
    return ceil_div(shape.n * bytes, 16 * lanes) * shape.batch * ceil_div(shape.k, kGemvBlock);
  };
  while (!along_k && lanes > 2 && shape.k >= 4 * kGemvThreads / lanes &&
         most_ctas() < 2 * std::int64_t{target.sm_count}) {
    lanes /= 2;
  }
  // And where rows are few and long, several warps share each. That may take a second round of
  // CTAs only where it saves a second kernel.
  const int per_load = shape.b.aligned_rows ? 16 / bytes : 1;
  const auto ctas_per_sm = [&] {
    return static_cast<double>(shape.n * shape.batch * lanes) / kGemvThreads / target.sm_count;
  };
  while (along_k && lanes < kGemvThreads && shape.k > std::int64_t{8} * lanes * per_load &&
         ctas_per_sm() < (shape.k >= 2 * shortest_dot(shape, lanes) ? 2 : 1.5)) {
    lanes *= 2;
  }
  // Many short rows would take several rounds of CTAs, each with a trip to memory.
  const int in_one_trip = shape.b.aligned_rows ? 4 * per_load : 12;
  while (along_k && lanes > 4 && shape.k <= std::int64_t{lanes} / 2 * in_one_trip &&
         ctas_per_sm() > 3) {
    lanes /= 2;
  }
  return lanes;
}

GemmPlan plan_with(int lanes, const GemmShape& shape) {
  const int outputs = shape.b.along_rows ? kGemvThreads / lanes : lanes * 16 / size_of(shape.dtype);
  return {.family = GemmFamily::Gemv,
          .tile_m = 1,
          .tile_n = shape.gated ? 2 * outputs : outputs,
          .b = {shape.b.major()}};
}

// K whole, or split within a cluster: the plans that need no second kernel.
void add_single_kernels(const Candidates& candidates, GemmPlan plan, int least_cluster) {
  constexpr int kMostCtasPerSm = 15;
  const std::int64_t blocks = ceil_div(candidates.shape.k, kGemvBlock);
  for (int most = least_cluster; most <= candidates.target.largest_cluster(); most *= 2) {
    const auto size = static_cast<int>(ceil_div(blocks, ceil_div(blocks, most)));
    if (size <= most / 2) break;  // each CTA already has one block
    plan.cluster_k = size;
    if (count_ctas(plan, candidates.shape) > kMostCtasPerSm * candidates.target.sm_count) break;
    candidates.add_split(plan, 1, kGemvBlock);
  }
}

}  // namespace

void list_gemv(const Candidates& candidates) {
  constexpr std::int64_t kMostSplits = 1024, kLongSum = 1000;
  const GemmShape& shape = candidates.shape;
  if (shape.m != 1) return;
  const int lanes = choose_lanes(shape, candidates.target);
  const GemmPlan plan = plan_with(lanes, shape);
  if (shape.gated) return candidates.add_split(plan, 1, kGemvBlock);

  const std::int64_t splits = std::max(
      std::min(gemv_splits(shape, lanes, count_ctas(plan, shape), candidates.target), kMostSplits),
      shape.k / kMostIn32Bits + 1);
  candidates.add_split(plan, splits, kGemvBlock);
  const bool rows_fill_the_gpu = shape.b.along_rows && lanes < kGemvThreads;
  if (rows_fill_the_gpu || (splits == 1 && shape.k < kLongSum)) return;
  add_single_kernels(candidates, plan, splits == 1 ? 2 : 1);
  if (shape.b.along_rows) return;
  for (int fewer = lanes / 2; fewer >= std::max(1, lanes / 4); fewer /= 2) {
    add_single_kernels(candidates, plan_with(fewer, shape), 1);
  }
}

}  // namespace tilewright::ops
