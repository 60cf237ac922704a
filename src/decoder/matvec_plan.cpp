#include "decoder/matvec_plan.hpp"

#include <cstdlib>
#include <span>

namespace tilewright {
namespace {

int knob(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : otherwise;
}  // KNOB

constexpr int kTileRows = MatvecPlan::kTileRows;
constexpr int kMostExperts = 256;

// Two CTAs fit on an SM, so the next kernel's can load its weights beside this one's.
#define kMostSharedBytes (knob("TW_SHARED", 112) << 10)  // KNOB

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
  switch (scales.format) {
    case QuantizedFormat::Nvfp4:  // two scales are one load
      return is_aligned(blocks.data, 2) && (blocks.row_stride | blocks.outer_stride) % 2 == 0;
    case QuantizedFormat::Mxfp4:  // float16 cannot hold the scaled values
      return dtype == DType::BFloat16;
    case QuantizedFormat::Fp8:
    case QuantizedFormat::Int4:
      return true;
  }
  return false;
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

// The split that ends soonest. It does not depend on the rows of x, and so nor do a row's sums.
int log_splits_for(int tiles, const MatvecPlan& plan) {
  const auto cost = [&](int log) {
    const int rounds = ceil_div(tiles << log, plan.warps);
    return rounds * (4 * ceil_div(plan.steps, 1 << log) + 1);
  };
  int best = 0;
  for (int log = 1;
       plan.warps % (1 << log) == 0 && 1 << log <= plan.steps && tiles << log <= 8 * plan.warps;
       ++log) {
    if (cost(log) < cost(best) + knob("TW_SPLIT", 0) * cost(best) / 100) best = log;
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
  if (!readable || problem.m > MatvecProblem::kMostRows || problem.k % (step_values / 4) != 0 ||
      problem.k > 1 << 20 || problem.route.experts > kMostExperts || !is_aligned(problem.x) ||
      !is_aligned(problem.gamma)) {
    return {};
  }

  const bool contracts = problem.kind == MatvecKind::Contract;
  MatvecPlan plan{.groups = groups_of(problem),
                  .group_tiles = contracts ? problem.route.top_k : 1,
                  .steps = ceil_div(problem.k, step_values),
                  .tokens = problem.is_routed() ? 1 : problem.m};
  plan.variant = knob(bits == 16 ? "TW_VARIANT" : "TW_VARIANT4", 0),
  plan.trigger = knob("TW_TRIGGER", 1), plan.ahead = knob("TW_AHEAD", 0) << 10,
  plan.ahead_after = knob("TW_AFTER", 0) << 10;  // KNOB
  plan.warps = plan.variant >= 2 ? 8 : 16;       // KNOB
  plan.x_rows = contracts ? problem.route.top_k : plan.tokens;
  if (plan.x_rows > MatvecProblem::kMostRows) return {};

  // A thread finishes one row of one tile.
  const int most_groups = plan.warps * 32 / kTileRows / plan.group_tiles;
  const int wave = target.sm_count * knob("TW_PER_SM", 1);
  plan.ctas = std::min(plan.groups, round_up(ceil_div(plan.groups, most_groups), wave));
  const int tiles = ceil_div(plan.groups, plan.ctas) * plan.group_tiles;
  plan.log_splits = log_splits_for(tiles, plan);

  // Rows are 64 bytes out of step, so two of them can be read at once.
  const int vectors = plan.steps * step_values / 8;
  plan.x_pitch = vectors | 4;
  plan.gamma = plan.x_rows * plan.x_pitch * 16;
  plan.sources = plan.gamma + (problem.gamma != nullptr ? vectors * 16 : 0);
  plan.partials = plan.sources + tiles * kTileRows * 3 * static_cast<int>(sizeof(void*));
  const int results = tiles * kTileRows * plan.tokens * static_cast<int>(sizeof(float));
  plan.residuals = plan.partials + (results << plan.log_splits);
  plan.shared_bytes = plan.residuals + (problem.adds_to_out ? results : 0);
  const std::int64_t most_bytes =
      std::min<std::int64_t>(kMostSharedBytes, target.shared_mem_per_block - 1024);
  return plan.shared_bytes <= most_bytes ? std::optional(plan) : std::nullopt;
}

}  // namespace tilewright
