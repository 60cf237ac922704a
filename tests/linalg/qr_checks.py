"""The gates that a QR must pass, and the combinations of tier and arithmetic that differ."""

from typing import NamedTuple

import numpy as np
import pytest

import tilewright as tw
from support import place, to_float64
from tilewright._catalogue.qr_families import FAMILIES, draw
from tilewright._catalogue.qr_residuals import expand, residuals

EVERY_FAMILY = list(FAMILIES)


class Mode(NamedTuple):
    dtype: str
    precision: str | None = None

    @property
    def eps(self):
        return float(np.finfo(self.dtype).eps)

    def __str__(self):
        return self.precision or self.dtype


FP32, TF32, FP64 = Mode("float32"), Mode("float32", "tf32"), Mode("float64")

# Without tensor cores tf32 is float32.
MODES = {
    "cpu": (FP32, FP64),
    "simt": (FP32, FP64),
    "sm80": (FP32, TF32, FP64),
    "sm90": (FP32, TF32, FP64),
}
GPU_TIERS = ("simt", "sm80", "sm90")


def name_of(value):
    return "x".join(map(str, value)) if type(value) is tuple else str(value)


def engines(tiers=MODES, *, tf32=True, shapes=None):
    """Parametrises `tier` and `mode`; and `shape` too, given a function of the tier and mode."""
    cases = [(tier, mode) for tier in tiers for mode in MODES[tier] if tf32 or mode != TF32]
    if shapes:
        cases = [(*case, shape) for case in cases for shape in shapes(*case)]
    return pytest.mark.parametrize(
        ("tier", "mode", "shape") if shapes else ("tier", "mode"),
        [
            pytest.param(
                *case, id="-".join(map(name_of, case)), marks=[pytest.mark.gpu] * (case[0] != "cpu")
            )
            for case in cases
        ],
        indirect=["tier"],
    )


every_engine = engines()
every_accurate_engine = engines(tf32=False)

# For code that all GPU tiers share: the triangular kernels, and the handling of operands.
every_device_and_dtype = engines(("cpu", "simt"), tf32=False)


def every_shape(*shapes):
    return pytest.mark.parametrize("shape", shapes, ids=name_of)


def read(*arrays):
    return [array.to_numpy() for array in arrays]


def accuracy_bound(tier, rows):
    """In eps. LAPACK drifts on long columns."""
    return max(100, rows / 4) if tier.device == "cpu" else 100


def assert_gates(tier, mode, a, q, r, names=None, what="qr", bound=None):
    """For every matrix of the batch. A failure lists the matrices that miss, and by how much."""
    assert not np.tril(r, -1).any(), f"{what}: R is not zero below its diagonal"
    limits = {"factor": 20, "basis": 100}
    if mode != TF32:
        bound = bound or accuracy_bound(tier, a.shape[-2])
        limits |= dict.fromkeys(("column", "orthogonality"), bound)
    with np.errstate(all="ignore"):
        found = residuals(a, q, r)
    misses = [
        f"{names[place] if names else place}: {gate} {value:.3g} eps > {limit:g}"
        for gate, limit in limits.items()
        for place, value in enumerate(np.ravel(getattr(found, gate)))
        if not value <= limit
    ]
    assert not misses, f"{what} of {a.shape}, {len(misses)} misses: " + "; ".join(misses[:12])


def assert_near(actual, exact, bound, what):
    """Each column is within `bound` of the exact one, relative to that one's length."""
    assert actual.shape == exact.shape, what
    error = np.linalg.norm(to_float64(actual) - exact, axis=-2)
    wrong = ~(error <= bound * np.linalg.norm(exact, axis=-2))
    assert not wrong.any(), (
        f"{what}: {wrong.sum()} of {wrong.size} columns are wrong, first {np.argwhere(wrong)[0]} "
        f"by {error[wrong][0]:.3g}; the relative bound is {bound:.3g}"
    )


def check_factorizations(tier, mode, values, names=None, *, a=None, sample=slice(None)):
    """geqrf, householder_product and qr, of `values` or of the array `a` whose sample they are."""
    a = place(values, tier.device) if a is None else a
    h, tau = tw.linalg.geqrf(a, precision=mode.precision)
    kernel = tw.last_kernel().name
    q, r = expand(*read(h[sample], tau[sample]))
    assert_gates(tier, mode, values, q, r, names, f"geqrf by {kernel}")

    formed = tw.linalg.householder_product(h, tau)[sample].to_numpy()
    bound = accuracy_bound(tier, values.shape[-2]) * mode.eps
    assert_near(formed, q, bound, f"householder_product by {tw.last_kernel().name}")

    q, r = tw.linalg.qr(a, precision=mode.precision)
    kernel = tw.last_kernel().name
    assert_gates(tier, mode, values, *read(q[sample], r[sample]), names, f"qr by {kernel}")


def check_families(tier, mode, m, n, names=EVERY_FAMILY):
    values = draw(np.random.default_rng([m, n]), names, m, n, mode.dtype, cond=2)
    check_factorizations(tier, mode, values, names)
