// What a planner expects of the groups.
#pragma once

#include <algorithm>
#include <cmath>

#include "grouped/problem.hpp"

namespace tilewright::ops {

/// Group sizes are on the device, so it takes the rows to fall on the groups at random.
struct Load {
  double busy_groups;
  double rows;  ///< of a rather full one

  explicit Load(const GroupedProblem& problem) {
    const Groups& groups = problem.groups;
    const auto count = static_cast<double>(groups.count);
    const auto all_rows =
        static_cast<double>(std::max<std::int64_t>(problem.products[0].gemm.m, 1));
    busy_groups = count * (1 - std::pow(1 - 1 / count, all_rows));
    const double mean_rows = all_rows / busy_groups;
    rows = std::min(mean_rows + (groups.count > 1 ? std::sqrt(mean_rows) : 0),
                    static_cast<double>(groups.max_rows));
  }
};

}  // namespace tilewright::ops
