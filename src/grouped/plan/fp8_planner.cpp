#include "grouped/plan/fp8_planner.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "gemm/plan/cost_model.hpp"

namespace tilewright::ops {
namespace {

// Weights with a scale for each row and block would need one for each sum at every promotion.
bool suits_tensor_cores(const GroupedProduct& product, const Groups& groups) {
  const GemmProblem& gemm = product.gemm;
  const auto is_readable = [&](const Matrix& codes, std::int64_t rows) {
    return has_aligned_rows(codes, rows, gemm.k, 1);
  };
  return format_of(product.a) == QuantizedFormat::Fp8 &&
         format_of(product.b) == QuantizedFormat::Fp8 &&
         (product.b.log_rows != 0 || product.b.log_cols == Scales::kWholeRow) && gemm.k > 0 &&
         gemm.k % 2 == 0 && product.source_rows == nullptr && !product.gate.is_set() &&
         groups.capacity <= Groups::kMost && is_readable(gemm.a, groups.capacity) &&
         is_readable(gemm.b, gemm.n) && (!gemm.gated || is_readable(gemm.up, gemm.n));
}

// In SM clock cycles, as in the dense products' cost model.
double cycles_of(const Fp8Plan& plan, const GroupedProblem& problem, const Target& target) {
  constexpr double kL2BytesPerSm = 38, kPortBytes = 64;
  constexpr double kPromotion = 230;  // that a consumer waits for, after each of its products
  constexpr double kPerBlock = 150, kPerTile = 900, kPerColumn = 7;
  constexpr double kReductionKernel = 8000, kPerPartialByte = 1.0 / 700;

  const GemmProblem& gemm = problem.products[0].gemm;
  const WgmmaTile& tile = kFp8Tiles[plan.tile];
  const std::int64_t groups = std::clamp<std::int64_t>(gemm.m, 1, problem.groups.count);
  const std::int64_t rows = ceil_div(std::max<std::int64_t>(gemm.m, 1), groups);
  const auto ctas =
      static_cast<double>(groups * round_up(ceil_div(rows, tile.m), plan.cluster) *
                          ceil_div(gemm.n * (gemm.gated ? 2 : 1), tile.n) * plan.splits);
  const double waves = std::ceil(ctas / target.sm_count), busy = ctas / waves / target.sm_count;

  const double tokens = rows_inside(round_up(rows, 16), tile.m), product = 2.0 * tile.n;
  const double alone = product + kPromotion * ceil_div(tile.n, 128) + kPerBlock;
  const double math = overlap(tokens > 64 ? 2 * product : product, alone);
  const double from_l2 = (tokens + 1.0 * tile.n / plan.cluster) * kFp8BlockK * busy;
  const double loads =
      overlap((tokens + tile.n) * kFp8BlockK / kPortBytes, from_l2 / kL2BytesPerSm);
  const double on_sms =
      waves * (plan.blocks_per_split * overlap(math, loads) + kPerTile + kPerColumn * tile.n);
  const auto weights = static_cast<double>(groups * gemm.n * gemm.k * (gemm.gated ? 2 : 1));
  const double cycles = overlap(on_sms, weights / (kMemoryBytesPerSm * target.sm_count));
  if (plan.splits == 1) return cycles;
  return cycles + kReductionKernel +
         kPerPartialByte * static_cast<double>(plan.splits * gemm.m * gemm.n * 4);
}

}  // namespace

std::vector<Fp8Plan> rank_fp8_plans(const GroupedProblem& problem, const Target& target) {
  constexpr int kShortestSplit = 4;  // blocks
  const Groups& groups = problem.groups;
  const GemmProblem& gemm = problem.products[0].gemm;
  if (!target.allows(Tier::Sm90) || !suits_tensor_cores(problem.products[0], groups) ||
      !suits_tensor_cores(problem.products[problem.product_count - 1], groups)) {
    return {};
  }
  // The reduction kernel finishes every row, so all must be in the one group.
  const bool may_split = problem.product_count == 1 && !gemm.gated && groups.count == 1 &&
                         groups.indices.data == nullptr && groups.rows.data == nullptr &&
                         groups.offsets.data == nullptr && gemm.m == groups.max_rows;
  const auto blocks = static_cast<int>(ceil_div(gemm.k, kFp8BlockK));

  std::vector<Fp8Plan> plans;
  for (int index = 0; index < std::ssize(kFp8Tiles); ++index) {
    const WgmmaTile& tile = kFp8Tiles[index];
    const std::int64_t tiles = ceil_div(gemm.m, tile.m) * ceil_div(gemm.n, tile.n);
    const int largest = groups.max_rows > tile.m && target.sm_count > 1 ? 2 : 1;
    for (int cluster = 1; cluster <= largest; ++cluster) {
      plans.push_back({index, cluster, 1, blocks});
      if (!may_split) continue;
      const std::int64_t wanted =
          std::min<std::int64_t>(target.sm_count / tiles, blocks / kShortestSplit);
      if (wanted < 2) continue;
      const int each = ceil_div(blocks, static_cast<int>(wanted));
      plans.push_back({index, cluster, ceil_div(blocks, each), each});
    }
  }
  std::ranges::stable_sort(plans, {},
                           [&](const Fp8Plan& plan) { return cycles_of(plan, problem, target); });
  return plans;
}

KernelInfo describe(const Fp8Plan& plan, const GroupedProblem& problem) {
  const WgmmaTile& tile = kFp8Tiles[plan.tile];
  std::string name = concat("wgmma_fp8_grouped_", tile.m, 'x', tile.n);
  if (plan.cluster > 1) name += concat("_c", plan.cluster, "x1");
  if (plan.splits > 1) name += concat("_split", plan.splits);
  if (problem.products[0].gemm.gated) name += "_gated";
  return {name, Tier::Sm90, KernelType::FP8_MMA};
}

}  // namespace tilewright::ops
