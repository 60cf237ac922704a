"""Our stand-ins for the kernels under `torch.linalg`, with ATen's arguments, results and strides.

Each returns its results, or a string that says why PyTorch should have the call. So does any call
that PyTorch would refuse, so that the error is its own. Most of those our op refuses too; only the
rest are looked for here.

PyTorch makes its other functions of these: `solve` and `lu` call the two LU
kernels, and `pinv`, `matrix_rank`, `cond` and the norms call `eigh` or the SVD.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _core, _torch_private
from tilewright.torch import _wins

_Function = Callable[..., Any]
_Outs = tuple[Tensor, ...]


class StandIn(NamedTuple):
    op: str
    function: _Function
    takes_outs: bool  # it writes into `outs`, and returns those, where others' results are copied
    composite: tuple[str, ...]  # overloads that only call another


STAND_INS: list[StandIn] = []


def _stands_in_for(
    op: str, *, takes_outs: bool = False, composite: tuple[str, ...] = ()
) -> Callable[[_Function], _Function]:
    def enter(function: _Function) -> _Function:
        STAND_INS.append(StandIn(op, function, takes_outs, composite))
        return function

    return enter


class ThisOnce(str):
    """A reason that may not hold for the next call of the same shapes, dtypes and options."""


_MISMATCH = "the operands' shapes do not match"
_NOT_FINITE = ThisOnce("the result is not finite")
_DRIVER = "a driver is named"


def _objection(op: str, a: Tensor, b: Tensor | None = None, left: bool = True) -> str | None:
    """To matrices `a`, with right-hand sides `b`."""
    return _objection_to(op, a.shape, a.dtype, a.get_device(), b if b is None else b.shape, left)


@functools.lru_cache(maxsize=4096)
def _objection_to(op: str, shape: Any, dtype: Any, gpu: int, sides: Any, left: bool) -> str | None:
    if any(len(each) < 2 or 0 in each for each in (shape, shape if sides is None else sides)):
        return "an operand holds no matrices, or empty ones"
    if gpu < 0:
        return None
    try:
        _core.get_device_capabilities(f"cuda:{gpu}")
    except _core.CudaError as error:
        return str(error)
    columns = 0 if sides is None else sides[-1 if left else -2]
    return None if _wins.is_faster(op, dtype.itemsize, shape, columns) else "PyTorch is faster"


def _column_major(matrices: Tensor) -> Tensor:
    """A copy."""
    return matrices.mT.clone(memory_format=torch.contiguous_format).mT


def _is_finite(result: Tensor) -> bool:
    """It waits for the device, so it is only for ops in which PyTorch does that too."""
    if result.is_cuda and torch.cuda.is_current_stream_capturing():
        return True
    return math.isfinite(result.sum().item())


# QR


@_stands_in_for("linalg_qr")
def _qr(a: Tensor, mode: str = "reduced") -> Any:
    return _objection("geqrf" if mode == "r" else "qr", a) or _core.qr(a, mode)


@_stands_in_for("geqrf")
def _geqrf(a: Tensor) -> Any:
    return _objection("geqrf", a) or _core.geqrf(a)


@_stands_in_for("linalg_householder_product")
def _householder_product(h: Tensor, tau: Tensor) -> Any:
    if objection := _objection("householder_product", h):
        return objection
    if h.shape[-2] < h.shape[-1] or tau.ndim < 1 or tau.shape[:-1] != h.shape[:-2]:
        return _MISMATCH
    return _core.householder_product(h, tau)


@_stands_in_for("ormqr")
def _ormqr(h: Tensor, tau: Tensor, c: Tensor, left: bool = True, transpose: bool = False) -> Any:
    if objection := _objection("ormqr", h, c, left):
        return objection
    if tau.shape != (*h.shape[:-2], min(h.shape[-2:])) or c.shape[:-2] != h.shape[:-2]:
        return _MISMATCH
    product = _core.ormqr(h, tau, c, left, transpose)
    return product if left else _column_major(product)


@_stands_in_for("linalg_solve_triangular", takes_outs=True)
def _solve_triangular(
    r: Tensor,
    b: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    outs: _Outs = (),
) -> Any:
    op = "solve_triangular" if left else "solve_triangular, right"
    if objection := _objection(op, r, b, left):
        return objection
    x = _core.call_into("solve_triangular", outs, r, b, upper, left, unitriangular)
    return x if left or outs else _column_major(x)


def _nearest_solution(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """It lies in room for b, as LAPACK leaves it. Also columns as long as its residuals."""
    (m, n), p = a.shape[-2:], b.shape[-1]
    x = b.new_empty(*b.shape[:-2], p, m).mT[..., :n, :]
    if p <= 16:  # the QR of [a b] has Q^T b in its R
        h, _ = _core.geqrf(torch.cat([a, b], -1))
        rotated = h[..., : n + p, n:].triu(-n)
    else:
        h, tau = _core.geqrf(a)
        rotated = _core.ormqr(h, tau, b, True, True)
    _core.call_into(
        "solve_triangular", (x,), h[..., :n, :n], rotated[..., :n, :], True, True, False
    )
    return x, rotated[..., n:, :]


def _shortest_solution(a: Tensor, b: Tensor) -> Tensor:
    (m, n), (h, tau) = a.shape[-2:], _core.geqrf(a.mT)
    head = _core.solve_triangular(h[..., :m, :].mT, b, False, True, False)
    return _core.ormqr(h, tau, torch.constant_pad_nd(head, (0, 0, 0, n - m)), True, False)


@_stands_in_for("linalg_lstsq", composite=("default",))
def _lstsq(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """PyTorch's default on a GPU is `gels`, a plain QR that also gives residuals. On the CPU it is
    `gelsy`, which also gives ranks, and agrees with that where they are full."""
    if driver is not None:
        return _DRIVER
    is_vector = b.ndim > 0 and b.shape == a.shape[:-1]
    sides = b.unsqueeze(-1) if is_vector else b
    if objection := _objection("lstsq", a, sides):
        return objection
    if (sides.shape[:-1], b.dtype, b.device) != (a.shape[:-1], a.dtype, a.device):
        return "b is broadcast, or does not match"

    m, n = a.shape[-2:]
    residuals, ranks = a.new_empty(0), a.new_empty(0, dtype=torch.int64)
    if not a.is_cuda:
        least = max(torch.finfo(a.dtype).eps * max(m, n), rcond or 0)
        ranks = _core.matrix_rank(a, None, 2 * least, False)
        if ranks.min() < min(m, n):
            return ThisOnce("a matrix may lack full rank")
    if m < n:
        x = _shortest_solution(a, sides)
    else:
        x, unexplained = _nearest_solution(a, sides)
        if m > n and a.is_cuda:
            residuals = unexplained.square().sum(-2).contiguous()
    if not _is_finite(x):
        return _NOT_FINITE
    return x.squeeze(-1) if is_vector else x, residuals, ranks, a.new_empty(0)


# Eigenvalues and the SVD. Where ours give NaN, PyTorch's may raise an error that programs catch.


@_stands_in_for("_linalg_eigh")
def _eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> Any:
    if objection := _objection("eigh" if compute_v else "eigvalsh", a):
        return objection
    if compute_v:
        values, vectors = _core.eigh(a, triangle.upper())
    else:
        values, vectors = _core.eigvalsh(a, triangle.upper()), a.new_empty(0)
    return (values, vectors) if _is_finite(values) else _NOT_FINITE


@_stands_in_for("_linalg_svd")
def _svd(
    a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None
) -> Any:
    if driver is not None:
        return _DRIVER
    if objection := _objection("svd" if compute_uv else "svdvals", a):
        return objection
    if compute_uv:
        u, s, vh = _core.svd(a, full_matrices)
        vh = vh if a.is_cuda else _column_major(vh)
    else:
        u, s, vh = a.new_empty(0), _core.svdvals(a), a.new_empty(0)
    return (u, s, vh) if _is_finite(s) else _NOT_FINITE


@_stands_in_for("linalg_polar")
def _polar(a: Tensor) -> Any:
    if objection := _objection("polar", a):
        return objection
    if a.shape[-2] < a.shape[-1]:
        return "it is wide"
    u, h = _core.polar(a)
    return (u, h) if _is_finite(h) else _NOT_FINITE


# Cholesky


@_stands_in_for("linalg_cholesky_ex")
def _cholesky_ex(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    if objection := _objection("cholesky_ex, upper" if upper else "cholesky_ex", a):
        return objection
    factor, info = _core.cholesky_ex(a, upper)
    if check_errors:
        _torch_private.check_infos(info, "linalg.cholesky_ex", is_matrix=a.ndim == 2)
    return _column_major(factor) if upper else factor, info


@_stands_in_for("_cholesky_solve_helper", composite=("out",))
def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Any:
    return _objection("cholesky_solve", factor, b) or _core.cholesky_solve(b, factor, upper)


@_stands_in_for("cholesky_inverse")
def _cholesky_inverse(factor: Tensor, upper: bool = False) -> Any:
    if objection := _objection("cholesky_inverse", factor):
        return objection
    inverse = _core.cholesky_inverse(factor, upper)
    return inverse if _is_finite(inverse.diagonal(0, -2, -1)) else _NOT_FINITE


# LU


@_stands_in_for("linalg_lu_factor_ex", takes_outs=True)
def _lu_factor_ex(
    a: Tensor, *, pivot: bool = True, check_errors: bool = False, outs: _Outs = ()
) -> Any:
    if objection := _objection("lu_factor_ex", a) if pivot else "pivoting is off":
        return objection
    lu, pivots, info = _core.call_into("lu_factor_ex", outs, a)
    if check_errors:
        _torch_private.check_infos(info, "torch.linalg.lu_factor_ex", is_matrix=a.ndim == 2)
    return lu, pivots, info


@_stands_in_for("linalg_lu_solve", takes_outs=True)
def _lu_solve(
    lu: Tensor,
    pivots: Tensor,
    b: Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
    outs: _Outs = (),
) -> Any:
    if objection := _objection("lu_solve", lu, b, left):
        return objection
    if pivots.shape != lu.shape[:-1] or pivots.dtype is not torch.int32:
        return "the pivots do not match"
    if pivots.is_cpu and not 1 <= pivots.min() <= pivots.max() <= lu.shape[-1]:
        return ThisOnce("a pivot is out of range")  # which PyTorch checks on the CPU
    return _core.call_into("lu_solve", outs, lu, pivots, b, left, adjoint)


@_stands_in_for("linalg_inv_ex", takes_outs=True)
def _inv_ex(a: Tensor, *, check_errors: bool = False, outs: _Outs = ()) -> Any:
    if objection := _objection("inv_ex", a):
        return objection
    inverse, info = _core.call_into("inv_ex", outs, a)
    if check_errors:
        _torch_private.check_infos(info, "linalg.inv_ex", is_matrix=a.ndim == 2)
    return inverse, info


def _determinants_factor_the_transpose() -> bool:
    """Of a contiguous matrix. Their derivatives count on the LU that they return."""
    a = torch.tensor([[2, 1], [0, 1]], dtype=torch.float64, device="cpu")
    return bool(_torch_private.det_and_factors(a)[1][0, 1] == 0)


_FACTORS_THE_TRANSPOSE = _determinants_factor_the_transpose()


def _with_factors(op: str, a: Tensor) -> Any:
    """Small matrices are factored twice, which is quicker than PyTorch's ten ops on the factors."""
    if objection := _objection(op, a):
        return objection
    if a.is_cuda and (a.shape[-1] > 128 or a.numel() > 1 << 23):
        return "PyTorch makes it from our LU"
    a = a.mT if _FACTORS_THE_TRANSPOSE and a.is_contiguous() else a
    found = getattr(_core, op)(a)
    return *([found] if op == "det" else found), *_core.lu_factor_ex(a)[:2]


@_stands_in_for("_linalg_det")
def _det(a: Tensor) -> Any:
    return _with_factors("det", a)


@_stands_in_for("_linalg_slogdet")
def _slogdet(a: Tensor) -> Any:
    return _with_factors("slogdet", a)
