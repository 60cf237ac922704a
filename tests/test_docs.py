"""The manual's examples and tutorials run as they are, and its links lead somewhere."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs_support import blocks, program_of

ROOT = Path(__file__).parent.parent
OUTSIDE_THE_SITE = sorted(ROOT.glob("*.md"))
PAGES = [*OUTSIDE_THE_SITE, *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/tutorials/*"))]


def name_of(page):
    return str(page.relative_to(ROOT))


def require_what_it_uses(code):
    for module in ("jax", "openai", "torch", "transformers"):
        if re.search(rf"^(import|from) .*\b{module}\b", code, re.MULTILINE):
            pytest.importorskip(module)
    for model in set(re.findall(r'"(\w[\w-]+/\w[\w.-]+)"', code)):
        hub = pytest.importorskip("huggingface_hub")
        try:
            hub.snapshot_download(model, allow_patterns=["config.json", "model.safetensors"])
        except Exception as error:  # each way of being offline has its own
            pytest.skip(f"{model} cannot be downloaded: {error}")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name_of)
def test_a_page_runs(page, tmp_path):
    program = program_of(page)
    require_what_it_uses(program)
    paths = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    done = subprocess.run(
        [sys.executable, "-u", "-c", program],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    if page.parent.name == "tutorials":
        shown = "...".join(["", *(text.strip() for _, text in blocks(page, "text")), ""])
        assert doctest.OutputChecker().check_output(shown, done.stdout, doctest.ELLIPSIS), (
            done.stdout
        )


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", OUTSIDE_THE_SITE, ids=name_of)
def test_links_lead_somewhere(page):
    """`make docs` checks those of the other pages."""
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]+)#?([\w-]*)\)", page.read_text()):
        assert (ROOT / target).exists()
        assert not anchor or anchor in anchors_of(ROOT / target), target
