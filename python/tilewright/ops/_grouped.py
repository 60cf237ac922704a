"""Grouped products and mixtures of experts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

from tilewright._axes import Axes
from tilewright._quantized import QuantizedTensor
from tilewright._table import kernels, op
from tilewright._types import ArrayT, Operand


@op(Axes("rk, enk, g, g, g -> rn"), autocast="lower")
def grouped_linear(
    x: ArrayT | QuantizedTensor,
    weights: Operand | QuantizedTensor,
    indices: Operand,
    rows: Operand,
    offsets: Operand,
    *,
    max_rows: SupportsIndex | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """`out[offsets[g] + r] = x[offsets[g] + r] @ weights[indices[g]].T`, for r < rows[g].

    x is [R, K] and weights is [E, N, K]. The three index arrays are int32, uint32 or int64, on the
    operands' device. Groups may be empty, repeat a matrix and come in any order, but should not
    share rows. A group is cut to `max_rows`, and skipped if its index is out of range or its rows
    do not fit in x. Rows of no group are left alone in `out`, and are zero in a new result.

    >>> x, weights = np.float32([[1], [2], [3], [4]]), np.float32([[[10]], [[100]]])
    >>> indices, rows, offsets = np.int32([1, 0]), np.int32([2, 1]), np.int32([0, 3])
    >>> tw.grouped_linear(x, weights, indices, rows, offsets).T
    array([[100., 200.,   0.,  40.]], dtype=float32)
    """
    return kernels.grouped_linear(x, weights, indices, rows, offsets, max_rows, out)


def _pair_of_outputs(out: Any) -> tuple[Any, Any]:
    if not isinstance(out, (tuple, list)) or len(out) != 2 or out[0] is None or out[1] is None:
        raise TypeError(
            f"paired_grouped_linear: out is a {type(out).__name__} that is not a pair of arrays; "
            "expected (out_left, out_right)"
        )
    return out[0], out[1]


@op(Axes("rk, enk, rj, epj, g, g, g -> rn, rp"), autocast="lower")
def paired_grouped_linear(
    x_left: Operand | QuantizedTensor,
    w_left: Operand | QuantizedTensor,
    x_right: Operand | QuantizedTensor,
    w_right: Operand | QuantizedTensor,
    indices: Operand,
    rows: Operand,
    offsets: Operand,
    *,
    max_rows: SupportsIndex | None = None,
    out: Sequence[Operand] | None = None,
) -> tuple[Any, Any]:
    """Two `grouped_linear` products with the same groups. `out` is a pair.

    The sides may differ in N and K. They take one launch if they have one dtype, and weights that
    are both dense or quantized alike.

    >>> x, weights = np.float32([[1], [2]]), np.float32([[[10]], [[100]]])
    >>> groups = np.int32([1, 0]), np.int32([1, 1]), np.int32([0, 1])
    >>> left, right = tw.paired_grouped_linear(x, weights, -x, weights, *groups)
    >>> left.T, right.T
    (array([[100.,  20.]], dtype=float32), array([[-100.,  -20.]], dtype=float32))
    """
    left, right = (None, None) if out is None else _pair_of_outputs(out)
    return kernels.paired_grouped_linear(
        x_left, w_left, x_right, w_right, indices, rows, offsets, max_rows, left, right
    )


@op(Axes("th, eih, eih, ehi, tc, tc -> th"), autocast="lower")
def moe(
    x: ArrayT,
    w_gate: Operand | QuantizedTensor,
    w_up: Operand | QuantizedTensor,
    w_down: Operand | QuantizedTensor,
    expert_ids: Operand,
    expert_weights: Operand,
    *,
    activation: str = "silu",
    quantize_activations: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """The weighted sum of the gated MLPs of each token's experts.

    Each expert's two products are rounded to x's dtype. The sum is in the order of `expert_ids`, so
    the same call gives the same bits.

    Args:
        x: [T, H].
        w_gate: [E, I, H]. For a bank that holds gate and up together, pass `bank[:, :I]` and
            `bank[:, I:]`, or `bank[:, 0::2]` and `bank[:, 1::2]`. Neither is copied.
        w_up: [E, I, H].
        w_down: [E, H, I].
        expert_ids: [T, top_k]. An id out of range adds nothing, which masks the experts that
            another device holds.
        expert_weights: float32 [T, top_k].
        quantize_activations: Rounds each product's input to NVFP4, as a model that was calibrated
            for FP4 hardware expects, or to FP8 if its weights are FP8. The scale is the weight's
            `input_scale` (the larger of the gate's and the up's). Without one each row takes its
            own, or each 128 of a row beside FP8 weights in blocks. Either way, no token changes how
            another is rounded.

    >>> bank = np.float32([[[1]], [[2]]])  # two experts, with H = I = 1
    >>> ids, shares = np.int32([[0, 1]]), np.float32([[0.75, 0.25]])
    >>> tw.moe(np.float32([[1]]), bank, bank, bank, ids, shares, activation="relu")
    array([[2.75]], dtype=float32)
    """
    return kernels.moe(
        x, w_gate, w_up, w_down, expert_ids, expert_weights, activation, quantize_activations, out
    )


@op(Axes("th, eih, eih, ehi, tc, tc, ei, ei, eh, +th -> th"), autocast="lower")
def biased_moe(
    x: ArrayT,
    w_gate: Operand | QuantizedTensor,
    w_up: Operand | QuantizedTensor,
    w_down: Operand | QuantizedTensor,
    expert_ids: Operand,
    expert_weights: Operand,
    *,
    gate_bias: Operand | None = None,
    up_bias: Operand | None = None,
    down_bias: Operand | None = None,
    swiglu_limit: float | None = None,
    residual: Operand | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """`moe` with SiLU, for experts that have biases, as gpt-oss's do.

    The biases are [E, I], [E, I] and [E, H], in x's dtype. `residual` is added to the result, and
    may be `out`. With `swiglu_limit` the gate is gpt-oss's: (u + 1) g sigmoid(1.702 g), where g =
    min(gate, limit) and u = clamp(up, -limit, limit).

    >>> bank, ids, shares = np.float32([[[9]]]), np.int32([[0]]), np.float32([[1]])
    >>> x, bias = np.float32([[1]]), np.float32([[-500]])
    >>> tw.biased_moe(x, bank, bank, bank, ids, shares, down_bias=bias, swiglu_limit=7.0).round()
    array([[4.]], dtype=float32)
    """
    operands = x, w_gate, w_up, w_down, expert_ids, expert_weights
    return kernels.biased_moe(*operands, gate_bias, up_bias, down_bias, swiglu_limit, residual, out)
