"""LU. Here m is the batch, the matrices are n by n, and there are k right-hand sides."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue.case import WIDE, Case
from tilewright._catalogue.draw import Draw
from tilewright._catalogue.trial import OpTrial, register

case = partial(Case, family="linalg", sizes=[(5, 27, 3), (2, 141, 5)], dtypes=WIDE, takes_out=False)


def shuffled(d: Draw, m: int, n: int, k: int) -> list[Any]:
    """Each pivot stands well clear of its column, so that rounding cannot choose another."""
    x = d.dense(m, n, n)
    dominant = x / (4 * np.sqrt(n)) + np.eye(n)
    return [np.ascontiguousarray(dominant[:, np.argsort(x[0, 0])], x.dtype)]


def system(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [*shuffled(d, m, n, k), d.dense(m, n, k)]


def tall(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [shuffled(d, m, n, k)[0][..., :k].copy()]


def eliminate(a: Any) -> Any:
    lu, each = a.copy(), np.arange(len(a))
    for k in range(a.shape[-1]):
        pivots = k + np.abs(lu[:, k:, k]).argmax(axis=1)
        lu[each, k], lu[each, pivots] = lu[each, pivots], lu[each, k]
        lu[:, k + 1 :, k] /= lu[:, k, k, None]
        lu[:, k + 1 :, k + 1 :] -= lu[:, k + 1 :, k, None] * lu[:, k, None, k + 1 :]
    return lu


def solve_both_ways(a: Any, b: Any) -> tuple[Any, Any]:
    lu, pivots, _ = tw.linalg.lu_factor_ex(a)
    return tw.linalg.lu_solve(lu, pivots, b), tw.linalg.lu_solve(lu, pivots, b, adjoint=True)


register(
    case("lu_factor", shuffled, lambda a: tw.linalg.lu_factor(a).LU, eliminate),
    case("lu_factor_ex", tall, lambda a: tw.linalg.lu_factor_ex(a).LU, eliminate),
    case(
        "lu_solve",
        system,
        solve_both_ways,
        lambda a, b: (np.linalg.solve(a, b), np.linalg.solve(a.swapaxes(-1, -2), b)),
    ),
    case("solve", system, tw.linalg.solve, np.linalg.solve),
    case("solve_ex", system, lambda a, b: tw.linalg.solve_ex(a, b).result, np.linalg.solve),
    case("inv", shuffled, tw.linalg.inv, np.linalg.inv),
    case("inv_ex", shuffled, lambda a: tw.linalg.inv_ex(a).inverse, np.linalg.inv),
    case("det", shuffled, tw.linalg.det, np.linalg.det),
    case(
        "slogdet",
        lambda d, m, n, k: [2 * a for a in shuffled(d, m, n, k)],  # logarithms far from 0
        tw.linalg.slogdet,
        np.linalg.slogdet,
    ),
)


def trials_of_plans(tier: str) -> Iterator[OpTrial]:
    yield OpTrial("inv", "float32", (1, 263, 1), offset=1)
    if tier in ("cpu", "simt"):  # the kernels that every tier shares
        for rows in 301, 1031:  # a panel of four rows to a thread, and one that no CTA holds
            yield OpTrial("lu_factor_ex", "float32", (1, rows, 67))
        for n in 3, 7, 13, 50, 81, 101, 150, 190:
            yield OpTrial("solve", "float32", (19 if n < 32 else 2, n, 2))
