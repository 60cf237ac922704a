// The kernel for products with few tokens in each group.
#pragma once

#include "grouped/plan/few_tokens_planner.hpp"

namespace tilewright::gpu::few_tokens {

struct Launch {
  const GroupedProblem& problem;
  const RouteGroups& routes;
  const FewTokensPlan& plan;
  const Target& target;
  void* stream;
};

// These queue one kernel on the current device. Each instantiation has a file of its own.

void launch_dense(const Launch& launch);

template <QuantizedFormat kFormat>
void launch_quantized(const Launch& launch);

}  // namespace tilewright::gpu::few_tokens
