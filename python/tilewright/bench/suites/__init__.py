"""One module for each op family."""

from tilewright.bench.suites import (
    attention,
    cholesky,
    derived,
    fp8,
    fused,
    gpt2,
    lu,
    matmul,
    models,
    nvfp4,
    pointwise,
    pytorch,
    qr,
    scheduler,
    spectral,
    sweep,
    unedited,
    weights,
)

# The last two import tilewright.torch, which would add to the host time of any row after them.
SUITES = (
    matmul.SUITE,
    fused.SUITE,
    pointwise.SUITE,
    qr.SUITE,
    cholesky.SUITE,
    lu.SUITE,
    derived.SUITE,
    nvfp4.SUITE,
    attention.SUITE,
    weights.SUITE,
    fp8.SUITE,
    gpt2.SUITE,
    models.SUITE,
    scheduler.SUITE,
    sweep.SUITE,
    spectral.SUITE,  # late, because JAX keeps the memory that it takes
    pytorch.SUITE,
    unedited.SUITE,
)
