"""From a config and tensors to a decoder on its device: check everything, then copy."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

import tilewright as tw
from tilewright._checkpoint_config import Schemes, check_config, leaves_weights_dense, schemes_of
from tilewright._checkpoint_layout import Layout
from tilewright._formats import FORMATS
from tilewright.llm._config import Config
from tilewright.llm._decoder import Decoder
from tilewright.llm._loader import Loader
from tilewright.llm._stored import Stored
from tilewright.llm._survey import Size, Survey
from tilewright.llm._weights import Listing
from tilewright.llm.families.family import Family

_DTYPES = ("float32", "float16", "bfloat16")
_NAMES_SHOWN = 3
# The engine has these limits too, but it is made after the load.
_LARGEST_GPU_HEAD = 256
_MOST_CACHE_TOKENS = 1 << 32


class Loaded(NamedTuple):
    decoder: Decoder
    nbytes: int


@dataclass
class Loading:
    """Its options are checked when it is made, and so is the config."""

    op: str
    config: Config
    family: Family
    dtype: Any = None
    device: Any = None
    quantize: Any = None
    quantize_activations: bool | None = None
    layout: Layout | None = None
    cache_tokens: Any = None

    def __post_init__(self) -> None:
        self.device = tw._core.device_name(self.op, self.device)
        if self.dtype is not None:
            self.dtype = tw.empty((), self.dtype, "cpu").dtype.name
            if self.dtype not in _DTYPES:
                raise TypeError(
                    f"{self.op}: dtype is {self.dtype}; expected float32, float16 or bfloat16"
                )
        self.quantize = "nvfp4" if self.quantize is True else self.quantize or None
        if self.quantize not in (None, *FORMATS):
            raise ValueError(
                f"{self.op}: quantize is {self.quantize!r}; expected one of {', '.join(FORMATS)}"
            )
        if self.quantize_activations not in (None, True, False):
            raise TypeError(
                f"{self.op}: quantize_activations is {self.quantize_activations!r}; expected "
                "True, False or None"
            )
        self._check_cache_tokens()
        self._schemes = self._read_quantization()
        self._listing = Listing()
        head_size = self.family.build(self._listing).head_size
        if self.device != "cpu" and head_size > _LARGEST_GPU_HEAD:
            raise ValueError(
                f"{self.op}: a head has {head_size} values ({self.family.HEAD_SIZE}); expected "
                f"{_LARGEST_GPU_HEAD} at most on a GPU"
            )

    def require_room_by_config(self) -> None:
        """For weights that are yet to be downloaded. It assumes the smallest that they could be."""
        size = Size.at_least(self._listing, "int4" if self._schemes else self.quantize)
        size.require_room(self.op, self._dtype("bfloat16", size), self.device)

    def load(self, tensors: Mapping[str, Any]) -> Loaded:
        if not hasattr(tensors, "keys"):
            raise TypeError(
                f"{self.op}: tensors is a {type(tensors).__name__}; expected a mapping of names "
                "to arrays"
            )
        stored = Stored(tensors, self.family.rename, self._schemes, self.layout)
        survey = Survey(stored, self.quantize)
        self.family.build(survey)
        self._refuse_unread(stored)
        size = survey.size
        if self.quantize and not size.formats:
            raise ValueError(
                f"{self.op}: no layer can be {self.quantize.upper()}; expected their inputs to "
                f"number a multiple of {FORMATS[self.quantize].k_multiple}"
            )
        if self.quantize_activations and "fp8" not in size.formats:
            raise ValueError(
                f"{self.op}: quantize_activations needs FP8 weights, and there are none"
            )
        dtype = self._dtype(survey.stored_dtype, size)
        if size.formats and dtype == "float32" and self.device != "cpu":
            raise TypeError(
                f"{self.op}: dtype is float32, but a weight is {min(size.formats).upper()}, which "
                "on a GPU needs float16 or bfloat16"
            )
        size.require_room(self.op, dtype, self.device)

        fp8_input = self.quantize_activations
        if fp8_input is None:
            schemes = self._schemes.readable if self._schemes else ()
            fp8_input = any(scheme.fp8_activations for scheme in schemes)
        with _progress_bar(size.nbytes(dtype)) as advance:
            loader = Loader(stored, dtype, self.device, self.quantize, fp8_input, advance)
            return Loaded(self.family.build(loader), size.nbytes(dtype))

    def _check_cache_tokens(self) -> None:
        if (count := self.cache_tokens) is None:
            return
        found = f"{self.op}: cache_tokens is {count!r}"
        if isinstance(count, bool) or not hasattr(count, "__index__"):
            raise TypeError(f"{found}; expected an integer")
        if not 1 <= count <= _MOST_CACHE_TOKENS:
            raise ValueError(f"{found}; expected 1 to {_MOST_CACHE_TOKENS}")

    def _read_quantization(self) -> Schemes | None:
        sections = (
            each.section("quantization_config") for each in (self.config, self.family.config)
        )
        settings = next((section.values for section in sections if section.values), None)
        if settings is None:
            return None
        try:
            if leaves_weights_dense(settings):
                return None
            check_config(settings)
        except ValueError as error:
            raise ValueError(f"{self.config.source}: in quantization_config, {error}") from None
        return schemes_of(settings)

    def _dtype(self, stored: str, size: Size) -> str:
        if self.dtype or self.device == "cpu":
            return str(self.dtype or "float32")
        named = (
            each.get(key)
            for each in (self.config, self.family.config)
            for key in ("dtype", "torch_dtype")
        )
        dtype = next((name for name in (*named, stored) if name in _DTYPES), "float32")
        return self.family.HALF_DTYPE if dtype == "float32" and size.formats else dtype

    def _refuse_unread(self, stored: Stored) -> None:
        if not stored.unread:
            return
        names, config, layers = sorted(stored.unread), self.family.config, self.family.LAYERS
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        raise ValueError(
            f"{stored.source} has {', '.join(names[:_NAMES_SHOWN])}{more}, which would be left "
            f"unused by a {self.config.get('model_type')} model with this config and "
            f"{layers}={config.get(layers)}"
        )


@contextlib.contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], object]]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda count: None
        return
    columns = TextColumn("Loading"), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda count: bar.advance(task, count)
