// Choosing the kernel for a grouped product.
#pragma once

#include <vector>

#include "core/target.hpp"
#include "grouped/plan/plan.hpp"

namespace tilewright::ops {

/// The plans of the best GPU family that `target` allows, quickest first. It reads only the
/// alignment of pointers. `bandwidth` is the memory's, for each of the target's SMs, in H100s'.
std::vector<GroupedPlan> rank_grouped_plans(const GroupedProblem& problem, const Target& target,
                                            double bandwidth = 1);

KernelInfo describe(const GroupedPlan& plan, const GroupedProblem& problem);

}  // namespace tilewright::ops
