// Grouped and quantized products on the GPU.
#pragma once

#include "core/target.hpp"
#include "grouped/plan/plan.hpp"

namespace tilewright::gpu::grouped {

struct Launch {
  const GroupedProblem& problem;
  const GroupedPlan& plan;
  const Target& target;
  void* stream;
};

/// Queues one kernel on the current device. If the plan has slices, each writes a matrix of `out`.
void run(const Launch& launch);

// Each instantiation has a file of its own, in its tier's folder.

template <GemmFamily kFamily>
void launch_dense(const Launch& launch);

template <GemmFamily kFamily, QuantizedFormat kFormat>
void launch_quantized(const Launch& launch);

void launch_plain_int4(const Launch& launch);

void launch_wide(const Launch& launch);

}  // namespace tilewright::gpu::grouped
