// The weights of a model's layers, as views.
#pragma once

#include <optional>

#include "tilewright/quantize.hpp"

namespace tilewright {

struct NormWeights {
  TensorView weight;  ///< [width]
  TensorView bias;
};

struct LinearWeights {
  Operand weight;  ///< [out, in], which is the transpose of what GPT-2's checkpoints hold
  std::optional<TensorView> bias{};
};

}  // namespace tilewright
