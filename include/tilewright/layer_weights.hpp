// The weights of a model's layers, as views.
#pragma once

#include <optional>

#include "tilewright/activation.hpp"
#include "tilewright/quantize.hpp"

namespace tilewright {

struct NormWeights {
  TensorView weight;  ///< [width]
  TensorView bias;
};

struct LinearWeights {
  Operand weight;  ///< [out, in]
  std::optional<TensorView> bias{};

  /// Whether FP8 weights were calibrated for FP8 inputs, and so may use FP8 tensor cores.
  bool fp8_input = false;
};

/// A layernorm if it has a bias, and else an RMSNorm.
struct Norm {
  TensorView weight;  ///< [width]
  std::optional<TensorView> bias{};
  double eps = 1e-5;
  double weight_offset = 0;  ///< added to an RMSNorm's weight in float32: Gemma stores w - 1
};

/// down(activation(gate(x)) * up(x)), or with no gate down(activation(up(x))).
struct MlpWeights {
  std::optional<LinearWeights> gate{};
  LinearWeights up;
  LinearWeights down;
  Activation activation = Activation::Silu;
};

/// Gated MLPs, of which a softmax router picks `top_k` for each token. The weights and biases of
/// gate, up and down have a leading axis of experts.
struct ExpertWeights {
  LinearWeights router;
  std::int64_t top_k = 1;
  bool renormalize = true;  ///< whether the chosen experts' shares are made to add up to 1
  LinearWeights gate;
  LinearWeights up;
  LinearWeights down;
  Activation activation = Activation::Silu;
  std::optional<double> swiglu_limit{};  ///< for gpt-oss's gate: see MoeOptions
};

}  // namespace tilewright
