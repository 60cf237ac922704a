#include "grouped/plan/planner.hpp"

#include <cmath>

#include "gemm/plan/cost_model.hpp"
#include "gemm/plan/planner.hpp"
#include "grouped/plan/access.hpp"

namespace tilewright::ops {
namespace {

using Geometry = GroupedGeometry;

GemmFamily family_for(DType dtype, const Target& target) {
  if (!is_half(dtype) || !target.allows(Tier::Sm80)) return GemmFamily::Fma;
  return target.allows(Tier::Sm90) ? GemmFamily::Wgmma : GemmFamily::Mma;
}

// Group sizes are on the device, so it takes the rows to fall on the groups at random.
struct Load {
  double busy_groups;
  double rows;           ///< of a rather full one
  double weight_values;  ///< that the first product reads
  bool straddles_lines;  ///< its rows of codes do not start on cache lines
  double bandwidth;

  Load(const GroupedProblem& problem, double memory_bandwidth) : bandwidth(memory_bandwidth) {
    const Groups& groups = problem.groups;
    const auto count = static_cast<double>(groups.count);
    const auto all_rows =
        static_cast<double>(std::max<std::int64_t>(problem.products[0].gemm.m, 1));
    busy_groups = count * (1 - std::pow(1 - 1 / count, all_rows));
    const double mean_rows = all_rows / busy_groups;
    rows = std::min(mean_rows + (groups.count > 1 ? std::sqrt(mean_rows) : 0),
                    static_cast<double>(groups.max_rows));
    const GemmProblem& gemm = problem.products[0].gemm;
    weight_values = busy_groups * static_cast<double>(gemm.n * gemm.k << int{gemm.gated});
    straddles_lines = problem.products[0].b.quantized() && gemm.b.row_stride % kSwizzleBytes != 0;
  }
};

// The SM clock cycles of one stage of that many tokens. Only their order matters.
double stage_cycles(const GroupedPlan& plan, const Geometry& geometry, const Load& load,
                    double tokens) {
  if (plan.is_wide()) {
    const int width =
        WideGeometry::width(WideGeometry::width_index(static_cast<int>(std::ceil(tokens))));
    return 8 * width + (plan.weight_format == QuantizedFormat::Fp8 ? 100 : 250);
  }
  constexpr double kPortBytes = 36;
  constexpr double kExposed = 0.6;  // of the MMAs, which compete with decoding for registers
  const double flops_per_cycle = plan.family == GemmFamily::Wgmma ? 4096
                                 : plan.family == GemmFamily::Mma ? 1024
                                                                  : 100;
  const double width = std::ceil(tokens / geometry.width_step()) * geometry.width_step();
  const double multiplying =
      2.0 * Geometry::kWarpgroups * Geometry::kRows * geometry.block_k() * width / flops_per_cycle;
  const double token_rows = plan.splits * std::ceil(tokens / 4) * 4 * plan.atoms;
  const bool deep = plan.atoms == Geometry::kDeepAtoms;
  const bool is_fp8 = plan.weight_format == QuantizedFormat::Fp8;
  const double decoding = deep ? 1750 + 3.5 * token_rows : (is_fp8 ? 550 : 700) * plan.atoms;
  // Only deep stages keep up with memory, which prefers the longer stretch of each row that splits
  // read. So do rows that straddle cache lines, whatever the bandwidth.
  const double stretch = 1 / load.bandwidth + (load.straddles_lines ? 0.4 / plan.splits : 0);
  const double loading = deep ? (plan.splits == 1 ? 2330 : 2200) * stretch
                              : (geometry.tokens_at() + token_rows * kSwizzleBytes) / kPortBytes;
  return std::max(
      {plan.weight_format ? decoding + kExposed * multiplying : 0, multiplying, loading});
}

double estimate_cycles(const GroupedPlan& plan, const Geometry& geometry,
                       const GroupedProblem& problem, const Load& load, const Target& target) {
  constexpr double kPerTile = 500, kPerEpilogueStep = 200;
  const double token_tiles = std::ceil(load.rows / plan.tile_tokens);
  const double tokens = load.rows / token_tiles;
  const double epilogue_steps = std::ceil(tokens / Geometry::kEpilogueTokens);

  double tiles = 0, cycles = 0;
  for (int i = 0; i < problem.product_count; ++i) {
    const GemmProblem& gemm = problem.products[i].gemm;
    const double more = load.busy_groups * token_tiles * plan.slices *
                        static_cast<double>(ceil_div(gemm.n, plan.tile_cols(gemm)));
    const auto stages =
        static_cast<double>(plan.slice_blocks(gemm.k, geometry.block_k())) / plan.splits;
    // The general epilogue is bound by latency, and wide tiles have half the warps to hide it.
    const bool is_general =
        plan.slices == 1 && gemm.steps() != EpilogueSteps::None && !adds_pairs(gemm);
    const double surcharge = !plan.is_wide() || !is_general ? 0 : gemm.gated ? 400 : 1000;
    tiles += more;
    cycles += more * (stages * stage_cycles(plan, geometry, load, tokens) + kPerTile +
                      epilogue_steps * (kPerEpilogueStep * plan.splits + surcharge));
  }
  const int at_once =
      plan.is_wide() ? target.clusters_at_once(WideGeometry::kCluster) : target.sm_count;
  const int ctas = at_once / plan.slices * plan.slices;
  double multiplying = std::ceil(tiles / ctas) * cycles / tiles;
  if (plan.weight_format == QuantizedFormat::Fp8) {  // which memory limits before decoding does
    const double short_stretches = plan.splits > 1 ? 1 : load.straddles_lines ? 1.6 : 1.15;
    const double loading = short_stretches * load.weight_values /
                           (kMemoryBytesPerSm * load.bandwidth * target.sm_count);
    multiplying = overlap(multiplying, loading);
  }
  if (plan.slices == 1) return multiplying;
  constexpr double kPerTwin = 1000;
  if (plan.has_twins) return multiplying + kPerTwin;

  constexpr double kPerReduction = 8000, kSumsPerCycle = 220;
  const GemmProblem& gemm = problem.products[0].gemm;
  return multiplying + kPerReduction +
         static_cast<double>(gemm.m * gemm.n) * plan.slices / kSumsPerCycle;
}

// Slices need scratch memory, which a table of groups would not bound, and a plain product.
int most_slices(const GroupedProblem& problem, const Target& target) {
  constexpr std::int64_t kMost = 16, kShortestSlice = 512, kMostSums = 1 << 23;
  const Groups& groups = problem.groups;
  const GemmProblem& gemm = problem.products[0].gemm;
  if (groups.count > 1 || groups.rows.data != nullptr || groups.indices.data != nullptr ||
      problem.product_count > 1 || gemm.gated || gemm.k >= 1 << 30) {
    return 1;
  }
  return static_cast<int>(std::min({kMost, gemm.k / kShortestSlice, kMostSums / (gemm.m * gemm.n),
                                    std::int64_t{target.sm_count} / 2}));
}

// Whether the main loop scales the sums of each block of k.
bool scales_sums(const GroupedProblem& problem) {
  return std::any_of(problem.products, problem.products + problem.product_count, [](auto& product) {
    if (format_of(product.b) == QuantizedFormat::Fp8) {
      return product.b.log_cols != Scales::kWholeRow || product.token_scales.data != nullptr;
    }
    return format_of(product.b) == QuantizedFormat::Mxfp4 && product.gemm.dtype == DType::Float16;
  });
}

bool can_go_deep(const GroupedProblem& problem) {
  const Scales& scales = problem.products[0].b;
  return scales.quantized() && info_of(scales.format).bits == 4 && !scales_sums(problem) &&
         std::int64_t{1} << scales.log_cols >=
             Geometry::shortest_block(scales.format, Geometry::kDeepAtoms);
}

bool can_have_twins(const GroupedPlan& plan, const GemmProblem& gemm, const Target& target) {
  return plan.slices == 2 && plan.atoms == Geometry::kDeepAtoms &&
         plan.splits == Geometry::kWarpgroups && target.largest_cluster() >= 2 &&
         ceil_div(gemm.m, plan.tile_tokens) * ceil_div(gemm.n, plan.tile_rows) <=
             target.clusters_at_once(2);
}

bool can_go_wide(const GroupedProblem& problem, const Target& target) {
  const Scales& scales = problem.products[0].b;
  const DType dtype = problem.products[0].gemm.dtype;
  // Each kernel is slow to compile, and only INT4 is commonly published for float16.
  const bool has_kernel = format_of(scales) == QuantizedFormat::Int4
                              ? scales.dtype == dtype
                              : scales.quantized() && dtype == DType::BFloat16;
  return has_kernel && !scales_sums(problem) &&
         target.largest_cluster() >= WideGeometry::kCluster &&
         std::all_of(problem.products, problem.products + problem.product_count,
                     [&](const GroupedProduct& product) {
                       return tma_can_read_weights(product, problem.groups) &&
                              tma_can_read_tokens(product, problem.groups);
                     });
}

// The tokens' ring takes what a few stages of weights leave, and those then take the rest.
GroupedPlan wide_plan(GroupedPlan plan, const Geometry& geometry, int tile_tokens,
                      const Target& target) {
  constexpr int kFewestStages = 3;
  const int weight_bytes = WideGeometry::weight_stage_bytes(geometry);
  const int token_bytes = tile_tokens * kSwizzleBytes;
  const int room = static_cast<int>(target.shared_mem_per_block) - WideGeometry::kFixedBytes;
  plan.atoms = WideGeometry::kAtoms;
  plan.splits = 1;
  plan.tile_rows = Geometry::kWarpgroups * Geometry::kRows;
  plan.tile_tokens = tile_tokens;
  plan.token_stages =
      std::min((room - kFewestStages * weight_bytes) / token_bytes, WideGeometry::kMostTokenStages);
  plan.stages =
      std::min((room - plan.token_stages * token_bytes) / weight_bytes, Geometry::kMostStages);
  plan.shared_bytes =
      WideGeometry::kFixedBytes + plan.stages * weight_bytes + plan.token_stages * token_bytes;
  return plan;
}

}  // namespace

std::vector<GroupedPlan> rank_grouped_plans(const GroupedProblem& problem, const Target& target,
                                            double bandwidth) {
  const GroupedProduct& product = problem.products[0];
  GroupedPlan plan{.family = family_for(product.gemm.dtype, target),
                   .weight_format = format_of(product.b)};
  const Load load(problem, bandwidth);
  // The next stage needs the rest of a straddled line. Fewer weights would rather spare the cache.
  plan.keeps_weights =
      load.straddles_lines && load.weight_values > 2.0 * static_cast<double>(target.l2_cache_size);
  const int slices = most_slices(problem, target);
  std::vector<GroupedPlan> plans;
  plans.reserve(24);
  // The plan as it stands, as twins, and with the best number of other slices.
  const auto add_with_slices = [&](GroupedPlan next, const Geometry& geometry) {
    for (; next.slices <= std::max(slices, 1); ++next.slices) {
      next.has_twins = can_have_twins(next, product.gemm, target);
      next.cycles = estimate_cycles(next, geometry, problem, load, target);
      if (next.slices <= 2 || plans.back().has_twins) plans.push_back(next);
      if (next.cycles < plans.back().cycles) plans.back() = next;
    }
  };
  const auto add_plans = [&](int atoms, bool half_stages) {
    const auto geometry =
        Geometry::of(plan.family, atoms, size_of(product.gemm.dtype), plan.weight_format);
    const int stage_tokens = geometry.max_tokens / (half_stages ? 2 : 1);
    const int widest = scales_sums(problem) ? geometry.widest_scaled() : stage_tokens;
    plan.atoms = atoms;
    const int max_splits = std::min(Geometry::kWarpgroups, stage_tokens / geometry.width_step());
    for (plan.splits = 1; plan.splits <= max_splits; plan.splits *= 2) {
      plan.tile_rows = Geometry::kWarpgroups * Geometry::kRows / plan.splits;
      plan.tile_tokens = std::min(stage_tokens / plan.splits, widest);
      const int stage_bytes = geometry.stage_bytes(plan.splits * plan.tile_tokens);
      plan.stages = static_cast<int>(std::min<std::int64_t>(
          (target.shared_mem_per_block - geometry.fixed_bytes()) / stage_bytes,
          Geometry::kMostStages));
      plan.shared_bytes = plan.stages * stage_bytes + geometry.fixed_bytes();

      add_with_slices(plan, geometry);
    }
  };
  if (plan.family == GemmFamily::Wgmma && can_go_deep(problem)) {
    // Half of the tokens leave room for one more stage. That delays the first, so it loses a tie
    // unless memory is quick enough to need it.
    const bool needs_more = bandwidth > 1.2;
    add_plans(Geometry::kDeepAtoms, needs_more);
    add_plans(Geometry::kDeepAtoms, !needs_more);
  }
  add_plans(Geometry::usual_atoms(plan.family, plan.weight_format), false);
  if (plan.family == GemmFamily::Wgmma && can_go_wide(problem, target)) {
    const auto geometry = Geometry::of(plan.family, WideGeometry::kAtoms, 2, plan.weight_format);
    for (const int tokens : {WideGeometry::kMostTokens, 256}) {
      add_with_slices(wide_plan(plan, geometry, tokens, target), geometry);
    }
  }
  std::ranges::stable_sort(plans, {}, &GroupedPlan::cycles);
  return plans;
}

KernelInfo describe(const GroupedPlan& plan, const GroupedProblem& problem) {
  const GroupedProduct& product = problem.products[0];
  const DType dtype = product.gemm.dtype;
  KernelInfo info = family_info(
      {plan.family, dtype == DType::Float16 ? Arithmetic::Fp16 : Arithmetic::Bf16}, dtype);
  info.name += "_grouped_";
  if (plan.weight_format) info.name.append(name_of(*plan.weight_format)).append("_");
  info.name += std::to_string(plan.tile_rows) + 'x' + std::to_string(plan.tile_tokens);
  if (plan.is_wide()) info.name += "_wide";
  if (plan.slices > 1) info.name += "_split" + std::to_string(plan.slices);
  if (plan.has_twins) info.name += "_twins";
  if (product.gemm.gated) info.name += "_gated";
  if (problem.product_count > 1) info.name += "_paired";
  return info;
}

}  // namespace tilewright::ops
