"""QR and the solvers. Here m is the batch, and the matrices are n by k."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue import cholesky, lu
from tilewright._catalogue.case import WIDE, Case
from tilewright._catalogue.draw import Draw
from tilewright._catalogue.trial import OpTrial, register

case = partial(
    Case, family="linalg", sizes=[(2, 72, 40), (2, 35, 70)], dtypes=WIDE, takes_out=False
)


def system(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [d.regular(m, n, k), d.dense(m, n, 5)]


def repeated_columns(d: Draw, m: int, n: int, k: int) -> list[Any]:
    a, b = system(d, m, n, k)
    a[::2, :, -1] = a[::2, :, 0]
    return [a, b[..., :2].copy()]


def apply_reflectors(a: Any, c: Any) -> tuple[Any, Any]:
    h, tau = tw.linalg.geqrf(a)
    return tw.linalg.householder_product(h, tau), tw.linalg.ormqr(h, tau, c)


def exact_reflectors(a: Any, c: Any) -> tuple[Any, Any]:
    q = np.linalg.qr(a, mode="complete")[0]
    return q[..., : a.shape[-1]], q @ c


QR = case("qr", lambda d, m, n, k: [d.regular(m, n, k)], tw.linalg.qr, np.linalg.qr)

register(
    QR,
    QR.at("tf32", slack=4, element_slack=2.5),
    case(
        "reflectors",
        lambda d, m, n, k: system(d, m, max(n, k), min(n, k)),
        apply_reflectors,
        exact_reflectors,
    ),
    case(
        "solve_triangular",
        lambda d, m, n, k: (d.regular(m, n, n), d.dense(m, n, k)),
        partial(tw.linalg.solve_triangular, upper=True),
        lambda r, b: np.linalg.solve(np.triu(r), b),
    ),
    case("lstsq", system, tw.linalg.lstsq, lambda a, b: np.linalg.pinv(a) @ b),
    case(
        "lstsq_any_rank",
        repeated_columns,
        tw.linalg.lstsq,
        lambda a, b: np.linalg.pinv(a, 1e-9) @ b,
        sizes=[(3, 70, 6), (2, 9, 21)],
    ),
)


def trials_of_plans(tier: str) -> Iterator[OpTrial]:
    yield from cholesky.trials_of_plans(tier)
    yield from lu.trials_of_plans(tier)
    for sizes in (2, 75, 67), (1, 601, 70), (1, 9001, 33):  # panels, two at a time, and TSQR
        yield OpTrial("qr", "float32", sizes)
    yield OpTrial("reflectors", "float32", (2, 131, 37), offset=1)
    yield OpTrial("reflectors", "float32", (2, 131, 129))  # it sheds a border
    yield OpTrial("qr", "float64", (1, 301, 35))
    if tier in ("cpu", "simt"):  # the kernels that every tier shares
        for sizes in (5, 7, 6), (3, 13, 16), (3, 31, 27), (3, 70, 35), (3, 61, 50), (3, 101, 30):
            yield OpTrial("qr", "float32", sizes)
        for sizes in (17, 120, 61), (17, 91, 90), (17, 127, 99):  # register tiles that span warps
            yield OpTrial("qr", "float32", sizes, few_sms=True)
        yield OpTrial("reflectors", "float32", (17, 141, 139), few_sms=True)  # it ends in one
        yield OpTrial("solve_triangular", "float32", (2, 150, 21), offset=1)
        yield OpTrial("solve_triangular", "float32", (2, 150, 1))
        yield OpTrial("lstsq", "float32", (2, 9, 21))
        for dtype in WIDE:
            for unknowns in 3, 7, 13:
                yield OpTrial("lstsq_any_rank", dtype, (3, 70, unknowns))
