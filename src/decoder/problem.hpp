// The work of a transformer decoder beside attention and large products, as every tier sees it. All
// memory is contiguous and on one device, and `dtype` is float32, float16 or bfloat16.
#pragma once

#include <cstdint>

#include "core/portable.hpp"
#include "decoder/sampling_options.hpp"
#include "tilewright/activation.hpp"
#include "tilewright/dtype.hpp"

namespace tilewright {

/// out[r] = scale * tokens[ids[r]] + places[positions[r]], or without `places` a plain gather of
/// rows.
struct EmbedProblem {
  DType dtype = DType::Float32;
  int rows = 0;
  int width = 0;
  const void* tokens = nullptr;
  const std::int32_t* ids = nullptr;
  const void* places = nullptr;
  const std::int32_t* positions = nullptr;
  const std::int32_t* latest = nullptr;  ///< see EmbedOptions
  float scale = 1;
  void* out = nullptr;

  TW_HOST_DEVICE std::int64_t token_of(std::int64_t row) const {
    return ids[row] >= 0 ? ids[row] : latest[~ids[row]];
  }
  TW_HOST_DEVICE std::int64_t place_of(std::int64_t row) const {
    return positions[row] >= 0 ? positions[row] : 0;
  }
};

/// A softmax over each token's logits, and its `top_k` likeliest experts, the likeliest first.
struct RouteProblem {
  static constexpr int kMostExperts = 1024;
  static constexpr int kLargestTopK = 32;

  int tokens = 0;
  int experts = 0;
  int top_k = 0;
  bool renormalize = false;
  const float* logits = nullptr;  ///< [tokens, experts]
  std::int32_t* ids = nullptr;    ///< [tokens, top_k]
  float* shares = nullptr;
};

/// Each logit s becomes cap * tanh(s / cap).
struct SoftcapProblem {
  int rows = 0;
  int cols = 0;
  std::int64_t pitch = 0;
  float cap = 1;
  float* logits = nullptr;
};

/// Chooses each row's token, and moves its sequence on by one position.
struct ChooseProblem {
  /// Rows of logits start on a multiple of this.
  static constexpr int kVector = 4;

  int rows = 0;
  int vocabulary = 0;
  float* logits = nullptr;  ///< [rows, pitch_for(vocabulary)]
  Chooser* choosers = nullptr;
  std::int32_t* positions = nullptr;  ///< [rows], or null
  std::int32_t* latest = nullptr;
  std::int32_t* chosen = nullptr;  ///< [lines, line_length]
  int lines = 0;
  int line_length = 0;

  TW_HOST_DEVICE static constexpr std::int64_t pitch_for(std::int64_t vocabulary) {
    return round_up(vocabulary, kVector);
  }

  /// `chooser` is a copy of the row's.
  TW_HOST_DEVICE void append(int row, const Chooser& chooser, int token) const {
    chosen[chooser.line * line_length + row] = token;
    const int next = token == kNoToken ? 0 : token;  // for the steps that are queued already
    latest[chooser.slot] = next;
    if (chooser.seen != nullptr) chooser.seen[next / 32] |= 1U << next % 32;
    if (positions != nullptr) positions[row] = chooser.position;
    choosers[row].position = chooser.position + 1;
    choosers[row].line = (chooser.line + 1) % lines;
  }
};

/// out = activation(layernorm(x) @ weight.T + bias) + residual, for a few 16-bit rows x [m, k].
struct FewRowsProblem {
  static constexpr int kMostRows = 16;

  DType dtype = DType::Float16;
  int m = 0;
  int n = 0;
  int k = 0;
  const void* x = nullptr;
  const void* gamma = nullptr;  ///< null for no layernorm
  const void* beta = nullptr;
  float eps = 0;
  const void* weight = nullptr;
  const std::uint8_t* scales = nullptr;  ///< if given, `weight` is NVFP4 codes
  float global_scale = 1;
  const void* bias = nullptr;  ///< may be null
  Activation activation = Activation::None;
  bool adds_to_out = false;  ///< `out` is the residual; not if it is wide
  bool wide_out = false;     ///< `out` is float32
  bool prefetches = false;   ///< see ProjectOptions
  void* out = nullptr;
  std::int64_t out_pitch = 0;
};

}  // namespace tilewright
