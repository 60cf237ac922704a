// The ops that are bound by memory: elementwise ops, row-wise ops and reductions.
//
// The arrays of a call, `out` among them, share one floating dtype. Arithmetic is in float32, or in
// float64 for float64, and each result is rounded once. `out` may overlap any input.
#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include "tilewright/stream.hpp"

namespace tilewright {

/// Checks that `a` has two axes or more, and returns its shape with the last two exchanged.
TW_API Dims transpose_shape(const TensorView& a);

/// Copies `a`, of any dtype, with its last two axes exchanged.
TW_API void transpose(const TensorView& a, const TensorView& out, StreamRef stream = {});

// Elementwise ops.

enum class GeluApproximation : std::uint8_t { Tanh, None };

TW_API void gelu(const TensorView& x, const TensorView& out,
                 GeluApproximation approximate = GeluApproximation::Tanh, StreamRef stream = {});
TW_API void relu(const TensorView& x, const TensorView& out, StreamRef stream = {});
TW_API void silu(const TensorView& x, const TensorView& out, StreamRef stream = {});
TW_API void exp(const TensorView& x, const TensorView& out, StreamRef stream = {});
TW_API void log(const TensorView& x, const TensorView& out, StreamRef stream = {});

/// One side of an arithmetic op. A number is rounded to the type of the arithmetic, not to 16 bits.
class ArrayOrNumber {
 public:
  ArrayOrNumber(const TensorView& array) : value_(array) {}
  ArrayOrNumber(double number) : value_(number) {}

  /// Null for a number.
  const TensorView* array() const { return std::get_if<TensorView>(&value_); }
  double number() const { return std::get<double>(value_); }

 private:
  std::variant<TensorView, double> value_;
};

/// Checks a against b, at least one of which is an array, and returns the shape that they broadcast
/// to. Errors name `op`.
TW_API Dims arithmetic_shape(const ArrayOrNumber& a, const ArrayOrNumber& b,
                             std::string_view op = "add");

TW_API void add(const ArrayOrNumber& a, const ArrayOrNumber& b, const TensorView& out,
                StreamRef stream = {});
TW_API void sub(const ArrayOrNumber& a, const ArrayOrNumber& b, const TensorView& out,
                StreamRef stream = {});
TW_API void mul(const ArrayOrNumber& a, const ArrayOrNumber& b, const TensorView& out,
                StreamRef stream = {});
TW_API void div(const ArrayOrNumber& a, const ArrayOrNumber& b, const TensorView& out,
                StreamRef stream = {});

/// out [..., N] += bias [N].
TW_API void bias_add_inplace(const TensorView& out, const TensorView& bias, StreamRef stream = {});

// Row-wise ops.

/// out = (x - mean) / sqrt(variance + eps) * gamma + beta along the last axis, for x [..., N] and
/// gamma and beta [N]. The variance is the biased one.
TW_API void layernorm(const TensorView& x, const TensorView& gamma, const TensorView& beta,
                      const TensorView& out, double eps = 1e-5, StreamRef stream = {});

struct RmsNormOptions {
  double eps = 1e-6;
  double weight_offset = 0;              ///< added to the weight before rounding: Gemma's is 1
  std::optional<TensorView> residual{};  ///< of x's shape, and added to the result
};

/// out = x / sqrt(mean(x^2) + eps) * weight along the last axis, for x [..., N] and weight [N].
TW_API void rmsnorm(const TensorView& x, const TensorView& weight, const TensorView& out,
                    const RmsNormOptions& options = {}, StreamRef stream = {});

/// An element of -inf gives 0. A row with NaN or +inf in it, or with nothing but -inf, gives NaN.
TW_API void softmax(const TensorView& x, const TensorView& out, std::int64_t axis = -1,
                    StreamRef stream = {});

// Reductions.

struct ReduceOptions {
  std::optional<Dims> axes{};  ///< all of them if absent; a negative axis counts from the end
  bool keepdims = false;       ///< whether they stay in the result, with size 1
};

/// Checks x and the axes, and returns the shape of the result. Errors name `op`.
TW_API Dims reduce_shape(const TensorView& x, const ReduceOptions& options = {},
                         std::string_view op = "sum");

TW_API void sum(const TensorView& x, const TensorView& out, const ReduceOptions& options = {},
                StreamRef stream = {});

/// The mean of no elements is NaN.
TW_API void mean(const TensorView& x, const TensorView& out, const ReduceOptions& options = {},
                 StreamRef stream = {});

/// NaN if any element is. Throws ValueError for the maximum of no elements.
TW_API void max(const TensorView& x, const TensorView& out, const ReduceOptions& options = {},
                StreamRef stream = {});

}  // namespace tilewright
