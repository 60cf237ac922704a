// The product of a few 16-bit rows with weights of any format and size.
#pragma once

#include "decoder/problem.hpp"
#include "formats/scales.hpp"

namespace tilewright {

/// A matrix [n, k], or a bank [experts, n, k], with no gaps.
struct MatvecWeights {
  const std::uint8_t* codes = nullptr;
  Scales scales{};
  const void* bias = nullptr;  ///< [n] or [experts, n]; may be null
  int n = 0;
};

enum class MatvecKind : std::uint8_t {
  Plain,    ///< out [m, the sum of the n] = activation(x @ weights.T + bias)
  Gated,    ///< out [m, n] = activation(gate) * up, where the weights are the gate's and the up's
  Expand,   ///< as Gated, for each expert that a token is routed to: out is [m, top_k * n]
  Contract  ///< out [m, n] = the sum of x [m, top_k, k] through each expert, times its share
};

struct MatvecProblem {
  static constexpr int kMostRows = 8;
  static constexpr int kMostParts = 3;

  MatvecKind kind = MatvecKind::Plain;
  DType dtype = DType::BFloat16;
  int m = 0;
  int k = 0;
  const void* x = nullptr;

  const void* gamma = nullptr;  ///< of an RMSNorm of x; null for none
  float gamma_offset = 0;
  float eps = 0;

  int parts = 0;
  MatvecWeights weights[kMostParts] = {};  ///< one decoder reads them all
  RouteProblem route{};                    ///< with no ids or shares: each CTA finds them itself

  Activation activation = Activation::None;
  float swiglu_limit = 0;  ///< above 0 for gpt-oss's gate, in place of the activation

  bool adds_to_out = false;  ///< not if it is wide
  bool wide_out = false;     ///< `out` is float32
  /// See ProjectOptions. Contract then also reads the router's logits early, so the kernel ahead of
  /// it must be the Expand that waited for them.
  bool prefetches = false;
  bool paces = false;
  void* out = nullptr;
  std::int64_t out_pitch = 0;

  TW_HOST_DEVICE bool is_gated() const {
    return kind == MatvecKind::Gated || kind == MatvecKind::Expand;
  }
  TW_HOST_DEVICE bool is_routed() const {
    return kind == MatvecKind::Expand || kind == MatvecKind::Contract;
  }
};

}  // namespace tilewright
