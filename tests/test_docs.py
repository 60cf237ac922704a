"""The manual's Python examples run as they are, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page.exists()]


EXAMPLES = [
    pytest.param(code, id=page.stem)
    for page in PAGES
    for code in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
]


def require_what_it_uses(code):
    for module in ("jax", "torch", "transformers"):
        if re.search(rf"^import .*\b{module}\b", code, re.MULTILINE):
            pytest.importorskip(module)
    for model in re.findall(r'\("([\w-]+/[\w.-]+)"', code):
        hub = pytest.importorskip("huggingface_hub")
        try:
            hub.snapshot_download(model, allow_patterns=["*.json", "model.safetensors"])
        except Exception as error:  # each way of being offline has its own
            pytest.skip(f"{model} cannot be downloaded: {error}")


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, tmp_path):
    require_what_it_uses(code)
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
