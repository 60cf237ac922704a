// The GPU's steps before and after the products of a mixture of experts. Each call queues one
// kernel on the current device.
#pragma once

#include "moe/problem.hpp"

namespace tilewright::gpu {

void run(const SortProblem& problem, void* stream);
void run(const QuantizeRoutesProblem& problem, void* stream);
void run(const CombineProblem& problem, void* stream);

}  // namespace tilewright::gpu
