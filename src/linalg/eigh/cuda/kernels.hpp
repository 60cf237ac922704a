// The kernels of the symmetric eigenproblem. Each launcher queues its work on a stream of the
// current device. A symmetric matrix is read on and below its diagonal.
#pragma once

#include <cstdint>

#include "linalg/eigh/plan.hpp"
#include "linalg/matrices.hpp"

namespace tilewright::spectral {

inline constexpr int kLargestMedium = 48;

/// Matrices of up to kSide rows, for which `vectors` may be null, or medium ones of more.
template <class T>
struct SmallProblem {
  std::int64_t batch;
  int n;
  Matrices<T> a, values, vectors;
};

/// a = Q tridiagonal(off, diagonal, off) Q.T, under a scale that follows from each matrix's peak.
/// A matrix that is not finite is taken for zero.
template <class T>
struct Tridiagonal {
  std::int64_t batch;
  int n;
  const T* peaks;         ///< as find_peaks gives them
  T* diagonal = nullptr;  ///< [batch, n]
  T* off = nullptr;       ///< [batch, n]: entry i couples rows i - 1 and i, and entry 0 is zero
};

/// `h` and `tau`, if they are given, get Q in the compact form of a QR.
template <class T>
struct Reduction {
  Tridiagonal<T> result;
  Matrices<T> h, tau;
  T* tiles = nullptr;    ///< [batch, tile_count, kTile]
  T* carried = nullptr;  ///< [batch, 3, n rounded up to kSide]: vectors, from stage to stage
  T* spilled = nullptr;  ///< a stage's spilled_elements() for each group
  std::uint64_t* posted =
      nullptr;  ///< twice the bytes of its posted_elements() for each group; zeros
};

/// What a merge knows of one eigenvector of its halves, and of the new one that takes its place.
template <class T>
struct MergedRow {
  T z;        ///< its entry in the rank-one update
  T before;   ///< the length of z over the rows ahead of it that share its pole
  T value;    ///< the new eigenvalue
  int pole;   ///< or -1 if z is negligible
  int place;  ///< in the order of the old eigenvalues
  int rank;   ///< in the order of the new ones
};

/// weight / (pole - x)
template <class T>
struct alignas(2 * sizeof(T)) Term {
  T pole, weight;
};

/// A root, as an offset from the nearer pole: only so is its distance from that pole accurate.
template <class T>
struct alignas(2 * sizeof(T)) Root {
  T origin, offset;

  TW_HOST_DEVICE T below(T pole) const { return (pole - origin) - offset; }
};

template <class T>
struct MergeSummary {
  T rho, back;  ///< the size of the update, and the factor that undoes the merge's own scale
  int poles;
};

/// One level of divide and conquer, which merges neighbouring pieces of `half` rows. The last may
/// be shorter, or have no partner. Arrays are [batch, n] unless they say otherwise.
template <class T>
struct Level {
  Tridiagonal<T> matrix;
  int half;
  T* values;              ///< ascending within each piece, both before and after
  Matrices<T> vectors{};  ///< [batch, n, half]: those of the pieces, one above another
  Matrices<T> mixing{};   ///< [batch, 2 half, n], column-major: the new ones in terms of those

  MergeSummary<T>* summaries = nullptr;  ///< [batch, merges()]
  MergedRow<T>* rows = nullptr;
  Term<T>* terms = nullptr;    ///< of the secular equation
  Term<T>* entries = nullptr;  ///< of its eigenvectors, by row
  Root<T>* roots = nullptr;
  int* order = nullptr;

  TW_HOST_DEVICE int merges() const { return ceil_div(matrix.n, 2 * half); }
};

/// The launchers, for float and double.
template <class T>
struct Kernels {
  static void diagonalize_small(const SmallProblem<T>& problem, void* stream);
  static void diagonalize_medium(const SmallProblem<T>& problem, void* stream);

  /// Copies `a` into the reduction's tiles.
  static void pack(const Matrices<T>& a, const Reduction<T>& reduction, void* stream);
  static void reduce(const Reduction<T>& reduction, const Stage& stage, void* stream);

  /// Fills the `values` and `vectors` of the first level.
  static void diagonalize_leaves(const Level<T>& level, void* stream);

  /// Replaces the level's `values`, and fills its `mixing`.
  static void merge(const Level<T>& level, void* stream);

  static void bisect(const Tridiagonal<T>& matrix, T* values, void* stream);

  /// Undoes the scale. A matrix that was not finite gets NaN in `out`, and in `tau` if it is given.
  static void finish(const Tridiagonal<T>& matrix, const T* values, const Matrices<T>& out,
                     const Matrices<T>& tau, void* stream);

 private:
  static void deflate(const Level<T>& level, void* stream);
};

}  // namespace tilewright::spectral
