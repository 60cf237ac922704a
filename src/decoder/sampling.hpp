// The one definition of choosing a token, for the CPU and the GPU. Nothing is sorted: top-k and
// top-p are each a radix select, for the key at which a prefix sum of integer weights reaches a
// goal. So the order in which threads add cannot change the result. The draw is the Gumbel-max
// trick, which a small error in the logits seldom changes.
//
// A Group is the threads that share a row of logits. They all call, and all get the same answers:
//   for_each_token(among, visit)
//                      visit(id, logit) for this thread's tokens, by rising id. It may skip those
//                      outside `among`, and returns a Subset with all for which `visit` was true
//   reduce(value, op)  of every thread's value
//   clear(), add(bin, weight), inclusive_scan()
//                      a histogram of kSamplingBins bins, and then its prefix sums
#pragma once

#include <cfloat>
#include <cmath>

#include "decoder/problem.hpp"
#include "math/reducers.hpp"
#include "math/scalar.hpp"

namespace tilewright {

inline constexpr int kSamplingDigit = 10;
inline constexpr int kSamplingBins = 1 << kSamplingDigit;

/// Keys have three digits.
inline constexpr std::uint32_t kSamplingKeys = 1U << 3 * kSamplingDigit;

/// Some of a thread's tokens, in a form that is the Group's own business.
using Subset = std::uint32_t;
inline constexpr Subset kAllTokens = ~Subset{0};

namespace detail {

struct Candidate {
  float score = -INFINITY;
  int id = 0;
};

struct FirstOfLargest {
  TW_HOST_DEVICE Candidate operator()(Candidate a, Candidate b) const {
    return a.score > b.score || (a.score == b.score && a.id < b.id) ? a : b;
  }
};

// NaN never wins.
template <class Group>
TW_HOST_DEVICE Candidate argmax(Group& group) {
  Candidate best;
  group.for_each_token(kAllTokens, [&](int id, float logit) {
    if (logit > best.score) best = {logit, id};
    return false;
  });
  return group.reduce(best, FirstOfLargest{});
}

template <class Group>
TW_HOST_DEVICE float spread_below(Group& group, float top) {
  float spread = 0;
  group.for_each_token(kAllTokens, [&](int, float logit) {
    spread = std::fmax(spread, top - logit);
    return false;
  });
  return group.reduce(spread, MaxReducer<float>{});
}

// The least key such that the tokens up to it weigh `goal_of(total)`, which is from 1 to the total.
template <class Group, class Key, class Weight, class Goal>
TW_HOST_DEVICE std::uint32_t radix_select(Group& group, Subset among, const Key& key_of,
                                          const Weight& weight_of, const Goal& goal_of) {
  constexpr int kFirstShift = 2 * kSamplingDigit;
  std::uint32_t prefix = 0, goal = 0;
  for (int shift = kFirstShift; shift >= 0; shift -= kSamplingDigit) {
    group.clear();
    among = group.for_each_token(among, [&](int id, float logit) {
      const std::uint32_t digits = key_of(id, logit) >> shift;
      const std::uint32_t weight = digits / kSamplingBins == prefix ? weight_of(logit) : 0;
      if (weight > 0) group.add(digits % kSamplingBins, weight);
      return weight > 0;
    });
    const std::uint32_t* sums = group.inclusive_scan();
    if (shift == kFirstShift) goal = goal_of(sums[kSamplingBins - 1]);
    int bin = 0;
    for (int stride = kSamplingBins / 2; stride > 0; stride /= 2) {
      if (sums[bin + stride - 1] < goal) bin += stride;
    }
    if (bin > 0) goal -= sums[bin - 1];
    prefix = prefix * kSamplingBins + bin;
  }
  return prefix;
}

TW_HOST_DEVICE std::uint64_t splitmix64(std::uint64_t bits) {
  bits += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// In (0, 1), and finest near 0, where the winners are.
TW_HOST_DEVICE float uniform(std::uint64_t key, std::uint32_t id) {
  std::uint32_t bits = id * 0x9E3779B1 + static_cast<std::uint32_t>(key);
  bits = (bits ^ bits >> 16) * 0x85EBCA6B;
  bits = ((bits ^ bits >> 13) + static_cast<std::uint32_t>(key >> 32)) * 0xC2B2AE35;
  return (static_cast<float>(bits ^ bits >> 16) + 0.5F) * 0x1.fffffcp-33F;
}

// The token with the largest odds over an exponential variate, which is never below its uniform.
template <class Group, class Odds>
TW_HOST_DEVICE int draw(Group& group, Subset among, std::uint64_t key, const Odds& odds_of) {
  Candidate best{0, 0};
  group.for_each_token(among, [&](int id, float logit) {
    const float odds = odds_of(logit), luck = uniform(key, id);
    if (odds > best.score * luck) best = FirstOfLargest{}(best, {odds / -std::log1p(-luck), id});
    return false;
  });
  return group.reduce(best, FirstOfLargest{}).id;
}

}  // namespace detail

/// Applies the repetition penalty to the tokens of one word of `chooser.seen`.
TW_HOST_DEVICE void penalize(float* logits, const Chooser& chooser, int word) {
  const float penalty = chooser.sampling.repetition_penalty;
  float* logit = logits + 32 * word;
  for (std::uint32_t bits = chooser.seen[word]; bits != 0; bits >>= 1, ++logit) {
    if (bits & 1) *logit = *logit > 0 ? *logit / penalty : *logit * penalty;
  }
}

/// Applies the temperature, top-k, top-p and min-p, and draws. A tie at a limit is kept whole.
template <class Group>
TW_HOST_DEVICE int choose_token(Group& group, const Sampling& sampling, int position) {
  const detail::Candidate top = detail::argmax(group);
  if (!std::isfinite(top.score)) return kNoToken;
  if (sampling.temperature == 0 || sampling.top_k == 1) return top.id;

  // A token's rank is how far it lies below the top. Beyond 32 temperatures it would weigh nothing,
  // and only great heat makes that range so wide that ranks would be coarser than the logits.
  float range = 32 * sampling.temperature;
  if (sampling.temperature > 4)
    range = std::fmin(range, 2 * detail::spread_below(group, top.score));
  const float ranks_per_logit = std::fmin(kSamplingKeys / range, FLT_MAX);
  const auto rank_of = [&](int, float logit) {
    return static_cast<std::uint32_t>(
        std::fmin((top.score - logit) * ranks_per_logit, float{kSamplingKeys}));
  };

  std::uint32_t last_rank = kSamplingKeys - 1;
  if (const std::uint32_t count = sampling.top_k; count > 0) {
    last_rank = detail::radix_select(
        group, kAllTokens, rank_of, [](float) { return 1U; },
        [&](std::uint32_t total) { return count < total ? count : total; });
  }

  const float exponent_per_logit = std::fmin(1.44269504F / sampling.temperature, FLT_MAX);
  const auto odds_of = [&](float logit) {
    if (rank_of(0, logit) > last_rank) return 0.0F;
    return power_of_two((logit - top.score) * exponent_per_logit);
  };
  Subset possible = kAllTokens;
  if (sampling.top_p < 1) {
    float all_odds = 0;
    possible = group.for_each_token(kAllTokens, [&](int, float logit) {
      const float odds = odds_of(logit);
      all_odds += odds;
      return odds > 0;
    });
    const float unit = 0x1p31F / group.reduce(all_odds, SumReducer<float>{});
    const auto weight_of = [&](float logit) {
      return static_cast<std::uint32_t>(std::rint(odds_of(logit) * unit));
    };
    last_rank = detail::radix_select(group, possible, rank_of, weight_of, [&](std::uint32_t total) {
      return static_cast<std::uint32_t>(std::fmax(std::ceil(double{sampling.top_p} * total), 1.0));
    });
  }

  const std::uint64_t key = detail::splitmix64(detail::splitmix64(sampling.seed) ^ position);
  return detail::draw(group, possible, key, [&](float logit) {
    const float odds = odds_of(logit);
    return odds >= sampling.min_p ? odds : 0;
  });
}

}  // namespace tilewright
