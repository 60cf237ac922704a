// Whether a grouped product takes the kernel for few tokens, and how.
#pragma once

#include <optional>

#include "core/target.hpp"
#include "grouped/problem.hpp"

namespace tilewright {

/// A CTA makes kRows weight rows' products with up to kTokens tokens. Its warps share k, in steps
/// of kStepBytes of each row, and load them in rounds of kRoundSteps.
struct FewTokensPlan {
  static constexpr int kRows = 16, kTokens = 4;
  static constexpr int kStepBytes = 64, kRoundSteps = 4;
  static constexpr int kMostWarps = 16;  ///< of a CTA, and of an SM

  int splits = 1;  ///< the warps for each group
  int steps = 0;   ///< of each of them
  int stages = 1;  ///< the rounds that each has in shared memory

  /// The rows of the grid. If there are fewer than groups, row i takes the i-th that is not empty.
  int slots = 1;
  int token_tiles = 1;  ///< of a group, side by side; a CTA loops over any more
  bool is_quickest = false;
};

namespace ops {

/// Nothing if the kernel cannot run it, or has too many tokens to try. Of the pointers, it reads
/// only their alignment.
std::optional<FewTokensPlan> plan_few_tokens(const GroupedProblem& problem,
                                             const RouteGroups& routes, const Target& target);

KernelInfo describe(const FewTokensPlan& plan, const GroupedProblem& problem,
                    const RouteGroups& routes);

}  // namespace ops
}  // namespace tilewright
