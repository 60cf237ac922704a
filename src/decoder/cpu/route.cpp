#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "decoder/cpu/kernels.hpp"

namespace tilewright::cpu {

void run(const RouteProblem& problem) {
  std::vector<int> order(problem.experts);
  for (std::int64_t token = 0; token < problem.tokens; ++token) {
    const float* logits = problem.logits + token * problem.experts;
    // NaN comes first, so that it reaches the result.
    const auto rank = [&](int expert) {
      return std::pair(std::isnan(logits[expert]) ? -INFINITY : -logits[expert], expert);
    };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + problem.top_k, {}, rank);

    const auto odds = [&](int expert) { return std::exp(logits[expert] - logits[order[0]]); };
    const int counted = problem.renormalize ? problem.top_k : problem.experts;
    float total = 0;
    for (const int expert : std::span(order).first(counted)) total += odds(expert);
    for (int route = 0; route < problem.top_k; ++route) {
      problem.ids[token * problem.top_k + route] = order[route];
      problem.shares[token * problem.top_k + route] = odds(order[route]) / total;
    }
  }
}

}  // namespace tilewright::cpu
