"""What a call with JAX arrays does: its errors, failures, lists, donation, and a whole filter."""

import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from jax_support import assert_close, jax, jnp, la, spd, t, uses_our_kernels
from op_examples import ODD_VALUES, example_call
from tilewright._table import OPS
from tilewright.jax._routing import _ROUTES


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    return done.stderr


def test_without_the_import_a_tracer_gets_an_error_that_names_it():
    code = "import jax, tilewright as tw; jax.jit(tw.linalg.qr)(jax.numpy.eye(2))"
    assert "TypeError: qr: a cannot be viewed, as it is a JAX tracer" in (report := python(code))
    assert "`import tilewright.jax`" in report


def test_the_package_needs_no_jax():
    code = "import sys; sys.modules['jax'] = None; import tilewright as tw; "
    code += "tw.linalg.qr(tw.ones((2, 2), device='cpu')); import tilewright.jax"
    assert "pip install 'tilewright[jax]'" in python(code)


def outcome(call):
    try:
        return [(x.shape, x.dtype) for x in jax.tree.leaves(call())]
    except (TypeError, ValueError, RuntimeError) as error:
        return type(error), str(error)


@pytest.mark.parametrize("name", _ROUTES)
def test_a_traced_call_accepts_and_refuses_what_any_other_does(name):
    """Nothing is run, so each error comes while tracing, where Python can say which line it was."""
    valid = example_call(name)
    spoilt = [valid]
    for key, value in valid.items():
        if isinstance(value, np.ndarray):
            shapes = [(), (7,), (5, 7), (3, *value.shape)]
            arrays = [np.ones_like(value, "int8"), value.astype("float16")]
            arrays += [np.ones(shape, value.dtype) for shape in shapes]
            spoilt += [valid | {key: array} for array in arrays]
        elif key in ("precision", "mode", "UPLO", "activation", "p", "shift", "rtol", "upper"):
            spoilt += [valid | {key: odd} for odd in ODD_VALUES]

    for arguments in spoilt:
        arrays = {key: x for key, x in arguments.items() if isinstance(x, np.ndarray)}

        def call(arrays, arguments=arguments):
            return OPS[name].function(**arguments | arrays)

        expected = outcome(lambda: call(arrays))  # noqa: B023
        if expected[0] is not la.LinAlgError:
            with jax.enable_x64(True):
                assert outcome(lambda: jax.eval_shape(call, arrays)) == expected  # noqa: B023


def test_what_cannot_be_traced_is_refused():
    x = jnp.ones((2, 16))
    weight = tw.quantize(np.ones((4, 16), np.float32))
    with pytest.raises(TypeError, match="linear: weight is a QuantizedTensor; beside a JAX tracer"):
        jax.jit(lambda x: tw.linear(x, weight))(x)
    with pytest.raises(ValueError, match="matmul: out cannot be given under JAX"):
        jax.jit(lambda x: tw.matmul(x, x.T, out=x[:, :2]))(x)
    with pytest.raises(TypeError, match="spd_power: p is .*; expected a real number"):
        jax.jit(la.spd_power)(x[:, :2], 0.5)


def test_64_bit_results_follow_the_setting_of_jax():
    a = jnp.eye(3)
    rank, product = jax.jit(lambda a: (la.matrix_rank(a), tw.matmul(a, a, out_dtype="float64")))(a)
    assert (rank.dtype, product.dtype, rank) == ("int32", "float32", 3)
    assert_close(product, np.eye(3), 0)


def test_a_failed_matrix_raises_if_it_can_and_is_otherwise_nan(jax_device, rng):
    a = spd(rng.standard_normal((3, 4, 4)))
    expected = np.linalg.cholesky(a)
    a[1, 2, 2], expected[1] = -1, np.nan
    with pytest.raises(la.LinAlgError, match=r"cholesky: a\[1\] is not positive definite"):
        la.cholesky(jnp.asarray(a))
    assert_close(jax.jit(la.cholesky)(a), expected, 1e-13)
    assert jax.jit(la.cholesky_ex)(a).info.tolist() == [0, 3, 0]
    gradient = jax.jit(jax.grad(lambda a: la.cholesky(a).sum()))(a)
    assert np.isnan(gradient).all((1, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize("name", ["lu_factor", "solve", "inv"])
def test_so_does_a_singular_one(name, jax_device):
    a = jnp.asarray([np.eye(2), np.ones((2, 2))])
    function, others = getattr(la, name), [jnp.ones(2)] * (name == "solve")
    with pytest.raises(la.LinAlgError, match=rf"{name}: a\[1\] is"):
        function(a, *others)
    first = jax.tree.leaves(jax.jit(function)(a, *others))[0]
    assert np.isfinite(first[0]).all()
    assert np.isnan(first[1]).all()


def test_a_list_of_matrices(jax_device, rng):
    matrices = [spd(rng.standard_normal((n, n))) for n in (3, 2, 3)]
    expected = [np.linalg.cholesky(a) for a in matrices]
    assert_close(jax.jit(la.cholesky)(matrices), expected, 1e-13)
    assert_close(la.cholesky([jnp.asarray(a) for a in matrices]), expected, 1e-13)
    gradients = jax.jit(jax.grad(lambda x: sum(map(jnp.trace, la.spd_power(x, 2)))))(matrices)
    assert_close(gradients, [2 * a for a in matrices], 1e-13)
    with pytest.raises(ValueError, match=r"eigh: a\[1\] has shape \(2, 3\)"):
        jax.jit(la.eigh)([jnp.eye(2), jnp.ones((2, 3))])


@pytest.mark.filterwarnings("error")
def test_operands_and_results_can_be_donated(jax_device, rng):
    values = spd(rng.standard_normal((8, 4, 4)))
    a = jnp.array(values)
    factor = la.cholesky(a)
    step = jax.jit(lambda x: tw.matmul(x, la.qr(x).Q), donate_argnums=0)
    for donated, held in [(a, values), (factor, np.linalg.cholesky(values))]:
        address = donated.unsafe_buffer_pointer()
        result = step(donated)
        assert donated.is_deleted()
        assert result.unsafe_buffer_pointer() == address
        assert_close(result, held @ np.linalg.qr(held).Q, 1e-13)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_scratch_comes_from_xla(jax_device, rng):
    a = jnp.asarray(rng.standard_normal((4, 300, 300)), "float32")
    tw.reset_peak_memory()
    before = tw.memory_stats().peak
    s = jax.jit(la.svd)(a).S
    assert_close(s, np.linalg.svdvals(np.float64(a)), 1e-5)
    assert tw.memory_stats().peak == before


def test_a_tier_that_the_thread_has_chosen_is_followed(jax_device):
    a, tier = jnp.ones((256, 256), "bfloat16"), "simt" if jax_device == "cuda" else "cpu"
    tw.add(np.float32([1]), 1)
    with tw.use_tier(tier):
        assert tw.matmul(a, a)[0, 0] == 256
    assert (tw.last_kernel().tier, tw.last_kernel().type == tw.KernelType.POINTWISE) == (
        tier,
        False,
    )


def test_an_iterative_solver_can_transpose_a_layer(jax_device, rng):
    a, b = spd(rng.standard_normal((4, 4))), rng.standard_normal(4)

    def loss(b):
        return jax.scipy.sparse.linalg.bicgstab(lambda x: tw.linear(x, a), b, tol=1e-13)[0].sum()

    assert_close(jax.jit(jax.grad(loss))(b), np.linalg.solve(a, np.ones(4)), 1e-10)


def square_root_filter(transition, noise, observer, observations):
    """The log-likelihood, less a constant. A covariance is R^T R, and is never formed."""
    states, outputs = transition.shape[0], observer.shape[0]
    eye, zeros = jnp.eye(outputs, dtype=noise.dtype), jnp.zeros((outputs, states), noise.dtype)

    def step(carry, y):
        mean, root = carry
        mean = tw.matmul(transition, mean)
        root = la.qr(jnp.vstack([tw.matmul(root, transition.T), jnp.diag(noise)]), "r").R
        r = la.qr(jnp.block([[eye, zeros], [tw.matmul(root, observer.T), root]]), "r").R
        head, error = r[:outputs, :outputs], y - tw.matmul(observer, mean)
        white = la.solve_triangular(head, error, upper=True, left=False)
        mean += tw.matmul(white, r[:outputs, outputs:])
        return (mean, r[outputs:, outputs:]), white @ white / 2 + jnp.log(
            abs(head.diagonal())
        ).sum()

    start = jnp.zeros_like(noise), jnp.eye(states, dtype=noise.dtype)
    return -jax.lax.scan(step, start, observations)[1].sum()


def covariance_filter(transition, noise, observer, observations):
    """The same by the textbook's equations, with none of our ops."""

    def step(carry, y):
        mean, covariance = carry
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + jnp.diag(noise**2)
        spread, error = observer @ covariance @ observer.T + jnp.eye(len(y)), y - observer @ mean
        gain = jnp.linalg.solve(spread, observer @ covariance).T
        cost = error @ jnp.linalg.solve(spread, error) + jnp.linalg.slogdet(spread)[1]
        return (mean + gain @ error, covariance - gain @ spread @ t(gain)), cost / 2

    return -jax.lax.scan(step, (jnp.zeros_like(noise), jnp.eye(len(noise))), observations)[1].sum()


def test_a_square_root_kalman_filter_under_jit_vmap_grad_and_scan(jax_device, rng):
    shapes = [(32, 4, 4), (32, 4), (2, 4), (32, 20, 2)]
    transition, noise, observer, observations = (rng.standard_normal(shape) for shape in shapes)
    operands = transition / 3, 0.2 + abs(noise), observer, observations

    def transformed(likelihood):
        return jax.jit(jax.vmap(jax.value_and_grad(likelihood, (0, 1, 2)), (0, 0, None, 0)))

    ours, expected = transformed(square_root_filter), transformed(covariance_filter)(*operands)
    operands = [np.float32(x) for x in operands]
    assert uses_our_kernels(ours, *operands)
    assert_close(ours(*operands), expected, 1e-4)
