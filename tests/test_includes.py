"""Includes point one way, as docs/architecture.md says."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# From the bottom up. A folder of src/ includes only itself and the folders of earlier layers.
LAYERS = [
    {"core"},
    {"runtime"},
    {"cpu", "device"},
    {"math"},
    {"op"},
    {"pointwise"},
    {"formats"},
    {"gemm"},
    {"grouped"},
    {"moe"},
    {"attention", "decoder", "linalg"},
    {"engine"},
    {"c_api"},
]
LAYER_OF = {folder: index for index, layer in enumerate(LAYERS) for folder in layer}

# A public header counts as part of the folder that implements it.
PUBLIC = {
    "core": "activation.hpp device.hpp dtype.hpp error.hpp export.h tensor.hpp version.h",
    "runtime": "context.hpp memory.hpp runtime.hpp side_streams.hpp stream.hpp",
    "pointwise": "copy.hpp gradients.hpp pointwise.hpp",
    "formats": "quantize.hpp",
    "gemm": "linear.hpp matmul.hpp training.hpp",
    "grouped": "grouped.hpp quantized_linear.hpp",
    "moe": "moe.hpp",
    "attention": "attention.hpp",
    "decoder": "layer_weights.hpp",
    "linalg": "cholesky.hpp linalg.hpp linalg_error.hpp lu.hpp",
    "engine": "engine.hpp gpt2.hpp",
    "c_api": "tilewright.h tilewright.hpp c/attention.h c/devices.h c/fp4_plans.h c/linalg.h "
    "c/pointwise.h c/products.h c/quantized.h c/tensor.h",
}
OWNER = {f"tilewright/{name}": owner for owner, names in PUBLIC.items() for name in names.split()}

# The engine calls ops that check their operands, and never a planner or a kernel.
CHECKED_OPS = {
    "attention/paged.hpp",
    "decoder/kernel_choice.hpp",
    "decoder/ops.hpp",
}

pytestmark = pytest.mark.skipif(not (ROOT / "src").exists(), reason="needs the source tree")


def includes_under(top, pattern='"(.*)"'):
    """Each file by the name that others include it by, with the headers that it includes."""
    return {
        str(path.relative_to(ROOT / top)): re.findall(rf"(?m)^#include {pattern}", path.read_text())
        for path in sorted((ROOT / top).rglob("*.*"))
    }


def folder_of(name):
    return OWNER.get(name) or name.partition("/")[0]


@pytest.fixture(scope="module")
def graph():
    return includes_under("src") | includes_under("include")


@pytest.fixture(scope="module")
def edges(graph):
    found = [(name, header) for name, headers in graph.items() for header in headers]
    assert found
    return found


def test_every_file_has_its_place(graph, edges):
    assert {folder_of(name) for name in graph} == set(LAYER_OF)
    assert set(OWNER) <= set(graph)
    assert [edge for edge in edges if edge[1] not in graph] == []


def test_a_folder_includes_only_what_is_below_it(edges):
    def is_allowed(user, used):
        return user == used or LAYER_OF[used] < LAYER_OF[user]

    assert [edge for edge in edges if not is_allowed(*map(folder_of, edge))] == []


def test_no_header_includes_itself_through_others(graph):
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_the_engine_stands_on_checked_ops(edges):
    used = {header for name, header in edges if name.startswith("engine/")}
    of_families = {
        header
        for header in used - set(OWNER)
        if LAYER_OF["op"] < LAYER_OF[folder_of(header)] < LAYER_OF["engine"]
    }
    assert of_families == CHECKED_OPS


def test_public_headers_and_the_bindings_see_nothing_of_src(edges):
    assert [edge for edge in edges if edge[0] in OWNER and edge[1] not in OWNER] == []
    bindings = includes_under("python/bindings")
    used = {header for headers in bindings.values() for header in headers}
    assert used
    assert used - set(OWNER) - set(bindings) - {Path(name).name for name in bindings} == set()


def test_only_the_runtime_and_the_kernels_include_cuda():
    users = [
        f"{top}/{name}"
        for top in ("src", "include", "python/bindings")
        for name, headers in includes_under(top, "<(cu(?:da|b|te|tlass).*)>").items()
        if headers
    ]
    assert users
    assert [path for path in users if not re.search("^src/(runtime|device)/|/cuda/", path)] == []


def test_only_the_runtime_and_the_dispatcher_ask_whether_cuda_is_built():
    askers = {
        str(path.relative_to(ROOT / "src"))
        for path in (ROOT / "src").rglob("*.*")
        if "TILEWRIGHT_WITH_CUDA" in path.read_text()
    }
    assert {name for name in askers if folder_of(name) != "runtime"} == {"op/call.hpp"}
