// Batched LU factorisation with row pivoting, and the solves, inverses and determinants built on
// it.
//
// The matrices of a call are all float32 or all float64. A result may have any strides and may
// overlap the inputs, but not another result. It is written in place if it is column-major and
// clear of them, and otherwise through a scratch copy.
//
// `info` is int32, with the batch axes of `a`: 0, or the 1-based index of the first pivot that is
// exactly zero. The functions that take it never wait. Those of the same name without `_ex` wait
// for the stream and throw LinAlgError instead; under capture that matrix's result is NaN.
#pragma once

#include "tilewright/linalg_error.hpp"
#include "tilewright/stream.hpp"

namespace tilewright {

struct SolveOptions {
  bool left = true;  ///< False solves out @ a = b.
};

struct LuSolveOptions {
  bool left = true;      ///< False solves out @ a = b.
  bool adjoint = false;  ///< a.T in place of a.
};

/// Checks `a` [..., m, n], and returns [..., min(m, n)].
TW_API Dims lu_pivots_shape(const TensorView& a);

/// a = P @ L @ U. `lu` has a's shape, and holds U, and below it L without its diagonal of ones.
/// `pivots` is int32 and counts from 1: step i swapped rows i and pivots[i].
TW_API void lu_factor(const TensorView& a, const TensorView& lu, const TensorView& pivots,
                      StreamRef stream = {});

/// A singular matrix is factored to the end too.
TW_API void lu_factor_ex(const TensorView& a, const TensorView& lu, const TensorView& pivots,
                         const TensorView& info, StreamRef stream = {});

/// The shape of b, with its batch axes broadcast against those of `lu`. A 1-D b is a vector.
TW_API Dims lu_solve_shape(const TensorView& lu, const TensorView& pivots, const TensorView& b,
                           const LuSolveOptions& options = {});

/// Solves a @ out = b, given the factors of a square a. It never waits. A pivot outside 1 to n is a
/// ValueError on the CPU, and on a GPU makes that matrix's result NaN.
TW_API void lu_solve(const TensorView& lu, const TensorView& pivots, const TensorView& b,
                     const TensorView& out, const LuSolveOptions& options = {},
                     StreamRef stream = {});

/// The shape of b, with its batch axes broadcast against a's. If b is 1-D or has the shape
/// a.shape[:-1], it holds vectors.
TW_API Dims solve_shape(const TensorView& a, const TensorView& b, const SolveOptions& options = {});

/// Solves a @ out = b.
TW_API void solve(const TensorView& a, const TensorView& b, const TensorView& out,
                  const SolveOptions& options = {}, StreamRef stream = {});

/// solve_shape, with solve_ex's name in its errors.
TW_API Dims solve_ex_shape(const TensorView& a, const TensorView& b,
                           const SolveOptions& options = {});

TW_API void solve_ex(const TensorView& a, const TensorView& b, const TensorView& out,
                     const TensorView& info, const SolveOptions& options = {},
                     StreamRef stream = {});

/// `a` is [..., n, n], and so is its inverse.
TW_API void inv(const TensorView& a, const TensorView& out, StreamRef stream = {});

TW_API void inv_ex(const TensorView& a, const TensorView& out, const TensorView& info,
                   StreamRef stream = {});

/// `a` is [..., n, n], and `out` is [...]. It never waits.
TW_API void det(const TensorView& a, const TensorView& out, StreamRef stream = {});

/// det = sign * exp(logabsdet). A singular matrix gives 0 and minus infinity.
TW_API void slogdet(const TensorView& a, const TensorView& sign, const TensorView& logabsdet,
                    StreamRef stream = {});

}  // namespace tilewright
