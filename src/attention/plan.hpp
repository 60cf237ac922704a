// The choice of a kernel for attention on a GPU, and of the way to split its keys.
#pragma once

#include "attention/problem.hpp"
#include "core/target.hpp"

namespace tilewright::attn {

enum class Kernel : std::uint8_t {
  ShortStep,     ///< a few steps over short caches
  SplitKvFma,    ///< few queries or float32
  SplitKvMma,    ///< few queries
  PrefillMma,    ///< FlashAttention-2
  PrefillWgmma,  ///< FlashAttention-3
  PlainStep,     ///< a decoder's step, on small heads that nothing is done to
  Float64,
};

inline constexpr int kLargestPlainHead = 64;
inline constexpr int kMostPlainKeys = 2048;

/// Kernels are compiled for heads of 64, 128 and 256, and pad the others with zeros.
constexpr int padded_head(int head_size) {
  return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256;
}

/// A CTA has kRows queries that share a head of keys. Each of its warps, and of the other `splits`
/// CTAs' warps, takes chunks of kChunk keys in turn through a ring of `stages`.
struct SplitKvPlan {
  static constexpr int kRows = 8, kChunk = 16, kMostWarps = 8, kMostStages = 3;

  int row_blocks = 1;  ///< of one sequence and head of keys
  int rows = kRows;    ///< the most that a block has
  int warps = 1;
  int stages = 1;
  int splits = 1;
  bool in_cluster = false;  ///< else splits go to scratch memory, and a second kernel merges them
  bool streams = false;     ///< the keys are too many for L2, and should displace nothing from it

  /// A partial result has a float for each column, then its maximum and its sum. The padding also
  /// gives neighbouring rows different banks.
  TW_HOST_DEVICE static constexpr int partial_floats(int head) { return head + 4; }

  /// Of a row in shared memory, likewise.
  TW_HOST_DEVICE static constexpr int row_bytes(int head, int element_bytes) {
    return head * element_bytes + 16;
  }

  std::int64_t blocks(const Problem& problem) const {
    return std::int64_t{problem.sequences} * problem.kv_heads * row_blocks;
  }

  std::size_t shared_bytes(const Problem& problem) const;
  std::size_t scratch_bytes(const Problem& problem) const;
};

/// A CTA, or a cluster of them, has one query head and holds all its keys and values in registers.
struct ShortStepPlan {
  static constexpr int kThreads = 256, kCluster = 4;
  static constexpr int kVector = 8;  ///< the columns of a lane

  /// The keys of which a lane holds a vector.
  TW_HOST_DEVICE static constexpr int depth(int element_bytes) { return 16 / element_bytes; }

  int ctas = 1;  ///< 1 or kCluster
};

struct Plan {
  Kernel kernel;
  SplitKvPlan split_kv{};
  ShortStepPlan short_step{};
};

Plan plan_for(const Problem& problem, const Target& target);

}  // namespace tilewright::attn
