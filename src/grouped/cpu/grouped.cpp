#include "grouped/cpu/grouped.hpp"

#include "gemm/cpu/gemm.hpp"

namespace tilewright::cpu {
namespace {

// Moves the start of a matrix, unless it is absent.
void advance(Matrix& matrix, DType dtype, std::int64_t outer, std::int64_t row) {
  if (matrix.data == nullptr) return;
  matrix.data = static_cast<char*>(matrix.data) + matrix.offset(outer, 0, row, 0) * size_of(dtype);
}

void multiply_group(const GroupedProduct& product, std::int64_t index, const Group& group) {
  GemmProblem problem = product.gemm;
  problem.m = group.rows;

  // Narrows an operand to one matrix from `row` on. Swizzled scales lie in a slab of their own.
  const auto select = [&](Matrix& values, const Scales& scales, std::int64_t matrix,
                          std::int64_t row, std::int64_t slab) {
    advance(values, scales.quantized() ? DType::UInt8 : problem.dtype, matrix, row);
    Encoding encoding{scales, problem.k, scales.global(group.matrix)};
    advance(encoding.scales.blocks, scales.dtype, scales.swizzled ? slab : matrix,
            scales.swizzled ? 0 : row);
    advance(encoding.scales.zero_points, DType::UInt8, matrix, row);
    return encoding;
  };

  const bool gathers = product.source_rows != nullptr;
  Encodings encodings{select(problem.a, product.a, 0, gathers ? 0 : group.offset, index),
                      select(problem.b, product.b, group.matrix, 0, group.matrix),
                      select(problem.up, product.up, group.matrix, 0, group.matrix)};
  if (gathers) encodings.a.source_rows = product.source_rows + group.offset;
  problem.epilogue = problem.epilogue.map([&](Matrix operand) {
    advance(operand, problem.dtype, 0, group.offset);
    return operand;
  });
  advance(problem.out, problem.out_dtype, 0, group.offset);
  gemm(problem, encodings);
}

}  // namespace

void grouped(const GroupedProblem& problem) {
  for (std::int64_t index = 0; index < problem.groups.count; ++index) {
    const Group group = problem.groups[index];
    if (group.rows == 0) continue;
    for (int side = 0; side < problem.product_count; ++side) {
      multiply_group(problem.products[side], index, group);
    }
  }
}

}  // namespace tilewright::cpu
