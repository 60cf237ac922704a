// The LAPACK routines that we call, by Fortran's rules: matrices are column-major, arguments go by
// address, and the length of each text argument comes at the end.
#pragma once

#include <cstddef>

#include "cpu/openblas.hpp"

namespace tilewright::cpu::lapack {

#define TW_DECLARE_LAPACK(T, prefix)                                                               \
  void geqrf(const int& m, const int& n, T* a, const int& lda, T* tau, T* work, const int& lwork,  \
             int& info) TW_BLAS_SYMBOL(prefix##geqrf_);                                            \
  void orgqr(const int& m, const int& n, const int& k, T* a, const int& lda, const T* tau,         \
             T* work, const int& lwork, int& info) TW_BLAS_SYMBOL(prefix##orgqr_);                 \
  void ormqr(const char* side, const char* trans, const int& m, const int& n, const int& k, T* a,  \
             const int& lda, const T* tau, T* c, const int& ldc, T* work, const int& lwork,        \
             int& info, std::size_t = 1, std::size_t = 1) TW_BLAS_SYMBOL(prefix##ormqr_);          \
  void trsm(const char* side, const char* uplo, const char* trans, const char* diag, const int& m, \
            const int& n, const T& alpha, const T* a, const int& lda, T* b, const int& ldb,        \
            std::size_t = 1, std::size_t = 1, std::size_t = 1, std::size_t = 1)                    \
      TW_BLAS_SYMBOL(prefix##trsm_);                                                               \
  void trsv(const char* uplo, const char* trans, const char* diag, const int& n, const T* a,       \
            const int& lda, T* x, const int& step, std::size_t = 1, std::size_t = 1,               \
            std::size_t = 1) TW_BLAS_SYMBOL(prefix##trsv_);                                        \
  void syevd(const char* jobz, const char* uplo, const int& n, T* a, const int& lda, T* w,         \
             T* work, const int& lwork, int* iwork, const int& liwork, int& info, std::size_t = 1, \
             std::size_t = 1) TW_BLAS_SYMBOL(prefix##syevd_);                                      \
  void syev(const char* jobz, const char* uplo, const int& n, T* a, const int& lda, T* w, T* work, \
            const int& lwork, int& info, std::size_t = 1, std::size_t = 1)                         \
      TW_BLAS_SYMBOL(prefix##syev_);                                                               \
  void gesdd(const char* jobz, const int& m, const int& n, T* a, const int& lda, T* s, T* u,       \
             const int& ldu, T* vt, const int& ldvt, T* work, const int& lwork, int* iwork,        \
             int& info, std::size_t = 1) TW_BLAS_SYMBOL(prefix##gesdd_);                           \
  void gesvd(const char* jobu, const char* jobvt, const int& m, const int& n, T* a,                \
             const int& lda, T* s, T* u, const int& ldu, T* vt, const int& ldvt, T* work,          \
             const int& lwork, int& info, std::size_t = 1, std::size_t = 1)                        \
      TW_BLAS_SYMBOL(prefix##gesvd_);

TW_DECLARE_LAPACK(float, s)
TW_DECLARE_LAPACK(double, d)

#undef TW_DECLARE_LAPACK

}  // namespace tilewright::cpu::lapack
