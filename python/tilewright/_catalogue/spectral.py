"""Eigenvalues, the SVD, and what is built on them. Here m is the batch, and matrices are n by k.

A vector's sign is arbitrary, so each case compares products in which it cancels.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue.case import WIDE, Case
from tilewright._catalogue.draw import Draw
from tilewright._catalogue.trial import OpTrial, register

# A backward error of some tens of eps is as good as LAPACK's.
case = partial(
    Case, family="spectral", sizes=[(2, 40, 36), (2, 21, 27)], dtypes=WIDE, takes_out=False, slack=2
)


def general(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [d.dense(m, n, k, scale=max(n, k, 1) ** -0.5)]


def square(d: Draw, m: int, n: int, k: int) -> list[Any]:
    """Not symmetric, so that reading the wrong triangle shows."""
    return general(d, m, n, n)


def _product(left: Any, values: Any, right: Any) -> Any:
    return tw.matmul(tw.mul(left, values[..., None, :]), right, precision=_full_precision(left))


def _full_precision(x: Any) -> str | None:
    return "fp32" if "32" in str(x.dtype) else None


def eigh_multiplied_out(a: Any) -> tuple[Any, Any]:
    w, v = tw.linalg.eigh(a)
    return w, _product(v, w, v.mT)


def exact_eigh(a: Any) -> tuple[Any, Any]:
    return np.linalg.eigvalsh(a), np.tril(a) + np.tril(a, -1).swapaxes(-1, -2)


def svd_multiplied_out(a: Any) -> tuple[Any, Any]:
    u, s, vh = tw.linalg.svd(a, full_matrices=False)
    return s, _product(u, s, vh)


def exact_svdvals(a: Any) -> Any:
    return np.linalg.svd(a, compute_uv=False)


def regular(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [d.regular(m, n, k)]


def definite(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return regular(d, m, n, n)


def deficient(d: Draw, m: int, n: int, k: int) -> list[Any]:
    a = d.regular(m, n, k)
    a[::2, :, : min(n, k) // 2] = 0
    a[::2, : min(n, k) // 2] = 0
    return [a]


def exact_polar(a: Any) -> tuple[Any, Any]:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh, vh.swapaxes(-1, -2) * s[..., None, :] @ vh


def exact_power(a: Any, p: float, shift: float = 0) -> Any:
    w, v = np.linalg.eigh(a)
    return v * (np.maximum(w, 0) + shift)[..., None, :] ** p @ v.swapaxes(-1, -2)


register(
    case("eigh", square, eigh_multiplied_out, exact_eigh),
    case("eigvalsh", square, tw.linalg.eigvalsh, np.linalg.eigvalsh),
    case("svd", general, svd_multiplied_out, lambda a: (exact_svdvals(a), a)),
    case("svdvals", general, tw.linalg.svdvals, exact_svdvals),
    case("polar", regular, tw.linalg.polar, exact_polar),
    case(
        "spd_power",
        definite,
        partial(tw.linalg.spd_power, p=-0.25, shift=0.125),
        partial(exact_power, p=-0.25, shift=0.125),
    ),
    case("pinv", regular, tw.linalg.pinv, partial(np.linalg.pinv, rcond=1e-9)),
    case(
        "matrix_rank",
        deficient,
        partial(tw.linalg.matrix_rank, rtol=1e-3),
        lambda a: (exact_svdvals(a) > 1e-3).sum(axis=-1),
    ),
)


def trials_of_plans(tier: str) -> Iterator[OpTrial]:
    if tier in ("cpu", "simt"):  # the kernels that every tier shares
        for dtype in WIDE:
            for n in 3, 7, 13, 32:
                yield OpTrial("eigh", dtype, (5, n, n))
                yield OpTrial("svd", dtype, (5, n + 2, n))
        for n in 33, 64:
            yield OpTrial("eigh", "float32", (2, n, n))
        yield OpTrial("eigh", "float32", (65, 35, 35), few_sms=True)  # a warp for each
        yield OpTrial("eigh", "float64", (1, 65, 65))
        yield OpTrial("svd", "float64", (1, 33, 33))
        yield OpTrial("svd", "float32", (2, 90, 7))
    yield OpTrial("eigh", "float32", (1, 67, 67))
    yield OpTrial("svd", "float32", (1, 90, 65))
