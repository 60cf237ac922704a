// A warp's choice of one token's experts, by warp maxima of integer keys.
#pragma once

#include "decoder/problem.hpp"
#include "device/reduce.cuh"
#include "math/reducers.hpp"

namespace tilewright::gpu {

struct Route {
  int expert = 0;
  float logit = -INFINITY;
};

/// Lane j gets the j-th likeliest expert, if j < top_k. There are at most 32 * kPerLane experts.
template <int kPerLane>
TW_DEVICE Route route_token(const RouteProblem& problem, std::int64_t token, int lane) {
  // Keys rise with the logits. NaN has the largest, so that it reaches the result, and 0 is none.
  constexpr std::uint32_t kSign = 0x80000000;
  const auto key_of = [](float logit) {
    const std::uint32_t bits = __float_as_uint(logit);
    return logit != logit ? ~0U : (bits & kSign) != 0 ? ~bits : bits | kSign;
  };
  const auto logit_of = [](std::uint32_t key) {
    return __uint_as_float((key & kSign) != 0 ? key ^ kSign : ~key);
  };

  const float* all = problem.logits + token * problem.experts;
  float logits[kPerLane];
  std::uint32_t keys[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    // Past L1, which may hold an earlier layer's logits if the caller has not waited.
    logits[i] = __ldcg(all + min(i * kWarpSize + lane, problem.experts - 1));
  }
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    keys[i] = i * kWarpSize + lane < problem.experts ? key_of(logits[i]) : 0;
  }

  Route route;
#pragma unroll 1
  for (int rank = 0; rank < problem.top_k; ++rank) {
    std::uint32_t best = keys[0], index = 0;
#pragma unroll
    for (int i = 1; i < kPerLane; ++i) {
      if (keys[i] > best) best = keys[i], index = i;
    }
    const std::uint32_t key = __reduce_max_sync(~0U, best);
    const int expert = __reduce_min_sync(~0U, best == key ? index * kWarpSize + lane : ~0U);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarpSize + lane == expert) keys[i] = 0;
    }
    if (lane == rank) route = {expert, logit_of(key)};
  }
  return route;
}

/// The share of each lane's expert. The whole warp must call it.
TW_DEVICE float share_of(const Route& route, const RouteProblem& problem, std::int64_t token,
                         int lane) {
  const float top = __shfl_sync(~0U, route.logit, 0), odds = expf(route.logit - top);
  float total = problem.renormalize ? odds : 0;
#pragma unroll 1
  for (int expert = lane; !problem.renormalize && expert < problem.experts; expert += kWarpSize) {
    total += expf(__ldcg(problem.logits + token * problem.experts + expert) - top);
  }
  return odds / warp_all_reduce(total, kWarpSize, SumReducer<float>{});
}

}  // namespace tilewright::gpu
