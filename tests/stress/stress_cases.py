"""Calls that the catalogue's cases do not make: lists, float64, and weights that come quantized."""

from dataclasses import replace
from functools import partial

import numpy as np

import tilewright as tw
from tilewright._catalogue import CASES
from tilewright._catalogue.case import Case, as_tuple
from tilewright._catalogue.draw import EXPERTS
from tilewright._catalogue.formulas import wide
from tilewright._catalogue.grouped import covering_groups, grouped, held_by


def in_float64(name):
    """Most tests take a case's first dtype."""
    return replace(CASES[name], name=f"{name}_fp64", dtypes=("float64",))


def of_a_list(name, op=None):
    """A batch, and two smaller matrices that are stacked into another."""
    case = CASES[name]

    def operands(d, m, n, k):
        (first, second), *_ = case.operands(d, 2, n // 2 + 1, k // 2 + 1)
        return [first, *case.operands(d, m, n, k), second]

    def flat(results):
        return tuple(part for each in results for part in as_tuple(each))

    return replace(
        case,
        name=f"{name}_of_a_list",
        operands=operands,
        op=lambda *matrices: flat((op or case.op)(matrices)),
        formula=lambda *matrices: flat(map(case.formula, matrices)),
    )


def eigh_multiplied_out(matrices):
    return [(w, (v * w[..., None, :]) @ v.mT) for w, v in tw.linalg.eigh(matrices)]


def svd_multiplied_out(matrices):
    return [(s, (u * s[..., None, :]) @ vh) for u, s, vh in tw.linalg.svd(matrices, False)]


class OfParts(Case):
    """Its op and its formula put their own quantized tensors together."""

    def call(self, *arrays, **options):
        return self.op(*arrays, **options)

    def exact(self, values):
        return (self.formula(*values),)


def stored_formats(format, block=None, **options):
    def parts(d, *shape):
        values = held_by(format, d, *shape[:-1], -(-shape[-1] // 32) * 32)
        q = tw.quantize(values, format, block=block, **options)
        return [part for part in (q.packed, q.scales, q.zero_points) if part is not None]

    def joined(packed, scales, zero_points=None):
        return tw.QuantizedTensor(
            packed, scales, format=format, block=block, zero_points=zero_points
        )

    def exact(*parts):
        return np.asarray(joined(*parts).dequantize("float64"))

    def x(d, m, k):
        return d.dense(m, -(-k // 32) * 32)

    case = partial(OfParts, family="grouped", sizes=(), dtypes=("bfloat16", "float16"))
    yield case(
        f"stored_{format}_linear",
        lambda d, m, n, k: [x(d, m, k), *parts(d, n, k)],
        lambda x, *weight, **out: tw.linear(x, joined(*weight), **out),
        lambda x, *weight: wide(x) @ exact(*weight).T,
    )
    yield case(
        f"stored_{format}_grouped",
        lambda d, m, n, k: [x(d, m, k), *parts(d, EXPERTS, n, k), *covering_groups(m)],
        lambda x, *rest, **out: tw.grouped_linear(x, joined(*rest[:-3]), *rest[-3:], **out),
        lambda x, *rest: grouped(wide(x), exact(*rest[:-3]), *rest[-3:]),
    )
    if format == "fp8":
        yield case(
            "stored_fp8_both_linear",
            lambda d, m, n, k: [*parts(d, m, k), *parts(d, n, k)],
            lambda *both, **out: tw.linear(joined(*both[:2]), joined(*both[2:]), **out),
            lambda *both: exact(*both[:2]) @ exact(*both[2:]).T,
            dtypes=("bfloat16",),
        )


FURTHER_CASES = [
    *map(in_float64, ("matmul_update", "batched", "swiglu", "eigh", "svd", "cholesky", "solve")),
    *map(of_a_list, ("qr", "cholesky", "polar", "spd_power")),
    of_a_list("eigh", eigh_multiplied_out),
    of_a_list("svd", svd_multiplied_out),
    *stored_formats("mxfp4"),
    *stored_formats("fp8", (1, 128)),
    *stored_formats("int4", (1, 32), zero_points=True),
]
