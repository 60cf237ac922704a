// Batched QR, eigenvalues and SVD, and what is built on them, with LAPACK's conventions.
//
// The arrays of a call are all float32 or all float64, and k is min(m, n). A result may have any
// strides and may overlap the inputs. It is written in place if it is column-major (the last axis
// but one has stride 1), and otherwise through a scratch copy. Where `left` is false, that is
// row-major instead.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "tilewright/matmul.hpp"

namespace tilewright {

struct QrOptions {
  /// Tf32 is faster and rougher, and throws Error on float64. Every other value is as accurate as
  /// LAPACK, whatever TILEWRIGHT_ALLOW_TF32 says.
  Precision precision = Precision::Default;
};

/// Checks `a` [..., m, n] as geqrf does, and returns [..., k].
TW_API Dims geqrf_tau_shape(const TensorView& a);

/// h has R on and above its diagonal, and the reflectors' vectors below it; `tau` has their scales.
TW_API void geqrf(const TensorView& a, const TensorView& h, const TensorView& tau,
                  const QrOptions& options = {}, StreamRef stream = {});

enum class QrMode : std::uint8_t {
  Reduced,   ///< Q [..., m, k] and R [..., k, n]
  Complete,  ///< Q [..., m, m] and R [..., m, n]
  R,         ///< R [..., k, n] alone
};

/// "reduced", "complete" or "r". Throws ValueError, listing them.
TW_API QrMode parse_qr_mode(std::string_view name);

struct QrShapes {
  Dims q;  ///< (0,) for QrMode::R
  Dims r;
};

TW_API QrShapes qr_shapes(const TensorView& a, QrMode mode = QrMode::Reduced);

/// a = q @ r. QrMode::R ignores `q`.
TW_API void qr(const TensorView& a, const TensorView& q, const TensorView& r,
               QrMode mode = QrMode::Reduced, const QrOptions& options = {}, StreamRef stream = {});

/// [..., m, k], for h [..., m, n] and tau [..., t], where t <= k.
TW_API Dims householder_product_shape(const TensorView& h, const TensorView& tau);

/// The first k columns of Q, the product of the first t reflectors.
TW_API void householder_product(const TensorView& h, const TensorView& tau, const TensorView& out,
                                StreamRef stream = {});

struct OrmqrOptions {
  bool left = true;        ///< Q @ c, or else c @ Q
  bool transpose = false;  ///< Q.T in place of Q
};

/// The shape of c, with its batch axes broadcast against h's.
TW_API Dims ormqr_shape(const TensorView& h, const TensorView& tau, const TensorView& c,
                        const OrmqrOptions& options = {});

/// Multiplies c by the whole Q [..., m, m], without forming it.
TW_API void ormqr(const TensorView& h, const TensorView& tau, const TensorView& c,
                  const TensorView& out, const OrmqrOptions& options = {}, StreamRef stream = {});

struct TriangularOptions {
  bool upper = true;           ///< which triangle of r is read
  bool left = true;            ///< r @ x = b, or else x @ r = b
  bool unitriangular = false;  ///< the diagonal is taken as 1, and not read
};

/// The shape of b, with its batch axes broadcast against r's. A 1-D b is a vector.
TW_API Dims solve_triangular_shape(const TensorView& r, const TensorView& b,
                                   const TriangularOptions& options);

/// Solves for r [..., n, n]. A zero on the diagonal gives infinities or NaN.
TW_API void solve_triangular(const TensorView& r, const TensorView& b, const TensorView& out,
                             const TriangularOptions& options, StreamRef stream = {});

/// [..., n, p] for a [..., m, n] and b [..., m, p], whose batch axes broadcast. If b is 1-D, or has
/// the shape of a without its last axis, it holds vectors, and so does the result.
TW_API Dims lstsq_shape(const TensorView& a, const TensorView& b);

struct LstsqOptions {
  /// Singular values of up to this times the largest count as zero. By default, those count as zero
  /// that are only rounding errors once the rows and columns have been scaled to one size.
  std::optional<double> rcond;
};

/// The shortest x that minimises |a @ x - b|.
TW_API void lstsq(const TensorView& a, const TensorView& b, const TensorView& out,
                  StreamRef stream = {});
TW_API void lstsq(const TensorView& a, const TensorView& b, const TensorView& out,
                  const LstsqOptions& options, StreamRef stream);
template <class = void>  // so that a fourth argument of {} is the stream
void lstsq(const TensorView& a, const TensorView& b, const TensorView& out,
           const LstsqOptions& options) {
  lstsq(a, b, out, options, {});
}

// From here on, a matrix that holds a NaN or an infinity gives NaN in every floating result.

/// The part of a symmetric matrix that is read, with the diagonal.
enum class Triangle : std::uint8_t { Lower, Upper };

/// "L" or "U", in either letter case. Throws ValueError, which names `op`.
TW_API Triangle parse_triangle(std::string_view name, std::string_view op = "eigh");

/// Checks `a` [..., n, n] as eigh does, and returns [..., n]. Errors name `op`.
TW_API Dims eigenvalues_shape(const TensorView& a, std::string_view op = "eigh");

/// a = vectors @ diag(values) @ vectors.T, where the values ascend.
TW_API void eigh(const TensorView& a, const TensorView& values, const TensorView& vectors,
                 Triangle triangle = Triangle::Lower, StreamRef stream = {});

TW_API void eigvalsh(const TensorView& a, const TensorView& values,
                     Triangle triangle = Triangle::Lower, StreamRef stream = {});

enum class SvdMode : std::uint8_t {
  Reduced,  ///< U [..., m, k] and Vh [..., k, n]
  Full,     ///< U [..., m, m] and Vh [..., n, n]
};

struct SvdShapes {
  Dims u;
  Dims s;  ///< [..., k]
  Dims vh;
};

TW_API SvdShapes svd_shapes(const TensorView& a, SvdMode mode = SvdMode::Full);

/// a = u @ diag(s) @ vh, where s descends. `vh` is written in place if it is row-major.
TW_API void svd(const TensorView& a, const TensorView& u, const TensorView& s, const TensorView& vh,
                SvdMode mode = SvdMode::Full, StreamRef stream = {});

/// [..., k].
TW_API Dims svdvals_shape(const TensorView& a);

TW_API void svdvals(const TensorView& a, const TensorView& s, StreamRef stream = {});

// Functions of matrices. Their results are written in place in any layout, and take the least
// scratch memory if their matrices have no gaps.

/// Checks `a` [..., m, n] as polar does, and returns [..., n, n].
TW_API Dims polar_h_shape(const TensorView& a);

/// a = u @ h, where u [..., m, n] has orthonormal columns, or rows if it is wide, and h is exactly
/// symmetric and positive semi-definite.
TW_API void polar(const TensorView& a, const TensorView& u, const TensorView& h,
                  StreamRef stream = {});

TW_API Dims spd_power_shape(const TensorView& a);

/// V diag((max(w, 0) + shift)^p) V.T, exactly symmetric, from the eigenpairs of a's lower triangle.
/// It is NaN if one of those powers is infinite. `shift` is not negative.
TW_API void spd_power(const TensorView& a, double p, const TensorView& out, double shift = 0,
                      StreamRef stream = {});

/// Singular values of up to atol, or up to rtol times the largest, count as zero.
struct RankOptions {
  std::optional<double> atol{};  ///< 0 by default
  std::optional<double> rtol{};  ///< by default max(m, n) eps, or 0 if atol is positive
  bool hermitian = false;        ///< `a` is symmetric, and only its lower triangle is read
};

/// [..., n, m].
TW_API Dims pinv_shape(const TensorView& a, const RankOptions& options = {});

TW_API void pinv(const TensorView& a, const TensorView& out, const RankOptions& options = {},
                 StreamRef stream = {});

/// The batch axes of `a`.
TW_API Dims matrix_rank_shape(const TensorView& a, const RankOptions& options = {});

/// `out` is int64. It is -1 for a matrix that holds a NaN or an infinity, or whose norm overflows.
TW_API void matrix_rank(const TensorView& a, const TensorView& out, const RankOptions& options = {},
                        StreamRef stream = {});

}  // namespace tilewright
