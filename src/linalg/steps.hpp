// The steps that the linalg ops are composed of, on any device.
//
// The views of a step have the same batch axes, as many as there may be, and tau is a column,
// [..., t, 1]. Any extent may be 0. Results are column-major, and overlap nothing else unless that
// is allowed below. Each step records its kernel.
#pragma once

#include "op/staging.hpp"
#include "tilewright/linalg.hpp"

namespace tilewright::ops::linalg {

/// `h` may be `a`.
void factor(const Call& call, const TensorView& a, const TensorView& h, const TensorView& tau,
            Precision precision);

/// `q` may be null.
void decompose(const Call& call, const TensorView& a, const TensorView* q, const TensorView& r,
               Precision precision);

void form_q(const Call& call, const TensorView& h, const TensorView& tau, const TensorView& q);

/// c = Q @ c or Q.T @ c.
void apply_q(const Call& call, const TensorView& h, const TensorView& tau, const TensorView& c,
             bool transpose);

/// Solves r @ x = b. `x` may be `b`.
void substitute(const Call& call, const TensorView& r, const TensorView& b, const TensorView& x,
                bool upper, bool unitriangular = false);

/// Reads `a` on and below its diagonal. `values` is [..., n, 1], and ascends. `vectors` may be
/// null.
void diagonalize(const Call& call, const TensorView& a, const TensorView& values,
                 const TensorView* vectors);

/// a = u diag(s) v.T, for a tall or a wide `a`. `s` is [..., k, 1], and descends. The one of `u`
/// and `v` with more rows is square or has k columns. Both may be null.
void decompose_singular(const Call& call, const TensorView& a, const TensorView* u,
                        const TensorView& s, const TensorView* v);

/// The same for a stack of matrices that are neither wide nor empty. It returns a u of their shape,
/// which it allocates in `holder` once the rest of its scratch memory has passed its peak.
TensorView decompose_singular(Staging& holder, const TensorView& a, const TensorView& s,
                              const TensorView& v);

}  // namespace tilewright::ops::linalg
