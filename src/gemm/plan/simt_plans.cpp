#include "gemm/plan/simt_plans.hpp"

#include "gemm/plan/cost_model.hpp"
#include "gemm/plan/fma_tiles.hpp"

namespace tilewright::ops {
namespace {

// The FMA kernel reads any strides, but a large product is quicker on an aligned copy.
GemmPlan with_aligned_operands(GemmPlan plan, const GemmShape& shape) {
  const auto copy_of = [&](const MatrixLayout& layout, std::int64_t rows) {
    const bool is_misaligned =
        layout.has_unit_stride && !layout.aligned_rows && !layout.aligned_columns;
    return is_misaligned ? plan_operand(shape, layout, rows, true, false, false) : OperandPlan{};
  };
  plan.a = copy_of(shape.a, shape.m);
  plan.b = copy_of(shape.b, shape.n);
  if (shape.gated) plan.up = copy_of(shape.up, shape.n);
  return plan;
}

// Its tiles take so long that splitting K also pays where it evens out a few rounds of them.
void add_splits(const Candidates& candidates, const GemmPlan& plan) {
  constexpr std::int64_t kShortestSplit = 64, kLongSum = 512, kFewRounds = 3;
  const GemmShape& shape = candidates.shape;
  const FmaTile& tile = kFmaTiles[plan.tile];
  const std::int64_t tiles = count_ctas(plan, shape), sms = candidates.target.sm_count;
  const std::int64_t slots = sms * tile.resident(shape.dtype);
  const std::int64_t few = shape.k >= kLongSum && tiles >= sms / 2 && tiles < kFewRounds * slots;
  std::array wanted{2 * few,         3 * few,       4 * few,          sms / tiles,
                    2 * sms / tiles, slots / tiles, 2 * slots / tiles};
  std::ranges::sort(wanted);
  std::int64_t last = 1;
  for (const std::int64_t most : wanted) {
    const std::int64_t blocks = ceil_div(shape.k, tile.k);
    const std::int64_t parts =
        std::clamp<std::int64_t>(shape.k / kShortestSplit, 1, std::max<std::int64_t>(most, 1));
    const std::int64_t splits = ceil_div(blocks, ceil_div(blocks, parts));
    if (splits > last) candidates.add_split(plan, last = splits, tile.k);
  }
}

// Large clusters cannot use all of an SM's places, and those that found none would take a whole
// round more.
void add_clusters(const Candidates& candidates, GemmPlan plan) {
  const FmaTile& tile = kFmaTiles[plan.tile];
  const std::int64_t blocks = ceil_div(candidates.shape.k, tile.k);
  const std::int64_t tiles = count_ctas(plan, candidates.shape);
  const std::int64_t slots = std::int64_t{candidates.target.sm_count} * tile.most_resident;
  for (const int size : {2, 3, 4, 6, 8}) {
    const bool each_has_blocks = ceil_div(blocks, size) * (size - 1) < blocks;
    const bool fits = size == 2 ? tiles < 2 * slots : tiles * size <= slots * 3 / 4;
    plan.cluster_k = size;
    if (each_has_blocks && fits && size <= candidates.target.largest_cluster()) {
      candidates.add_split(plan, 1, tile.k);
    }
  }
}

void add_fma(const Candidates& candidates, const GemmPlan& plan) {
  const FmaTile& tile = kFmaTiles[plan.tile];
  candidates.add_split(plan, 1, tile.k);
  add_splits(candidates, plan);
  if (tile.splits_k_in_cluster()) add_clusters(candidates, plan);
}

}  // namespace

void list_fma(const Candidates& candidates) {
  constexpr std::int64_t kWorthCopying = 128;  // how often each value must be used
  const GemmShape& shape = candidates.shape;
  const bool may_copy =
      shape.dtype == DType::Float32 && std::min({shape.m, shape.n, shape.k}) >= kWorthCopying;
  for (int index = 0; index < std::ssize(kFmaTiles); ++index) {
    const FmaTile& tile = kFmaTiles[index];
    const bool is_mostly_padding = tile.is_async() && tile.k >= 64 && shape.k <= tile.k / 2;
    if (!tile.fits(shape.dtype) || is_mostly_padding) continue;
    const GemmPlan plan{
        .family = GemmFamily::Fma,
        .tile = index,
        .tile_m = tile.m,
        .tile_n = tile.n,
        .stages = tile.stages,
        .a = {shape.a.along_rows ? Major::K : Major::MN},
        .b = {shape.b.along_rows ? Major::K : Major::MN},
        .shared_bytes = static_cast<std::size_t>(tile.shared_elements()) * shape.sum_bytes()};
    add_fma(candidates, plan);
    if (!may_copy || tile.is_async()) continue;
    const GemmPlan staged = with_aligned_operands(plan, shape);
    if (staged.scratch_bytes() > 0) add_fma(candidates, staged);
  }
}

void list_direct(const Candidates& candidates) {
  for (const int width : {1, kDirectWidth}) {
    const GemmPlan plan{.family = GemmFamily::Direct, .tile_m = 1, .tile_n = width};
    candidates.add(plan, estimate_cycles(plan, candidates.shape, candidates.target));
  }
}

}  // namespace tilewright::ops
