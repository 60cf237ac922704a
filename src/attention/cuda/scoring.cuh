// What every attention kernel does to its scores, and the sizes that it is compiled for.
#pragma once

#include <cfloat>

#include "attention/plan.hpp"
#include "device/dispatch.cuh"
#include "device/fragment.cuh"
#include "device/model_element.cuh"
#include "device/vector.cuh"
#include "math/scalar.hpp"

namespace tilewright::gpu {

/// A row's maximum before it has seen a key. Unlike -inf, it can be subtracted from itself.
inline constexpr float kNoScore = -FLT_MAX;

/// Off by up to 2^-22, however small the result. Unlike tanhf, it works in one register.
TW_DEVICE float rough_tanh(float x) {
  return fmaf(reciprocal(1 + power_of_two(x * float(2 * kLog2E))), -2, 1);
}

/// A product q . k becomes the logit `factor * shape(product)`, in units of log 2. The factor is
/// positive, so it can wait until after the mask and the maximum, and join the exponent's FMA.
struct Scoring {
  float factor;
  float inner;  ///< applied first, if `is_shaped`
  bool is_shaped;
  bool is_capped;

  static Scoring of(const attn::Problem& problem) {
    const double scale = problem.scale, cap = problem.softcap;
    if (cap > 0) return {float(cap * kLog2E), float(scale / cap), true, true};
    if (scale < FLT_MIN) return {float(kLog2E), float(scale), true, false};
    return {float(scale * kLog2E), 1, false, false};
  }

  /// `kRough` allows a tanh that is only good enough for 16-bit results and the plan's largest cap.
  template <bool kRough, int kCount>
  TW_DEVICE void shape(float (&products)[kCount]) const {
    if (!is_shaped) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) products[i] *= inner;
    if (!is_capped) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      products[i] = kRough ? rough_tanh(products[i]) : tanhf(products[i]);
  }
};

/// In units of log 2, and -inf if there is none.
template <class T>
TW_DEVICE float sink_logit(const attn::Problem& problem, int head) {
  return problem.sink<T, float>(head) * float(kLog2E);
}

/// What turns a row's weighted sum of values into its result. The sink joins only here, and so
/// once.
TW_DEVICE float normaliser(float row_max, float row_sum, float sink) {
  return row_sum == 0 ? 0 : reciprocal(row_sum + power_of_two(sink - row_max));
}

/// These two are over the quad: the four lanes that share a row of an accumulator.
TW_DEVICE float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(~0U, value, 1));
  return fmaxf(value, __shfl_xor_sync(~0U, value, 2));
}

TW_DEVICE float quad_sum(float value) {
  value += __shfl_xor_sync(~0U, value, 1);
  return value + __shfl_xor_sync(~0U, value, 2);
}

/// Calls `body(T{}, Constant<kHead>{})` with the problem's element type and padded head size.
template <class Body>
void with_type_and_head(const attn::Problem& problem, const Body& body) {
  with_model_type(problem.dtype, [&]<class T>(T) {
    const int head = attn::padded_head(problem.head_size);
    if (head == 64) return body(T{}, Constant<64>{});
    if (head == 128) return body(T{}, Constant<128>{});
    body(T{}, Constant<256>{});
  });
}

}  // namespace tilewright::gpu
