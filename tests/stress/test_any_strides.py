"""Every op on every tier, at sizes, dtypes and strides that Hypothesis picks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from stress_support import FACTORIZATIONS, OPS, as_strided, strides_for

sizes = st.sampled_from([8, 16, 32, 64, 72]) | st.integers(1, 80)

BLOCKED = (*FACTORIZATIONS, "attention")  # their sizes above 80 have kernels of their own

# Repeats would make a matrix singular, groups overlap, or a block lose its largest value.
NEED_DISTINCT_VALUES = ("quantize", "rounded_moe", "calibrated_moe", "layernorm", "polar")


class Scattered:
    """Values at some strides among poison. Where a stride is 0, the last of them stands for all."""

    def __init__(self, data, values, device, may_repeat=False):
        strides = data.draw(strides_for(values.shape, may_repeat))
        places = np.tensordot(np.array(strides, int), np.indices(values.shape), 1)
        start = data.draw(st.sampled_from([64, 64, 65, 66, 68])) - int(places.min())
        self.places = places + start
        poison = 0x7F if values.dtype.kind in "iu" else np.nan
        self.before = np.full(self.places.max() + 64, poison, values.dtype)
        self.before[self.places] = values
        self.values = np.asarray(self.before[self.places])
        self.buffer = tw.from_numpy(self.before, device=device)
        self.array = as_strided(self.buffer, values.shape, strides, start)

    def is_unchanged(self):
        return self.buffer.to_numpy().tobytes() == self.before.tobytes()

    def has_no_stray_write(self):
        after = self.buffer.to_numpy()
        after[self.places] = self.values
        return after.tobytes() == self.before.tobytes()


@pytest.mark.parametrize("op", OPS.values(), ids=str)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), m=sizes, n=sizes, k=sizes)
def test_an_op_takes_any_strides(tier, op, data, m, n, k):
    check_at_any_strides(tier, op, data, m, n, k)


@pytest.mark.parametrize("op", [op for op in OPS.values() if op.family in BLOCKED], ids=str)
@settings(max_examples=settings().max_examples // 6)
@given(data=st.data(), m=sizes, n=st.integers(81, 340), k=sizes | st.integers(81, 256))
def test_so_do_the_kernels_that_work_in_blocks(gpu_tier, op, data, m, n, k):
    check_at_any_strides(gpu_tier, op, data, m, n, k)


def check_at_any_strides(tier, op, data, m, n, k):
    dtype = data.draw(st.sampled_from(op.dtypes))
    if op.family in FACTORIZATIONS or op.name.startswith("batched"):
        m = m % 4 + 1
    may_repeat = op.family != "linalg" and not op.name.startswith(NEED_DISTINCT_VALUES)
    operands = [
        Scattered(data, values, tier.device, may_repeat and values.dtype != np.int32)
        for values in op.values(dtype, m, n, k)
    ]
    arrays = [operand.array for operand in operands]
    expected = op.exact([operand.values for operand in operands])

    result = op.call(*arrays)
    op.check(result, expected, dtype)
    if op.takes_out:
        out = Scattered(data, np.full(result.shape, np.nan, result.dtype), tier.device)
        op.check(op.call(*arrays, out=out.array), expected, dtype)
        assert out.has_no_stray_write()
    assert all(operand.is_unchanged() for operand in operands)
