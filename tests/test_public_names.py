"""What the package shows is what the manual describes."""

import importlib
import pickle
import re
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
def test_the_manual_has_every_public_name(module):
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", manual))))
    assert sorted(set(module.__all__) - words) == []


def test_a_pickle_names_no_private_module():
    a = tw.ones((1, 16), device="cpu")
    for value in (a, a.dtype, tw.quantize(a), tw.linalg.qr(a), tw.KernelType.FP32_FMA):
        data = pickle.dumps(value)
        assert b"tilewright._" not in data
        assert type(pickle.loads(data)) is type(value)
