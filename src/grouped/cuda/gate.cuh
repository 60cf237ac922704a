// ExpertGate on the device.
#pragma once

#include "device/element.cuh"
#include "device/matrix.cuh"
#include "grouped/gate.hpp"

namespace tilewright::gpu {

/// 0 if there is no bias. Products of quantized operands are in bfloat16, whatever the bias is in.
template <class W>
TW_DEVICE W bias_at(const Matrix& bias, DType dtype, int matrix, int col) {
  if (bias.data == nullptr) return 0;
  const Position at{0, 0, matrix, col};
  if (dtype == DType::BFloat16) return static_cast<float>(*element_at<const BFloat16>(bias, at));
  if (dtype == DType::Float16) return static_cast<float>(*element_at<const Half>(bias, at));
  return *element_at<const W>(bias, at);
}

template <class W>
TW_DEVICE void apply_gate(const ExpertGate& expert, int matrix, int col, W& gate, W& up) {
  gate += bias_at<W>(expert.gate_bias, expert.dtype, matrix, col);
  up += bias_at<W>(expert.up_bias, expert.dtype, matrix, col);
  expert.clamp(gate, up);
}

}  // namespace tilewright::gpu
