// An operand that lies anywhere: contiguous rows or columns, at any address and pitch.
#pragma once

#include "gemm/plan/plan.hpp"

namespace tilewright::gpu::sm90::nonpersistent {

/// An operand [rows, k]. Steps and places are in bytes.
struct Operand {
  const std::byte* data;
  const std::byte* tail;  ///< where the whole chunks of 16 bytes end
  std::uint32_t pitch;
  std::uint32_t row_step;
  std::uint32_t block_step;  ///< from one k-block to the next
  int rows;
  int aside;  ///< see NonPersistentLayout
  Major major;
};

inline Operand make_operand(const GemmProblem& problem, const Matrix& matrix, std::int64_t rows,
                            Major major, int aside) {
  const std::uint32_t bytes = size_of(problem.dtype);
  const auto* data = static_cast<const std::byte*>(matrix.data);
  const std::int64_t last =
      matrix.offset(matrix.outer_stride > 0 ? problem.outer_batch - 1 : 0,
                    matrix.inner_stride > 0 ? problem.inner_batch - 1 : 0, rows - 1, problem.k - 1);
  const std::byte* end = data + bytes * (last + 1);
  const bool along_k = major == Major::K;
  const auto pitch =
      static_cast<std::uint32_t>(bytes * (along_k ? matrix.row_stride : matrix.col_stride));
  return {data,
          end - reinterpret_cast<std::uintptr_t>(end) % 16,
          pitch,
          along_k ? pitch : bytes,
          along_k ? kSwizzleBytes : kSwizzleBytes / bytes * pitch,
          static_cast<int>(rows),
          aside,
          major};
}

/// The part of an operand that one CTA reads.
struct Window {
  const std::byte* matrix;
  int first_row;
  int first_block;
  int k;
};

TW_DEVICE std::uint64_t wide(std::uint32_t count, std::uint32_t step) {
  return std::uint64_t{count} * step;
}

}  // namespace tilewright::gpu::sm90::nonpersistent
