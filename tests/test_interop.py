"""Operands from NumPy, PyTorch, CuPy, JAX and plain DLPack producers."""

import sys

import numpy as np
import pytest

import tilewright as tw
from array_libraries import NAMES, Producer, load
from support import assert_close, numpy_dtype, randn, stall, to_float64


def assert_product(actual, a, b):
    exact = to_float64(a) @ to_float64(b)
    assert_close(actual, exact, 1e-5 * (np.abs(to_float64(a)) @ np.abs(to_float64(b))))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "shapes", [((33, 71), (71, 9)), ((2, 3, 4), (4,)), ((5,), (5,)), ((0, 3), (3, 2))]
)
def test_the_result_is_of_the_operands_library(library, rng, dtype, shapes):
    a, b = (randn(rng, shape, dtype) for shape in shapes)
    result = tw.matmul(library.make(a), library.make(b))
    assert isinstance(result, library.result_type)
    assert library.read(result).dtype == dtype
    assert_product(library.read(result), a, b)


@pytest.mark.parametrize("shape", [(2, 45, 35), (5, 7), (0, 4, 3)])
def test_column_major_results_are_of_the_operands_library(library, rng, shape):
    a = randn(rng, shape)
    result = tw.linalg.qr(library.make(a))
    r_alone = tw.linalg.qr(library.make(a), mode="r")
    assert all(isinstance(array, library.result_type) for array in (*result, *r_alone))
    assert library.read(r_alone.Q).shape == (0,)
    np.testing.assert_allclose(library.read(result.Q) @ library.read(r_alone.R), a, atol=2e-5)


@pytest.mark.parametrize("second", range(6))
def test_libraries_mix_and_the_first_leads(library, rng, second):
    other = load(NAMES[library.device][second], library.device)
    a, b = randn(rng, (5, 7)), randn(rng, (7, 3))
    result = tw.matmul(library.make(a), other.make(b))
    assert isinstance(result, library.result_type)
    assert_product(library.read(result), a, b)


def test_out_is_written_and_returned(library, rng):
    a = randn(rng, (4, 4))
    ours = tw.from_numpy(a, device=library.device)
    out = library.make(np.full((4, 4), np.nan, np.float32))
    if library.name == "jax":
        with pytest.raises(ValueError, match="matmul: out is a JAX array"):
            tw.matmul(ours, ours, out=out)
        assert np.isnan(library.read(out)).all()
    else:
        assert tw.matmul(ours, ours, out=out) is out
        assert_product(library.read(out), a, a)


def test_asarray_shares_memory(library):
    theirs = library.make(np.zeros(4, np.float32))
    ours = tw.asarray(theirs)
    if library.name == "jax":
        with pytest.raises(ValueError, match="read-only"):
            ours[1] = 5
    else:
        ours[1] = 5
        assert library.read(theirs).tolist() == [0, 5, 0, 0]


def test_integers_are_refused(library):
    whole = library.make(np.ones((2, 2), np.int32))
    with pytest.raises(TypeError, match="matmul: a has dtype int32; expected float32"):
        tw.matmul(whole, whole)


def test_a_call_keeps_no_reference(library):
    operand = library.make(np.ones((2, 2), np.float32))
    tw.matmul(operand, operand)
    tw.synchronize(library.device)
    before = sys.getrefcount(operand)
    for _ in range(10):
        tw.matmul(operand, operand)
    tw.synchronize(library.device)
    assert sys.getrefcount(operand) == before


def test_jax_bfloat16_and_tracers(device):
    library = load("jax", device)
    jax = sys.modules["jax"]
    ones = library.make(np.ones((3, 3), numpy_dtype("bfloat16")))
    assert tw.matmul(ones, ones, out_dtype=jax.numpy.bfloat16).tolist() == [[3] * 3] * 3
    with pytest.raises(TypeError, match="add: a cannot be viewed, as it is a JAX tracer"):
        jax.jit(lambda a: tw.add(a, a))(ones)


def unaligned(values):
    view = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view


def field_of_a_record(values):
    records = np.zeros(values.shape, [("value", values.dtype), ("tag", np.uint8)])
    records["value"] = values
    return records["value"]


def byte_swapped(values):
    return values.astype(values.dtype.newbyteorder())


@pytest.mark.parametrize("arrange", [unaligned, field_of_a_record, byte_swapped])
def test_numpy_arrays_that_cannot_be_viewed_still_work(rng, arrange):
    a, b = randn(rng, (6, 5)), randn(rng, (5, 4))
    out = arrange(np.full((6, 4), np.nan, np.float32))
    assert tw.matmul(arrange(a), arrange(b), out=out) is out
    assert_product(out.astype(np.float32), a, b)
    with pytest.raises(ValueError, match="cannot be shared"):
        tw.asarray(out)


def test_numpy_bfloat16_reversed_and_broadcast(rng):
    a = randn(rng, (6, 5), "bfloat16")[::-1, ::-1]
    b = np.broadcast_to(randn(rng, (5, 1), "bfloat16"), (5, 4))
    result = tw.matmul(a, b)
    assert result.dtype == a.dtype
    assert_product(result, a, b)


def test_numpy_leaves_the_operator_to_us():
    result = np.ones((2, 3), np.float32) @ tw.ones(3, device="cpu")
    assert (type(result), result.tolist()) == (np.ndarray, [3, 3])


SQUARE = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"b": [[1.0]]}, TypeError, "matmul: b is a list; expected a tw.Array"),
        ({"b": SQUARE.astype(complex)}, TypeError, "b has dtype complex128"),
        ({"b": SQUARE.astype(object)}, TypeError, "b has dtype object"),
        ({"b": np.ma.array(SQUARE)}, TypeError, "b is a masked array"),
        ({"b": np.ones((1,) * 17)}, ValueError, "b has 17 axes"),
        ({"out": np.broadcast_to(SQUARE, (2, 2))}, ValueError, "out is read-only"),
        ({"out": Producer(np.broadcast_to(SQUARE, (2, 2)))}, ValueError, "out is read-only"),
        ({"out": np.empty((2, 2))}, TypeError, "out has dtype float64; expected float32"),
        ({"out": SQUARE[0]}, ValueError, r"out has shape \(2,\); expected \(2, 2\)"),
        ({"out_dtype": "int32"}, TypeError, "out_dtype is int32"),
        ({"use_tf32": "no"}, TypeError, "use_tf32 is 'no'"),
        ({"use_tf32": False, "precision": "fp32"}, ValueError, "only one of them"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, text):
    with pytest.raises(error, match=text):
        tw.matmul(**{"a": SQUARE, "b": SQUARE, **arguments})


class TestExport:
    def test_the_capsule_follows_the_consumers_version(self, device):
        array = tw.ones(2, device=device)
        assert '"dltensor"' in repr(array.__dlpack__())
        assert '"dltensor_versioned"' in repr(array.__dlpack__(max_version=(1, 3)))
        assert array.__dlpack_device__() == {"cpu": (1, 0), "cuda": (2, 0)}[device]

    @pytest.mark.parametrize("stream", [0, -2])
    def test_a_meaningless_stream_is_refused(self, device, stream):
        with pytest.raises(ValueError, match=f"stream is {stream}"):
            tw.ones(2, device=device).__dlpack__(stream=stream)

    def test_a_copy_is_made_only_when_allowed(self, device):
        array = tw.ones(2, device=device)
        np.from_dlpack(array, device="cpu", copy=True)[0] = 5
        assert array.to_numpy().tolist() == [1, 1]
        with pytest.raises(BufferError, match="read-only"):
            tw.asarray(np.broadcast_to(SQUARE, (2, 2))).__dlpack__(copy=False)

    @pytest.mark.gpu
    def test_a_slow_fill_is_seen_on_the_consumers_stream(self):
        array = tw.zeros(1 << 18)
        with tw.Stream():
            stall()
            array[:] = 7
        with tw.Stream():
            assert (tw.asarray(Producer(array)).to_numpy() == 7).all()

    @pytest.mark.gpu
    def test_operands_on_two_devices_are_refused(self):
        with pytest.raises(ValueError, match="b is on cpu but a is on cuda:0"):
            tw.matmul(tw.ones((2, 2)), SQUARE)


@pytest.mark.gpu
class TestCupy:
    def test_the_op_runs_on_cupys_stream_with_its_memory(self):
        cupy = pytest.importorskip("cupy")
        ones = cupy.ones((4096, 4096), np.float32)
        a = cupy.zeros((65, 333), np.float16)
        cupy.cuda.Device().synchronize()
        tw.reset_peak_memory()
        with cupy.cuda.Stream(non_blocking=True):
            for _ in range(8):
                tw.matmul(ones, ones)
            a.fill(1)
            assert (tw.matmul(a, a[::-1].T).get() == 333).all()
        assert tw.memory_stats().peak == tw.memory_stats().in_use

    def test_cupy_imports_our_arrays(self):
        cupy = pytest.importorskip("cupy")
        array = tw.zeros((3, 4))
        with tw.Stream():
            stall()
            array[1] = 7
        assert cupy.from_dlpack(array[:, 1]).get().tolist() == [0, 7, 0]


@pytest.mark.gpu
def test_a_jax_temporary_outlasts_the_op_that_reads_it():
    library = load("jax", "cuda")
    jnp = sys.modules["jax"].numpy
    ones = library.make(np.ones((256, 256), np.float32))
    jnp.zeros_like(ones).block_until_ready()
    doubled = (ones + ones).block_until_ready()
    with tw.Stream():
        stall()
        result = tw.matmul(doubled, ones)
    del doubled
    successors = [jnp.zeros_like(ones) for _ in range(4)]
    assert (np.asarray(result) == 512).all()
    assert not np.asarray(successors).any()


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda x: tw.matmul(x, None), "matmul: b is a NoneType"),
        (lambda x: tw.linear(x, None), "linear: weight is a NoneType"),
        (lambda x: tw.swiglu(x, x, None), "swiglu: w_up is a NoneType"),
        (lambda x: tw.layernorm(x, x[0], None), "layernorm: beta is a NoneType"),
        (lambda x: tw.bias_add_inplace(None, x[0]), "bias_add_inplace: out is a NoneType"),
        (lambda x: tw.add(x, None), "add: b is a NoneType"),
        (lambda x: tw.softmax(x, axis=None), "softmax: axis is None; expected an integer"),
    ],
)
def test_a_missing_operand_is_named(mistake, text):
    with pytest.raises(TypeError, match=text):
        mistake(np.ones((2, 2), np.float32))
