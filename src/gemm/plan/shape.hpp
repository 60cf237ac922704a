// What the planner may know about a product: no pointers, so that equal shapes share a plan.
#pragma once

#include "gemm/plan/plan.hpp"

namespace tilewright::ops {

/// All that matters of an address to TMA: whether it starts a cache line, a sector, or neither.
inline int alignment_of(std::int64_t bytes) {
  return bytes % kCacheLineBytes == 0 ? kCacheLineBytes : bytes % 32 == 0 ? 32 : 16;
}

/// Drivers set a bit of a Blackwell TMA descriptor wrongly if its tensor is not compact and spans
/// under 128 KiB. This says whether `count` matrices [rows, cols] along the inner batch axis are
/// such a tensor.
inline bool is_small_with_gaps(const Matrix& matrix, std::int64_t count, std::int64_t rows,
                               std::int64_t cols, DType dtype) {
  constexpr std::int64_t kSmallBytes = 128 << 10;
  const bool is_compact =
      matrix.row_stride == cols && (count == 1 || matrix.inner_stride == rows * cols);
  return !is_compact &&
         (matrix.offset(0, count - 1, rows - 1, cols - 1) + 1) * size_of(dtype) < kSmallBytes;
}

/// How a batch of matrices [rows, cols] lies in memory.
struct MatrixLayout {
  bool aligned_rows = true;               ///< see has_aligned_rows
  bool aligned_columns = false;           ///< the same of its transpose
  bool along_rows = true;                 ///< see runs_along_rows
  std::int64_t distinct = 1;              ///< matrices that are not repeats
  int pitch_alignment = kCacheLineBytes;  ///< of its rows or columns; see alignment_of
  bool has_unit_stride = true;            ///< along them, and a pitch below kLongestPitch
  bool small_with_gaps = false;           ///< see is_small_with_gaps

  Major major() const { return along_rows ? Major::K : Major::MN; }

  MatrixLayout transposed() const {
    return {aligned_columns, aligned_rows,    !along_rows,    distinct,
            pitch_alignment, has_unit_stride, small_with_gaps};
  }
  friend bool operator==(const MatrixLayout&, const MatrixLayout&) = default;
};

struct GemmShape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  DType dtype = DType::Float32;
  DType out_dtype = DType::Float32;
  Precision precision = Precision::Fp32;
  Activation activation = Activation::None;
  bool gated = false;
  EpilogueSteps steps = EpilogueSteps::None;
  MatrixLayout a{}, b{}, up{}, out{}, c{};
  bool two_batch_axes = false;
  bool strided_bias = false;  ///< there is one, and it is not a contiguous row

  static GemmShape of(const GemmProblem& problem) {
    const auto layout = [&](const Matrix& matrix, std::int64_t rows, std::int64_t cols,
                            DType dtype) {
      const bool along_rows = runs_along_rows(matrix, rows, cols);
      const std::int64_t pitch = along_rows ? matrix.row_stride : matrix.col_stride;
      return MatrixLayout{
          has_aligned_rows(matrix, rows, cols, size_of(dtype)),
          has_aligned_rows(matrix.transposed(), cols, rows, size_of(dtype)),
          along_rows,
          (matrix.outer_stride == 0 ? 1 : problem.outer_batch) *
              (matrix.inner_stride == 0 ? 1 : problem.inner_batch),
          alignment_of(reinterpret_cast<std::intptr_t>(matrix.data) | pitch * size_of(dtype)),
          (along_rows ? matrix.col_stride : matrix.row_stride) == 1 &&
              pitch >= (along_rows ? cols
                        : cols > 1 ? rows
                                   : 0) &&
              pitch < kLongestPitch,
          is_small_with_gaps(matrix, problem.inner_batch, rows, cols, dtype)};
    };
    const Matrix& bias = problem.epilogue.bias;
    return {
        problem.m,
        problem.n,
        problem.k,
        problem.batch(),
        problem.dtype,
        problem.out_dtype,
        problem.precision,
        problem.epilogue.activation,
        problem.gated,
        problem.steps(),
        layout(problem.a, problem.m, problem.k, problem.dtype),
        layout(problem.b, problem.n, problem.k, problem.dtype),
        problem.gated ? layout(problem.up, problem.n, problem.k, problem.dtype) : MatrixLayout{},
        layout(problem.out, problem.m, problem.n, problem.out_dtype),
        layout(problem.epilogue.c, problem.m, problem.n, problem.dtype),

        problem.outer_batch > 1,
        bias.data != nullptr && (bias.row_stride != 0 || bias.col_stride != 1)};
  }

  /// The shape of GemmProblem::swapped().
  GemmShape swapped() const {
    GemmShape result = *this;
    std::swap(result.m, result.n);
    std::swap(result.a, result.b);
    result.out = out.transposed();
    result.c = c.transposed();
    result.strided_bias = true;  // for all that is known here
    return result;
  }

  /// Both products of a gated problem count.
  std::int64_t product_cols() const { return gated ? 2 * n : n; }

  bool has_c() const { return includes(steps, EpilogueSteps::AddC); }

  /// Whether the sums need only be rounded to the inputs' type.
  bool is_plain() const { return out_dtype == dtype && steps == EpilogueSteps::None; }

  /// The k of one swizzled row.
  int block_k() const { return kSwizzleBytes / size_of(dtype); }

  int sum_bytes() const { return size_of(compute_dtype(dtype)); }

  double operand_bytes() const {
    const auto rows = a.distinct * m + (b.distinct + (gated ? up.distinct : 0)) * n;
    return static_cast<double>(rows) * static_cast<double>(k * size_of(dtype));
  }

  double out_bytes() const { return static_cast<double>(batch * m * n * size_of(out_dtype)); }

  friend bool operator==(const GemmShape&, const GemmShape&) = default;
};

}  // namespace tilewright::ops
