"""Sharded operands over CPU devices, in each of JAX's three modes."""

import re

import numpy as np
import pytest

import tilewright as tw
from jax_support import CASES, assert_close, floats, jax, jnp, la, spd, twj

P, AxisType = jax.sharding.PartitionSpec, jax.sharding.AxisType

pytestmark = pytest.mark.skipif(len(jax.devices("cpu")) < 4, reason="needs JAX_NUM_CPU_DEVICES=4")


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["Auto", "Explicit"])
def mode(request):
    return getattr(AxisType, request.param)


def mesh_of(mode, *sizes):
    devices = np.array(jax.devices("cpu")[: np.prod(sizes)]).reshape(sizes)
    return jax.sharding.Mesh(devices, ("x", "y")[: len(sizes)], axis_types=(mode,) * len(sizes))


def put(values, mesh, *spec):
    return jax.device_put(values, jax.NamedSharding(mesh, P(*spec)))


def run(function, *operands):
    """Its results, and the kinds of communication that it needed."""
    compiled = jax.jit(function).lower(*operands).compile()
    text = compiled.as_text()
    assert 'custom_call_target="tilewright"' in text
    kinds = re.findall(r" (all-gather|all-reduce|all-to-all|collective-permute)[\w-]*\(", text)
    return compiled(*operands), set(kinds)


def shard_shape(x):
    return x.addressable_shards[0].data.shape


def assert_stays_sharded(results, batch):
    assert {shard_shape(x)[0] for x in jax.tree.leaves(results)} == {batch}


def test_a_sharded_batch_stays_sharded_through_every_op(mode, rng):
    mesh = mesh_of(mode, 2)
    cases = list({name.partition("-")[0]: case for name, case in CASES.items()}.values())
    values = [case.operands(rng, (4,)) for case in cases]
    operands = [
        [put(x, mesh, *([] if i in case.shared else ["x"])) for i, x in enumerate(own)]
        for case, own in zip(cases, values, strict=True)
    ]

    def every(operands):
        return [case.function(*own) for case, own in zip(cases, operands, strict=True)]

    results, communication = run(every, operands)
    assert not communication
    assert_stays_sharded([x for x in jax.tree.leaves(results) if x.size], 2)
    assert_close(results, every(values), 1e-12)


SOME = ["linear-epilogue", "qr-r", "cholesky", "svd", "solve_triangular-right"]


@pytest.mark.parametrize("name", SOME)
def test_gradients_stay_sharded_under_vmap(name, mode, rng):
    """That of an operand which all share is summed."""
    case, mesh = CASES[name], mesh_of(mode, 2)
    values = case.operands(rng, (4,))
    axes = [None if i in case.shared else 0 for i in range(len(values))]
    operands = [put(x, mesh, *["x"] * (axis == 0)) for x, axis in zip(values, axes, strict=True)]

    def loss(operands):
        return sum((y**3).sum() for y in floats(jax.vmap(case.function, axes)(*operands)))

    gradients, communication = run(jax.grad(loss), operands)
    assert communication == ({"all-reduce"} if case.shared else set())
    assert_stays_sharded([x for x, axis in zip(gradients, axes, strict=True) if axis == 0], 2)
    assert_close(gradients, jax.jit(jax.grad(loss))(values), 1e-12)


def test_a_call_outside_jit_keeps_the_shards(mode, rng):
    a = spd(rng.standard_normal((4, 3, 3)))
    factor = la.cholesky(put(a, mesh_of(mode, 2), "x"))
    assert_stays_sharded(factor, 2)
    assert_close(factor, np.linalg.cholesky(a), 1e-13)
    a[3, 0, 0] = 0
    with pytest.raises(la.LinAlgError, match=r"a\[3\] is not positive definite"):
        la.cholesky(put(a, mesh_of(mode, 2), "x"))


def test_a_matrix_that_is_split_is_gathered_but_its_batch_is_not(mode, rng):
    a = rng.standard_normal((2, 4, 4))
    s, _ = run(la.svdvals, put(a, mesh_of(mode, 2, 2), "x", "y"))
    assert shard_shape(s) == (1, 4)
    assert_close(s, np.linalg.svdvals(a), 1e-13)


@pytest.mark.parametrize("spec", [("x", None), (None, "x")])
def test_a_matrix_that_is_split_has_a_gradient(spec, rng):
    a = spd(rng.standard_normal((4, 4)))

    def loss(a):
        results = la.cholesky(a), la.eigvalsh(a), la.pinv(a), la.polar(a), la.lu_factor(a)
        return sum(jnp.sin(x).sum() for x in floats((*results, la.lstsq(a, np.eye(4)))))

    mesh = mesh_of(AxisType.Explicit, 2)
    with jax.set_mesh(mesh):
        found = jax.jit(jax.grad(loss))(put(a, mesh, *spec))
    assert_close(found, jax.jit(jax.grad(loss))(a), 1e-12)


def test_layers_split_by_columns_and_then_by_rows_need_one_sum(mode, rng):
    mesh = mesh_of(mode, 2, 2)
    values = x, w_up, w_down, bias = [
        rng.standard_normal(s) for s in [(6, 4), (8, 4), (4, 8), (4,)]
    ]
    specs = [("x",), ("y",), (None, "y"), ()]

    def block(x, w_up, w_down, bias):
        return tw.linear(tw.linear(x, w_up, activation="relu"), w_down, bias, residual=x)

    out, communication = run(block, *(put(v, mesh, *s) for v, s in zip(values, specs, strict=True)))
    assert (communication, shard_shape(out)) == ({"all-reduce"}, (3, 4))
    assert_close(out, np.maximum(x @ w_up.T, 0) @ w_down.T + bias + x, 1e-13)


def test_shard_map(rng):
    mesh = mesh_of(AxisType.Auto, 2)
    a, weight = rng.standard_normal((4, 5, 3)), rng.standard_normal((3, 3))

    def local(a, weight):
        return la.polar(tw.matmul(a, weight)).H

    def gradients(function):
        return jax.grad(lambda *x: (function(*x) ** 3).sum(), (0, 1))

    mapped = jax.shard_map(local, mesh=mesh, in_specs=(P("x"), P()), out_specs=P("x"))
    got, communication = run(gradients(mapped), put(a, mesh, "x"), put(weight, mesh))
    assert communication == {"all-reduce"}
    assert_close(got, jax.jit(gradients(local))(a, weight), 1e-12)


def test_the_functions_of_jax_stay_sharded_when_they_are_taken(mode, rng):
    a = spd(rng.standard_normal((4, 3, 3)))

    def function(a):
        linalg = jnp.linalg
        return linalg.cholesky(a), linalg.qr(a), linalg.eigvalsh(a), linalg.svdvals(a)

    with twj.enabled(cpu=True):
        results, communication = run(function, put(a, mesh_of(mode, 2), "x"))
    assert not communication
    assert_stays_sharded(results, 2)
    assert_close(results, jax.jit(function)(a), 1e-12)
