"""Language models behind OpenAI's HTTP API. `tilewright serve` runs the app that is made here."""

from __future__ import annotations

import importlib.util

for _package in ("fastapi", "uvicorn", "prometheus_client"):
    if importlib.util.find_spec(_package) is None:
        raise ImportError(
            f"serving needs {_package}: pip install 'tilewright[serve]'", name=_package
        )

from tilewright.serve._app import create_app  # noqa: E402
from tilewright.serve._served import Limits, ServedModel  # noqa: E402

__all__ = ["Limits", "ServedModel", "create_app"]


def __dir__() -> list[str]:
    return __all__
