"""Times `torch.linalg` on a GPU with `enable()` and without, over sizes, batches and dtypes.

    python benchmarks/enable_sweep.py [--take-all] [NAME ...]

It prints each case in which `enable()` is slower, and exits with 1 if there is one. `--take-all`
ignores the list of sizes that are declined, `tilewright/torch/_wins.py`, to show what goes in it.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, linalg

import tilewright.torch
from tilewright.torch import _wins

Call = Callable[[], object]

ORDERS = (3, 16, 32, 64, 128, 256, 512, 1024, 2048)
BATCHES = (1, 4, 64, 2048)
MOST_ELEMENTS = 1 << 23

ALLOWED_SECONDS, ALLOWED_RATIO = 5e-6, 1.05  # the noise
ATTEMPTS = 3  # a loss counts if it is there each time

# From positive definite matrices, the call.
FACTORISATIONS: dict[str, Callable[[Tensor], Call]] = {
    **{
        name: partial(partial, getattr(linalg, name))
        for name in ("qr", "eigh", "eigvalsh", "svd", "svdvals", "inv", "det", "slogdet")
    },
    "geqrf": partial(partial, torch.geqrf),
    "householder_product": lambda a: partial(linalg.householder_product, *torch.geqrf(a)),
    "cholesky": partial(partial, linalg.cholesky_ex),
    "cholesky-upper": partial(partial, linalg.cholesky_ex, upper=True),
    "cholesky_inverse": partial(partial, torch.cholesky_inverse),
    "lu_factor": partial(partial, linalg.lu_factor_ex),
}
# From those and right-hand sides.
SOLVES: dict[str, Callable[[Tensor, Tensor], Call]] = {
    "ormqr": lambda a, b: partial(torch.ormqr, *torch.geqrf(a), b),
    "lstsq": partial(partial, linalg.lstsq),
    "solve_triangular": partial(partial, linalg.solve_triangular, upper=False),
    "solve_triangular-right": lambda a, b: partial(
        linalg.solve_triangular, a, b.mT, upper=False, left=False
    ),
    "cholesky_solve": lambda a, b: partial(torch.cholesky_solve, b, a),
    "lu_solve": lambda a, b: partial(linalg.lu_solve, *linalg.lu_factor(a), b),
    "solve": partial(partial, linalg.solve_ex),
}


def seconds(call: Call) -> float:
    """By the host's clock, so that its share of a small call counts."""

    def timed(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    first = timed(1)
    if first > 0.1:
        return first
    calls = 1 + int(1e-3 / timed(1))
    return min(timed(calls) for _ in range(3))


def calls_of(name: str, batch: int, n: int, dtype: torch.dtype) -> dict[str, Call]:
    x = torch.randn(batch, n, n, device="cuda", dtype=dtype)
    a = (x + x.mT) / (4 * n**0.5) + 2 * torch.eye(n, device="cuda")
    label = f"{name} {dtype} {batch} of {n}x{n}"
    if name in FACTORISATIONS:
        return {label: FACTORISATIONS[name](a)}
    return {f"{label}, {p} columns": SOLVES[name](a, x[..., :p].contiguous()) for p in (1, n)}


def losses_among(calls: dict[str, Call]) -> dict[str, tuple[float, float]]:
    """Our seconds and PyTorch's."""
    for _ in range(ATTEMPTS):
        theirs = {label: seconds(call) for label, call in calls.items()}
        with tilewright.torch.enabled():
            ours = {label: seconds(call) for label, call in calls.items()}
        calls = {
            label: call
            for label, call in calls.items()
            if ours[label] > ALLOWED_RATIO * theirs[label] + ALLOWED_SECONDS
        }
    return {label: (ours[label], theirs[label]) for label in calls}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(FACTORISATIONS | SOLVES))
    parser.add_argument("--take-all", action="store_true", help="decline no size")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - (FACTORISATIONS | SOLVES).keys():
        parser.error(f"no case is named {min(unknown)!r}")
    if arguments.take_all:
        _wins.LOSES.clear()

    cases = losses = 0
    names, dtypes = arguments.names or FACTORISATIONS | SOLVES, (torch.float32, torch.float64)
    for name, dtype in itertools.product(names, dtypes):
        calls: dict[str, Call] = {}
        for batch, n in itertools.product(BATCHES, ORDERS):
            if batch * n * n <= MOST_ELEMENTS:
                calls |= calls_of(name, batch, n, dtype)
        cases += len(calls)
        for label, (ours, theirs) in losses_among(calls).items():
            losses += 1
            print(f"{label}: {1e6 * ours:.0f} us, from {1e6 * theirs:.0f}")
    print(f"slower in {losses} of {cases} cases on {torch.cuda.get_device_name()}")
    return int(losses > 0)


if __name__ == "__main__":
    sys.exit(main())
