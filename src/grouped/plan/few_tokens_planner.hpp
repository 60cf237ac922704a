// Whether a layer or a token's routes take the kernel for few tokens, and how.
#pragma once

#include <optional>

#include "core/target.hpp"
#include "grouped/problem.hpp"

namespace tilewright {

/// A CTA makes kRows weight rows' products with up to kTokens tokens. Its warps share k, in steps
/// of kStepBytes of each row, and load them in rounds of kRoundSteps.
struct FewTokensPlan {
  static constexpr int kRows = 16, kTokens = 2;
  static constexpr int kStepBytes = 64, kRoundSteps = 4;
  static constexpr int kMostWarps = 16;  ///< of a CTA, and of an SM

  // A warp's shared memory.
  static constexpr int kStageBytes = kRows * kRoundSteps * kStepBytes;
  static constexpr int kSumBytes = kRows * kTokens * sizeof(float);

  int splits = 1;  ///< the warps for each route, or for the layer
  int steps = 0;   ///< of each of them
  int stages = 1;  ///< the rounds that each has in shared memory
  bool is_quickest = false;
};

namespace ops {

/// Nothing if the kernel cannot run it, or it has too many tokens to try. Of the pointers, this
/// reads only their alignment. `bandwidth` is as for rank_grouped_plans.
std::optional<FewTokensPlan> plan_few_tokens(const GroupedProblem& problem,
                                             const RouteGroups& routes, const Target& target,
                                             double bandwidth = 1);

KernelInfo describe(const FewTokensPlan& plan, const GroupedProblem& problem,
                    const RouteGroups& routes);

}  // namespace ops
}  // namespace tilewright
