// The blocked factorisation, of row-major matrices whose rows never move. It is recursive, as
// LAPACK's getrf2 is, so that most of the arithmetic is in a few deep updates.
#pragma once

#include "linalg/lu/cuda/kernels.hpp"

namespace tilewright::gpu::lu {

template <class T>
struct BlockedFactorization {
  Matrices<T> matrices;
  int rows, cols;
  Pivoting pivoting;
  /// Until an entry is first written, it is read this many bytes away. That saves a copy.
  std::int64_t source_shift;
  void* tall_panel_scratch;
  const Target& target;
  const Queue& queue;

  void run() const {
    factor_columns(0, std::min(rows, cols));
    if (cols > rows) finish_rows(0, rows, cols);
  }

 private:
  Block<T> from(int row, int col) const {
    return Block<T>::of(matrices).with_rows_in(pivoting.order).from(row, col);
  }

  // For columns out of which only those before `first` have been taken.
  std::int64_t shift(int first) const { return first == 0 ? source_shift : 0; }

  // All the columns before `first` have been taken out of these.
  void factor_columns(int first, int last) const {
    const int count = last - first;
    if (count <= kPanelWidth) {
      const Panel<T> panel{matrices, pivoting, rows, first, count, shift(first)};
      if (panel.height() <= tallest_panel<T>(target)) return factor_panel(panel, target, queue);
      if (panel.height() <= tallest_grid_panel<T>(target)) {
        return factor_grid_panel(panel, tall_panel_scratch, target, queue);
      }
      return factor_tall_panel(panel, tall_panel_scratch, queue);
    }
    const int depth = std::min<int>(std::bit_floor(count - 1U), triangular::kDeepestUpdate);
    const int middle = first + depth;
    factor_columns(first, middle);
    finish_rows(first, middle, last);
    triangular::subtract_product<T>({from(middle, first), from(first, middle), from(middle, middle),
                                     rows - middle, last - middle, depth, shift(first)},
                                    queue);
    factor_columns(middle, last);
  }

  // U's rows [first, middle), in the columns [middle, last).
  void finish_rows(int first, int middle, int last) const {
    triangular::solve_in_place<T>({.r = from(first, first),
                                   .x = from(first, middle),
                                   .n = middle - first,
                                   .cols = last - middle,
                                   .upper = false,
                                   .unitriangular = true,
                                   .source_shift = shift(first)},
                                  queue);
  }
};

}  // namespace tilewright::gpu::lu
