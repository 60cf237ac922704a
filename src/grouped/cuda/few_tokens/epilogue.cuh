// The epilogue of the kernel for few tokens. The first warp of each route adds the sums of its
// warps, with a lane for each row and token. It has asked for its operands long before.
#pragma once

#include "device/ptx/opaque.cuh"
#include "grouped/cuda/few_tokens/scales.cuh"
#include "math/activation.hpp"

namespace tilewright::gpu::few_tokens {

/// By token, then row.
using WarpSums = float[FewTokensPlan::kTokens * FewTokensPlan::kRows];
static_assert(sizeof(WarpSums) == FewTokensPlan::kSumBytes);

template <class T>
class Epilogue {
 public:
  TW_DEVICE Epilogue(const Params& params, unsigned first_col, unsigned route, unsigned choice,
                     int tokens)
      : params_(params) {
    const unsigned token = lane() / 16, row = lane() % 16;
    const unsigned col = first_col + (row & (params.tile_cols - 1));
    const unsigned out_row = is_summed() ? blockIdx.z : route + token;
    stores_ = static_cast<int>(token) < tokens && row < params.tile_cols &&
              col >= blockIdx.x * params.tile_cols;
    const auto if_any = [](const Table& table, unsigned i, unsigned j) {
      std::byte* address = table.data != nullptr ? table.at(i, j) : nullptr;
      ptx::pin(address);
      return address;
    };
    bias_at_ = if_any(params.biases[half()], 0, col);
    residual_at_ = if_any(params.residual, out_row, col);
    weight_at_ = if_any(params.route_weights, blockIdx.z, choice);
    out_ = if_any(params.out, out_row, col);
  }

  TW_DEVICE void load(bool takes_part, unsigned matrix) {
    if (stores_ && residual_at_ != nullptr) residual_ = bits_at(residual_at_);
    if (!takes_part) return;
    const Table& factors = params_.matrix_factors[half()];
    if (factors.data != nullptr) factor_ = *reinterpret_cast<const float*>(factors.at(matrix, 0));
    if (bias_at_ != nullptr) bias_ = bits_at(bias_at_ + matrix * params_.biases[half()].row_pitch);
    if (weight_at_ != nullptr) weight_ = *reinterpret_cast<const float*>(weight_at_);
  }

  /// For every warp of the CTA. Those of a route have neighbouring sums, from its first one's on.
  TW_DEVICE void finish(const float (&sums)[4], float deferred_scale, WarpSums* own, bool is_first,
                        bool takes_part) const {
    const int c = lane() % 4;
    (*own)[c % 2 * 16 + c / 2 * 8 + lane() / 4] = c < 2    ? c == 0 ? sums[0] : sums[1]
                                                  : c == 2 ? sums[2]
                                                           : sums[3];
    __syncthreads();
    float value = 0;
    if (is_first)
      value = add_up(own, blockDim.y, 1) * (deferred_scale * params_.factors[half()] * factor_);

    if (is_summed()) {
      // With the roundings of a product that is stored, and then summed by a kernel of its own.
      if (is_first)
        (*own)[lane()] = weight_ * (static_cast<float>(static_cast<T>(value)) + widened(bias_));
      __syncthreads();
      if (!is_first || threadIdx.z > 0) return;
      return store(add_up(own, blockDim.z, blockDim.y));
    }
    if (!is_first || !takes_part) return;
    value += widened(bias_);
    float up = __shfl_down_sync(~0U, value, 8);
    ExpertGate{.limit = params_.limit}.clamp(value, up);
    with_activation(params_.activation,
                    [&](auto kind) { value = activate<decltype(kind)::value>(value); });
    store(params_.gated ? value * up : value);
  }

 private:
  static TW_DEVICE int half() { return lane() / 8 % 2; }
  TW_DEVICE bool is_summed() const { return params_.route_weights.data != nullptr; }

  // In a whole register, so that loading it waits for nothing.
  static TW_DEVICE unsigned bits_at(const std::byte* address) {
    return *reinterpret_cast<const std::uint16_t*>(address);
  }
  static TW_DEVICE float widened(unsigned bits) {
    return reinterpret<T>(static_cast<std::uint16_t>(bits));
  }

  static TW_DEVICE float add_up(const WarpSums* first, unsigned count, unsigned stride) {
    float sum = 0;
#pragma unroll 4
    for (unsigned i = 0; i < count; ++i) sum += first[i * stride][lane()];
    return sum;
  }

  TW_DEVICE void store(float value) const {
    if (!stores_) return;
    value += widened(residual_);
    if (params_.out_dtype == DType::Float32) *reinterpret_cast<float*>(out_) = value;
    if (params_.out_dtype == DType::Float16) *reinterpret_cast<Half*>(out_) = value;
    if (params_.out_dtype == DType::BFloat16) *reinterpret_cast<BFloat16*>(out_) = value;
  }

  static constexpr unsigned kMinusZero = 0x8000;  ///< which changes no sum

  const Params& params_;
  bool stores_;
  const std::byte *bias_at_, *residual_at_, *weight_at_;
  std::byte* out_;
  unsigned bias_ = kMinusZero, residual_ = kMinusZero;
  float factor_ = 1, weight_ = 0;
};

}  // namespace tilewright::gpu::few_tokens
