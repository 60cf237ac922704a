#include "grouped/plan/few_tokens_planner.hpp"

#include "gemm/plan/planner.hpp"
#include "grouped/plan/load.hpp"

namespace tilewright::ops {
namespace {

using Plan = FewTokensPlan;

std::int64_t row_bytes(const GroupedProduct& product) {
  const auto format = format_of(product.b);
  return product.gemm.k * (format ? info_of(*format).bits : 16) / 8;
}

bool can_read(const GroupedProduct& product, const Matrix& values, const Scales& scales) {
  const GemmProblem& gemm = product.gemm;
  if (!scales.quantized()) return has_aligned_rows(values, gemm.n, gemm.k, 2);
  const auto lie_in_rows = [&](const Matrix& matrix) {
    return matrix.data == nullptr || matrix.col_stride == 1 || scales.per_row(gemm.k) == 1;
  };
  const Matrix& blocks = scales.blocks;
  const auto places = reinterpret_cast<std::uintptr_t>(blocks.data) |
                      static_cast<std::uintptr_t>(blocks.row_stride | blocks.outer_stride);
  // A lane reads the two scales of NVFP4 at once. An MMA mixes four chunks, so scales that
  // multiply its sums must cover 128 values.
  if (scales.format == QuantizedFormat::Nvfp4 && places % 2 != 0) return false;
  if (scales.format == QuantizedFormat::Mxfp4 && gemm.dtype == DType::Float16) return false;
  if (scales.format == QuantizedFormat::Int4 && scales.log_cols < 7) return false;
  return !scales.swizzled && lie_in_rows(blocks) && lie_in_rows(scales.zero_points) &&
         has_aligned_rows(values, gemm.n, row_bytes(product), 1);
}

bool can_run(const GroupedProblem& problem, const Target& target) {
  const GroupedProduct& product = problem.products[0];
  const GemmProblem& gemm = product.gemm;
  const bool reads_tokens = !product.a.quantized() && product.token_scales.data == nullptr &&
                            gemm.a.row_stride % 8 == 0 && has_aligned_rows(gemm.a, 1, gemm.k, 2);
  return target.allows(Tier::Sm80) && is_half(gemm.dtype) && problem.product_count == 1 &&
         gemm.k > 0 && gemm.k < 1 << 24 && row_bytes(product) % 16 == 0 && reads_tokens &&
         can_read(product, gemm.b, product.b) &&
         (!gemm.gated || can_read(product, gemm.up, product.up));
}

}  // namespace

std::optional<FewTokensPlan> plan_few_tokens(const GroupedProblem& problem,
                                             const RouteGroups& routes, const Target& target) {
  // A group's tokens take turns, so this bounds what an uneven routing can cost.
  constexpr std::int64_t kMostRows = 512, kMostGroups = 512;
  const GroupedProduct& product = problem.products[0];
  const GemmProblem& gemm = product.gemm;
  const Groups& groups = problem.groups;
  const int together = routes.are_summed() ? routes.top_k : 1;
  constexpr int kWarpBytes =
      (2 * Plan::kRoundSteps * Plan::kStepBytes + 4 * Plan::kTokens) * Plan::kRows;
  const int most_warps = std::min<int>(Plan::kMostWarps, target.shared_mem_per_block / kWarpBytes);
  if (gemm.m > kMostRows || groups.count > kMostGroups || together > most_warps ||
      !can_run(problem, target)) {
    return std::nullopt;
  }
  const Load load(problem);
  if (load.rows > 8 * Plan::kTokens) return std::nullopt;

  Plan plan;
  const bool may_be_empty = groups.rows.data != nullptr;
  plan.slots =
      static_cast<int>(may_be_empty ? std::min(groups.count, gemm.m) : groups.count) / together;
  plan.token_tiles = groups.count == 1 ? static_cast<int>(ceil_div(gemm.m, Plan::kTokens)) : 1;

  // As many warps as can run at once.
  const auto steps = static_cast<int>(ceil_div(row_bytes(product), Plan::kStepBytes));
  const double busy_groups = routes.top_k > 0 ? groups.count : load.busy_groups;
  const double tiles = busy_groups * plan.token_tiles *
                       static_cast<double>(ceil_div(gemm.n << int{gemm.gated}, Plan::kRows));
  const auto ctas_on_an_sm = static_cast<int>(std::ceil(tiles / together / target.sm_count));
  int splits = std::max(most_warps / ctas_on_an_sm / together, 1);
  if (const char* text = std::getenv("TW_SPLITS"))
    splits = std::min(std::atoi(text), Plan::kMostWarps / together);
  plan.steps = ceil_div(steps, splits);
  plan.splits = ceil_div(steps, plan.steps);
  plan.stages = plan.steps > Plan::kRoundSteps ? 2 : 1;

  const double bytes = tiles * Plan::kRows * steps * Plan::kStepBytes;
  plan.is_quickest = groups.count == 1 && gemm.m <= 2 * Plan::kTokens && bytes <= 12e6;
  return plan;
}

KernelInfo describe(const FewTokensPlan& /*plan*/, const GroupedProblem& problem,
                    const RouteGroups& routes) {
  const GroupedProduct& product = problem.products[0];
  const DType dtype = product.gemm.dtype;
  KernelInfo info = family_info(
      {GemmFamily::Mma, dtype == DType::Float16 ? Arithmetic::Fp16 : Arithmetic::Bf16}, dtype);
  info.name += "_grouped_";
  if (const auto format = format_of(product.b)) info.name.append(name_of(*format)).append("_");
  info.name += "few_tokens";
  if (product.gemm.gated) info.name += "_gated";
  if (routes.are_summed()) info.name += "_summed";
  return info;
}

}  // namespace tilewright::ops
