// The GPU's side of run_grouped.
#pragma once

#include "grouped/run.hpp"

namespace tilewright::ops {

void run_grouped_on_gpu(const Call& call, const GroupedProblem& problem,
                        std::span<std::byte> workspace);

/// Queues FP8 tensor cores' kernel and returns true, if that can run it.
bool try_fp8_on_gpu(const Call& call, const GroupedProblem& problem);

/// Queues the kernel for few tokens and returns true, if that can run it.
bool try_routes_on_gpu(const Call& call, const GroupedProblem& problem, const RouteGroups& routes);

}  // namespace tilewright::ops
