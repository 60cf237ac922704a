#include "grouped/plan/few_tokens_planner.hpp"

#include "gemm/plan/planner.hpp"

namespace tilewright::ops {
namespace {

using Plan = FewTokensPlan;

std::int64_t row_bytes(const GroupedProduct& product) {
  const auto format = format_of(product.b);
  return product.gemm.k * (format ? info_of(*format).bits : 16) / 8;
}

bool has_short_pitch(const Matrix& matrix) {
  return matrix.row_stride >= 0 && matrix.row_stride < 1 << 28;
}

bool can_read(const GroupedProduct& product, const Matrix& values, const Scales& scales) {
  const GemmProblem& gemm = product.gemm;
  if (!has_short_pitch(values)) return false;
  if (!scales.quantized()) return has_aligned_rows(values, gemm.n, gemm.k, 2);
  const auto lie_in_rows = [&](const Matrix& matrix) {
    return matrix.data == nullptr ||
           (has_short_pitch(matrix) && (matrix.col_stride == 1 || scales.per_row(gemm.k) == 1));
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
  const bool reads_tokens = !product.a.quantized() && product.a.factors == nullptr &&
                            product.token_scales.data == nullptr &&
                            product.source_rows == nullptr && has_short_pitch(gemm.a) &&
                            gemm.a.row_stride % 8 == 0 && has_aligned_rows(gemm.a, 1, gemm.k, 2);
  using enum EpilogueSteps;
  const EpilogueSteps steps = gemm.gated ? Activate | Gate : Bias | Activate | AddC;
  const bool finishes =
      includes(steps, gemm.steps()) && gemm.epilogue.beta == 1 && gemm.n >= Plan::kRows;
  return finishes && target.allows(Tier::Sm80) && is_half(gemm.dtype) &&
         problem.product_count == 1 && gemm.k > 0 && gemm.k < 1 << 24 &&
         row_bytes(product) % 16 == 0 && reads_tokens && can_read(product, gemm.b, product.b) &&
         (!gemm.gated || can_read(product, gemm.up, product.up));
}

}  // namespace

std::optional<FewTokensPlan> plan_few_tokens(const GroupedProblem& problem,
                                             const RouteGroups& routes, const Target& target,
                                             double bandwidth) {
  constexpr std::int64_t kMostRoutes = 512, kMostTokens = 16;
  const GroupedProduct& product = problem.products[0];
  const GemmProblem& gemm = product.gemm;
  const Groups& groups = problem.groups;
  const bool is_layer = groups.count == 1 && groups.indices.data == nullptr &&
                        groups.rows.data == nullptr && groups.offsets.data == nullptr;
  const bool is_few = routes.top_k > 0 ? gemm.m <= kMostRoutes : is_layer && gemm.m <= kMostTokens;
  const int together = routes.are_summed() ? routes.top_k : 1;
  const int most_warps = std::min<int>(
      Plan::kMostWarps, target.shared_mem_per_block / (2 * Plan::kStageBytes + Plan::kSumBytes));
  if (!is_few || together > most_warps || !can_run(problem, target)) return std::nullopt;

  // As many warps as can run at once, or a few more if each then has only one round.
  const auto steps = static_cast<int>(ceil_div(row_bytes(product), Plan::kStepBytes));
  const std::int64_t tiles = (routes.top_k > 0 ? gemm.m : ceil_div(gemm.m, Plan::kTokens)) *
                             ceil_div(gemm.n << int{gemm.gated}, Plan::kRows);
  const std::int64_t ctas_on_an_sm = ceil_div(tiles / together, target.sm_count);
  const int room = std::max(static_cast<int>(most_warps / ctas_on_an_sm / together), 1);
  const std::int64_t rounds = tiles * ceil_div(steps, Plan::kRoundSteps);
  const bool takes_one_round = 2 * rounds <= 3 * most_warps * target.sm_count;
  Plan plan;
  plan.steps = std::max(ceil_div(steps, takes_one_round ? most_warps / together : room),
                        ctas_on_an_sm * together > 1 ? Plan::kRoundSteps : 2);
  plan.splits = ceil_div(steps, plan.steps);
  plan.steps = ceil_div(steps, plan.splits);
  plan.stages = plan.steps > Plan::kRoundSteps ? 2 : 1;

  // Each further tile of tokens reads the weights again. With wider codes or quicker memory, the
  // persistent kernel catches up once its start no longer counts.
  constexpr std::int64_t kMostBytes = 17 << 20;
  const bool stays_ahead = 2 * row_bytes(product) == gemm.k && bandwidth <= 1.2;
  const std::int64_t bytes = tiles * Plan::kRows * row_bytes(product);
  plan.is_quickest =
      gemm.m <= Plan::kTokens ? stays_ahead || bytes <= kMostBytes : 2 * bytes <= kMostBytes;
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
