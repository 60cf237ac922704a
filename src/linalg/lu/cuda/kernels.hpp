// The GPU's LU kernels.
#pragma once

#include "linalg/triangular/cuda/blocked.hpp"

namespace tilewright::gpu::lu {

using triangular::Queue;

/// What a factorisation records of its row swaps. Each is a column for each matrix.
struct Pivoting {
  Matrices<int> pivots;
  Matrices<int> order;  ///< Row i of the factors was row order[i] of the matrix.
  Matrices<int> info;
};

inline constexpr int kLargestSmall = 32;

/// All that can be asked of matrices of up to kLargestSmall. Any result may be null.
template <class T>
struct SmallProblem {
  Matrices<T> a;
  int rows, cols;
  bool is_factored = false;  ///< `a` holds factors, and `pivots` is an input.
  Matrices<int> pivots{}, info{};
  Matrices<T> lu{};
  Matrices<T> b{};  ///< Null is the identity.
  Matrices<T> x{};
  int sides = 0;  ///< the columns of x
  bool transposed = false;
};

/// A matrix in the registers of a warp, or of part of one.
template <class T>
void run_small(const SmallProblem<T>& problem, const Queue& queue);

inline constexpr int kMostResidentSides = 8;

/// Of the results, `lu`, `x` and each part of `pivoting` but its info may be null.
template <class T>
struct ResidentProblem {
  Matrices<T> a;
  int rows, cols;
  Pivoting pivoting;
  Matrices<T> lu{}, b{}, x{};
  int sides = 0;
};

/// Whether run_resident takes such a batch.
template <class T>
bool is_resident(std::int64_t batch, int rows, int cols, const Target& target);

/// A matrix in the registers of a CTA.
template <class T>
void run_resident(const ResidentProblem<T>& problem, const Queue& queue);

inline constexpr int kPanelWidth = 32;

/// The columns [first, first + width) of a row-major matrix, from row `first` of its order down.
/// They are factored where they lie. The first panel sets up the order and `info`.
template <class T>
struct Panel {
  Matrices<T> matrix;
  Pivoting pivoting;
  int rows, first, width;
  std::int64_t source_shift;  ///< factor_panel reads them this many bytes away.

  TW_HOST_DEVICE int height() const { return rows - first; }
};

/// The most rows that factor_panel takes.
template <class T>
int tallest_panel(const Target& target);

/// In the registers of a CTA, or of a cluster.
template <class T>
void factor_panel(const Panel<T>& panel, const Target& target, const Queue& queue);

inline constexpr int kMostGridCtas = 160;
inline constexpr int kMailboxBytes = 176 << 10;

/// The most rows that factor_grid_panel takes.
template <class T>
int tallest_grid_panel(const Target& target);

/// In the registers of the CTAs of a cooperative launch. It takes kMailboxBytes of scratch memory.
template <class T>
void factor_grid_panel(const Panel<T>& panel, void* scratch, const Target& target,
                       const Queue& queue);

/// The scratch memory that factor_tall_panel takes for each matrix.
inline constexpr int kTallPanelBytes = 8192;

/// Any height, with a launch for each column.
template <class T>
void factor_tall_panel(const Panel<T>& panel, void* scratch, const Queue& queue);

/// The order that n pivots make, or its inverse. If one is out of range, it is all -1.
void order_from_pivots(const Matrices<int>& pivots, const Matrices<int>& order, int n, bool inverse,
                       const Queue& queue);

/// `to` is column-major. A `from` with null data is the identity, and its row -1 is NaN.
template <class T>
void gather_rows(const Block<T>& from, const Matrices<T>& to, int rows, int cols,
                 const Queue& queue);

/// As Determinant::store, from the factors.
template <class T>
void multiply_pivots(const Block<T>& lu, const Matrices<int>& pivots, int n,
                     const Matrices<T>& value, const Matrices<T>& sign, const Queue& queue);

}  // namespace tilewright::gpu::lu
