"""The tensor-core kernel that gives each warp a tile of one small matrix."""

import itertools

import pytest

import product_reference as reference
import tilewright as tw
from product_checks import BF16, FP16, TF32, engines, operands, ranked_plans
from support import place, poisoned

SHAPES = [(2, 3, 1), (4, 4, 4), (19, 19, 19), (36, 68, 20), (33, 31, 50), (32, 32, 32)]
FOLDED = [(12, 12, 301), (16, 9, 17), (16, 16, 100), (5, 8, 33), (8, 4, 64), (3, 10, 5001)]
LAYOUTS = [
    *itertools.product(("contiguous", "padded_transposed"), ("padded", "transposed"), ["padded"]),
    ("misaligned_transposed", "misaligned", "misaligned"),
    ("contiguous", "contiguous", "transposed"),
]


@engines(("sm80",), (FP16, BF16, TF32))
@pytest.mark.parametrize("layouts", LAYOUTS, ids="-".join)
def test_vectors_and_lone_values_in_either_major(tier, mode, layouts):
    for m, n, k in SHAPES + FOLDED:
        a, b = operands(mode, (2, 1, m, k), (3, k, n))
        inputs = place(a, tier.device, layouts[0]), place(b, tier.device, layouts[1])
        out = poisoned((2, 3, m, n), mode.dtype, tier.device, layouts[2])

        def run(inputs=inputs, out=out):
            out.restore()
            tw.matmul(*inputs, precision=mode.precision, out=out.array)

        names = (kernel.name for kernel in ranked_plans(run))
        assert f"mma_{mode.name}_direct" in names  # the search stops at that plan
        reference.matmul(a, b, mode.precision).check(out.read())
