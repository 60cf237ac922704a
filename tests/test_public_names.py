"""What the package shows is what the manual describes."""

import importlib
import pickle
from pathlib import Path

import pytest

import tilewright as tw

DOCS = Path(__file__).parent.parent / "docs"


@pytest.fixture(params=["", ".ops", ".linalg", ".llm", ".scheduler", ".serve", ".torch", ".jax"])
def module(request):
    if request.param in (".torch", ".jax"):
        pytest.importorskip(request.param[1:])
    if request.param == ".serve":
        pytest.importorskip("fastapi")
    return importlib.import_module(f"tilewright{request.param}")


def test_a_module_lists_only_its_public_names(module):
    subpackages = {"llm", "scheduler"} if module is tw else set()
    assert set(dir(module)) == set(module.__all__) | subpackages
    assert all(hasattr(module, name) for name in dir(module))


@pytest.mark.skipif(not DOCS.exists(), reason="needs the source tree")
def test_the_reference_has_the_module(module):
    lines = [line for page in DOCS.glob("reference/*.md") for line in page.read_text().splitlines()]
    assert f"::: {module.__name__}" in lines


def test_each_public_function_and_class_has_a_docstring(module):
    """The reference leaves out one that has none."""
    members = {name: getattr(module, name) for name in module.__all__}
    assert [
        name for name, member in members.items() if callable(member) and not member.__doc__
    ] == []


def test_a_pickle_names_no_private_module():
    a = tw.ones((1, 16), device="cpu")
    for value in (a, a.dtype, tw.quantize(a), tw.linalg.qr(a), tw.KernelType.FP32_FMA):
        data = pickle.dumps(value)
        assert b"tilewright._" not in data
        assert type(pickle.loads(data)) is type(value)
