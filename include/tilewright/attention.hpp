// Scaled dot-product attention.
#pragma once

#include <optional>

#include "tilewright/stream.hpp"

namespace tilewright {

struct AttentionOptions {
  /// The last query sees the last key, and each one before it one key less.
  bool causal = false;
  /// Of the scores. 1 / sqrt(D) if absent.
  std::optional<double> scale{};
  /// A query sees only that many of the latest keys, its own included. It implies `causal`.
  std::optional<std::int64_t> window{};
  /// Turns a scaled score s into softcap tanh(s / softcap).
  std::optional<double> softcap{};
  /// [Hq], of any floating dtype: one more logit in each softmax, unscaled and with no value.
  std::optional<TensorView> sinks{};
  /// Each is [B], int32 or int64, on q's device. A sequence has only the keys from its start up to
  /// its length, both clamped to [0, S]. The others may hold anything.
  std::optional<TensorView> kv_lengths{};
  std::optional<TensorView> kv_starts{};
};

/// out = softmax(scale q @ k.T) @ v, for q and out [B, Hq, T, D], and k and v [B, Hkv, S, D], all
/// of one floating dtype. Each Hq / Hkv neighbouring heads of q share one of k and v, and D is at
/// most 256. A query that sees no key gives zeros. `out` may overlap any input.
TW_API void attention(const TensorView& q, const TensorView& k, const TensorView& v,
                      const TensorView& out, const AttentionOptions& options = {},
                      StreamRef stream = {});

}  // namespace tilewright
