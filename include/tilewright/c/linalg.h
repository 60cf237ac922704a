/* Part of tilewright.h: factorisations and solvers, with LAPACK's conventions.
 *
 * The tensors of a call are all float32 or all float64, and k is min(m, n). A result may have any
 * strides and may overlap the inputs. It is written in place if it is column-major (row-major where
 * `right` is set), and otherwise through a scratch copy. A NULL `options` is the defaults. */
#ifndef TILEWRIGHT_C_LINALG_H
#define TILEWRIGHT_C_LINALG_H

/* NOLINTBEGIN(modernize-*) */
#include "tilewright/c/products.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- QR and its solvers ---- */

typedef struct tw_qr_options {
  size_t struct_size;
  int precision; /* TW_PRECISION_TF32 is faster and rougher; the others are as accurate as LAPACK */
} tw_qr_options;

#define TW_QR_OPTIONS_INIT {sizeof(tw_qr_options), TW_PRECISION_DEFAULT}

/* a and h are [..., m, n], and tau is [..., k]. */
TW_API int tw_geqrf(const tw_tensor* a, const tw_tensor* h, const tw_tensor* tau,
                    const tw_qr_options* options, void* stream);

typedef enum tw_qr_mode {
  TW_QR_REDUCED = 0,  /* q [..., m, k] and r [..., k, n] */
  TW_QR_COMPLETE = 1, /* q [..., m, m] and r [..., m, n] */
  TW_QR_R = 2         /* r [..., k, n] alone; q is ignored, and may be NULL */
} tw_qr_mode;

TW_API int tw_qr(const tw_tensor* a, const tw_tensor* q, const tw_tensor* r, int mode,
                 const tw_qr_options* options, void* stream);

/* out [..., m, k] = the first columns of Q, for h [..., m, n] and tau [..., t], where t <= k. */
TW_API int tw_householder_product(const tw_tensor* h, const tw_tensor* tau, const tw_tensor* out,
                                  void* stream);

typedef struct tw_ormqr_options {
  size_t struct_size;
  int right;     /* c @ Q in place of Q @ c */
  int transpose; /* Q.T in place of Q */
} tw_ormqr_options;

#define TW_ORMQR_OPTIONS_INIT {sizeof(tw_ormqr_options), 0, 0}

/* Multiplies c by the whole Q [..., m, m]. The batch axes of h and c broadcast. */
TW_API int tw_ormqr(const tw_tensor* h, const tw_tensor* tau, const tw_tensor* c,
                    const tw_tensor* out, const tw_ormqr_options* options, void* stream);

typedef struct tw_triangular_options {
  size_t struct_size;
  int lower;         /* the lower triangle is read, in place of the upper */
  int right;         /* out @ r = b in place of r @ out = b */
  int unitriangular; /* the diagonal is taken as 1 */
} tw_triangular_options;

#define TW_TRIANGULAR_OPTIONS_INIT {sizeof(tw_triangular_options), 0, 0, 0}

/* For r [..., n, n]. Batch axes broadcast, and a 1-D b is a vector. */
TW_API int tw_solve_triangular(const tw_tensor* r, const tw_tensor* b, const tw_tensor* out,
                               const tw_triangular_options* options, void* stream);

/* out [..., n, p] is the shortest x that minimises |a @ x - b|, for b [..., m, p]. A b of shape [m]
 * or [..., m] holds vectors. */
TW_API int tw_lstsq(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream);

/* The same, but singular values of up to rcond times the largest count as zero. */
TW_API int tw_lstsq_rcond(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out,
                          double rcond, void* stream);

/* ---- Eigenvalues and the SVD ----
 *
 * The rules above hold, but vh is written in place if it is row-major. A matrix that holds a NaN or
 * an infinity gives NaN in every floating result. */

/* The part of a symmetric matrix that is read, with the diagonal. */
typedef enum tw_triangle { TW_TRIANGLE_LOWER = 0, TW_TRIANGLE_UPPER = 1 } tw_triangle;

/* a [..., n, n] = vectors @ diag(values) @ vectors.T, where values [..., n] ascend. */
TW_API int tw_eigh(const tw_tensor* a, const tw_tensor* values, const tw_tensor* vectors,
                   int triangle, void* stream);
TW_API int tw_eigvalsh(const tw_tensor* a, const tw_tensor* values, int triangle, void* stream);

typedef enum tw_svd_mode {
  TW_SVD_REDUCED = 0, /* u [..., m, k] and vh [..., k, n] */
  TW_SVD_FULL = 1     /* u [..., m, m] and vh [..., n, n] */
} tw_svd_mode;

/* a [..., m, n] = u @ diag(s) @ vh, where s [..., k] descends. */
TW_API int tw_svd(const tw_tensor* a, const tw_tensor* u, const tw_tensor* s, const tw_tensor* vh,
                  int mode, void* stream);
TW_API int tw_svdvals(const tw_tensor* a, const tw_tensor* s, void* stream);

/* a [..., m, n] = u @ h, where u [..., m, n] has orthonormal columns, or rows if it is wide, and
 * h [..., n, n] is exactly symmetric and positive semi-definite. */
TW_API int tw_polar(const tw_tensor* a, const tw_tensor* u, const tw_tensor* h, void* stream);

/* out = V diag((max(w, 0) + shift)^p) V.T, from the eigenpairs of a's lower triangle. It is NaN if
 * one of those powers is infinite. */
TW_API int tw_spd_power(const tw_tensor* a, double p, const tw_tensor* out, double shift,
                        void* stream);

/* Singular values of up to atol, or up to rtol times the largest, count as zero. */
typedef struct tw_rank_options {
  size_t struct_size;
  double atol;
  double rtol;   /* TW_DEFAULT_RTOL is max(m, n) eps, or 0 if atol is positive */
  int hermitian; /* a is symmetric, and only its lower triangle is read */
} tw_rank_options;

#define TW_DEFAULT_RTOL (-1.0)
#define TW_RANK_OPTIONS_INIT {sizeof(tw_rank_options), 0.0, TW_DEFAULT_RTOL, 0}

/* out [..., n, m] is the pseudo-inverse of a [..., m, n]. */
TW_API int tw_pinv(const tw_tensor* a, const tw_tensor* out, const tw_rank_options* options,
                   void* stream);

/* out [...] is int64, and is -1 for a matrix that holds a NaN or an infinity. */
TW_API int tw_matrix_rank(const tw_tensor* a, const tw_tensor* out, const tw_rank_options* options,
                          void* stream);

/* ---- Cholesky ---- */

/* a [..., n, n] = factor @ factor.T, or if `upper`, factor.T @ factor. Only that triangle is read.
 * info [...] is int32: 0, or the order of the first leading minor that is not positive definite.
 * Such a matrix is no error of the call, which does not wait for the stream. */
TW_API int tw_cholesky(const tw_tensor* a, const tw_tensor* factor, const tw_tensor* info,
                       int upper, void* stream);

/* Solves a @ out = b, given the factor of a. Batch axes broadcast, and a 1-D b is a vector. */
TW_API int tw_cholesky_solve(const tw_tensor* b, const tw_tensor* factor, const tw_tensor* out,
                             int upper, void* stream);

/* The inverse of a, given its factor. */
TW_API int tw_cholesky_inverse(const tw_tensor* factor, const tw_tensor* out, int upper,
                               void* stream);

/* ---- LU ---- */

/* a [..., m, n] = P @ L @ U in LAPACK's form, with int32 pivots [..., min(m, n)] that count from 1.
 * info [...] is int32: 0, or the index from 1 of the first pivot that is exactly zero. Here and
 * below, such a matrix is no error of the call, which does not wait for the stream. */
TW_API int tw_lu_factor(const tw_tensor* a, const tw_tensor* lu, const tw_tensor* pivots,
                        const tw_tensor* info, void* stream);

/* Solves a @ out = b, or out @ a = b if not `left`, given the factors of a. With `adjoint`, a.T
 * takes the place of a. Batch axes broadcast, and a 1-D b is a vector. */
TW_API int tw_lu_solve(const tw_tensor* lu, const tw_tensor* pivots, const tw_tensor* b,
                       const tw_tensor* out, int left, int adjoint, void* stream);

/* The same from a [..., n, n] itself, whose batch axes info has. A b of a's shape without its last
 * axis holds vectors too. */
TW_API int tw_solve(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out,
                    const tw_tensor* info, int left, void* stream);

/* The inverse of a [..., n, n]. */
TW_API int tw_inv(const tw_tensor* a, const tw_tensor* out, const tw_tensor* info, void* stream);

/* The determinants [...] of a [..., n, n]; or their signs and their magnitudes' logarithms. */
TW_API int tw_det(const tw_tensor* a, const tw_tensor* out, void* stream);
TW_API int tw_slogdet(const tw_tensor* a, const tw_tensor* sign, const tw_tensor* logabsdet,
                      void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
