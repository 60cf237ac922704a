"""Batched QR and its solvers, beside cuSOLVER (through PyTorch), JAX and NumPy."""

from __future__ import annotations

from dataclasses import replace

from tilewright.bench.spec import Benchmark, Row, Suite
from tilewright.bench.suites.qr_cases import Geqrf, Qr, SmallProducts, Solve


def square(batch: int, n: int, family: str = "dense", cond: float = 1) -> Geqrf:
    return Geqrf(batch, n, n, family=family, cond=cond)


# The cases of GPU MODE's qr_v2 benchmark.
TWELVE = [
    square(20, 32),
    square(40, 176),
    square(40, 352),
    square(640, 512, cond=2),
    square(60, 1024, cond=2),
    square(8, 2048),
    square(2, 4096),
    square(640, 512, "mixed", 2),
    square(60, 1024, "mixed", 2),
    square(640, 512, "rankdef", 0),
    square(640, 512, "clustered", 0),
    square(60, 1024, "nearrank", 0),
]

KALMAN: list[Benchmark] = [
    case
    for dtype in ("float32", "float64")
    for case in (Qr(10000, 16, 8, dtype, "r"), SmallProducts(10000, 8, 8, dtype))
]

SOLVES = [
    Solve(10000, 8, 8, sides=8),
    Solve(640, 128, 128, sides=16),
    Solve(1, 2048, 2048, sides=1),
    Solve(2, 2048, 2048, sides=1024),
    Solve(1000, 64, 16, sides=1),
    Solve(8, 4096, 128, sides=4),
]

ON_CPU: list[Benchmark] = [Qr(10000, 16, 16), square(32, 176), Qr(1, 1024, 1024, "float64")]

ROWS = [
    Row("qr-v2", "batched QR (geqrf)", "torch.geqrf", TWELVE),
    Row(
        "qr-tf32",
        "batched QR (geqrf), tf32",
        "torch.geqrf",
        [replace(case, precision="tf32") for case in TWELVE],
    ),
    Row(
        "qr-between",
        "geqrf, sizes in between",
        "torch.geqrf",
        [square(40, 300), square(160, 768, cond=2), square(24, 1500), square(60, 1023)],
    ),
    Row(
        "qr-small",
        "qr with Q, many small",
        "jnp.linalg.qr",
        [Qr(10000, 16, 16, beside_jax=True), Qr(4096, 64, 32, beside_jax=True)],
    ),
    Row("qr-kalman", "Kalman sizes", "PyTorch", KALMAN),
    Row("qr-tall", "qr with Q, tall", "torch.linalg.qr", [Qr(64, 4096, 128), Qr(1, 1_000_000, 64)]),
    Row(
        "qr-square",
        "qr with Q, square",
        "torch.linalg.qr",
        [Qr(640, 512, 512), Qr(60, 1024, 1024), Qr(1, 8192, 8192)],
    ),
    Row("qr-solve", "triangular systems and least squares", "PyTorch", SOLVES),
    Row("cpu-qr", "CPU, QR", "NumPy", ON_CPU, device="cpu"),
]

DEMO = [
    Row(
        "demo",
        "QR",
        "PyTorch",
        [square(640, 512, "mixed", 2), Qr(10000, 16, 16), Qr(64, 4096, 128), SOLVES[4]],
    ),
    Row(
        "cpu-demo",
        "QR",
        "NumPy",
        [square(32, 176, "mixed", 2), Qr(10000, 16, 16), SOLVES[4]],
        device="cpu",
    ),
]

SUITE = Suite("qr", ROWS, DEMO)
