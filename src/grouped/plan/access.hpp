// How the grouped kernel can read a product's operands, given where they lie.
#pragma once

#include <algorithm>

#include "grouped/problem.hpp"

namespace tilewright {

/// The widest loads with which an operand's rows can be read.
enum class Access : std::uint8_t {
  Chunks,    ///< 16 bytes, of which a row has a whole number
  Words,     ///< 4 bytes
  Elements,  ///< any strides
  Columns,   ///< 16 bytes along the columns of 16-bit weights, which ldmatrix then transposes
};

/// Whether the bytes of two rows can be counted in 32 bits.
inline bool has_32_bit_pitch(const Matrix& matrix, int element_bytes) {
  return matrix.row_stride >= 0 && matrix.row_stride * element_bytes >> 31 == 0;
}

inline Access access_of(const Matrix& matrix, std::int64_t length, int element_bytes) {
  const auto bits = reinterpret_cast<std::uintptr_t>(matrix.data) |
                    static_cast<std::uintptr_t>(matrix.row_stride | matrix.outer_stride | length) *
                        static_cast<std::uintptr_t>(element_bytes);
  if (matrix.col_stride != 1 || bits % 4 != 0) return Access::Elements;
  return bits % 16 == 0 && has_32_bit_pitch(matrix, element_bytes) ? Access::Chunks : Access::Words;
}

inline Access access_of(const Scales& scales, std::int64_t k) {
  if (scales.format != QuantizedFormat::Nvfp4) {  // ScaleWindows takes any alignment
    const auto has_rows = [&](const Matrix& matrix, int bytes) {
      return matrix.data == nullptr || ((matrix.col_stride == 1 || scales.per_row(k) == 1) &&
                                        has_32_bit_pitch(matrix, bytes));
    };
    return has_rows(scales.blocks, size_of(scales.dtype)) && has_rows(scales.zero_points, 1)
               ? Access::Words
               : Access::Elements;
  }
  if (!scales.swizzled) {
    if (!has_32_bit_pitch(scales.blocks, 2)) return Access::Elements;
    return access_of(scales.blocks, scales.per_row(k), 1);
  }
  return access_of({scales.blocks.data, 0, 1, scales.blocks.outer_stride}, 4, 1);
}

inline Access access_of_values(const GemmProblem& gemm, const Matrix& matrix,
                               const Scales& scales) {
  return scales.quantized() ? access_of(matrix, gemm.k / info_of(scales.format).codes_per_byte(), 1)
                            : access_of(matrix, gemm.k, size_of(gemm.dtype));
}

/// Whether TMA can read the weights, and their scales need no loads of single elements.
inline bool tma_can_read_weights(const GroupedProduct& product, const Groups& groups) {
  const GemmProblem& gemm = product.gemm;
  const bool is_broadcast = gemm.b.outer_stride == 0;
  const auto suits = [&](const Matrix& bank, const Scales& scales) {
    return access_of_values(gemm, bank, scales) == Access::Chunks && bank.row_stride > 0 &&
           (!scales.quantized() || access_of(scales, gemm.k) != Access::Elements) &&
           (groups.matrices == 1 ||
            (is_broadcast ? bank.outer_stride == 0 : bank.outer_stride > 0));
  };
  return gemm.k > 0 && gemm.n > 1 && suits(gemm.b, product.b) &&
         (!gemm.gated || suits(gemm.up, product.up));
}

inline bool tma_can_read_tokens(const GroupedProduct& product, const Groups& groups) {
  const GemmProblem& gemm = product.gemm;
  return !product.a.quantized() && access_of_values(gemm, gemm.a, product.a) == Access::Chunks &&
         product.source_rows == nullptr && gemm.a.row_stride > 0 &&
         groups.capacity <= Groups::kMost;
}

/// Whether the epilogue is at most a bias and a residual, and they and the result lie in 32-bit
/// pairs of columns.
inline bool adds_pairs(const GemmProblem& gemm) {
  const auto has_pairs = [&](const Matrix& matrix) {
    return matrix.data == nullptr ||
           (access_of(matrix, gemm.n, 2) != Access::Elements && has_32_bit_pitch(matrix, 2));
  };
  return includes(EpilogueSteps::Bias | EpilogueSteps::AddC, gemm.steps()) &&
         gemm.out_dtype == gemm.dtype && has_pairs(gemm.out) && has_pairs(gemm.epilogue.bias) &&
         has_pairs(gemm.epilogue.c);
}

}  // namespace tilewright
