// The CPU's steps before and after the products of a mixture of experts.
#pragma once

#include "moe/problem.hpp"

namespace tilewright::cpu {

void run(const SortProblem& problem);
void run(const QuantizeRoutesProblem& problem);
void run(const GateProblem& problem);
void run(const CombineProblem& problem);

}  // namespace tilewright::cpu
