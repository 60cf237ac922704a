#include "attention/plan.hpp"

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

// A CTA that read much more would hold up a batch whose other sequences are short.
constexpr std::int64_t kLongestRun = 2 << 20;

constexpr std::int64_t kStaticSharedBytes = 2048;

int power_of_two_within(std::int64_t limit) {
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(limit)));
}

bool suits_prefill(const Problem& problem) {
  const auto is_aligned = [&](const Matrix& matrix) {
    return has_aligned_rows(matrix, problem.most_queries, problem.head_size, 2);
  };
  return problem.most_queries > 1 &&
         std::int64_t{problem.most_queries} * problem.group() > kMostSplitKvRows &&
         problem.most_keys > 0 && problem.softcap <= kLargestPrefillCap &&
         problem.head_size % 8 == 0 && is_aligned(problem.q) && is_aligned(problem.out);
}

// How many CTAs a head of a short step needs, or 0 if that kernel cannot take the problem. It reads
// the keys once for each query head, which pays only while every CTA has an SM to itself.
int short_step_ctas(const Problem& problem, const Target& target) {
  const int size = problem.head_size, element_bytes = size_of(problem.dtype);
  if (!problem.new_tokens.are_appended || problem.most_queries > 1 || (size != 64 && size != 128) ||
      problem.softcap > 0 || !has_aligned_rows(problem.q, 1, size, element_bytes)) {
    return 0;
  }
  using Step = ShortStepPlan;
  const int capacity = Step::kThreads * Step::kVector / size * Step::depth(element_bytes);
  const int keys = std::min(problem.most_keys, problem.window);
  const int ctas = keys <= capacity ? 1 : Step::kCluster;
  const bool fits = keys <= ctas * capacity && ctas <= target.largest_cluster() &&
                    std::int64_t{problem.sequences} * problem.heads * ctas <= target.sm_count;
  return fits ? ctas : 0;
}

bool is_plain_step(const Problem& problem) {
  const NewTokens& tokens = problem.new_tokens;
  const bool is_step = tokens.are_appended && problem.query_starts == nullptr;
  const bool is_plain = problem.group() == 1 && !tokens.changes_queries() &&
                        tokens.key_norm == nullptr && problem.window == kNoWindow &&
                        problem.softcap == 0 && problem.sinks == nullptr;
  return is_step && is_plain && problem.head_size <= kLargestPlainHead &&
         problem.head_size % 8 == 0 && problem.most_keys <= kMostPlainKeys &&
         has_aligned_rows(problem.q, 1, problem.head_size, size_of(problem.dtype));
}

// The keys that one block of queries reads at most.
struct BlockKeys {
  int chunks;
  int chunk_bytes;

  std::int64_t bytes() const { return std::int64_t{chunks} * chunk_bytes; }
};

BlockKeys keys_of(const Problem& problem) {
  constexpr int kChunk = SplitKvPlan::kChunk;
  // A window need not start where a chunk does.
  return {
      std::min(ceil_div(problem.most_keys, kChunk), problem.window / kChunk + 2),
      2 * kChunk * SplitKvPlan::row_bytes(padded_head(problem.head_size), size_of(problem.dtype))};
}

// As many as have two stages each. Many short sequences take fewer, and then all run at once.
int warps_for(std::int64_t blocks, const BlockKeys& keys, int slots, const Target& target) {
  int warps = std::clamp(power_of_two_within(slots / 2), 1, SplitKvPlan::kMostWarps);
  while (warps > 2 && blocks * warps >= 16 * target.sm_count && keys.chunks < 8 * warps) warps /= 2;
  return warps;
}

void choose_splits(SplitKvPlan& plan, const Problem& problem, const BlockKeys& keys,
                   const Target& target) {
  const std::int64_t blocks = plan.blocks(problem), bytes = keys.bytes();
  const int rounds = ceil_div(keys.chunks, plan.warps);
  const auto fills_gpu = [&](int splits) { return 4 * blocks * splits >= 3 * target.sm_count; };
  if (rounds <= 2) return;

  const auto wanted = static_cast<int>(
      fills_gpu(1) ? 1 : std::min<std::int64_t>(2 * target.sm_count / blocks, rounds));
  const bool may_be_ragged = problem.positions != nullptr || problem.kv_lengths != nullptr;
  const std::int64_t against_stragglers =
      may_be_ragged && plan.row_blocks == 1 ? bytes / kLongestRun : 1;
  const int cluster = power_of_two_within(std::clamp<std::int64_t>(
      std::max<std::int64_t>(wanted, against_stragglers), 1, target.largest_cluster()));
  if (cluster > 1 &&
      (fills_gpu(cluster) || bytes / cluster - bytes / wanted <= 2 * kBytesPerLaunch)) {
    plan.splits = cluster;
    plan.in_cluster = true;
  } else if (bytes - bytes / wanted > kBytesPerLaunch) {
    plan.splits = wanted;
  }
}

SplitKvPlan plan_split_kv(const Problem& problem, const Target& target) {
  const int rows = problem.most_queries * problem.group();
  SplitKvPlan plan{.row_blocks = ceil_div(rows, SplitKvPlan::kRows),
                   .rows = std::min(rows, SplitKvPlan::kRows)};
  const BlockKeys keys = keys_of(problem);
  const std::int64_t blocks = plan.blocks(problem);
  const std::int64_t room = target.shared_mem_per_block - kStaticSharedBytes;
  const auto slots = static_cast<int>(std::min(kRingBytes, room) / keys.chunk_bytes);
  plan.warps = warps_for(blocks, keys, slots, target);
  choose_splits(plan, problem, keys, target);
  plan.streams = plan.row_blocks == 1 && keys.bytes() > target.l2_cache_size / 2 / blocks;
  plan.stages = std::clamp(ceil_div(keys.chunks, plan.warps * plan.splits), 1,
                           std::min(slots / plan.warps, SplitKvPlan::kMostStages));
  while (plan.stages > 1 && std::cmp_greater(plan.shared_bytes(problem), room)) --plan.stages;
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
  if (is_plain_step(problem)) return {Kernel::PlainStep};
  if (const int ctas = short_step_ctas(problem, target)) return {Kernel::ShortStep, {}, {ctas}};
  if (!is_half(problem.dtype) || !target.allows(Tier::Sm80)) {
    return {Kernel::SplitKvFma, plan_split_kv(problem, target)};
  }
  if (!suits_prefill(problem)) return {Kernel::SplitKvMma, plan_split_kv(problem, target)};
  return {target.allows(Tier::Sm90) ? Kernel::PrefillWgmma : Kernel::PrefillMma};
}

}  // namespace tilewright::attn
