"""Runs one product on random data in given layouts, and checks its result and its kernel."""

import contextlib
import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

import product_reference as reference
import tilewright as tw
from support import GPU_TIERS, bits, place, poisoned, randn


class Mode(NamedTuple):
    """A dtype and a precision, with the kernel types that serve them."""

    name: str
    dtype: str
    precision: str | None
    fma_type: str
    mma_type: str | None

    def precision_on(self, tier):
        """The precision that the result is held to."""
        return self.precision if tier.has_tensor_cores else None


FP16 = Mode("fp16", "float16", None, "TILED_SMEM", "FP16_MMA")
BF16 = Mode("bf16", "bfloat16", None, "TILED_SMEM", "BF16_MMA")
TF32 = Mode("tf32", "float32", "tf32", "FP32_FMA", "TF32_MMA")
TF32X3 = Mode("tf32x3", "float32", "tf32x3", "FP32_FMA", "TF32X3_MMA")
FP32 = Mode("fp32", "float32", "fp32", "FP32_FMA", None)
FP64 = Mode("fp64", "float64", None, "FP64_FMA", "FP64_MMA")
MODES = (FP16, BF16, TF32, TF32X3, FP32, FP64)

CONTIGUOUS = ("contiguous",) * 3

# Any other mode on a tier runs a kernel that is already listed here.
OWN_MODES = {
    "cpu": (FP16, BF16, FP32, FP64),
    "simt": (FP16, BF16, FP32, FP64),
    "sm80": (FP16, BF16, TF32, TF32X3, FP64),
    "sm90": (FP16, BF16, TF32, TF32X3),
    "sm100": (FP16, BF16, TF32),
    "sm120": (),
}


def engines(tiers=tuple(OWN_MODES), modes=MODES):
    """Parametrises a test by `tier` and `mode`, once for each pair that has kernels of its own."""
    pairs = [
        pytest.param(
            tier, mode, id=f"{tier}-{mode.name}", marks=[] if tier == "cpu" else [pytest.mark.gpu]
        )
        for tier in tiers
        for mode in OWN_MODES[tier]
        if mode in modes
    ]
    return pytest.mark.parametrize(("tier", "mode"), pairs, indirect=["tier"])


every_engine = engines()
every_gpu_engine = engines(GPU_TIERS)
every_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.name)


def on_tier(name):
    return contextlib.nullcontext() if name == "cpu" else tw.use_tier(name)


def shape_id(shape):
    return "x".join(map(str, shape))


def expected_kernels(tier, mode, m, n, k):
    """The tiers and types that a single matrix may report."""
    if tier.name == "cpu":
        return [("cpu", "CPU_BLAS")]
    if m == 1 or n == 1 or k == 0:
        return [("simt", "L2_NAIVE")]
    if mode == FP64 and tier.has_tensor_cores:  # on some GPUs, and with a stride of 1
        return [("sm80", mode.mma_type), ("simt", mode.fma_type)]
    if tier.has_tensor_cores and mode.mma_type:
        return [(name, mode.mma_type) for name in tier.kernel_tiers]
    return [("simt", mode.fma_type)]


def operands(mode, a_shape, *b_shapes):
    """An operand of unit variance, and others scaled so that their products with it have that."""
    rng = np.random.default_rng([*a_shape, *b_shapes[0]])
    scale = 1 / math.sqrt(max(a_shape[-1], 1))
    return randn(rng, a_shape, mode.dtype), *(randn(rng, s, mode.dtype, scale) for s in b_shapes)


def ranked_plans(call):
    """Calls once under each plan that the planner considered, best first, yielding its kernel."""
    with pytest.MonkeyPatch.context() as environment:

        def kernel_of(rank):
            environment.setenv("TILEWRIGHT_PLAN_RANK", str(rank))
            call()
            return tw.last_kernel()

        worst = kernel_of(10**6).name  # a rank past the end gets the last plan
        for rank in itertools.count():
            yield (kernel := kernel_of(rank))
            if kernel.name == worst:
                return


def run_and_check(tier, mode, call, expected, *, k, layout, context, dtype=None, every_plan=False):
    """`call` takes the output. Returns the kernel that it ran."""
    shape = np.shape(expected.value)
    out = poisoned(shape, dtype or mode.dtype, tier.device, layout)

    def run():
        if every_plan:
            out.restore()
        call(out.array)
        return tw.last_kernel()

    failures, verified = [], None
    for kernel in ranked_plans(run) if every_plan else [run()]:
        try:
            result = out.read()
            if verified is None or not np.array_equal(bits(result), verified):  # a costly check
                expected.check(result)
                verified = bits(result)
            if len(shape) == 2 and min(shape) > 0 and k is not None:
                wanted = expected_kernels(tier, mode, *shape, k)
                assert (kernel.tier, kernel.type.name) in wanted, f"expected a kernel of {wanted}"
        except AssertionError as failure:
            failures.append(f"{kernel.name}: {failure}")
    if failures:
        title = f"{mode.name} {context} -> {layout} {shape}, k={k}"
        pytest.fail("\n".join([title, *failures]), pytrace=False)
    return kernel


def check_batched(tier, mode, a_shape, b_shape, layouts=CONTIGUOUS, out_dtype=None, **how):
    a, b = operands(mode, a_shape, b_shape)
    inputs = place(a, tier.device, layouts[0]), place(b, tier.device, layouts[1])
    return run_and_check(
        tier,
        mode,
        lambda out: tw.matmul(*inputs, precision=mode.precision, out=out, out_dtype=out_dtype),
        reference.matmul(a, b, mode.precision_on(tier)),
        k=a_shape[-1] if a.ndim == b.ndim == 2 else None,
        layout=layouts[2],
        context=f"{layouts[0]} {a_shape} @ {layouts[1]} {b_shape}",
        dtype=out_dtype,
        **how,
    )


def check_matmul(tier, mode, shape, layouts=CONTIGUOUS, **options):
    """`shape` is (m, n, k), and `layouts` are those of a [m, k], b [k, n] and the output."""
    m, n, k = shape
    return check_batched(tier, mode, (m, k), (k, n), layouts, **options)


def check_linear(
    tier, mode, shape, layouts=CONTIGUOUS, *, bias=True, activation=None, residual=None, **how
):
    """`shape` is (..., m, n, k). `residual` is a layout; the bias takes the weight's."""
    *rows, n, k = shape
    x, weight = operands(mode, (*rows, k), (n, k))
    rng = np.random.default_rng(1)
    extras, placed = {}, {}
    if bias:
        extras["bias"] = randn(rng, (n,), mode.dtype)
        placed["bias"] = place(extras["bias"], tier.device, layouts[1])
    if residual:
        extras["residual"] = randn(rng, (*rows, n), mode.dtype)
        placed["residual"] = place(extras["residual"], tier.device, residual)
    inputs = place(x, tier.device, layouts[0]), place(weight, tier.device, layouts[1])
    precision = mode.precision_on(tier)
    return run_and_check(
        tier,
        mode,
        lambda out: tw.linear(
            *inputs, **placed, activation=activation, precision=mode.precision, out=out
        ),
        reference.linear(x, weight, **extras, activation=activation, precision=precision),
        k=k,
        layout=layouts[2],
        context=f"linear of {layouts[:2]}, {bias=}, {activation=}, {residual=}",
        **how,
    )


def check_gated(tier, mode, shape, layouts=CONTIGUOUS, *, activation="silu", up=None, **how):
    """`shape` is (..., m, n, k). `up` is the layout of w_up, if not that of w_gate."""
    *rows, n, k = shape
    values = operands(mode, (*rows, k), (n, k), (n, k))
    input_layouts = (*layouts[:2], up or layouts[1])
    inputs = [place(v, tier.device, name) for v, name in zip(values, input_layouts, strict=True)]
    return run_and_check(
        tier,
        mode,
        lambda out: tw.gated_linear(
            *inputs, activation=activation, precision=mode.precision, out=out
        ),
        reference.gated_linear(*values, activation=activation, precision=mode.precision_on(tier)),
        k=None if n == 1 else k,  # gate and up cannot be swapped into the vector kernel's matrix
        layout=layouts[2],
        context=f"gated {activation} of {input_layouts}",
        **how,
    )
