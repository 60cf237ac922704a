"""The cases that any test may call again and again, small models, and ways to put them to it."""

import contextlib
import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import strategies as st

import tilewright as tw
from stress_cases import FURTHER_CASES
from tilewright._catalogue import CASES, decoders
from tilewright._catalogue.gpt2_reference import seeded_weights
from tilewright._catalogue.models import small_config

OPS = {case.name: case for case in (*CASES.values(), *FURTHER_CASES) if case.pure}
FACTORIZATIONS = ("linalg", "spectral")  # the families in which m counts matrices
THREADS = 8

# Between them they have every kind of layer and of weights.
DECODERS = {"gemma3_text": "fp8", "qwen3_moe": "nvfp4", "gpt_oss": "mxfp4", "qwen2": "int4"}


def on(device, values):
    return [tw.from_numpy(array, device=device) for array in values]


def seeded_model(device, dtype="float32", **changes):
    config = small_config(**changes)
    return tw.llm.GPT2Model(config, seeded_weights(config), dtype=dtype, device=device)


def seeded_decoder(device, config, dtype="float32", **options):
    tensors = decoders.seeded_tensors(config, dtype)
    return tw.llm.Model(config, tensors, dtype=dtype, device=device, **options)


def quantized_decoder(device, family):
    config = decoders.small_config(family, hidden_size=128)
    return seeded_decoder(device, config, "bfloat16", quantize=DECODERS[family])


def at_once(work):
    """`work(thread)` of each of eight threads."""
    start = threading.Barrier(THREADS)

    def with_the_others(thread):
        start.wait()
        return work(thread)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(with_the_others, range(THREADS)))


@contextlib.contextmanager
def budget(size, device):
    context = tw.scheduler.create_context("short", size, device=device)
    try:
        with context:
            yield context
    finally:
        tw.scheduler.destroy_context(context)


class MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def malloc_bytes():
    """In use, by us and by the driver. Unlike the resident size, it shows a leak of a few bytes."""
    function = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if function is None:
        pytest.skip("needs glibc 2.33")
    function.restype = MallocInfo
    fields = function().fields
    return fields[4] + fields[7]  # hblkhd and uordblks


@st.composite
def strides_for(draw, shape, may_repeat):
    """The axes in any order, each with any step and padding; with `may_repeat`, any of them 0."""
    steps = [1] * 5 + [-1, 2, -3] + [0] * may_repeat
    strides, span = [0] * len(shape), 1
    for axis in draw(st.permutations(range(len(shape))[::-1])):
        strides[axis] = span * draw(st.sampled_from(steps))
        span = max(span, abs(strides[axis]) * shape[axis]) + draw(st.sampled_from([0, 0, 1, 8]))
    return strides


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data_device_rank_and_dtype", ctypes.c_byte * 24),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


class _Restrided:
    def __init__(self, first, shape, strides):
        self.first, self.shape, self.strides = first.reshape([1] * len(shape)), shape, strides

    def __dlpack_device__(self):
        return self.first.__dlpack_device__()

    def __dlpack__(self, stream=None):
        capsule = self.first.__dlpack__(stream=stream)
        signature = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")[0]
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            tensor.shape[axis], tensor.strides[axis] = size, stride
        return capsule


def as_strided(flat, shape, strides, start=0):
    """NumPy's, in elements, for a tw.Array on any device."""
    return tw.asarray(_Restrided(flat[start : start + 1], shape, strides))


def repeated(shape, dtype, device):
    """Ones of any shape, in the memory of one."""
    return as_strided(tw.ones(1, dtype, device), shape, [0] * len(shape))
