#include "decoder/matvec_plan.hpp"

#include <bit>
#include <span>

namespace tilewright {
namespace {

constexpr int kTileRows = MatvecPlan::kTileRows;
constexpr int kWarps = MatvecPlan::kWarps;
constexpr int kMostExperts = 256;

constexpr int kPauseNanoseconds = 500;
constexpr int kStaticBytes = 2 << 10;

bool is_aligned(const void* data, int bytes = 16) {
  return reinterpret_cast<std::uintptr_t>(data) % bytes == 0;
}

bool can_read(const MatvecWeights& weights, DType dtype) {
  const Scales& scales = weights.scales;
  const Matrix& blocks = scales.blocks;
  if (!is_aligned(weights.codes)) return false;
  if (!scales.quantized()) return true;
  if (scales.log_cols != Scales::kWholeRow &&
      (blocks.col_stride != 1 ||
       (scales.has_zero_points() && scales.zero_points.col_stride != 1))) {
    return false;
  }
  // float16 cannot hold MXFP4's scaled values.
  if (scales.format == QuantizedFormat::Mxfp4 && dtype == DType::Float16) return false;
  // A chunk's two scales are read as one.
  return scales.format != QuantizedFormat::Nvfp4 ||
         (is_aligned(blocks.data, 2) && blocks.row_stride % 2 == 0 && blocks.outer_stride % 2 == 0);
}

int groups_of(const MatvecProblem& problem) {
  if (problem.is_gated()) {
    const int routes = problem.is_routed() ? problem.route.top_k : 1;
    return routes * ceil_div(problem.weights[0].n, kTileRows / 2);
  }
  int groups = 0;
  for (int part = 0; part < problem.parts; ++part)
    groups += ceil_div(problem.weights[part].n, kTileRows);
  return groups;
}

// The split that ends soonest, and at least `least`. It does not depend on the rows of x, and so
// nor do a row's sums.
int log_splits_for(int tiles, int steps, int least) {
  const auto cost = [&](int log) {
    return ceil_div(tiles << log, kWarps) * (8 * ceil_div(steps, 1 << log) + 1);
  };
  int best = 0;
  for (int log = 1; 1 << log <= std::min(kWarps, steps) && tiles << log <= 8 * kWarps; ++log) {
    if (log <= least || cost(log) < cost(best)) best = log;
  }
  return best;
}

}  // namespace

std::optional<MatvecPlan> plan_matvec(const MatvecProblem& problem, const Target& target) {
  const Scales& scheme = problem.weights[0].scales;
  const int bits = scheme.quantized() ? info_of(scheme.format).bits : 16;
  const int step_values = MatvecPlan::kStepBytes * 8 / bits;
  const bool readable = std::ranges::all_of(
      std::span(problem.weights, problem.parts),
      [&](const MatvecWeights& weights) { return can_read(weights, problem.dtype); });
  if (!readable || problem.m > MatvecProblem::kMostRows || problem.k % (128 / bits) != 0 ||
      problem.k > 1 << 20 || problem.route.experts > kMostExperts || !is_aligned(problem.x) ||
      !is_aligned(problem.gamma)) {
    return {};
  }

  const bool contracts = problem.kind == MatvecKind::Contract;
  MatvecPlan plan{.group_tiles = contracts ? problem.route.top_k : 1,
                  .steps = ceil_div(problem.k, step_values),
                  .tokens = problem.is_routed() ? 1 : problem.m};
  plan.x_rows = contracts ? problem.route.top_k : plan.tokens;
  if (plan.x_rows > MatvecProblem::kMostRows) return {};

  // A thread finishes one row of one tile.
  const int groups = groups_of(problem), most_groups = kWarps * 32 / kTileRows / plan.group_tiles;
  const int wave = std::max(target.sm_count / (problem.is_routed() ? problem.m : 1), 1);
  plan.ctas = std::min(groups, round_up(ceil_div(groups, most_groups), wave));
  plan.groups_each = groups / plan.ctas;
  plan.groups_left = groups % plan.ctas;
  const int tiles = ceil_div(groups, plan.ctas) * plan.group_tiles;
  // Warps that share a row read memory in longer runs. An expert's rows are too short for that.
  plan.log_splits = log_splits_for(tiles, plan.steps, problem.is_routed() ? 0 : 2);

  // Loads return in order, so x waits for the weights that were asked for ahead of it. Behind
  // attention there is time for them all, and Expand has none: it must wait to know which they are.
  plan.early_stages = problem.paces                        ? MatvecPlan::kStages
                      : problem.kind == MatvecKind::Expand ? 0
                                                           : 1;
  plan.pause = problem.paces ? kPauseNanoseconds : 0;

  // Rows are out of step, so that two of them can be read at once.
  const int vectors = plan.steps * step_values / 8, rows = tiles * kTileRows;
  plan.x_pitch = vectors | (scheme.quantized() ? 1 : 4);
  // A norm's sum must not depend on how many rows there are.
  const unsigned rows_at_once = problem.gamma != nullptr ? 1 : std::bit_ceil<unsigned>(plan.x_rows);
  plan.log_x_threads = std::countr_zero(kWarps * 32 / rows_at_once);
  plan.gamma = plan.x_rows * plan.x_pitch * 16;
  plan.sources = plan.gamma + (problem.gamma != nullptr ? vectors * 16 : 0);
  plan.terms = plan.sources + rows * MatvecPlan::kSourceBytes;
  plan.partials = plan.terms + rows * MatvecPlan::kTermsBytes;
  const int partial_bytes = (rows * plan.tokens << plan.log_splits) * int{sizeof(float)};
  plan.rings = round_up(plan.partials + partial_bytes, MatvecPlan::kStepBytes);
  const int stage =
      MatvecPlan::stage_bytes(scheme.quantized(), format_of(scheme) == QuantizedFormat::Int4);

  // It takes over half of an SM. A CTA that starts early goes wherever there is room, and an SM
  // that got two would take twice as long as the others to decode its weights.
  const int room = static_cast<int>(target.shared_mem_per_block) - kStaticBytes;
  plan.shared_bytes =
      std::max(plan.rings + kWarps * MatvecPlan::kStages * stage, room / 2 + kStaticBytes);
  return plan.shared_bytes <= room ? std::optional(plan) : std::nullopt;
}

}  // namespace tilewright
