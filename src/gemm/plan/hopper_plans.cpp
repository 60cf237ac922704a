#include "gemm/plan/hopper_plans.hpp"

#include <optional>

#include "gemm/plan/cost_model.hpp"

namespace tilewright::ops {
namespace {

// 3xTF32's copies pad K to whole 128-byte rows, which for a very short K is many times the
// operands' size. The next family splits in registers instead.
bool splits_wastefully(const GemmPlan& plan, const GemmShape& shape) {
  return plan.arithmetic == Arithmetic::Tf32x3 &&
         static_cast<double>(plan.scratch_bytes()) > 2.5 * shape.operand_bytes() + (1 << 20);
}

// 3xTF32 would multiply a tile's empty rows three times. The swapped product has narrow tiles.
bool is_better_swapped(const GemmPlan& plan, const GemmShape& shape) {
  return plan.arithmetic == Arithmetic::Tf32x3 && !shape.gated && shape.m < shape.n &&
         4 * shape.m <= plan.tile_m;
}

// Adds `plan` with the two largest clusters along K that leave it a single wave.
void add_cluster_split_k(const Candidates& candidates, GemmPlan plan, int block_k) {
  const std::int64_t tiles = count_ctas(plan, candidates.shape);
  const std::int64_t blocks = ceil_div(candidates.shape.k, block_k);
  int wanted = 2;
  for (int size = candidates.target.largest_cluster(); size > 1 && wanted > 0; --size) {
    const bool each_has_blocks = blocks >= 2 * size && ceil_div(blocks, size) * (size - 1) < blocks;
    if (!each_has_blocks || tiles > candidates.target.clusters_at_once(size)) continue;
    plan.cluster_k = size;
    candidates.add_split(plan, 1, block_k);
    --wanted;
  }
}

// Adds `plan` alone, and in the clusters that would not be mostly past the edge.
void add_multicast(const Candidates& candidates, GemmPlan plan, int block_k) {
  const std::int64_t down = ceil_div(candidates.shape.m, plan.tile_m);
  const std::int64_t across = ceil_div(candidates.shape.product_cols(), plan.tile_n);
  const int pair = std::min(candidates.target.sm_count, 2);  // SMs always come in pairs
  const int largest =
      plan.tile_n < kSwizzleElements ? 1 : std::max(pair, candidates.target.largest_cluster());
  for (const int cluster_n : {1, 2, 4}) {
    for (const int cluster_m : {1, 2, 4}) {
      const std::int64_t padded = round_up(down, cluster_m) * round_up(across, cluster_n);
      if (cluster_m * cluster_n > largest || 2 * padded > 3 * down * across) continue;
      plan.cluster_m = cluster_m;
      plan.cluster_n = cluster_n;
      candidates.add_tiled(plan, block_k);
    }
  }
}

void list_persistent(const Candidates& candidates) {
  const GemmShape& shape = candidates.shape;
  const int block_k = arithmetic_of(shape) == Arithmetic::Tf32x3 ? kTf32x3Block : shape.block_k();
  for (int index = 0; index < std::ssize(kWgmmaTiles); ++index) {
    const WgmmaTile& tile = kWgmmaTiles[index];
    const bool reads_mn_major =
        shape.gated ? tile.n / 2 % kSwizzleElements == 0 : tile.n >= kSwizzleElements;
    GemmPlan plan =
        plan_tensor_tile(shape, GemmFamily::Wgmma, index, tile.m, tile.n, reads_mn_major);
    if (!tile.fits(plan.arithmetic) || (shape.gated && !can_gate(tile.n)) ||
        (tile.n > 128 && shape.product_cols() <= 128) || (tile.m > 128 && shape.m <= 128) ||
        stages_needlessly(plan, shape) || splits_wastefully(plan, shape) ||
        is_better_swapped(plan, shape)) {
      continue;
    }
    if (tile.reads_mn_major_a(plan.arithmetic) && !shape.a.aligned_rows && shape.a.aligned_columns)
      plan.a = {Major::MN};
    plan.stages = tile.stages();
    plan.shared_bytes = tile.shared_bytes();
    if (tile.splits_k_in_cluster() && !shape.gated) add_cluster_split_k(candidates, plan, block_k);
    add_multicast(candidates, plan, block_k);
  }
}

std::optional<OperandPlan> plan_in_place(const MatrixLayout& layout) {
  if (!layout.has_unit_stride) return std::nullopt;
  return OperandPlan{
      .major = layout.major(),
      .realigned = !(layout.along_rows ? layout.aligned_rows : layout.aligned_columns)};
}

// Every part of K must have a block.
void add_nonpersistent(const Candidates& candidates, GemmPlan plan, int cluster,
                       std::int64_t splits) {
  const int block_k = candidates.shape.block_k();
  const std::int64_t blocks = ceil_div(candidates.shape.k, block_k);
  if (cluster * splits > blocks || cluster > candidates.target.largest_cluster()) return;
  plan.cluster_k = cluster;
  const std::int64_t longest = ceil_div(blocks, cluster * splits);
  plan.stages = static_cast<int>(std::clamp<std::int64_t>(
      longest, 2, kNonPersistentTiles[plan.tile].stages_for(plan.arithmetic)));
  plan.shared_bytes = NonPersistentLayout(plan).shared_bytes;
  candidates.add_split(plan, splits, block_k);
}

void list_nonpersistent(const Candidates& candidates, const OperandPlan& a, const OperandPlan& b) {
  const GemmShape& shape = candidates.shape;
  const std::int64_t sms = candidates.target.sm_count;
  for (int index = 0; index < std::ssize(kNonPersistentTiles); ++index) {
    const NonPersistentTile& tile = kNonPersistentTiles[index];
    const std::int64_t down = ceil_div(shape.m, tile.m) * shape.batch;
    const std::int64_t across = ceil_div(shape.n, tile.n), tiles = down * across;
    if ((tile.m > 64 && shape.m <= tile.m / 2) || (tile.n > 32 && shape.n <= tile.n / 2) ||
        std::max(down, across) > kLongestGridAxis) {
      continue;
    }
    GemmPlan plan{.family = GemmFamily::NonPersistent,
                  .arithmetic = arithmetic_of(shape),
                  .tile = index,
                  .tile_m = tile.m,
                  .tile_n = tile.n,
                  .a = a,
                  .b = b};
    for (const int cluster : {1, 2, 3, 4, 6, 8}) {
      if (cluster == 1 || tiles * cluster <= 4 * sms)
        add_nonpersistent(candidates, plan, cluster, 1);
    }
    // A very long K takes more CTAs than a cluster has.
    for (const int cluster : {1, kPortableCluster}) {
      const std::int64_t splits = std::min(shape.k / (3 * shape.block_k() * cluster),
                                           candidates.target.clusters_at_once(cluster) / tiles);
      if (splits * cluster > kPortableCluster) add_nonpersistent(candidates, plan, cluster, splits);
    }
    plan.stores_from_registers = true;
    if (shape.is_plain()) add_nonpersistent(candidates, plan, 1, 1);
  }
}

// Every CTA would realign the same small operand, so beside a much larger one it may be staged.
void list_nonpersistent(const Candidates& candidates) {
  constexpr std::int64_t kMuchLarger = 4, kWorthAKernel = 4 << 20;
  const GemmShape& shape = candidates.shape;
  const auto a = plan_in_place(shape.a), b = plan_in_place(shape.b);
  if (arithmetic_of(shape) == Arithmetic::Tf32x3 || shape.gated || !a || !b) return;
  list_nonpersistent(candidates, *a, *b);
  if (!a->realigned || !b->realigned || shape.operand_bytes() < kWorthAKernel) return;
  if (kMuchLarger * shape.m <= shape.n)
    list_nonpersistent(candidates, plan_operand(shape, shape.a, shape.m, true, true, false), *b);
  if (kMuchLarger * shape.n <= shape.m)
    list_nonpersistent(candidates, *a, plan_operand(shape, shape.b, shape.n, true, true, false));
}

}  // namespace

void list_hopper(const Candidates& candidates) {
  list_persistent(candidates);
  list_nonpersistent(candidates);
}

}  // namespace tilewright::ops
