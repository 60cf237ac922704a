"""The dense products in float64, each with a bound per element on the error of a right kernel."""

import math
from typing import NamedTuple

import numpy as np

from support import assert_close, to_float64, unit_roundoff

ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu")
STEEPEST_SLOPE = 1.13  # of any of them

# The relative error of an operand as the tensor cores see it.
# FP8's are exact, but each is cut to the 14 bits of the sum that it joins.
OPERAND_ERROR = {"tf32": 2.0**-11, "fp8": 2.0**-10, "tf32x3": 2.0**-20}


class Expected(NamedTuple):
    value: np.ndarray
    error: np.ndarray  # before the result is rounded to its dtype
    roundoff: float  # of the arithmetic: float32's, or float64's

    def check(self, actual, context=""):
        assert_close(actual, self.value, self.error, context)

    def plus(self, addend):
        value = self.value + to_float64(addend)
        return self._replace(value=value, error=self.error + 2 * self.roundoff * np.abs(value))

    def scaled(self, factor):
        """The factor is rounded to the arithmetic's type, and so is the product."""
        value = self.value * factor
        error = self.error * abs(factor) + 2 * self.roundoff * np.abs(value)
        return self._replace(value=value, error=error)

    def times(self, other):
        value = self.value * other.value
        error = self.error * (np.abs(other.value) + other.error) + other.error * np.abs(self.value)
        return self._replace(value=value, error=error + 2 * self.roundoff * np.abs(value))

    def activated(self, activation):
        value = activate(self.value, activation)
        own_error = 16 * self.roundoff * (np.abs(value) + np.minimum(np.abs(self.value), 1))
        return self._replace(value=value, error=STEEPEST_SLOPE * self.error + own_error)


def exactly(values):
    """What a kernel holds in its accumulators after an exact product."""
    accumulator = "float64" if values.dtype == np.float64 else "float32"
    return Expected(to_float64(values), np.zeros(()), unit_roundoff(accumulator))


def activate(x, activation):
    if activation == "relu":
        return np.maximum(x, 0)
    with np.errstate(all="ignore"):
        if activation == "gelu":
            gate = np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2
        elif activation == "gelu_tanh":
            gate = (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
        else:
            gate = 1 / (1 + np.exp(-x))
        return np.where(gate == 0, 0.0, x * gate)  # the limit at -inf


def matmul(a, b, precision=None):
    """The bound is for operands of mean zero, in units of |row of a| * |column of b|.

    The worst case, k roundoffs, would hide a dropped term at large k. But partial sums of such
    data stay within a few times 1 / sqrt(k) of that unit. So errors that are rounded to nearest add
    up to a few roundoffs whatever k is, those that tensor cores truncate (every 8 or 16 terms, all
    one way) to about sqrt(k), and those of rounded operands shrink as 1 / sqrt(k).
    """
    left, _, roundoff = exactly(a)
    right = to_float64(b)
    k = a.shape[-1]
    row_norms = np.linalg.norm(left, axis=-1, keepdims=True)
    column_norms = np.linalg.norm(right, axis=-min(b.ndim, 2), keepdims=True)
    relative = (12 + 1.5 * math.sqrt(k)) * roundoff
    relative += OPERAND_ERROR.get(precision, 0) * min(2, 6 / math.sqrt(max(k, 1)))
    with np.errstate(invalid="ignore"):
        return Expected(left @ right, (relative * row_norms) @ column_norms, roundoff)


def update(a, b, c=None, *, alpha=1, beta=1, precision=None):
    result = matmul(a, b, precision).scaled(alpha)
    if c is None:
        return result
    addend = exactly(c).scaled(beta)
    return result._replace(error=result.error + addend.error).plus(addend.value)


def linear(x, weight, bias=None, *, activation=None, residual=None, precision=None):
    result = matmul(x, weight.T, precision)
    if bias is not None:
        result = result.plus(bias)
    if activation is not None:
        result = result.activated(activation)
    return result if residual is None else result.plus(residual)


def gated_linear(x, w_gate, w_up, *, activation, precision=None):
    gate = linear(x, w_gate, activation=activation, precision=precision)
    return gate.times(linear(x, w_up, precision=precision))
