// What least squares needs beside QR: finding the matrices that QR cannot be trusted with, and
// solving those again. Views are [batch, rows, cols], and none is empty.
//
// Both are written once, for a `Block`: one CTA or several on a GPU, and one thread on the CPU. It
// has
//
//   for_each_warp(count, f), any_warp(count, f)   each f(i) by one warp, between two barriers
//   for_each_lane(count, f), once(f)              within a warp, between two of its barriers
//   sum(count, f), max(count, f)                  within a warp, for all its lanes; max is >= 0
//   orthogonalize(vectors, length, count)         for Refit: replaces A by U S of its SVD
#pragma once

#include "linalg/matrices.hpp"
#include "op/call.hpp"

namespace tilewright {
namespace least_squares {

/// Makes `scales` a diagonal matrix S, so that the norm of R^-T S bounds R's condition number.
struct Scales {
  TensorView r;       ///< [batch, k, k], an upper triangle
  TensorView scales;  ///< [batch, k, k], column-major
  bool by_column;     ///< S holds the length of each column of R, or else the norm of all of it
};

/// A flag is 0 if the norm of `solved` is under `limit`, and otherwise 1.
struct Flags {
  TensorView solved;  ///< [batch, k, k], column-major, which is overwritten
  TensorView flags;   ///< [batch, 1, 1]
  double limit;
};

/// Scales, the substitution and Flags in one kernel.
struct SmallFlags {
  static constexpr int kMostRows = 64;

  TensorView r;
  TensorView flags;
  bool by_column;
  double limit;
};

struct Fits {
  TensorView a;      ///< [batch, m, n]
  TensorView b;      ///< [batch, m, p]
  TensorView x;      ///< [batch, n, p]
  TensorView flags;  ///< [batch, 1, 1]
};

/// For each flagged matrix, replaces x by the shortest solution at the matrix's numerical rank.
struct Refit : Fits {
  double rcond;  ///< negative if none was given
};

/// QR, the solution and the flag, all in one kernel.
struct SmallFit : Fits {
  double limit;
};

inline constexpr int kMostSmallUnknowns = 16;

/// The kernel passes over a matrix in order, once for each side.
inline bool is_small_fit(const TensorView& a, const TensorView& b) {
  const std::int64_t m = a.shape[-2], n = a.shape[-1];
  return n <= m && n <= kMostSmallUnknowns && m * b.shape[-1] <= 1024 && b.shape[-1] <= 4;
}

}  // namespace least_squares

namespace cpu {
void run(const least_squares::Scales& problem);
void run(const least_squares::Flags& problem);
void run(const least_squares::Refit& problem);
}  // namespace cpu

namespace gpu {
void run(const least_squares::Scales& problem, void* stream);
void run(const least_squares::Flags& problem, void* stream);
void run(const least_squares::SmallFlags& problem, void* stream);
void run(const least_squares::SmallFit& problem, void* stream);
void run(const least_squares::Refit& problem, const ops::Call& call);
}  // namespace gpu

}  // namespace tilewright
