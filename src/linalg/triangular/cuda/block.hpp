// Part of each matrix of a stack, whose rows or columns may be found through a table. LU pivots by
// changing that table, and so never moves a row.
#pragma once

#include "linalg/matrices.hpp"

namespace tilewright::gpu {

/// That many bytes on, perhaps in another array.
template <class T>
TW_HOST_DEVICE T* shifted(T* place, std::int64_t bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(place) + bytes);
}

struct Axis {
  std::int64_t stride = 0;
  const int* order = nullptr;  ///< Index i lies at order[i]. Null is the identity.

  TW_HOST_DEVICE std::int64_t place(std::int64_t index) const {
    return order != nullptr ? order[index] : index;
  }
  TW_HOST_DEVICE std::int64_t offset(std::int64_t index) const { return place(index) * stride; }
};

template <class T>
struct Block {
  T* data = nullptr;
  Axis rows, cols;
  std::int64_t batch_stride = 0;
  std::int64_t order_stride = 0;  ///< from one matrix's table to the next

  static Block of(const Matrices<T>& matrices) {
    return {matrices.data, {matrices.row_stride}, {matrices.col_stride}, matrices.batch_stride};
  }
  static Block of(const TensorView& stack) { return of(Matrices<T>::of(&stack)); }

  Block with_rows_in(const Matrices<int>& order) const {
    return {data, {rows.stride, order.data}, cols, batch_stride, order.batch_stride};
  }

  TW_HOST_DEVICE Block transposed() const { return {data, cols, rows, batch_stride, order_stride}; }

  /// What follows that row and column.
  TW_HOST_DEVICE Block from(std::int64_t row, std::int64_t col) const {
    Block part = *this;
    part.skip(part.rows, row);
    part.skip(part.cols, col);
    return part;
  }

  TW_HOST_DEVICE Block matrix(std::int64_t index) const {
    Block one = *this;
    one.data += index * batch_stride;
    if (rows.order != nullptr) one.rows.order += index * order_stride;
    if (cols.order != nullptr) one.cols.order += index * order_stride;
    return one;
  }

  /// An element of the first matrix.
  TW_HOST_DEVICE T& operator()(std::int64_t row, std::int64_t col) const {
    return data[rows.offset(row) + cols.offset(col)];
  }

  /// Whether a row's elements are nearer to each other than a column's.
  TW_HOST_DEVICE bool runs_along_rows() const {
    if (rows.order != nullptr || cols.order != nullptr) return rows.order != nullptr;
    return (cols.stride < 0 ? -cols.stride : cols.stride) <
           (rows.stride < 0 ? -rows.stride : rows.stride);
  }

  /// Whether every row is made of aligned 16-byte vectors.
  bool has_row_vectors() const {
    const std::uintptr_t bits =
        reinterpret_cast<std::uintptr_t>(data) | (rows.stride | batch_stride) * sizeof(T);
    return cols.stride == 1 && cols.order == nullptr && bits % 16 == 0;
  }

 private:
  TW_HOST_DEVICE void skip(Axis& axis, std::int64_t count) {
    if (axis.order != nullptr) {
      axis.order += count;
    } else {
      data += count * axis.stride;
    }
  }
};

}  // namespace tilewright::gpu
