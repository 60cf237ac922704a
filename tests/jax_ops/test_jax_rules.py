"""Each op under JAX's transformations, against the same op on NumPy arrays and its differences."""

import numpy as np
import pytest

import tilewright as tw
from jax_support import CASES, assert_close, floats, jax, jnp, la, spd, t

pytestmark = pytest.mark.usefixtures("jax_device")


def difference(function, operands, directions, step):
    """The derivative along the directions, to fourth order."""

    def at(distance):
        return function(*(x + distance * dx for x, dx in zip(operands, directions, strict=True)))

    return jax.tree.map(
        lambda a, b, c, d: (8 * (a - b) - (c - d)) / (12 * step),
        *(at(k * step) for k in (1, -1, 2, -2)),
    )


def test_every_op_has_a_case():
    names = {name.partition("-")[0] for name in CASES}
    assert {name for name in la.__all__ if name.islower()} <= names


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_orders_of_derivatives(name, rng):
    """All under one jit and one vmap, as compiling is what takes time."""
    case = CASES[name]
    operands, directions = case.operands(rng, (2,)), case.operands(rng, (2,))
    weights = [rng.standard_normal(x.shape) for x in floats(case.function(*operands))]

    def loss(function, *x):
        return sum((y * w).sum() for y, w in zip(floats(function(*x)), weights, strict=True))

    mapped = jax.vmap(
        case.function, [None if i in case.shared else 0 for i in range(len(operands))]
    )

    @jax.jit
    def run(*x):
        gradient = jax.grad(lambda x: loss(mapped, *x))
        return mapped(*x), *jax.jvp(gradient, (list(x),), (directions,))

    values, gradient, curvature = run(*operands)
    assert_close(values, case.function(*operands), 1e-12)
    for i, direction in enumerate(directions):
        alone = [dx * (j == i) for j, dx in enumerate(directions)]
        slope = difference(lambda *x: loss(case.function, *x), operands, alone, 1e-4)
        assert_close(np.sum(gradient[i] * direction), slope, 1e-7)
    assert_close(curvature, difference(lambda *x: run(*x)[1], operands, directions, 1e-4), 1e-6)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.shapes[1:]])
def test_vmap_over_one_operand_at_a_time(name, rng):
    case = CASES[name]
    fixed, others = case.operands(rng), case.operands(rng)
    mapped = range(len(fixed))

    def with_operand(i, x):
        return case.function(*fixed[:i], x, *fixed[i + 1 :])

    @jax.jit
    def run(stacks):
        return [jax.vmap(with_operand, (None, -1), -1)(i, stacks[i]) for i in mapped]

    def looped(i):
        pair = with_operand(i, fixed[i]), with_operand(i, others[i])
        return jax.tree.map(lambda *x: np.stack(x, -1), *pair)

    stacks = [np.stack(pair, -1) for pair in zip(fixed, others, strict=True)]
    assert_close(run(stacks), [looped(i) for i in mapped], 1e-12)


@pytest.mark.parametrize(
    "name", [name for name in CASES if name.startswith(("solve", "lu_solve", "lstsq", "ormqr"))]
)
def test_a_solver_can_be_transposed_in_its_right_hand_sides(name, rng):
    *others, b = CASES[name].operands(rng, (2,))

    def solve(b):
        return floats(CASES[name].function(*others, b))[0]

    x = solve(b)
    y = rng.standard_normal(x.shape)
    (transposed,) = jax.jit(jax.linear_transpose(solve, b))(y)
    assert_close(np.sum(transposed * b), np.sum(y * x), 1e-12)


def test_a_pivot_out_of_range_gives_nan_for_its_matrix_alone(rng):
    a, b = rng.standard_normal((2, 4, 3, 3))
    lu, pivots = la.lu_factor(a)
    pivots[1, 2], pivots[2, 0] = 4, 0
    expected = np.linalg.solve(a, b)
    expected[1:3] = np.nan
    for function in (la.lu_solve, jax.jit(la.lu_solve), jax.vmap(la.lu_solve)):
        assert_close(function(*map(jnp.asarray, (lu, pivots, b))), expected, 1e-12)


def test_gradients_of_an_ensemble_of_layers(rng):
    x, weights, biases = (rng.standard_normal(shape) for shape in [(5, 3), (2, 3, 3), (2, 3)])

    def ours(w, b):
        return tw.swiglu(tw.linear(x, w, b, activation="gelu_tanh", residual=x), w, w.T).sum()

    def theirs(w, b):
        hidden = jax.nn.gelu(x @ w.T + b) + x
        return (jax.nn.silu(hidden @ w.T) * (hidden @ w)).sum()

    got, expected = (
        jax.jit(jax.vmap(jax.grad(f, (0, 1))))(weights, biases) for f in (ours, theirs)
    )
    assert_close(got, expected, 1e-12)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((5, 1, 2, 3), (4, 3, 2)),
        ((2, 0), (0, 4)),
        ((2, 5, 3), (3,)),
    ],
)
def test_matmul_broadcasts_as_numpy_does(left, right, rng):
    a, b = rng.standard_normal(left), rng.standard_normal(right)
    c = rng.standard_normal((a @ b).shape[-1:])

    def run(product):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(product(*x)).sum()))((a, b, c))

    got = run(lambda a, b, c: tw.matmul(a, b, c=c, beta=2))
    assert_close(got, run(lambda a, b, c: a @ b + 2 * c), 1e-12)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_16_bit_layer_has_gradients_of_its_dtype(dtype, rng):
    operands = [jnp.asarray(rng.standard_normal(s) / 4, dtype) for s in [(9, 32), (16, 32), (16,)]]

    def ours(x, w, b):
        return tw.matmul(tw.linear(x, w, b, activation="silu"), w, out_dtype="float32").sum()

    def theirs(x, w, b):
        return (jax.nn.silu(x @ w.T + b) @ w).sum()

    got = jax.jit(jax.grad(ours, (0, 1, 2)))(*operands)
    assert [x.dtype for x in got] == [dtype] * 3
    expected = jax.jit(jax.grad(theirs, (0, 1, 2)))(*(np.float64(x) for x in operands))
    assert_close(got, expected, 4 * float(jnp.finfo(dtype).eps))


def test_functions_of_a_matrix_have_derivatives_where_its_values_repeat(rng):
    eye, da = np.eye(4), rng.standard_normal((4, 4))
    symmetric = da + t(da)

    @jax.jit
    def run(a):
        root = jax.jvp(lambda a: la.spd_power(a, -0.5), (4 * a,), (symmetric,))[1]
        turn = jax.jvp(lambda a: la.polar(a).U, (a,), (da,))[1]
        curvature = jax.hessian(lambda a: (la.polar(a).U * da).sum())(a)
        return root, turn, jax.grad(lambda a: la.eigh(a).eigenvalues.sum())(a), curvature

    *got, curvature = run(eye)
    assert_close(got, [-symmetric / 16, (da - t(da)) / 2, eye], 1e-14)
    assert np.isfinite(curvature).all()


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    a = np.float64([[[1, 2, 3], [2, 4, 6], [1, 0, 1]], [[0, 2, 3], [0, 1, 1], [0, 5, 2]]])
    cofactors = np.cross(np.roll(a, -1, 1), np.roll(a, -2, 1))
    assert_close(jax.jit(jax.vmap(jax.grad(la.det)))(a), cofactors, 1e-14)
    for d in np.float32([(1e10, 1, 0), (0, 1e-10, 1e-10), (1, 0, 1e-9)]):
        cofactors = np.diag(np.roll(d, 1) * np.roll(d, 2))
        assert abs(jax.grad(la.det)(np.diag(d)) - cofactors).max() <= 1e-6 * cofactors.max()


def test_spd_power_has_a_derivative_between_close_eigenvalues():
    a, da = np.diag(np.float32([1, 1 + 2**-22, 1e-12, -1])), np.ones((4, 4), np.float32)
    got = jax.jvp(lambda a: la.spd_power(a, 0.5), (a,), (da,))[1]
    w = np.float64(a.diagonal())
    roots = np.sqrt(w[:3])
    np.testing.assert_allclose(got[:3, :3], 1 / (roots + roots[:, None]), rtol=1e-5)
    np.testing.assert_allclose(got[3], [*roots / (w[:3] + 1), 0], rtol=1e-5)


@pytest.mark.parametrize("name", ["svd", "polar", "qr", "eigh"])
def test_derivatives_at_a_scale_whose_square_overflows(name, rng):
    case = CASES[name]
    (a,), (da,) = case.operands(rng, dtype="float32"), case.operands(rng, dtype="float32")
    run = jax.jit(lambda a, da: jax.jvp(case.function, (a,), (da,)))
    (small, dsmall), (large, dlarge) = run(a, da), run(a * 2**66, da * 2**66)
    for x, y, dx, dy in zip(*map(floats, (small, large, dsmall, dlarge)), strict=True):
        scale = 2**66 if np.abs(y).max(initial=0) > 1e9 else 1
        assert_close([y / np.float32(scale), dy / np.float32(scale)], [x, dx], 1e-4)


def test_the_gradient_of_a_symmetric_matrix_is_that_of_jax(rng):
    a, weights = spd(rng.standard_normal((4, 4))), rng.standard_normal((4, 4))

    def gradient(linalg):
        return jax.jit(
            jax.grad(lambda a: (linalg.cholesky(a) * weights + linalg.eigvalsh(a)).sum())
        )

    assert_close(gradient(la)(a), gradient(jnp.linalg)(a), 1e-12)


def test_complete_qr_of_a_tall_matrix_has_the_derivative_of_its_reflectors(rng):
    a, da = rng.standard_normal((2, 300, 5))
    got = jax.jit(lambda a: jax.jvp(lambda a: la.qr(a, "complete"), (a,), (da,))[1])(a)
    expected = difference(lambda a: tuple(np.linalg.qr(a, "complete")), [a], [da], 1e-4)
    assert_close(got, expected, 1e-7)


@pytest.mark.parametrize("decades", [1.5, -3])
def test_the_gradient_of_a_determinant_whose_partial_products_leave_the_range(decades):
    w = np.logspace(-decades, decades, 128, dtype=np.float32)
    np.testing.assert_allclose(jax.grad(la.det)(np.diag(w)), np.diag(1 / w), rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_the_gradient_of_pinv_at_a_scale_whose_cube_leaves_the_range(scale, rng):
    a = rng.standard_normal((3, 2))
    exact = jax.grad(lambda a: jnp.linalg.pinv(a).sum())(a)
    found = jax.grad(lambda a: la.pinv(a).sum())(np.float32(a * scale))
    assert_close(np.float64(found) * scale**2, exact, 1e-4)


def test_a_negative_power_has_a_gradient_across_a_wide_spectrum():
    found = jax.grad(lambda a: la.spd_power(a, -4).sum())(np.diag(np.float32([1e-2, 1e9])))
    np.testing.assert_allclose(found, [[-4e10, -0.1], [-0.1, 0]], rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("function", [la.det, lambda a: la.solve(a, a[:, :1] ** 2).sum()])
def test_gradients_under_strict_promotion(function, rng):
    a = spd(rng.standard_normal((3, 3)))
    with jax.numpy_dtype_promotion("strict"):
        found = jax.jit(jax.grad(function))(a)
    assert_close(found, jax.grad(function)(a), 1e-12)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_each_item_of_a_list_has_the_gradient_that_it_would_have_alone(transform, rng):
    def loss(items):
        first, repeating = la.eigh(items)
        return first.eigenvectors[0, 0] ** 2 + repeating.eigenvalues.sum()

    a = spd(rng.standard_normal((3, 3)))
    found = jax.grad(transform(loss))([a, np.eye(3)])
    assert_close(found, [jax.grad(lambda a: la.eigh(a)[1][0, 0] ** 2)(a), np.eye(3)], 1e-12)


def test_a_constant_item_of_a_list_has_no_tangent_and_a_bad_one_its_own_index(rng):
    a = spd(rng.standard_normal((3, 3)))
    _, (_, constant) = jax.jvp(lambda a: la.eigh([a, jnp.eye(3)]), (a,), (a,))
    assert not constant.eigenvectors.any()
    with pytest.raises(ValueError, match=r"a\[1\] has shape"):
        jax.grad(lambda items: la.cholesky(items)[0].sum())([a, a[:2]])
