"""Fixtures that run one test on every device or tier, and the settings of the whole suite."""

import os
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import support
import tilewright as tw
from array_libraries import NAMES, load

# Several workers share one GPU, and JAX would take three quarters of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")  # to shard over
# Compiling is most of the time that JAX's tests take.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0")

# A test that wants a switch sets it itself.
for switch in ("TIER", "FORCE_SIMT", "ALLOW_TF32", "LOG", "PLAN_RANK"):
    os.environ.pop(f"TILEWRIGHT_{switch}", None)

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000)
settings.load_profile("quick")

GPU_TIERS = [pytest.param(name, marks=pytest.mark.gpu) for name in support.GPU_TIERS]


class Tier(NamedTuple):
    name: str
    device: str

    @property
    def has_tensor_cores(self):
        return self.name not in ("cpu", "simt")

    @property
    def kernel_tiers(self):
        """Whose kernels may serve it. The Blackwell tiers leave many products to sm80."""
        return (self.name, "sm80") if self.name in ("sm100", "sm120") else (self.name,)


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="fill arrays of 2^31 elements on the CPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and skips where there is none")
    config.addinivalue_line("markers", "ragged: odd shapes, few enough for compute-sanitizer")
    config.addinivalue_line("markers", "alone: takes much of a device's memory; skips under xdist")
    if getattr(config.option, "numprocesses", None):
        # The xdist workers inherit these. A full thread pool in each would spin against the rest.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "2")
        os.environ.setdefault("OMP_NUM_THREADS", "2")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not tw.is_cuda_available():
        pytest.skip("needs a CUDA GPU, and a build with CUDA")
    if item.get_closest_marker("alone") and hasattr(item.config, "workerinput"):
        pytest.skip("it would starve the other workers of memory: run `-m alone` without -n")


def enter_tier(name):
    if name == "cpu":
        yield Tier(name, "cpu")
    elif name not in tw.available_tiers("cuda"):
        pytest.skip(f"{tw.get_device_capabilities().name} cannot run tier {name} in this build")
    else:
        with tw.use_tier(name):
            yield Tier(name, "cuda")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=range(6))
def library(request, device):
    return load(NAMES[device][request.param], device)


@pytest.fixture
def jax_device(device):
    """Makes that JAX's default device, and lets JAX hold float64."""
    jax = pytest.importorskip("jax")
    if device == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    with jax.default_device(jax.devices(device)[0]), jax.enable_x64(True):
        yield device


@pytest.fixture(params=["cpu", *GPU_TIERS])
def tier(request):
    """Runs the test inside `use_tier`. Operands belong on `tier.device`."""
    yield from enter_tier(request.param)


@pytest.fixture(params=GPU_TIERS)
def gpu_tier(request):
    """`tier`, without the CPU."""
    yield from enter_tier(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
