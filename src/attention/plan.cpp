#include "attention/plan.hpp"

#include <cstdlib>
#include <utility>

namespace tilewright::attn {
namespace {

// With more queries to a head of keys, tiles of queries beat reading the keys once for each block.
constexpr int kMostSplitKvRows = 32;

// The prefill kernels' tanh has an absolute error, which the cap magnifies.
constexpr double kLargestPrefillCap = 1024;

// The rings of two CTAs fit in an SM, and then hold enough loads to cover memory's latency.
constexpr std::int64_t kRingBytes = 102 * 1024;

// What a CTA reads in about the time that a second kernel takes to merge the splits.
constexpr std::int64_t kBytesPerLaunch = 128 * 1024;

int knob(const char* name, int value) {  // TUNING
  const char* text = std::getenv(name);
  return text != nullptr && *text != 0 ? std::atoi(text) : value;
}

bool suits_prefill(const Problem& problem) {
  const auto is_aligned = [&](const Matrix& matrix) {
    return has_aligned_rows(matrix, problem.most_queries, problem.head_size, 2);
  };
  return problem.most_queries > 1 &&
         std::int64_t{problem.most_queries} * problem.group() >
             knob("TWA_ROWS", kMostSplitKvRows) &&
         problem.most_keys > 0 && problem.softcap <= kLargestPrefillCap &&
         problem.head_size % 8 == 0 && is_aligned(problem.q) && is_aligned(problem.out);
}

SplitKvPlan plan_split_kv(const Problem& problem, const Target& target) {
  constexpr int kRows = SplitKvPlan::kRows, kChunk = SplitKvPlan::kChunk;
  const int rows = problem.most_queries * problem.group();
  SplitKvPlan plan{.row_blocks = ceil_div(rows, kRows), .rows = std::min(rows, kRows)};

  const int stage_bytes =
      2 * kChunk * SplitKvPlan::row_bytes(padded_head(problem.head_size), size_of(problem.dtype));
  const auto slots =
      static_cast<int>(std::min(kRingBytes, target.shared_mem_per_block - 12 * 1024) / stage_bytes);
  plan.warps = knob("TWA_WARPS", slots >= 16 ? 8 : slots >= 8 ? 4 : slots >= 4 ? 2 : 1);
  plan.stages = knob("TWA_STAGES", std::min(slots / plan.warps, 3));

  // A window need not start where a chunk does.
  const int chunks = std::min(ceil_div(problem.most_keys, kChunk), problem.window / kChunk + 2);
  const std::int64_t blocks = plan.blocks(problem);
  const int rounds = ceil_div(chunks, plan.warps);
  const auto wanted =
      static_cast<int>(std::min<std::int64_t>(2 * target.sm_count / blocks, rounds));
  const std::int64_t bytes = std::int64_t{chunks} * stage_bytes;  // of one block
  plan.streams =
      knob("TWA_ONCE", plan.row_blocks == 1 &&
                           blocks > target.l2_cache_size / 2 / std::max<std::int64_t>(bytes, 1));
  if (wanted > 1 && rounds > knob("TWA_ROUNDS", 2)) {
    const int cluster = std::min(wanted, target.largest_cluster());
    plan.in_cluster = cluster > 1 && (blocks * cluster * 4 >= target.sm_count * 3 ||
                                      bytes / cluster - bytes / wanted <= 2 * kBytesPerLaunch);
    if (plan.in_cluster) {
      plan.splits = static_cast<int>(std::bit_floor(static_cast<unsigned>(cluster)));
    } else if (bytes - bytes / wanted > kBytesPerLaunch) {
      plan.splits = wanted;
    }
  }
  plan.splits = knob("TWA_SPLITS", plan.splits);
  plan.in_cluster = knob("TWA_CLUSTER", plan.in_cluster);
  plan.stages = std::clamp(ceil_div(rounds, plan.splits), 1, plan.stages);
  while (plan.stages > 1 &&
         std::cmp_greater(plan.shared_bytes(problem) + 2048, target.shared_mem_per_block)) {
    --plan.stages;
  }
  return plan;
}

}  // namespace

std::size_t SplitKvPlan::shared_bytes(const Problem& problem) const {
  const int head = padded_head(problem.head_size);
  const int token_rows = kRows + 2 + warps * stages * 2 * kChunk;
  const int inbox_rows = in_cluster ? splits * rows : 0;
  return token_rows * row_bytes(head, size_of(problem.dtype)) +
         inbox_rows * partial_floats(head) * sizeof(float) + sizeof(std::uint64_t);
}

std::size_t SplitKvPlan::scratch_bytes(const Problem& problem) const {
  if (splits == 1 || in_cluster) return 0;
  return sizeof(float) * blocks(problem) * splits * rows *
         partial_floats(padded_head(problem.head_size));
}

Plan plan_for(const Problem& problem, const Target& target) {
  if (problem.dtype == DType::Float64) return {Kernel::Float64};
  if (!is_half(problem.dtype) || !target.allows(Tier::Sm80)) {
    return {Kernel::SplitKvFma, plan_split_kv(problem, target)};
  }
  if (!suits_prefill(problem)) return {Kernel::SplitKvMma, plan_split_kv(problem, target)};
  return {target.allows(Tier::Sm90) ? Kernel::PrefillWgmma : Kernel::PrefillMma};
}

}  // namespace tilewright::attn
