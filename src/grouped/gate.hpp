// What an expert may do to its gate and up products before the activation.
#pragma once

#include "core/matrix.hpp"
#include "tilewright/dtype.hpp"

namespace tilewright {

struct ExpertGate {
  Matrix gate_bias{};  ///< [matrices, n]; either may be absent
  Matrix up_bias{};
  DType dtype = DType::Float32;  ///< of the biases
  float limit = 0;               ///< if positive, the activation is SiLU, and `clamp` comes first

  TW_HOST_DEVICE bool is_set() const {
    return gate_bias.data != nullptr || up_bias.data != nullptr || limit > 0;
  }

  /// Makes silu(gate) * up gpt-oss's (u + 1) g sigmoid(1.702 g), where g is the gate and u is up,
  /// both cut at the limit, and u also at its negative. A NaN stays one.
  template <class W>
  TW_HOST_DEVICE void clamp(W& gate, W& up) const {
    if (limit <= 0) return;
    constexpr double kSharpness = 1.702;
    const W most = limit;
    gate = (gate > most ? most : gate) * W(kSharpness);
    up = ((up > most ? most : up < -most ? -most : up) + 1) * W(1 / kSharpness);
  }
};

}  // namespace tilewright
