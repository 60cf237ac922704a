"""JAX's own linear algebra on our kernels, against the same on its own."""

import numpy as np
import pytest

from jax_support import assert_close, jax, jnp, shifted, signless, spd, t, twj, uses_our_kernels
from tilewright.jax import _enable

linalg, scipy, lax = jnp.linalg, jax.scipy.linalg, jax.lax.linalg


def eigh(a, b):
    w, v = linalg.eigh(a + t(a))
    return w, signless(v)


def svd(a, b):
    u, s, vh = linalg.svd(b, full_matrices=False)
    return signless(u), s, signless(t(vh))


def triangular_solves(a, b):
    return [
        lax.triangular_solve(shifted(a), b, left_side=True, lower=True),
        lax.triangular_solve(shifted(a), t(b), transpose_a=True),
        lax.triangular_solve(a, b, left_side=True, transpose_a=True, unit_diagonal=True),
    ]


def reflectors(a, b):
    h, tau = linalg.qr(b, "raw")
    return h, tau, lax.householder_product(t(h), tau), lax.ormqr(t(h), tau, a, left=False)


def one_triangle(a, b):
    w = [lax.eigh(a, lower=lower, symmetrize_input=False)[1] for lower in (True, False)]
    return w, lax.cholesky(shifted(a), symmetrize_input=False)


# Functions of a [3, 5, 5] and b [3, 5, 2].
DIFFERENTIABLE = {
    "cholesky": lambda a, b: scipy.cho_solve(scipy.cho_factor(spd(a)), b),
    "eigh": eigh,
    "svd": svd,
    "qr": lambda a, b: (linalg.qr(b), linalg.qr(t(b))),
    "triangular_solve": triangular_solves,
    "lu": lambda a, b: (linalg.solve(a, b), linalg.inv(a), linalg.slogdet(a), lax.lu(b)),
    "pinv": lambda a, b: (linalg.pinv(b), linalg.lstsq(b[0], a[0])[0], linalg.norm(a[0], 2)),
}
OTHERS = {
    "reflectors": reflectors,
    "one triangle": one_triangle,
    "complete": lambda a, b: (linalg.qr(b, "complete"), linalg.svd(b).Vh ** 2),
    "singular": lambda a, b: (scipy.lu_factor(a.at[1, :, -1].set(0)), linalg.det(a.at[1].set(0))),
    "failure": lambda a, b: linalg.cholesky(spd(a).at[1, 3, 3].set(-1)),
}


@pytest.fixture
def everywhere(monkeypatch):
    """Small matrices are taken on a GPU too."""
    monkeypatch.setattr(_enable, "is_faster", lambda *_: True)


@pytest.mark.parametrize("name", DIFFERENTIABLE | OTHERS)
def test_results_and_gradients_are_those_of_jax(name, jax_device, everywhere, rng):
    operands = rng.standard_normal((3, 5, 5)), rng.standard_normal((3, 5, 2))

    def loss(operands):
        results = DIFFERENTIABLE[name](*operands)
        return sum(jnp.sin(x).sum() for x in jax.tree.leaves(results)), results

    function = jax.jit(OTHERS.get(name) or (lambda *x: jax.grad(loss, has_aux=True)(x)))
    expected = function(*operands)
    with twj.enabled(cpu=jax_device == "cpu"):
        text = function.lower(*operands).as_text()
        assert_close(function(*operands), expected, 1e-10)
    assert "@tilewright" in text
    assert not any(theirs in text for theirs in ("lapack_", "solver_", "hlo.triangular_solve"))


def test_lu_carries_on_past_a_pivot_of_zero(jax_device, everywhere, rng):
    """Any row can be that pivot, and cuBLAS and LAPACK choose differently."""
    a = rng.standard_normal((3, 5, 5))
    a[1, :, 2] = 0
    with twj.enabled(cpu=jax_device == "cpu"):
        lu, _, order = map(np.asarray, jax.jit(lax.lu)(a))
    product = (np.tril(lu, -1) + np.eye(5)) @ np.triu(lu)
    assert_close(product, np.take_along_axis(a, order[..., None], 1), 1e-14)


def test_enable_and_disable_reach_a_function_that_has_run():
    a, function = jax.device_put(np.eye(3), jax.devices("cpu")[0]), jax.jit(linalg.cholesky)
    seen = []
    for change in (twj.disable, lambda: twj.enable(cpu=True), twj.enable, twj.enable, twj.disable):
        change()
        assert_close(function(a), a, 0)
        seen.append(uses_our_kernels(function, a))
    assert seen == [False, True, False, False, False]


@pytest.mark.gpu
@pytest.mark.parametrize(("shape", "is_taken"), [((16, 8, 8), False), ((4096, 8, 8), True)])
@pytest.mark.parametrize("device", ["cuda"])
def test_a_gpu_call_is_taken_only_where_we_are_faster(shape, is_taken, jax_device):
    with twj.enabled():
        assert uses_our_kernels(linalg.svd, np.ones(shape, np.float32)) == is_taken


def test_what_we_lack_stays_with_jax_and_the_log_says_why(monkeypatch, capfd):
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    a = jax.device_put(spd(np.ones((2, 2), np.float32)), jax.devices("cpu")[0])
    verdicts = {
        linalg.cholesky: "jax cholesky (float32[2,2], cpu) taken",
        lambda a: linalg.cholesky(a + 0j): "(complex64[2,2], cpu) declined: not float32 or",
        lambda a: lax.svd(a, algorithm=lax.SvdAlgorithm.QR): "declined: algorithm is",
        lambda a: linalg.svd(a[:0]): "declined: empty",
    }
    with twj.enabled(cpu=True):
        for function, verdict in verdicts.items():
            assert uses_our_kernels(function, a) == verdict.endswith("taken")
            assert verdict in capfd.readouterr().err
        assert (
            "tilewright"
            not in jax.export.export(jax.jit(linalg.qr))(a).mlir_module().split("#loc")[1]
        )
        with pytest.raises(ValueError, match="must have shape"):
            linalg.eigh(a[:1], symmetrize_input=False)
