#include "grouped/plan/block_scaled_planner.hpp"

#include <limits>
#include <span>
#include <utility>

#include "core/text.hpp"
#include "gemm/plan/shape.hpp"
#include "grouped/cuda/blackwell/group_table.hpp"

namespace tilewright::ops {
namespace {

// Each CTA of the set-up kernel looks at all the groups before its own.
constexpr std::int64_t kMostGroups = 16384;

bool takes_groups(const Groups& groups, const Target& target) {
  return (target.allows(Tier::Sm100) || target.allows(Tier::Sm120)) && groups.count <= kMostGroups;
}

std::int64_t slab_bytes(std::int64_t rows, const GemmProblem& gemm) {
  return swizzled_slab_bytes(rows, gemm.k / kScaleVectorSize);
}

// Each group has a descriptor of its own. Any row may be a group's first, so the stride matters
// even if there is only one; and where the device counts the rows, there may be as few as two.
constexpr std::int64_t kFewestRows = 2;

bool suits_tma(const Matrix& matrix, std::int64_t least_rows, std::int64_t cols, DType dtype) {
  return has_aligned_rows(matrix, kFewestRows, cols, size_of(dtype)) &&
         !is_small_with_gaps(matrix, 1, least_rows, cols, dtype);
}

bool takes_operand(const Matrix& packed, const Scales& scales, std::int64_t least_rows,
                   std::int64_t most_rows, const GemmProblem& gemm) {
  return format_of(scales) == kBlockScaledFormat &&
         suits_tma(packed, least_rows, gemm.k / info_of(scales.format).codes_per_byte(),
                   DType::UInt8) &&
         (!scales.swizzled || has_aligned_rows(scales.blocks, 1, 1, 1)) &&
         slab_bytes(most_rows, gemm) <= std::numeric_limits<std::int32_t>::max();
}

// The collective's epilogue only scales the sums and rounds them to bfloat16.
bool takes_product(const GroupedProduct& product, const Groups& groups) {
  const GemmProblem& gemm = product.gemm;
  return gemm.steps() == EpilogueSteps::None && gemm.out_dtype == DType::BFloat16 &&
         !product.gate.is_set() && product.source_rows == nullptr && gemm.k > 0 &&
         gemm.k % (kScaleTileBlocks * kScaleVectorSize) == 0 && gemm.n % 8 == 0 &&
         suits_tma(gemm.out, kFewestRows, gemm.n, gemm.out_dtype) &&
         takes_operand(gemm.a, product.a, kFewestRows, groups.max_rows, gemm) &&
         takes_operand(gemm.b, product.b, gemm.n, gemm.n, gemm);
}

std::size_t reserve(BlockScaledPlan& plan, std::size_t bytes) {
  constexpr std::size_t kAlignment = 256;
  return std::exchange(plan.scratch_bytes, plan.scratch_bytes + round_up(bytes, kAlignment));
}

BlockScaledPlan plan_table(const GroupedProblem& problem, const Target& target) {
  using gpu::blackwell::GroupTable;
  BlockScaledPlan plan{target.tier, target.sm_count};
  plan.workspace = reserve(plan, target.sm_count * gpu::blackwell::kWorkspacePerSm);
  plan.table =
      reserve(plan, problem.groups.count * problem.product_count * GroupTable::kBytesPerEntry);
  return plan;
}

// Room for the worst case would grow as groups times rows. Groups that share no row fill at most
// the bands of all the rows, and a part of one more each.
void plan_bands(BlockScaledPlan& plan, const Groups& groups) {
  const std::int64_t worst = groups.count * ceil_div(groups.max_rows, kScaleTileRows);
  plan.bands = std::min(worst, groups.capacity / kScaleTileRows + groups.count);
  plan.may_leave_groups = plan.bands < worst;
  if (plan.may_leave_groups) plan.rows_left = reserve(plan, groups.count * sizeof(std::int32_t));
}

}  // namespace

std::optional<BlockScaledPlan> plan_block_scaled(const GroupedProblem& problem,
                                                 const Target& target) {
  const Groups& groups = problem.groups;
  const bool gated = problem.products[0].gemm.gated;
  if (!takes_groups(groups, target) || (gated && problem.product_count > 1)) return std::nullopt;
  const GroupedProblem plain = without_gate(problem);
  const auto products = std::span(plain.products).first(plain.product_count);
  if (!std::ranges::all_of(products, [&](auto& one) { return takes_product(one, groups); })) {
    return std::nullopt;
  }

  BlockScaledPlan plan = plan_table(plain, target);
  if (std::ranges::any_of(products, [](auto& one) { return !one.a.swizzled; })) {
    plan_bands(plan, groups);
  }
  for (int index = 0; index < plain.product_count; ++index) {
    const GemmProblem& gemm = plain.products[index].gemm;
    const Scales &a = plain.products[index].a, &b = plain.products[index].b;
    BlockScaledPlan::Product& places = plan.products[index];
    if (!a.swizzled) places.a_scales = reserve(plan, slab_bytes(plan.bands * kScaleTileRows, gemm));
    if (!b.swizzled) {
      places.b_slabs = b.blocks.outer_stride == 0 ? 1 : std::min(groups.count, groups.matrices);
      places.b_scales = reserve(plan, places.b_slabs * slab_bytes(gemm.n, gemm));
    }
    if (gated) places.result = reserve(plan, groups.capacity * gemm.n * size_of(gemm.out_dtype));
  }
  return plan;
}

std::size_t block_scaled_workspace(const GroupedProblem& problem, const Target& target) {
  return takes_groups(problem.groups, target) ? plan_table(problem, target).scratch_bytes : 0;
}

KernelInfo describe(const BlockScaledPlan& plan, const GroupedProblem& problem) {
  return {concat("block_scaled_grouped_", name_of(kBlockScaledFormat), '_', plan.tile().m, 'x',
                 plan.tile().n, problem.products[0].gemm.gated ? "_gated" : "",
                 problem.product_count > 1 ? "_paired" : ""),
          plan.tier, KernelType::FP4_MMA};
}

}  // namespace tilewright::ops
