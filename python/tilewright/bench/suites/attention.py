"""Causal attention for prompts and steps, beside the faster of cuDNN and FlashAttention-2."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue import CASES
from tilewright._catalogue.attention import attention, heads
from tilewright._catalogue.draw import Draw
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import ITEM_BYTES, Call, Row, Suite, Workload
from tilewright.bench.timing import GpuClock, median_seconds

HEADS, KV_HEADS, DTYPE = 32, 8, "bfloat16"
CHECKED_QUERIES = 130


def _by_pytorch(backend: str, q: Any, k: Any, v: Any) -> Any:
    choice = importlib.import_module("torch.nn.attention")
    with choice.sdpa_kernel(getattr(choice.SDPBackend, backend)):
        return torch_module().nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True
        )


def _fastest_peer(library: Library, *operands: Any) -> dict[str, Call]:
    """Of those that this PyTorch can run on this GPU."""
    calls: dict[str, Call] = {}
    for backend in ("CUDNN_ATTENTION", "FLASH_ATTENTION") if library.name == "torch" else ():
        with contextlib.suppress(RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _by_pytorch(backend, *operands)
            calls[backend] = partial(_by_pytorch, backend, *operands)
    if not calls:
        return {}
    seconds = median_seconds(GpuClock(library), calls, 3)
    return {"torch": calls[min(seconds, key=seconds.__getitem__)]}


@dataclass(frozen=True)
class Attention:
    batch: int
    keys: int
    size: int = 128
    is_step: bool = False

    @property
    def label(self) -> str:
        kind = "decode" if self.is_step else "causal"
        return f"{kind} {self.batch} of {self.keys}, size {self.size}"

    def prepare(self, library: Library) -> Workload:
        queries = 1 if self.is_step else self.keys
        draw = Draw(DTYPE, library.random)
        q, k, v = heads(self.batch, HEADS, KV_HEADS)(draw, queries, self.keys, self.size)
        sample = np.s_[-1:, -HEADS // KV_HEADS :, -CHECKED_QUERIES:]
        sampled = map(library.to_float64, (q[sample], k[-1:, -1:], v[-1:, -1:]))
        scores = self.batch * HEADS * queries * (2 * self.keys - queries + 1) // 2
        rows = 2 * self.batch * (HEADS * queries + KV_HEADS * self.keys)
        return Workload(
            partial(tw.attention, q, k, v, causal=True),
            sample,
            attention(*sampled, causal=True),
            CASES["causal_attention"].tolerance(DTYPE),
            bytes_moved=rows * self.size * ITEM_BYTES[DTYPE],
            flops=4 * scores * self.size,
            peers=_fastest_peer(library, q, k, v),
        )


PEER = "cuDNN or FlashAttention-2"
PROMPTS = [Attention(16, 1024), Attention(4, 4096), Attention(1, 16384), Attention(4, 4096, 64)]
STEPS = [Attention(*shape, is_step=True) for shape in [(1, 32768), (16, 4096), (128, 1024)]]

SUITE = Suite(
    "attention",
    [
        Row("attention-prefill", "causal attention, bf16", PEER, PROMPTS),
        Row("attention-decode", "decoding attention, bf16", PEER, STEPS),
    ],
)
