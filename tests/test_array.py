"""tw.Array against NumPy: making, viewing, assigning, converting and joining."""

import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tilewright as tw
from support import FLOAT_DTYPES, numpy_dtype

DTYPES = (*FLOAT_DTYPES, "int8", "int16", "int32", "int64", "uint8", "uint32", "uint64", "bool")
SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


def counting(shape, dtype="float32"):
    return np.arange(math.prod(shape)).astype(numpy_dtype(dtype)).reshape(shape)


def assert_equal(array, expected):
    assert isinstance(array, tw.Array)
    np.testing.assert_array_equal(array.to_numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_and_pickle_take_our_dtypes(dtype):
    ours = tw.empty(1, dtype, "cpu").dtype
    assert np.zeros(2, ours).dtype == numpy_dtype(dtype)
    assert pickle.loads(pickle.dumps(ours)) is ours


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_the_copy_module_duplicates_arrays(device, duplicate):
    array = tw.from_numpy(counting((2, 3)), device=device).T
    twin = duplicate(array)
    array[...] = 0
    assert_equal(twin, counting((2, 3)).T)
    assert twin.device == array.device


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_survive_a_round_trip(device, dtype):
    values = counting((3, 4), dtype)
    array = tw.from_numpy(values[:, ::-2], device=device)
    assert (array.shape, array.strides, array.ndim, array.size) == ((3, 2), (2, 1), 2, 6)
    assert (array.dtype, array.nbytes) == (dtype, 6 * values.itemsize)
    assert array.device.startswith(device)
    assert_equal(array, values[:, ::-2])
    assert_equal(array.to("cpu").to(device), values[:, ::-2])
    assert_equal(tw.zeros((2, 3), dtype, device), np.zeros((2, 3), values.dtype))
    assert_equal(tw.ones(5, dtype=values.dtype, device=device), np.ones(5, values.dtype))


def test_defaults_are_float32_on_the_best_device():
    array = tw.empty((2, 0))
    assert (array.dtype, array.shape) == (tw.float32, (2, 0))
    assert array.device == ("cuda:0" if tw.is_cuda_available() else "cpu")
    assert tw.from_numpy(np.ones(2)).device == array.device


def test_copies_are_independent(device):
    values = counting((4,))
    array = tw.from_numpy(values, device=device)
    copies = [array.clone(), array.astype("float32"), tw.from_numpy(array.to_numpy(), device)]
    values[:] = -1
    array.to_numpy()[:] = -2
    assert_equal(array, counting((4,)))
    array[:] = -3
    for duplicate in copies:
        assert_equal(duplicate, counting((4,)))
    assert array.to(device) is array


def test_asarray_shares_and_keeps_its_source_alive():
    values = counting((3, 4))
    array = tw.asarray(values[::-1, 1])
    array[0] = -1
    assert values[2, 1] == -1
    del values
    assert_equal(array, np.float32([-1, 5, 1]))
    assert tw.asarray(array) is array


def test_a_read_only_source_stays_read_only():
    array = tw.asarray(np.frombuffer(bytes(16), np.float32))
    with pytest.raises(ValueError, match="read-only"):
        array.reshape(2, 2).T[0] = 1
    assert not np.asarray(array).flags.writeable
    copy = array.clone()
    copy[:] = 1
    assert_equal(copy, np.ones(4, np.float32))


@given(data=st.data(), shape=SHAPES)
def test_indexing_and_assignment_match_numpy(device, data, shape):
    values = counting(shape)
    array = tw.from_numpy(values, device=device)
    index = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    assert_equal(array[index], np.asarray(values[index]))
    assert_equal(array[index].T, np.asarray(values[index]).T)

    replacement = -counting(np.shape(values[index])[data.draw(st.integers(0, 2)) :])
    values[index] = replacement
    array[index] = tw.from_numpy(replacement, device=device)
    assert_equal(array, values)


@given(data=st.data())
def test_reshape_is_a_view_whenever_numpys_is(device, data):
    values = counting((4, 6, 6))
    array = tw.from_numpy(values, device=device)
    steps = [data.draw(st.sampled_from([1, 1, -1, 2, 6])) for _ in range(3)]
    index = tuple(slice(None, None, step) for step in steps)
    shape, rest = [], values[index].size
    for _ in range(data.draw(st.integers(0, 3))):
        shape.append(data.draw(st.sampled_from([d for d in range(1, rest + 1) if rest % d == 0])))
        rest //= shape[-1]
    shape.insert(data.draw(st.integers(0, len(shape))), -1)

    expected, actual = values[index].reshape(shape), array[index].reshape(*shape)
    assert_equal(actual, expected)
    expected[...] = actual[...] = -1
    assert_equal(array, values)


@pytest.mark.parametrize(
    "value", [7, 2.5, True, np.float16(3), [1, 2, 3], np.arange(3.0), np.ones((2, 1), ">i2")]
)
def test_assignment_takes_scalars_lists_and_host_arrays(device, value):
    values = counting((4, 3))
    array = tw.from_numpy(values, device=device)
    values[::2] = array[::2] = value
    assert_equal(array, values)


def test_assignment_keeps_every_bit_of_a_large_integer(device):
    array = tw.zeros(2, "int64", device)
    array[1] = 2**62 + 1
    assert_equal(array, np.int64([0, 2**62 + 1]))


def test_assignment_between_overlapping_views(device):
    values = counting((5000,))
    array = tw.from_numpy(values, device=device)
    for both in (values, array):
        both[1:] = both[:-1]
        both[:] = both[::-1]
    assert_equal(array, values)


@pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, "int32"])
def test_astype_rounds_as_numpy_does(device, rng, dtype):
    values = 100 * rng.standard_normal((7, 9), np.float32)
    converted = tw.from_numpy(values, device=device).T.astype(dtype)
    assert_equal(converted, values.T.astype(numpy_dtype(dtype)))


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_concatenate_and_stack(device, axis):
    first, second = counting((3, 3)), -counting((3, 3))
    arrays = [tw.from_numpy(first, device=device), tw.from_numpy(second, device=device).T]
    assert_equal(tw.stack(arrays, axis), np.stack([first, second.T], axis))
    empty = tw.empty((0, 3) if axis % 2 == 0 else (3, 0), device=device)
    joined = tw.concatenate([arrays[0], empty, arrays[1]], axis=axis)
    assert_equal(joined, np.concatenate([first, second.T], axis))


def test_python_protocols(device):
    array = tw.from_numpy(counting((2, 3)), device=device)
    assert len(array) == 2
    assert [[float(item) for item in row] for row in array] == [[0, 1, 2], [3, 4, 5]]
    assert (int(array[1, 1]), bool(array[0, 0]), array[1:, 2].item()) == (4, False, 5.0)
    assert np.asarray(array, np.int8).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert_equal(array @ array.mT, counting((2, 3)) @ counting((2, 3)).T)
    suffix = f"dtype=float32, device='{array.device}')"
    assert repr(array[0]) == f"Array([0., 1., 2.], shape=(3,), {suffix}"
    assert repr(tw.empty((99, 99), device=device)) == f"Array(shape=(99, 99), {suffix}"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_numpy_shares_a_cpu_array_unless_told_to_copy(dtype):
    array = tw.zeros(3, dtype, "cpu")
    np.asarray(array)[0] = 1
    np.array(array, copy=True)[1] = 2
    np.asarray(array[::-1])[0] = 3
    assert_equal(array, np.array([1, 0, 3], numpy_dtype(dtype)))


def test_dtypes_equal_their_other_spellings():
    for spelling in ("float16", np.float16, np.dtype("float16"), tw.float16):
        assert tw.float16 == spelling
        assert tw.float32 != spelling
        assert tw.empty(0, spelling, "cpu").dtype is tw.float16
    assert tw.float64 not in (None, "double trouble", 8)
    assert {"bfloat16": 1}[tw.bfloat16] == 1
    assert (str(tw.bfloat16), tw.bfloat16.itemsize) == ("bfloat16", 2)


MISTAKES = [
    (lambda a: a[2], IndexError, r"2 is outside axis 0 of shape \(2, 3\)"),
    (lambda a: a[0, -(2**80)], IndexError, "outside axis 1"),
    (lambda a: a[0, 0, 0], IndexError, "3 indices"),
    (lambda a: a[..., ...], IndexError, "more than one"),
    (lambda a: a[[0, 1]], IndexError, "got a list"),
    (lambda a: a[True], IndexError, "got a bool"),
    (lambda a: a[::0], ValueError, "zero"),
    (lambda a: a[(None,) * 15], ValueError, "at most 16"),
    (lambda a: a.__setitem__(0, a), ValueError, r"\(2, 3\).*broadcasts to \(3,\)"),
    (lambda a: a.__setitem__(0, "text"), TypeError, "has dtype"),
    (lambda a: a.reshape(4, -1), ValueError, r"reshape: shape is \(4, -1\).*6 elements"),
    (lambda a: a.reshape(-1, -1), ValueError, "at most one -1"),
    (lambda a: a[:0].reshape(0, -1), ValueError, "reshape"),
    (lambda a: a.reshape(2.0, 3), TypeError, "expected an integer"),
    (lambda a: a.astype("complex64"), TypeError, "astype: dtype is 'complex64'; expected float32"),
    (lambda a: a.to("tpu"), ValueError, "to: .*'tpu'"),
    (lambda a: a[0].mT, ValueError, "two axes"),
    (lambda a: float(a), ValueError, "one element"),
    (lambda a: len(a[0, 0]), TypeError, "no length"),
    (lambda a: list(a[0, 0]), TypeError, "no length"),
    (lambda a: a @ 2, TypeError, "unsupported operand"),
    (lambda a: tw.zeros((2, -1)), ValueError, r"zeros: shape is \(2, -1\)"),
    (lambda a: tw.empty((2**40, 2**40), device=a.device), MemoryError, "too large"),
    (lambda a: tw.empty(2**55, device=a.device), MemoryError, "out of memory"),
    (lambda a: tw.stack([]), ValueError, "at least one"),
    (lambda a: tw.stack([a, a.T]), ValueError, r"arrays\[1\] has shape \(3, 2\)"),
    (lambda a: tw.concatenate([a, a[0]]), ValueError, r"arrays\[1\] has shape \(3,\)"),
    (lambda a: tw.concatenate([a], axis=2), ValueError, "axis is 2"),
    (lambda a: tw.concatenate([a], axis=None), TypeError, "concatenate: axis is None"),
    (lambda a: tw.stack(5), TypeError, "stack: arrays is a int"),
    (lambda a: tw.zeros(None), TypeError, "zeros: shape is None"),
    (lambda a: tw.zeros(np.array(-3)), ValueError, r"zeros: shape is \(-3,\)"),
    (lambda a: tw.concatenate([a, a.astype("float16")]), TypeError, "has dtype float16"),
]


@pytest.mark.parametrize(("mistake", "error", "text"), MISTAKES)
def test_a_mistake_is_explained_and_changes_nothing(device, mistake, error, text):
    array = tw.from_numpy(counting((2, 3)), device=device)
    with pytest.raises(error, match=text):
        mistake(array)
    assert_equal(array.clone(), counting((2, 3)))


AT_EXIT = """
import sys, threading, tilewright as tw
array = tw.ones((64, 64), device=sys.argv[1])
cycle = [array, array.__dlpack__(), tw.asarray(array.to_numpy()), tw.Event()]
cycle.append(cycle)
tw.Stream().__enter__()
started = threading.Event()
def work():
    while True:
        array.clone()
        started.set()
threading.Thread(target=work, daemon=True).start()
started.wait()
"""


def test_exit_is_clean_with_arrays_and_threads_alive(device):
    ended = subprocess.run(
        [sys.executable, "-c", AT_EXIT, device], capture_output=True, text=True, timeout=120
    )
    assert (ended.returncode, ended.stderr) == (0, "")
