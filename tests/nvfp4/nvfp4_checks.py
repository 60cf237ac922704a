"""Random operands in either format, and products that are checked under each of their plans."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

import nvfp4_reference as reference
import product_reference as dense
import tilewright as tw
from nvfp4_reference import CODE_OF_ONE, SCALE_OF_ONE, Parts, Routing
from support import bits, numpy_dtype, place, poisoned, randn

NVFP4 = "nvfp4"
CONTIGUOUS = ("contiguous",) * 3


class Formats(NamedTuple):
    """Each is a dtype, or NVFP4."""

    x: str
    weight: str

    @property
    def result(self):
        return "bfloat16" if self.x == NVFP4 else self.x


BF16_FP4, FP16_FP4 = Formats("bfloat16", NVFP4), Formats("float16", NVFP4)
FP4_FP4 = Formats(NVFP4, NVFP4)
QUANTIZED = (BF16_FP4, FP16_FP4, FP4_FP4)
BF16, FP16 = Formats("bfloat16", "bfloat16"), Formats("float16", "float16")
FP32, FP64 = Formats("float32", "float32"), Formats("float64", "float64")


def in_formats(*formats):
    return pytest.mark.parametrize("formats", formats, ids="-".join)


class Operand(NamedTuple):
    array: tw.Array | tw.QuantizedTensor
    values: np.ndarray


def random_parts(rng, shape, scale=1.0):
    """Every code, block scales from 0.25 to 4, and values of about that deviation."""
    *batch, rows, k = shape
    return Parts(
        rng.integers(0, 256, (*batch, rows, k // 2), np.uint8),
        rng.integers(0x28, 0x49, (*batch, rows, k // 16), np.uint8),
        np.asarray(scale * rng.uniform(0.1, 0.3, batch), np.float32),
    )


def constant_parts(shape, code=CODE_OF_ONE, scale=SCALE_OF_ONE, global_scale=1.0):
    *batch, rows, k = shape
    return Parts(
        np.full((*batch, rows, k // 2), code * 0x11, np.uint8),
        np.full((*batch, rows, k // 16), scale, np.uint8),
        np.full(batch, global_scale, np.float32),
    )


def quantized(parts, device, layout="contiguous", **options):
    return tw.QuantizedTensor(*(place(part, device, layout) for part in parts), **options)


def parts_of(q):
    return Parts(*(np.asarray(part) for part in (q.packed, q.scales, q.global_scale)))


def ones(shape, format, device):
    if format == NVFP4:
        return quantized(constant_parts(shape), device)
    return place(np.ones(shape, numpy_dtype(format)), device)


def random_operand(rng, shape, format, device, layout="contiguous", scale=1.0):
    if format == NVFP4:
        parts = random_parts(rng, shape, scale)
        return Operand(quantized(parts, device, layout), reference.dequantize(parts))
    values = randn(rng, shape, format, scale)
    return Operand(place(values, device, layout), values)


def random_weight(rng, shape, format, device, layout="contiguous"):
    """Scaled so that its products have about the variance of x."""
    return random_operand(rng, shape, format, device, layout, 1 / math.sqrt(max(shape[-1], 1)))


def shuffled_routing(rng, rows, matrices):
    """Groups of those sizes, in no order and with a row of no group after every third.

    Returns the number of rows in all as well.
    """
    rows = np.asarray(rows, np.int64)
    order = rng.permutation(len(rows))
    spans = rows[order] + (np.arange(len(rows)) % 3 == 0)
    offsets = np.empty_like(rows)
    offsets[order] = np.cumsum(spans) - spans
    return Routing(rng.integers(0, matrices, len(rows)), rows, offsets), int(spans.sum())


def index_arrays(routing, device, dtype="int32", layout="contiguous"):
    return [place(np.asarray(array, np.int64).astype(dtype), device, layout) for array in routing]


def check_plans(tier, call, *results, context=""):
    """Each result is a poisoned output, with what `call` must put there. It is given the arrays."""
    failures, seen, verified = [], set(), {}
    with pytest.MonkeyPatch.context() as environment:
        for rank in itertools.count():
            environment.setenv("TILEWRIGHT_PLAN_RANK", str(rank))
            if seen:
                for out, _ in results:
                    out.restore()
            call(*(out.array for out, _ in results))
            name = getattr(tw.last_kernel(), "name", None)
            if name in seen:  # a rank past the last gets the last plan again
                break
            seen.add(name)
            try:
                for index, (out, expected) in enumerate(results):
                    actual = out.read()
                    if not np.array_equal(bits(actual), verified.get(index)):  # a costly check
                        expected.check(actual)
                        verified[index] = bits(actual)
            except AssertionError as failure:
                failures.append(f"rank {rank}, {name}: {failure}")
            if not tier.has_tensor_cores:
                break
    if failures:
        pytest.fail("\n".join([context, *failures]), pytrace=False)


def output(expected, dtype, tier, layout="contiguous"):
    return poisoned(expected.value.shape, dtype, tier.device, layout), expected


def check_linear(
    tier, formats, shape, layouts=CONTIGUOUS, *, bias=False, activation=None, residual=None
):
    """`shape` is (..., m, n, k). `layouts` are those of x, the weight and the output."""
    *rows, n, k = shape
    rng = np.random.default_rng(shape)
    x = random_operand(rng, (*rows, k), formats.x, tier.device, layouts[0])
    weight = random_weight(rng, (n, k), formats.weight, tier.device, layouts[1])
    extras = {}
    if bias:
        extras["bias"] = random_operand(rng, (n,), formats.result, tier.device, layouts[1])
    if residual:
        extras["residual"] = random_operand(rng, (*rows, n), formats.result, tier.device, residual)
    arrays = {name: extra.array for name, extra in extras.items()}
    values = {name: extra.values for name, extra in extras.items()}
    expected = dense.linear(x.values, weight.values, **values, activation=activation)
    check_plans(
        tier,
        lambda out: tw.linear(x.array, weight.array, **arrays, activation=activation, out=out),
        output(expected, formats.result, tier, layouts[2]),
        context=f"linear {formats} {shape} {layouts} {bias=} {activation=} {residual=}",
    )


def check_gated(tier, formats, shape, layouts=CONTIGUOUS, *, activation="silu", up_layout=None):
    *rows, n, k = shape
    rng = np.random.default_rng(shape)
    x = random_operand(rng, (*rows, k), formats.x, tier.device, layouts[0])
    gate = random_weight(rng, (n, k), formats.weight, tier.device, layouts[1])
    up = random_weight(rng, (n, k), formats.weight, tier.device, up_layout or layouts[1])
    expected = dense.gated_linear(x.values, gate.values, up.values, activation=activation)
    check_plans(
        tier,
        lambda out: tw.gated_linear(x.array, gate.array, up.array, activation=activation, out=out),
        output(expected, formats.result, tier, layouts[2]),
        context=f"gated {activation} {formats} {shape} {layouts} {up_layout=}",
    )


def check_routing(
    tier, formats, routing, shape, layouts=CONTIGUOUS, *, max_rows=None, index_dtype="int32"
):
    """`shape` is (rows of x, matrices, n, k)."""
    m, matrices, n, k = shape
    rng = np.random.default_rng(shape)
    x = random_operand(rng, (m, k), formats.x, tier.device, layouts[0])
    weights = random_weight(rng, (matrices, n, k), formats.weight, tier.device, layouts[1])
    groups = index_arrays(routing, tier.device, index_dtype, layouts[0])
    expected = reference.grouped_linear(
        x.values, weights.values, [array.to_numpy() for array in groups], max_rows
    )
    check_plans(
        tier,
        lambda out: tw.grouped_linear(x.array, weights.array, *groups, max_rows=max_rows, out=out),
        output(expected, formats.result, tier, layouts[2]),
        context=f"grouped {formats} {shape} {layouts} {max_rows=} {index_dtype} {routing}",
    )


def check_grouped(tier, formats, rows, n, k, layouts=CONTIGUOUS, *, matrices=3, **options):
    """`rows` has the size of each group."""
    routing, m = shuffled_routing(np.random.default_rng([n, k]), rows, matrices)
    check_routing(tier, formats, routing, (m, matrices, n, k), layouts, **options)


class Layer(NamedTuple):
    """The activations and the weights of a mixture of experts."""

    x: Operand
    gate: Operand
    up: Operand
    down: Operand

    @classmethod
    def random(cls, rng, formats, shape, device, layouts=CONTIGUOUS):
        """`shape` is (tokens, experts, hidden, intermediate)."""
        tokens, experts, hidden, inner = shape
        sizes = [(inner, hidden), (inner, hidden), (hidden, inner)]
        return cls(
            random_operand(rng, (tokens, hidden), formats.x, device, layouts[0]),
            *(random_weight(rng, (experts, *s), formats.weight, device, layouts[1]) for s in sizes),
        )

    @property
    def arrays(self):
        return [operand.array for operand in self]

    @property
    def values(self):
        return [operand.values for operand in self]


def random_choices(rng, tokens, experts, top_k):
    """Each token's distinct experts, and their weights."""
    ids = np.argsort(rng.random((tokens, experts)), axis=1)[:, :top_k].astype(np.int32)
    return ids, rng.uniform(0.1, 1, ids.shape).astype(np.float32)


def check_moe(tier, formats, shape, ids, weights, layouts=CONTIGUOUS, *, activation="silu"):
    layer = Layer.random(np.random.default_rng(shape), formats, shape, tier.device, layouts)
    choices = [place(array, tier.device, layouts[0]) for array in (ids, weights)]
    expected = reference.moe(*layer.values, ids, weights, activation)
    check_plans(
        tier,
        lambda out: tw.moe(*layer.arrays, *choices, activation=activation, out=out),
        output(expected, formats.result, tier, layouts[2]),
        context=f"moe {activation} {formats} {shape} top {ids.shape[1]} {ids.dtype} {layouts}",
    )
