// RMSNorm and RoPE on one head of a new token, by a warp. A lane holds both values of a RoPE pair.
#pragma once

#include "attention/cuda/scoring.cuh"
#include "device/reduce.cuh"
#include "math/reducers.hpp"

namespace tilewright::gpu {

/// Rounded to float32 as transformers does, and then brought into [-pi, pi], where the fast sine
/// and cosine are good to 2^-21. 2 pi is given in two parts.
TW_DEVICE float rope_angle(int position, float inverse_frequency) {
  const float angle = __fmul_rn(static_cast<float>(position), inverse_frequency);
  const float turns = rintf(angle * 0.159154943F);
  return fmaf(turns, 1.74845553e-7F, fmaf(turns, -6.28318548F, angle));
}

template <class T, int kHead>
class HeadTransform {
 public:
  /// Reads only the layer's constants.
  TW_DEVICE HeadTransform(const attn::Problem& problem, int position)
      : tokens_(problem.new_tokens), size_(problem.head_size) {
    if (tokens_.query_norm != nullptr) query_norm_ = load(tokens_.query_norm);
    if (tokens_.key_norm != nullptr) key_norm_ = load(tokens_.key_norm);
    if (tokens_.inverse_frequencies == nullptr) return;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float frequency = exists(i, 0) ? tokens_.inverse_frequencies[column(i, 0)] : 0;
      const float angle = rope_angle(position, frequency);
      cosines_[i] = __cosf(angle) * tokens_.rope_factor;
      sines_[i] = __sinf(angle) * tokens_.rope_factor;
    }
  }

  /// `to` may be `from`.
  TW_DEVICE void apply(const T* from, T* to, bool is_key) const {
    Values values = load(from);
    if ((is_key ? tokens_.key_norm : tokens_.query_norm) != nullptr) normalise(values, is_key);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      float first = values.halves[0][i], second = values.halves[1][i];
      if (tokens_.inverse_frequencies != nullptr) {
        first = first * cosines_[i] - second * sines_[i];
        second = second * cosines_[i] + values.halves[0][i] * sines_[i];
      }
      if (exists(i, 0)) to[column(i, 0)] = static_cast<T>(first);
      if (exists(i, 1)) to[column(i, 1)] = static_cast<T>(second);
    }
  }

 private:
  static constexpr int kPairs = kHead / 2 / kWarpSize;

  struct Values {
    float halves[2][kPairs];
  };

  TW_DEVICE int column(int i, int half) const {
    return i * kWarpSize + lane_index() + half * ceil_div(size_, 2);
  }

  TW_DEVICE bool exists(int i, int half) const {
    return column(i, half) < (half == 0 ? ceil_div(size_, 2) : size_);
  }

  TW_DEVICE Values load(const void* head) const {
    Values values;
#pragma unroll
    for (int e = 0; e < 2 * kPairs; ++e) {
      const T* place = static_cast<const T*>(head) + column(e / 2, e % 2);
      values.halves[e % 2][e / 2] = exists(e / 2, e % 2) ? static_cast<float>(*place) : 0;
    }
    return values;
  }

  TW_DEVICE void normalise(Values& values, bool is_key) const {
    float squares = 0;
#pragma unroll
    for (int e = 0; e < 2 * kPairs; ++e) {
      squares += values.halves[e % 2][e / 2] * values.halves[e % 2][e / 2];
    }
    squares = warp_all_reduce(squares, kWarpSize, SumReducer<float>{});
    const float scale = rsqrtf(__fdividef(squares, static_cast<float>(size_)) + tokens_.eps);
#pragma unroll
    for (int e = 0; e < 2 * kPairs; ++e) {
      const float weight =
          is_key ? key_norm_.halves[e % 2][e / 2] : query_norm_.halves[e % 2][e / 2];
      values.halves[e % 2][e / 2] *= scale * (weight + tokens_.weight_offset);
    }
  }

  const attn::NewTokens& tokens_;
  int size_;
  Values query_norm_{}, key_norm_{};
  float cosines_[kPairs] = {}, sines_[kPairs] = {};
};

}  // namespace tilewright::gpu
