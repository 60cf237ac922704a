// The softmax of the prefill kernels, on a warp's 16 queries as mma.sync and wgmma lay them out:
// element e of a lane is in row lane / 4 + 8 * half_of(e), and column 2 * (lane % 4) +
// column_of(e).
#pragma once

#include "attention/cuda/scoring.cuh"

namespace tilewright::gpu {

TW_DEVICE constexpr int half_of(int e) { return e / 2 % 2; }
TW_DEVICE constexpr int column_of(int e) { return e / 4 * 8 + e % 2; }

/// Where the keys of a query end, as Problem::visible has it, but below 0 if they would be.
TW_DEVICE int key_end_of(const attn::Problem& problem, const attn::Sequence& sequence, int query) {
  return problem.causal ? sequence.keys - sequence.queries + query + 1 : sequence.keys;
}

/// Hides the keys that each query does not see. `key_end` is that of the warp's first query,
/// counted from the tile's first key. Most tiles take neither branch.
template <int kCount>
TW_DEVICE void mask_scores(float (&scores)[kCount], const attn::Problem& problem, int key_end) {
  const auto own_end = [&](int e) {
    return key_end + (problem.causal ? lane_index() / 4 + 8 * half_of(e) : 0) -
           lane_index() % 4 * 2;
  };
  if (key_end < 2 * kCount) {
#pragma unroll
    for (int e = 0; e < kCount; ++e) scores[e] = column_of(e) < own_end(e) ? scores[e] : -INFINITY;
  }
  if (key_end + 15 > problem.window) {
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      scores[e] = column_of(e) >= own_end(e) - problem.window ? scores[e] : -INFINITY;
    }
  }
}

/// A value for each of a lane's two rows.
using PerRow = Packed<float, 2>;

struct OnlineSoftmax {
  PerRow row_max{kNoScore, kNoScore};
  PerRow row_sum{};  ///< of this lane's columns

  /// Turns a tile's scores into weights, and returns the factor that earlier results now need.
  template <int kCount>
  TW_DEVICE PerRow add(float (&scores)[kCount], float factor) {
    float largest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int e = 4; e < kCount; ++e) largest[e % 4] = fmaxf(largest[e % 4], scores[e]);
    PerRow rescale;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float of_tile = quad_max(fmaxf(largest[2 * half], largest[2 * half + 1])) * factor;
      const float new_max = fmaxf(row_max[half], of_tile);
      rescale[half] = power_of_two(row_max[half] - new_max);
      row_max[half] = new_max;
      row_sum[half] *= rescale[half];
    }
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      scores[e] = power_of_two(fmaf(scores[e], factor, -row_max[half_of(e)]));
      row_sum[half_of(e)] += scores[e];
    }
    return rescale;
  }

  TW_DEVICE PerRow normalisers(float sink) const {
    return {normaliser(row_max[0], quad_sum(row_sum[0]), sink),
            normaliser(row_max[1], quad_sum(row_sum[1]), sink)};
  }
};

template <int kCount>
TW_DEVICE void scale_rows(float (&values)[kCount], PerRow factors) {
#pragma unroll
  for (int e = 0; e < kCount; ++e) values[e] *= factors[half_of(e)];
}

/// 16 columns of accumulators, from `first` on, as the A operand of a product.
template <class T>
TW_DEVICE void round_fragment(std::uint32_t (&fragment)[4], const float* first) {
#pragma unroll
  for (int i = 0; i < 4; ++i) fragment[i] = round_pair<T>(first[2 * i], first[2 * i + 1]);
}

}  // namespace tilewright::gpu
