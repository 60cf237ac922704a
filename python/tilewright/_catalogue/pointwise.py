"""Elementwise ops, rows and reductions, on matrices [m, n]."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import _core
from tilewright._catalogue.case import Case
from tilewright._catalogue.draw import Draw
from tilewright._catalogue.formulas import ACTIVATIONS, gelu_tanh, silu, wide
from tilewright._catalogue.trial import OpTrial, register

ALIGNED, ODD = (72, 136, 0), (67, 75, 0)

case = partial(Case, family="pointwise", sizes=(ALIGNED, ODD))

Operands = Callable[[Draw, int, int, int], list[Any]]


def gaussian(matrices: int = 1, vectors: int = 0) -> Operands:
    return lambda d, m, n, k: [d.dense(*shape) for shape in [(m, n)] * matrices + [(n,)] * vectors]


def uniform(low: float, high: float) -> Operands:
    return lambda d, m, n, k: [d.uniform(low, high, m, n)]


def softmax(x: Any, axis: int = -1) -> Any:
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def layernorm(x: Any, gamma: Any, beta: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta


def rmsnorm(x: Any, weight: Any) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def silu_backward(grad: Any, x: Any) -> Any:
    sigmoid = 1 / (1 + np.exp(-x))
    return grad * sigmoid * (1 + x * (1 - sigmoid))


def along_every_axis(reduce: Callable[..., Any], x: Any) -> tuple[Any, ...]:
    return tuple(reduce(x, axis=axis) for axis in (None, 0, 1))


def backward(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arrays: op(*map(tw.Array.clone, arrays), "silu")  # it takes contiguous ones


def reduction(name: str) -> Case:
    op, formula = (partial(along_every_axis, getattr(module, name)) for module in (tw, np))
    return case(name, uniform(0, 1), op, formula, takes_out=False, slack=2)  # one sum can dominate


register(
    case("relu", gaussian(), tw.relu, ACTIVATIONS["relu"]),
    case("silu", gaussian(), tw.silu, silu),
    case("gelu", gaussian(), tw.gelu, gelu_tanh),
    case("exp", gaussian(), tw.exp, np.exp),
    case("log", uniform(0.1, 3), tw.log, np.log),
    case("add", gaussian(vectors=1), tw.add, np.add),
    case("sub", gaussian(vectors=1), tw.sub, np.subtract),
    case("mul", gaussian(matrices=2), tw.mul, np.multiply),
    case("div", lambda d, m, n, k: (d.dense(m, n), d.uniform(1, 2, n)), tw.div, np.divide),
    case("bias_add", gaussian(vectors=1), tw.bias_add_inplace, np.add, takes_out=False, pure=False),
    case(
        "astype",
        gaussian(),
        lambda x: x.astype("float32"),
        lambda x: wide(np.float32(x)),
        takes_out=False,
    ),
    case("transpose", gaussian(), tw.transpose, np.transpose),
    case("layernorm", gaussian(vectors=2), tw.layernorm, layernorm, element_slack=2),
    case("rmsnorm", gaussian(vectors=1), tw.rmsnorm, rmsnorm),
    case(
        "rmsnorm_onto_residual",
        gaussian(matrices=2, vectors=1),
        lambda x, r, w, **out: tw.rmsnorm(x, w, weight_offset=1, residual=r, **out),
        lambda x, r, w: rmsnorm(x, 1 + w) + r,
    ),
    case("softmax", gaussian(), tw.softmax, softmax, least_scale=0),
    case(
        "softmax_of_columns",
        gaussian(),
        partial(tw.softmax, axis=0),
        partial(softmax, axis=0),
        least_scale=0,
    ),
    *map(reduction, ("sum", "mean", "max")),
    case("sum_of_rows", gaussian(), partial(tw.sum, axis=1), partial(np.sum, axis=1), slack=2),
    case("max_of_columns", gaussian(), partial(tw.max, axis=0), partial(np.max, axis=0)),
    case(
        "activation_backward",
        gaussian(matrices=2),
        backward(_core.activation_backward),
        silu_backward,
        takes_out=False,
    ),
    case(
        "gate_backward",
        gaussian(matrices=3),
        backward(_core.gate_backward),
        lambda grad, gate, up: (silu_backward(grad * up, gate), grad * silu(gate)),
        takes_out=False,
    ),
)


def trials_of_plans(tier: str) -> Iterator[OpTrial]:
    for name in ("layernorm", "rmsnorm", "softmax", "sum_of_rows"):  # rows that no block holds
        yield OpTrial(name, "float16", (2, 33_001, 0))
