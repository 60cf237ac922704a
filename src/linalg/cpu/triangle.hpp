// Substitution into one triangle, for a diagonal of any scale.
#pragma once

#include <cmath>

#include "linalg/cpu/lapack.hpp"
#include "linalg/cpu/strided.hpp"

namespace tilewright::cpu {

/// Whether a pivot's reciprocal overflows, or loses digits.
template <class T>
bool needs_division(T pivot) {
  return pivot != 0 && std::isfinite(pivot) && !std::isnormal(1 / pivot);
}

/// x = r^-1 x or r^-T x, for column-major matrices. The texts are BLAS's.
template <class T>
void divide_by_triangle(const char* uplo, const char* trans, const char* diag, const Strided<T>& r,
                        const Strided<T>& x) {
  // OpenBLAS's trsm multiplies by reciprocals. Its trsv divides.
  bool divides = false;
  for (int k = 0; *diag == 'N' && k < x.rows; ++k) divides |= needs_division(r(k, k));
  if (!divides) {
    return lapack::trsm("L", uplo, trans, diag, x.rows, x.cols, T{1}, r.data, r.pitch(), x.data,
                        x.pitch());
  }
  for (int col = 0; col < x.cols; ++col) {
    lapack::trsv(uplo, trans, diag, x.rows, r.data, r.pitch(), &x(0, col), 1);
  }
}

}  // namespace tilewright::cpu
