// A whole mixture-of-experts layer, with no host synchronisation.
#pragma once

#include "tilewright/quantized_linear.hpp"

namespace tilewright {

struct MoeOptions {
  Activation activation = Activation::Silu;

  /// Rounds the input of each expert's products to NVFP4. Its global scale is the weight's
  /// input_scale (the larger of the gate's and the up's). Without one, each row takes what
  /// `quantize` would find for that row alone, and its values are then rounded to x's dtype.
  /// FP8 weights get FP8 inputs instead, with a scale for each row, or each 128 of it if the
  /// weights have blocks.
  bool quantize_activations = false;

  // Added to each expert's products. They have x's dtype.
  std::optional<TensorView> gate_bias{};  ///< [E, I]
  std::optional<TensorView> up_bias{};    ///< [E, I]
  std::optional<TensorView> down_bias{};  ///< [E, H]

  /// With it the gate is gpt-oss's (u + 1) g sigmoid(1.702 g), where g = min(gate, limit) and
  /// u = clamp(up, -limit, limit). The activation must be SiLU.
  std::optional<float> swiglu_limit{};

  /// Added to the result, to whose shape it broadcasts. It has x's dtype, and may be `out`.
  std::optional<TensorView> residual{};
};

/// Checks x [T, H], w_gate and w_up [E, I, H], w_down [E, H, I], expert_ids (int32, uint32 or
/// int64) and expert_weights (float32) [T, top_k], and returns [T, H].
TW_API Dims moe_shape(const TensorView& x, const Operand& w_gate, const Operand& w_up,
                      const Operand& w_down, const TensorView& expert_ids,
                      const TensorView& expert_weights);

/// out[t] = the sum over j, in that order, of expert_weights[t, j] * mlp(x[t]) with the gated MLP
/// of expert expert_ids[t, j]. An id out of range adds nothing. The results of an expert's two
/// products are rounded to x's dtype. `out` has any floating dtype, and may overlap the inputs.
TW_API void moe(const TensorView& x, const Operand& w_gate, const Operand& w_up,
                const Operand& w_down, const TensorView& expert_ids,
                const TensorView& expert_weights, const TensorView& out,
                const MoeOptions& options = {}, StreamRef stream = {});

}  // namespace tilewright
