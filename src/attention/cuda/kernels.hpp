// The GPU's kernels for attention. Each call queues its work on a stream of the current device.
#pragma once

#include "attention/plan.hpp"

namespace tilewright::gpu {

struct SplitKvLaunch {
  attn::Problem problem;
  attn::SplitKvPlan plan;
  float* partials;  ///< plan.scratch_bytes() of memory
};

/// Runs every kernel of the plan.
void attend(const attn::Problem& problem, const attn::Plan& plan, const Target& target,
            void* scratch, void* stream);

/// Carries out problem.new_tokens, and leaves the changed queries in q.
void append_tokens(const attn::Problem& problem, void* stream);

/// These three carry out problem.new_tokens themselves, which needs one query in each sequence.
void attend_short_step(const attn::Problem& problem, attn::ShortStepPlan plan, void* stream);
void attend_split_kv_by_fma(const SplitKvLaunch& request, void* stream);
void attend_split_kv_by_mma(const SplitKvLaunch& request, void* stream);

void merge_splits(const SplitKvLaunch& request, void* stream);

void attend_plain_step(const attn::Problem& problem, const Target& target, void* stream);

void attend_in_float64(const attn::Problem& problem, void* stream);

namespace sm80 {
void prefill(const attn::Problem& problem, void* stream);
}  // namespace sm80

namespace sm90 {
void prefill(const attn::Problem& problem, const Target& target, void* stream);
}  // namespace sm90

}  // namespace tilewright::gpu
