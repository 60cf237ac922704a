"""Programs that know nothing of us, with `tilewright.torch.enable()` and without."""

from __future__ import annotations

import functools
import importlib
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright._catalogue.formulas import Float64Array
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import Call, Row, Suite, Workload

GPT2_SMALL = {768: 60, 2304: 12, 3072: 24}  # how many sides of its weights have each length


def _enabled(library: Library) -> Any:
    return importlib.import_module("tilewright.torch").enabled(cpu=library.device == "cpu")


def _seconds(call: Call, library: Library, calls: int) -> float:
    """Of the host's clock, because these programs wait for the device."""
    wait = getattr(torch_module(), library.device).synchronize
    if calls > 1:
        call()  # switching has emptied the host's caches
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    wait()
    return (time.perf_counter() - start) / calls


def _both_ways(
    program: Call,
    library: Library,
    observe: Callable[[Any], Float64Array],
    expected: Float64Array,
    tolerance: float,
    calls: int = 1,
    turns: int = 1,
) -> Workload:
    """In a round each side has that many turns, of that many calls."""

    def ours() -> Any:
        with _enabled(library):
            return program()

    def timing(rounds: int) -> dict[str, float]:
        program()
        samples: dict[str, list[float]] = {"ours": [], "peer": []}
        for _ in range(rounds * turns):
            with _enabled(library):
                samples["ours"].append(_seconds(program, library, calls))
            samples["peer"].append(_seconds(program, library, calls))
        return {side: statistics.median(times) for side, times in samples.items()}

    return Workload(
        ours, (), expected, tolerance, bytes_moved=0, observe=observe, own_timing=timing
    )


@dataclass(frozen=True)
class LowRankPca:
    batch: int
    rows: int
    columns: int
    rank: int

    @property
    def label(self) -> str:
        return f"pca_lowrank {self.batch} of {self.rows}x{self.columns}, q={self.rank}"

    def prepare(self, library: Library) -> Workload:
        torch = torch_module()
        shapes = (self.rows, self.rank), (self.rank, self.columns)
        left, right = (library.random((self.batch, *shape), "float32") for shape in shapes)
        a = left @ right  # so that any random start finds all of it
        centred = a[-1].double() - a[-1].double().mean(0)

        def rebuilt(factors: Any) -> Float64Array:
            u, s, v = (factor[-1].double() for factor in factors)
            return library.to_float64(u * s @ v.mT)

        return _both_ways(
            lambda: torch.pca_lowrank(a, q=self.rank),
            library,
            rebuilt,
            library.to_float64(centred),
            1e-5,
        )


def _statistics(library: Library, orders: Mapping[int, int]) -> list[Any]:
    """An optimiser's G G^T for each side of each weight. Those of one order share their memory."""
    found = []
    for order, count in orders.items():
        gradient = library.random((order, 2 * order), "float32", (2 * order) ** -0.5)
        found += [gradient @ gradient.T] * count
    return found


@dataclass(frozen=True)
class SoapRefresh:
    """A step of power iteration and a QR for each matrix, in a loop."""

    orders: Mapping[int, int]

    @property
    def label(self) -> str:
        return f"SOAP refresh of {sum(self.orders.values())}"

    def prepare(self, library: Library) -> Workload:
        torch, matrices = torch_module(), _statistics(library, self.orders)
        bases = {n: torch.linalg.qr(library.random((n, n), "float32")).Q for n in self.orders}

        def refresh() -> Any:
            return [torch.linalg.qr(matrix @ bases[len(matrix)]).Q for matrix in matrices]

        def magnitudes(found: Any) -> Float64Array:  # a column's sign can turn on a rounding error
            return library.to_float64(found[0].abs())

        exact = torch.linalg.qr(matrices[0].double() @ bases[len(matrices[0])].double()).Q
        return _both_ways(refresh, library, magnitudes, magnitudes([exact]), 1e-4)


@dataclass(frozen=True)
class ShampooRefresh:
    """The inverse fourth root of each matrix, in a loop."""

    orders: Mapping[int, int]

    @property
    def label(self) -> str:
        return f"Shampoo refresh of {sum(self.orders.values())}"

    def prepare(self, library: Library) -> Workload:
        torch, matrices = torch_module(), _statistics(library, self.orders)

        def root(matrix: Any) -> Any:
            w, v = torch.linalg.eigh(matrix)
            return v * (w.clamp(min=0) + 1e-6) ** -0.25 @ v.T

        return _both_ways(
            lambda: [root(matrix) for matrix in matrices],
            library,
            lambda roots: library.to_float64(roots[0]),
            library.to_float64(root(matrices[0].double())),
            1e-5,
        )


def exact_gp(x: Any, y: Any) -> Any:
    """The marginal likelihood of GPyTorch's exact GP, with one task for each row of y."""
    gpytorch = importlib.import_module("gpytorch")
    tasks = y.shape[:-1]

    class Model(gpytorch.models.ExactGP):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood(batch_shape=tasks))
            self.mean = gpytorch.means.ConstantMean(batch_shape=tasks)
            kernel = gpytorch.kernels.RBFKernel(batch_shape=tasks)
            self.covariance = gpytorch.kernels.ScaleKernel(kernel, batch_shape=tasks)

        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.covariance(x))

    model = Model().to(y)
    return gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)


@dataclass(frozen=True)
class GpStep:
    """The loss and its gradients."""

    tasks: int
    points: int

    @property
    def label(self) -> str:
        return f"GP step, {self.tasks} tasks of {self.points}"

    def prepare(self, library: Library) -> Workload:
        torch = torch_module()
        x = library.random((self.tasks, self.points, 4), "float32")
        y = x.sum(-1).sin() + library.random((self.tasks, self.points), "float32", 0.1)

        def stepper(x: Any, y: Any) -> Call:
            likelihood = exact_gp(x, y)
            model, parameters = likelihood.model, list(likelihood.parameters())
            return lambda: torch.autograd.grad(-likelihood(model(x), y).sum(), parameters)

        def joined(gradients: Any) -> Float64Array:
            return library.to_float64(torch.cat([each.flatten() for each in gradients]))

        exact = joined(stepper(x.double(), y.double())())
        return _both_ways(stepper(x, y), library, joined, exact, 1e-4, calls=5, turns=2)


@dataclass(frozen=True)
class DeclinedCall:
    """A call that is too small to keep the device busy, so its time is the host's."""

    name: str
    dtype: str = "complex64"  # a real one is declined for its size

    @property
    def label(self) -> str:
        return f"{self.name} {self.dtype} 2x2"

    def prepare(self, library: Library) -> Workload:
        torch = torch_module()
        function = getattr(torch.linalg, self.name)
        matrices = [[[4, 2], [2, 10]], [[1, 0], [3, 2]]][: 1 + (self.name in ("solve", "lstsq"))]
        operands = torch.tensor(matrices, device=library.device).to(getattr(torch, self.dtype))
        call = functools.partial(function, *operands)

        def first(found: Any) -> Float64Array:
            return library.to_float64((found[0] if isinstance(found, tuple) else found).real)

        exact = first(function(*torch.tensor(matrices, dtype=torch.float64, device="cpu")))
        return _both_ways(call, library, first, exact, 1e-5, calls=10, turns=20)


DECLINED_CALLS = [
    *map(DeclinedCall, ("cholesky_ex", "solve", "det", "inv", "lstsq")),
    DeclinedCall("svdvals", "float32"),
    DeclinedCall("lstsq", "float32"),
]


def _row(name: str, title: str, *cases: Any, package: str | None = None) -> Row:
    return Row(
        name,
        title,
        "without enable()",
        cases,
        host_time=True,
        needs_torch=True,
        needs_package=package,
    )


SUITE = Suite(
    "unedited",
    [
        _row("enable-pca", "unedited pca_lowrank", LowRankPca(256, 1024, 512, 32)),
        _row("enable-soap", "unedited SOAP refresh", SoapRefresh(GPT2_SMALL)),
        _row("enable-shampoo", "unedited Shampoo refresh", ShampooRefresh(GPT2_SMALL)),
        _row("enable-gp", "unedited GPyTorch step", GpStep(64, 512), package="gpytorch"),
        _row("enable-declined", "calls that enable() declines", *DECLINED_CALLS),
    ],
)
