#include "gemm/plan/candidates.hpp"

#include "gemm/plan/cost_model.hpp"

namespace tilewright::ops {
namespace {

constexpr std::size_t kScratchAlignment = 256;

}  // namespace

void Candidates::add_split(GemmPlan plan, std::int64_t splits, int block_k) const {
  plan.swapped = swapped_;
  plan.k_per_split = round_up(ceil_div(shape.k, splits), block_k * plan.cluster_k);
  plan.splits = static_cast<int>(ceil_div(shape.k, plan.k_per_split));
  if (plan.splits > 1) {
    const auto [rows, cols] = swapped_ ? std::pair(shape.n, shape.m) : std::pair(shape.m, shape.n);
    plan.partial_bytes = round_up<std::size_t>(
        plan.splits * shape.batch * rows * round_up(cols, kPartialWidth) * shape.sum_bytes(),
        kScratchAlignment);
  }
  if (plan.splits > 1 && (shape.gated || plan.partial_bytes > shape.operand_bytes())) return;
  if (std::max({count_ctas(plan, shape), plan.k_per_split, shape.k / block_k}) > kMostIn32Bits) {
    return;
  }
  add(plan, estimate_cycles(plan, shape, target));
}

void Candidates::add_tiled(const GemmPlan& plan, int block_k, int ctas_per_sm) const {
  constexpr int kShortestSplit = 128;
  add_split(plan, 1, block_k);
  const int cluster = plan.cluster_size();
  const std::int64_t tiles = count_ctas(plan, shape);
  const std::int64_t slots = std::int64_t{ctas_per_sm} * cluster * target.clusters_at_once(cluster);
  std::int64_t last = 1;
  for (const std::int64_t wanted : {slots / 2 / tiles, slots / tiles, 2 * slots / tiles}) {
    const std::int64_t splits = std::min(wanted, shape.k / kShortestSplit);
    if (tiles < slots && splits > last) add_split(plan, last = splits, block_k);
  }
}

Arithmetic arithmetic_of(const GemmShape& shape) {
  if (shape.dtype == DType::Float16) return Arithmetic::Fp16;
  if (shape.dtype == DType::BFloat16) return Arithmetic::Bf16;
  if (shape.dtype == DType::Float64) return Arithmetic::Fp64;
  return shape.precision == Precision::Tf32x3 ? Arithmetic::Tf32x3 : Arithmetic::Tf32;
}

OperandPlan plan_operand(const GemmShape& shape, const MatrixLayout& layout, std::int64_t rows,
                         bool allow_k, bool allow_mn, bool split_tf32) {
  if (!split_tf32 && allow_k && layout.aligned_rows) return {Major::K};
  if (allow_mn && layout.aligned_columns) return {Major::MN};
  const int bytes = size_of(shape.dtype);
  const bool along_k = allow_k && (layout.along_rows || !allow_mn || rows < kSwizzleElements);
  const std::int64_t length = along_k ? shape.k : rows;
  // Long rows start on a cache line and others on a sector, unless that would double them.
  const std::int64_t length_bytes = length * bytes;
  const int granule = (length_bytes >= 8 * kCacheLineBytes ? kCacheLineBytes
                       : length_bytes > 16                 ? 32
                                                           : 16) /
                      bytes;
  const std::int64_t pitch =
      split_tf32 ? 2 * round_up(length, kTf32x3Block) : round_up(length, granule);
  return {along_k ? Major::K : Major::MN, pitch,
          round_up<std::size_t>(layout.distinct * (along_k ? rows : shape.k) * pitch * bytes,
                                kScratchAlignment)};
}

GemmPlan plan_tensor_tile(const GemmShape& shape, GemmFamily family, int index, int m, int n,
                          bool reads_mn_major) {
  GemmPlan plan{family, arithmetic_of(shape), index, m, n};
  const bool split = family == GemmFamily::Wgmma && plan.arithmetic == Arithmetic::Tf32x3;
  const bool any_major = is_half(shape.dtype);
  plan.a = plan_operand(shape, shape.a, shape.m, true, any_major, split);
  plan.b = plan_operand(shape, shape.b, shape.n, true, any_major && reads_mn_major, split);
  if (shape.gated) {
    plan.up = plan_operand(shape, shape.up, shape.n, plan.b.major == Major::K,
                           plan.b.major == Major::MN, split);
  }
  return plan;
}

}  // namespace tilewright::ops
