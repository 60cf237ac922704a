// Checked work for the kernels that are bound by memory. No operand is empty, and an input either
// is the output itself or does not overlap it.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "core/loop_nest.hpp"

namespace tilewright {

enum class UnaryOp : std::uint8_t { Relu, Gelu, GeluTanh, Silu, Exp, Log };
enum class BinaryOp : std::uint8_t { Add, Sub, Mul, Div };

/// The nest's operands are out and x.
struct UnaryProblem {
  UnaryOp op;
  DType dtype;
  void* out;
  const void* x;
  LoopNest nest;
};

/// The nest's operands are out, a and b.
struct BinaryProblem {
  BinaryOp op;
  DType dtype;
  void* out;
  const void* a;
  const void* b;
  LoopNest nest;
};

/// x op scalar, or scalar op x. The nest's operands are out and x.
struct ScalarProblem {
  BinaryOp op;
  DType dtype;
  void* out;
  const void* x;
  LoopNest nest;
  double scalar;
  bool scalar_first;
};

enum class RowOp : std::uint8_t { Softmax, LayerNorm, RmsNorm };

/// The nest's operands are out and x, with the op's axis innermost. Rows, gamma and beta have no
/// gaps.
struct RowProblem {
  RowOp op;
  DType dtype;
  void* out = nullptr;
  const void* x = nullptr;
  LoopNest nest{};
  const void* gamma = nullptr;
  const void* beta = nullptr;
  double eps = 0;
  double gamma_offset = 0;
  const void* residual = nullptr;  ///< with the strides of out
};

enum class ReduceOp : std::uint8_t { Sum, Max };

/// Each output is the reduction of its `reduced` elements, over `divisor`. When those are shared
/// among several splits, each split has outputs of its own, `split_stride` apart.
struct ReduceProblem {
  ReduceOp op;
  DType x_dtype;
  DType out_dtype;
  const void* x;
  void* out;
  LoopNest kept;     ///< over x and out
  LoopNest reduced;  ///< over x
  double divisor = 1;
  std::int64_t splits = 1;
  std::int64_t split_stride = 0;

  /// Whether x is best read along the innermost reduced loop, as for the sums of rows. If not, it
  /// is read along the innermost kept one, with an accumulator for each element, as for the sums of
  /// columns.
  bool reduces_rows() const {
    const auto kept_stride = std::abs(kept.inner().strides[0]);
    const auto reduced_stride = std::abs(reduced.inner().strides[0]);
    return kept_stride == 0 || (reduced_stride != 0 && reduced_stride <= kept_stride);
  }
};

}  // namespace tilewright
