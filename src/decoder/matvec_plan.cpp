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
constexpr int kHalfOfAnSm = 113 << 10;
constexpr int kStaticBytes = 1 << 10;

bool is_aligned(const void* data, int bytes = 16) {
  return reinterpret_cast<std::uintptr_t>(data) % bytes == 0;
}

bool can_read(const MatvecWeights& weights, DType dtype, int k) {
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
  if (scales.format == QuantizedFormat::Fp8) return true;

  // A narrow scale is copied with the rest of its word, which must be inside the array too.
  const auto is_whole_words = [&](const Matrix& matrix, int bytes) {
    const std::int64_t row_bytes = matrix.row_stride * bytes, all = row_bytes * weights.n;
    return is_aligned(matrix.data, 4) && matrix.row_stride == scales.per_row(k) && all % 4 == 0 &&
           matrix.outer_stride * bytes % 4 == 0;
  };
  return is_whole_words(blocks, size_of(scales.dtype)) &&
         (!scales.has_zero_points() || is_whole_words(scales.zero_points, 1));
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
    const int rounds = ceil_div(tiles << log, MatvecPlan::kWarps);
    return rounds * (4 * ceil_div(plan.steps, 1 << log) + 1);
  };
  int best = 0;
  for (int log = 1; MatvecPlan::kWarps % (1 << log) == 0 && 1 << log <= plan.steps &&
                    tiles << log <= 8 * MatvecPlan::kWarps;
       ++log) {
    if (cost(log) < cost(best) + knob("TW_SPLIT", 0) * cost(best) / 100) best = log;
  }
  for (int log = best + 1; log <= knob("TW_LOG", 0) && 1 << log <= plan.steps; ++log)
    best = log;  // KNOB
  return best;
}

}  // namespace

std::optional<MatvecPlan> plan_matvec(const MatvecProblem& problem, const Target& target) {
  const Scales& scheme = problem.weights[0].scales;
  const int bits = scheme.quantized() ? info_of(scheme.format).bits : 16;
  const int step_values = MatvecPlan::kStepBytes * 8 / bits;
  const bool readable = std::ranges::all_of(
      std::span(problem.weights, problem.parts),
      [&](const MatvecWeights& weights) { return can_read(weights, problem.dtype, problem.k); });
  if (!readable || problem.m > MatvecProblem::kMostRows || problem.k % (step_values / 4) != 0 ||
      problem.k > 1 << 20 || problem.route.experts > kMostExperts || !is_aligned(problem.x) ||
      !is_aligned(problem.gamma)) {
    return {};
  }

  const bool contracts = problem.kind == MatvecKind::Contract;
  MatvecPlan plan{.group_tiles = contracts ? problem.route.top_k : 1,
                  .steps = ceil_div(problem.k, step_values),
                  .tokens = problem.is_routed() ? 1 : problem.m};
  plan.hint = knob("TW_HINT", 1);        // KNOB
  plan.trigger = knob("TW_TRIGGER", 1);  // KNOB
  plan.x_rows = contracts ? problem.route.top_k : plan.tokens;
  if (plan.x_rows > MatvecProblem::kMostRows) return {};

  // A thread finishes one row of one tile.
  const int most_groups = MatvecPlan::kWarps * 32 / kTileRows / plan.group_tiles;
  const int wave = target.sm_count * knob("TW_PER_SM", 1);
  const int groups = groups_of(problem);
  plan.ctas = std::min(groups, round_up(ceil_div(groups, most_groups), wave));
  plan.groups_each = groups / plan.ctas;
  plan.groups_left = groups % plan.ctas;
  const int tiles = ceil_div(groups, plan.ctas) * plan.group_tiles;
  plan.log_splits = log_splits_for(tiles, plan);

  const bool follows_attention =
      problem.adds_to_out && !problem.is_routed() && problem.k <= 4096;  // KNOB
  if (problem.kind != MatvecKind::Expand)
    plan.prefetched_rows = (knob(follows_attention ? "TW_OUT" : "TW_AHEAD", 0) << 10) /
                           (problem.k * bits / 8);  // KNOB

  // Rows are 64 bytes out of step, so two of them can be read at once.
  const int vectors = plan.steps * step_values / 8;
  plan.x_pitch = vectors | 4;
  plan.gamma = plan.x_rows * plan.x_pitch * 16;
  plan.sources = plan.gamma + (problem.gamma != nullptr ? vectors * 16 : 0);
  plan.partials = plan.sources + tiles * kTileRows * 3 * static_cast<int>(sizeof(void*));
  const int results = tiles * kTileRows * plan.tokens * static_cast<int>(sizeof(float));
  plan.rings = plan.partials + (results << plan.log_splits);

  const int stage =
      MatvecPlan::stage_bytes(scheme.quantized(), format_of(scheme) == QuantizedFormat::Int4);
  const auto bytes_with = [&](int stages) { return plan.rings + stages * stage + kStaticBytes; };
  const std::int64_t most = target.shared_mem_per_block;
  const bool has_room =
      bytes_with(MatvecPlan::kLeastStages + 1) <= std::min<std::int64_t>(kHalfOfAnSm, most);
  plan.stages = MatvecPlan::kLeastStages + (has_room && knob("TW_STAGES", 4) == 4 ? 1 : 0);
  plan.shared_bytes = plan.rings + plan.stages * stage;
  return bytes_with(plan.stages) <= std::min<std::int64_t>(most, knob("TW_WHOLE", 2) * kHalfOfAnSm)
             ? std::optional(plan)
             : std::nullopt;
}

}  // namespace tilewright
