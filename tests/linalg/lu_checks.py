"""The gates of LU and of the solves, and the matrices that they are held to."""

import numpy as np

from support import to_float64
from tilewright._catalogue.qr_families import FAMILIES, draw

GATE = 30  # eps


def families(rng, m, n, dtype):
    """QR's, and those that try the choice of pivots and the range of the split products."""
    named = dict(zip(FAMILIES, draw(rng, list(FAMILIES), m, n, dtype, cond=2), strict=True))
    dense = rng.standard_normal((m, n))
    named |= {
        "identity": np.eye(m, n),
        "zero": np.zeros((m, n)),
        "ones": np.ones((m, n)),
        "reversal": np.eye(m, n)[::-1],
        "signs": np.sign(dense),
        "zero_diagonal": dense * (1 - np.eye(m, n)),
        "near_zero_diagonal": dense * (1 - np.eye(m, n)) + 1e-20 * np.eye(m, n),
        "graded_rows": dense * 2.0 ** rng.integers(-40, 40, (m, 1)),
        "graded_columns": dense * 2.0 ** rng.integers(-40, 40, n),
        "positive": rng.uniform(1, 2, (m, n)),
    }
    return {name: matrix.astype(dtype) for name, matrix in named.items()}


def norm(matrices):
    """Frobenius, at any scale."""
    peak = np.abs(matrices).max(axis=(-2, -1), keepdims=True, initial=np.finfo(float).tiny)
    return peak[..., 0, 0] * np.linalg.norm(matrices / peak, axis=(-2, -1))


def order_of(pivots, rows):
    order = np.arange(rows)
    for step, pivot in enumerate(pivots - 1):
        assert step <= pivot < rows
        order[step], order[pivot] = order[pivot], order[step]
    return order


def assert_factors(a, lu, pivots, what=""):
    """Each entry of P L U - a is small beside that of |L| |U|, whatever the rows' scales."""
    limits, (m, n), k = np.finfo(a.dtype), a.shape, min(a.shape)
    lower = np.tril(to_float64(lu)[:, :k], -1) + np.eye(m, k)
    upper = np.triu(to_float64(lu)[:k])
    assert np.abs(lower).max() <= 1, what
    error = np.abs(lower @ upper - a[order_of(pivots, m)])
    # A subnormal number is wrong by its last place, as an entry or as a multiplier.
    underflow = float(limits.tiny) * (n * 2**13 + np.abs(upper).sum(axis=0))
    worst = (error / (np.abs(lower) @ np.abs(upper) + underflow)).max() / limits.eps
    assert worst <= GATE, f"{what}: an entry is off by {worst:.3g} eps"


def assert_solves(a, x, b, what=""):
    eps, (a, x, b) = np.finfo(a.dtype).eps, map(to_float64, (a, x, b))
    worst = np.max(norm(a @ x - b) / norm(a) / norm(x)) / eps
    assert worst <= GATE, f"{what}: the residual is {worst:.3g} eps"


def reference_pivots(a):
    """Plain elimination in float64, which takes the first of equal magnitudes."""
    a, pivots = to_float64(a).copy(), []
    for k in range(min(a.shape)):
        pivots.append(k + np.abs(a[k:, k]).argmax())
        a[[k, pivots[-1]]] = a[[pivots[-1], k]]
        a[k + 1 :] -= np.outer(a[k + 1 :, k] / (a[k, k] or 1), a[k])
    return np.array(pivots) + 1
