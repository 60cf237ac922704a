"""Calls of every op that JAX can trace, each as a smooth function of Gaussian operands."""

from typing import Any, NamedTuple

import numpy as np
import pytest

import tilewright as tw

jax = pytest.importorskip("jax", minversion="0.10.2")
jnp = jax.numpy
twj = pytest.importorskip("tilewright.jax", exc_type=ModuleNotFoundError)
la = tw.linalg


class Case(NamedTuple):
    """`function` takes NumPy's arrays or JAX's, with or without batch axes."""

    function: Any
    shapes: list
    shared: tuple = ()  # the operands that take no batch axes

    def operands(self, rng, batch=(), dtype="float64"):
        return [
            rng.standard_normal(shape if i in self.shared else (*batch, *shape)).astype(dtype)
            for i, shape in enumerate(self.shapes)
        ]


def t(x):
    return x.swapaxes(-1, -2)


def shifted(x):
    """Well conditioned, and so is each of its triangles."""
    return x + 6 * np.eye(*x.shape[-2:], dtype=x.dtype)


def mixed(x):
    """Well conditioned, with its rows out of order."""
    return shifted(x)[..., np.roll(np.arange(x.shape[-2]), 1), :]


def spd(x):
    return shifted(x + t(x)) + 6 * np.eye(x.shape[-1], dtype=x.dtype)


def signless(vectors):
    """Each column times its first entry."""
    return vectors * vectors[..., :1, :]


def eigh(x, **options):
    w, v = la.eigh(x + t(x), **options)
    return w, signless(v)


def svd(x, full_matrices):
    u, s, vh = la.svd(x, full_matrices)
    k = s.shape[-1]
    further = u[..., k:] if u.shape[-1] > k else t(vh)[..., k:]
    return signless(u[..., :k]), s, signless(t(vh)[..., :k]), further @ t(further)


def low_rank(left, right):
    return shifted(left) @ shifted(right)


def case(function, *shapes, shared=()):
    return Case(function, list(shapes), shared)


SQUARE, TALL, WIDE = (3, 3), (4, 2), (2, 4)

CASES = {
    "matmul": case(tw.matmul, (2, 3), (3, 4)),
    "matmul-update": case(
        lambda a, b, c: tw.matmul(a, b, alpha=-2.0, c=c, beta=0.5), (2, 3), (3, 4), (1, 4)
    ),
    "matmul-shared": case(tw.matmul, (2, 3), (3, 4), shared=(1,)),
    "matmul-vector": case(tw.matmul, (2, 3), (3,), shared=(1,)),
    "linear": case(tw.linear, (2, 3), (4, 3), shared=(1,)),
    "linear-bias": case(tw.linear, (2, 3), (4, 3), (4,), shared=(1, 2)),
    "linear-epilogue": case(
        lambda x, w, b, r: tw.linear(x, w, b, activation="gelu", residual=r),
        *[(2, 3), (4, 3), (4,), (2, 4)],
        shared=(1, 2),
    ),
    "linear_bias_gelu": case(tw.linear_bias_gelu, (3,), (4, 3), (4,), shared=(1, 2)),
    "gated_linear": case(
        lambda *operands: tw.gated_linear(*operands, activation="relu"),
        *[(2, 3), (4, 3), (4, 3)],
        shared=(1, 2),
    ),
    "geglu": case(tw.geglu, (3,), (4, 3), (4, 3), shared=(1, 2)),
    "swiglu": case(tw.swiglu, (2, 3), (4, 3), (4, 3), shared=(1, 2)),
    "qr": case(la.qr, TALL),
    "qr-wide": case(la.qr, WIDE),
    "qr-r": case(lambda a: la.qr(a, "r").R, TALL),
    "qr-complete": case(lambda a: la.qr(a, "complete"), TALL),
    "geqrf": case(la.geqrf, WIDE),
    "householder_product": case(la.householder_product, TALL, (2,)),
    "ormqr": case(la.ormqr, TALL, (2,), (4, 3)),
    "ormqr-right": case(lambda *x: la.ormqr(*x, left=False), TALL, (1,), (3, 4)),
    "solve_triangular": case(
        lambda r, b: la.solve_triangular(shifted(r), b, upper=True), SQUARE, (3, 2)
    ),
    "solve_triangular-right": case(
        lambda r, b: la.solve_triangular(r, b, upper=False, left=False, unitriangular=True),
        *[SQUARE, (3,)],
        shared=(1,),
    ),
    "lstsq": case(lambda a, b: la.lstsq(shifted(a), b), TALL, (4,)),
    "lstsq-deficient": case(
        lambda x, y, b: la.lstsq(low_rank(x, y), b, rcond=1e-4), (3, 2), (2, 4), (3, 2)
    ),
    "cholesky": case(lambda x: la.cholesky(spd(x)), SQUARE),
    "cholesky_ex": case(lambda x: la.cholesky_ex(spd(x), upper=True), SQUARE),
    "cholesky_solve": case(lambda b, x: la.cholesky_solve(b, shifted(x)), (3, 2), SQUARE),
    "cholesky_inverse": case(lambda x: la.cholesky_inverse(shifted(x), upper=True), SQUARE),
    "lu_factor": case(la.lu_factor, TALL),
    "lu_factor_ex": case(la.lu_factor_ex, WIDE),
    "lu_solve": case(lambda a, b: la.lu_solve(*la.lu_factor(mixed(a)), b), SQUARE, (3, 2)),
    "lu_solve-adjoint": case(
        lambda a, b: la.lu_solve(*la.lu_factor(mixed(a)), b, left=False, adjoint=True),
        SQUARE,
        (2, 3),
    ),
    "solve": case(lambda a, b: la.solve(mixed(a), b), SQUARE, (3,)),
    "solve_ex": case(lambda a, b: la.solve_ex(mixed(a), b, left=False), SQUARE, (2, 3)),
    "inv": case(lambda a: la.inv(mixed(a)), SQUARE),
    "inv_ex": case(lambda a: la.inv_ex(mixed(a)), (2, 2)),
    "det": case(la.det, SQUARE),
    "slogdet": case(lambda a: la.slogdet(mixed(a)), SQUARE),
    "eigh": case(lambda x: eigh(x, UPLO="U"), SQUARE),
    "eigvalsh": case(lambda x: la.eigvalsh(x + t(x)), SQUARE),
    "svd": case(lambda a: svd(a, False), TALL),
    "svd-full": case(lambda a: svd(a, True), WIDE),
    "svdvals": case(la.svdvals, WIDE),
    "polar": case(la.polar, TALL),
    "polar-wide": case(la.polar, WIDE),
    "spd_power": case(lambda x: la.spd_power(x + t(x), -0.25, shift=0.5), SQUARE),
    "pinv": case(lambda x, y: la.pinv(low_rank(x, y), rtol=1e-4), (3, 2), (2, 4)),
    "pinv-hermitian": case(lambda x: la.pinv(spd(x), hermitian=True), SQUARE),
    "matrix_rank": case(lambda a: (la.matrix_rank(a), a), TALL),
}


def assert_close(got, expected, tolerance):
    got, expected = jax.tree.leaves(got), jax.tree.leaves(expected)
    assert [x.shape for x in got] == [np.shape(x) for x in expected]
    for ours, theirs in zip(got, expected, strict=True):
        scale = np.nanmax(np.abs(np.float64(theirs)), initial=1e-30)
        np.testing.assert_allclose(np.float64(ours), theirs, rtol=0, atol=tolerance * scale)


def floats(results):
    return [x for x in jax.tree.leaves(results) if x.dtype.kind == "f"]


def uses_our_kernels(function, *operands):
    return "custom_call @tilewright" in jax.jit(function).lower(*operands).as_text()
