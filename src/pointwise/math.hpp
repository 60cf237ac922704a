// The one definition of the arithmetic of elementwise ops, row-wise ops and reductions, for the CPU
// and the GPU. F is float or double.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "math/activation.hpp"
#include "math/reducers.hpp"
#include "pointwise/problem.hpp"

namespace tilewright {

/// Sets each of `count` values to op(value).
template <class F>
TW_HOST_DEVICE void apply(UnaryOp op, F* values, int count) {
  const auto each = [&](auto function) {
    for (int i = 0; i < count; ++i) values[i] = function(values[i]);
  };
  switch (op) {
    case UnaryOp::Relu:
      return each([](F x) { return activate<Activation::Relu>(x); });
    case UnaryOp::Gelu:
      return each([](F x) { return activate<Activation::Gelu>(x); });
    case UnaryOp::GeluTanh:
      return each([](F x) { return activate<Activation::GeluTanh>(x); });
    case UnaryOp::Silu:
      return each([](F x) { return activate<Activation::Silu>(x); });
    case UnaryOp::Exp:
      return each([](F x) { return std::exp(x); });
    case UnaryOp::Log:
      return each([](F x) { return std::log(x); });
  }
}

/// Sets each of `count` values on the left to left op right.
template <class F>
TW_HOST_DEVICE void apply(BinaryOp op, F* left, const F* right, int count) {
  const auto each = [&](auto function) {
    for (int i = 0; i < count; ++i) left[i] = function(left[i], right[i]);
  };
  switch (op) {
    case BinaryOp::Add:
      return each([](F a, F b) { return a + b; });
    case BinaryOp::Sub:
      return each([](F a, F b) { return a - b; });
    case BinaryOp::Mul:
      return each([](F a, F b) { return a * b; });
    case BinaryOp::Div:
      return each([](F a, F b) { return a / b; });
  }
}

/// Calls `body(reducer)` with the operator of a reduction.
template <class F, class Body>
void with_reducer(ReduceOp op, Body&& body) {
  op == ReduceOp::Sum ? body(SumReducer<F>{}) : body(MaxReducer<F>{});
}

// Softmax and the norms take the same three steps over a row:
//   1. reduce its values to a centre: the maximum, the mean, or for RMSNorm 0;
//   2. replace each value with term(value - centre), and add up the terms;
//   3. scale and shift the terms.
// A long row may take the first two in segments, and merge their summaries: as online softmax does,
// or by the pairwise form of Welford's update (Chan, Golub and LeVeque).

template <class F>
struct RowSummary {
  F count = 0;
  F centre = 0;
  F sum = 0;
  F sum_of_squares = 0;
};

template <class F>
struct Affine {
  F scale;
  F shift;
};

/// `kRough` allows an exponential that is only good enough for 16-bit results.
template <class F, bool kRough>
struct Softmax {
  using Reducer = MaxReducer<F>;
  static constexpr RowOp kOp = RowOp::Softmax;

  // Never -inf, so that a segment which is masked out entirely has terms of 0 rather than NaN.
  TW_HOST_DEVICE static F centre(F reduced, F /*count*/) {
    return at_least(reduced, std::numeric_limits<F>::lowest());
  }

  TW_HOST_DEVICE static F term(F deviation) {
#ifdef __CUDA_ARCH__
    if constexpr (kRough) return __expf(deviation);
#endif
    return std::exp(deviation);
  }

  TW_HOST_DEVICE static Affine<F> finish(const RowSummary<F>& row, F /*eps*/) {
    return {1 / row.sum, 0};
  }

  TW_HOST_DEVICE static RowSummary<F> merge(const RowSummary<F>& a, const RowSummary<F>& b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const F centre = Reducer{}(a.centre, b.centre);
    return {a.count + b.count, centre,
            a.sum * std::exp(a.centre - centre) + b.sum * std::exp(b.centre - centre)};
  }
};

/// The corrected two-pass variance. The centre is the mean as first computed. The terms add up to
/// its rounding error, which finish() takes out, so a mean that dwarfs the spread costs no
/// accuracy.
template <class F>
struct LayerNorm {
  using Reducer = SumReducer<F>;
  static constexpr RowOp kOp = RowOp::LayerNorm;

  TW_HOST_DEVICE static F centre(F reduced, F count) { return reduced / count; }

  TW_HOST_DEVICE static F term(F deviation) { return deviation; }

  TW_HOST_DEVICE static Affine<F> finish(const RowSummary<F>& row, F eps) {
    const F share = 1 / row.count;
    const F residual = row.sum * share;
    const F variance = at_least(row.sum_of_squares * share - residual * residual, F(0));
    const F scale = 1 / std::sqrt(variance + eps);
    return {scale, -residual * scale};
  }

  TW_HOST_DEVICE static RowSummary<F> merge(const RowSummary<F>& a, const RowSummary<F>& b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    RowSummary<F> both{a.count + b.count};
    both.centre = a.centre + (b.centre - a.centre) * (b.count / both.count);
    const auto add = [&](const RowSummary<F>& part) {
      const F offset = part.centre - both.centre;
      both.sum += part.sum + part.count * offset;
      both.sum_of_squares += part.sum_of_squares + offset * (2 * part.sum + part.count * offset);
    };
    add(a);
    add(b);
    return both;
  }
};

template <class F>
struct RmsNorm {
  using Reducer = SumReducer<F>;
  static constexpr RowOp kOp = RowOp::RmsNorm;

  TW_HOST_DEVICE static F term(F value) { return value; }

  TW_HOST_DEVICE static Affine<F> finish(const RowSummary<F>& row, F eps) {
    return {1 / std::sqrt(row.sum_of_squares / row.count + eps),
            -F(0)};  // Adding it changes no sign.
  }

  TW_HOST_DEVICE static RowSummary<F> merge(const RowSummary<F>& a, const RowSummary<F>& b) {
    return {a.count + b.count, 0, 0, a.sum_of_squares + b.sum_of_squares};
  }
};

/// Calls `body(steps)` with the steps of a row-wise op on elements of T.
template <class T, class F, class Body>
void with_row_op(RowOp op, Body&& body) {
  if (op == RowOp::RmsNorm) return body(RmsNorm<F>{});
  op == RowOp::Softmax ? body(Softmax<F, !std::is_same_v<T, F>>{}) : body(LayerNorm<F>{});
}

}  // namespace tilewright
