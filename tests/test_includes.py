"""Includes point one way, as docs/architecture.md says."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# What each folder may include beside its own files and the public headers.
BELOW = {
    "include/tilewright": set(),
    "src/core": set(),
    "src/runtime": {"core"},
    "src/cpu": {"core", "runtime"},
    "src/cuda": {"core", "runtime"},
    "src/ops": {"core", "runtime", "cpu", "cuda"},
    "src/llm": {"core", "runtime", "ops"},
    "src/c_api": {"core", "ops"},
    "python/bindings": set(),
}
ENGINE_HEADERS = {"tilewright/gpt2.hpp", "tilewright/tilewright.hpp"}
ENGINE_USERS = {"include/tilewright", "src/llm", "python/bindings"}

pytestmark = pytest.mark.skipif(not (ROOT / "src").exists(), reason="needs the source tree")


def includes(folder, pattern):
    return [
        (str(path.relative_to(ROOT)), header)
        for path in sorted((ROOT / folder).rglob("*.*"))
        for header in re.findall(rf"^#include {pattern}", path.read_text(), re.MULTILINE)
    ]


def test_every_folder_has_its_place():
    assert {f"src/{path.name}" for path in (ROOT / "src").iterdir()} <= set(BELOW)


@pytest.mark.parametrize("folder", BELOW)
def test_a_folder_includes_only_what_is_below_it(folder):
    def is_allowed(header):
        if header in ENGINE_HEADERS:
            return folder in ENGINE_USERS
        top = header.partition("/")[0] if "/" in header else Path(folder).name
        return top in {"tilewright", Path(folder).name, *BELOW[folder]}

    found = includes(folder, '"(.*)"')
    assert found
    assert [(path, header) for path, header in found if not is_allowed(header)] == []


@pytest.mark.parametrize("folder", sorted(set(BELOW) - {"src/runtime", "src/cuda"}))
def test_only_the_runtime_and_the_kernels_include_cuda(folder):
    assert includes(folder, "<(cu(?:da|b|te|tlass).*)>") == []
