"""Products with weights in each quantized format, beside Humming's kernels if it is installed."""

from __future__ import annotations

import importlib
import importlib.util
import json
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue import CASES
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import Call, Row, Suite, Workload, sample_of
from tilewright.bench.suites.nvfp4 import QWEN3
from tilewright.bench.suites.nvfp4_cases import Experts

GPT_OSS = Experts("gpt-oss", total=32, top_k=4, hidden=2880, intermediate=2880)  # 20b
LAYERS = [(14336, 4096), (4096, 14336), (4096, 4096), (2048, 2048)]
DTYPE = "bfloat16"

# What Humming calls the formats, in the blocks that `quantize` gives them by default.
HUMMING_FORMATS: dict[str, dict[str, Any]] = {
    "nvfp4": {
        "dtype": "float4e2m1",
        "scale_dtype": "float8e4m3",
        "group_size": 16,
        "scale_2_type": "tensor",
    },
    "mxfp4": {"dtype": "float4e2m1", "scale_dtype": "float8e8m0", "group_size": 32},
    "int4": {"dtype": "int4", "group_size": 128},
    "fp8": {"dtype": "float8e4m3"},
}


def humming_layer(dense: Any, format: str) -> Any:
    """It quantizes the weights itself, pads them, and repacks them for its kernels."""
    *experts, n, k = dense.shape
    config = dict(HUMMING_FORMATS[format])
    if k % (block := config.get("group_size", 1)):
        dense = torch_module().nn.functional.pad(dense, (0, -k % block))
    layer = importlib.import_module("humming.layer").HummingLayer(
        shape_n=n,
        shape_k=dense.shape[-1],
        weight_config=config,
        num_experts=experts[0] if experts else None,
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        torch_dtype=dense.dtype,
    )
    layer.cuda().load_from_unquantized(dense)
    layer.transform()
    return layer


def humming_call(layer: Any, x: Any, bounds: Any = None) -> Call:
    """With the plan that its tuner picks. `bounds` are where each expert's rows start and end."""
    torch = torch_module()
    kind = "dense" if bounds is None else "grouped_contiguous"
    plan = importlib.import_module("humming.tune").get_heuristics_config(
        layer.humming_config, shape_m=len(x), gemm_type=kind
    )
    call = partial(
        layer,
        torch.nn.functional.pad(x, (0, layer.shape_k - x.shape[1])),
        outputs=x.new_empty((len(x), layer.shape_n)),
        expert_layout=bounds,
        compute_config=json.dumps({"gemm_type": kind}),
        tuning_config=json.dumps(plan),
    )
    call()  # which compiles it
    return call


def has_humming(library: Library) -> bool:
    return library.name == "torch" and importlib.util.find_spec("humming") is not None


def stored_bytes(weight: tw.QuantizedTensor) -> int:
    return sum(int(np.prod(x.shape)) * x.dtype.itemsize for x in (weight.packed, weight.scales))


@dataclass(frozen=True)
class Dense:
    format: str
    m: int
    n: int
    k: int

    @property
    def label(self) -> str:
        return f"{self.format} {self.m}x{self.n}x{self.k}"

    def prepare(self, library: Library) -> Workload:
        m, n, k = self.m, self.n, self.k
        x, out = library.random((m, k), DTYPE), library.random((m, n), DTYPE)
        dense = library.random((n, k), DTYPE, k**-0.5)
        weight = tw.quantize(dense, self.format)
        rows, cols = sample_of(m), sample_of(n)
        exact = library.to_float64(weight[cols].dequantize("float64"))
        peers = {}
        if has_humming(library):
            peers["torch"] = humming_call(humming_layer(dense, self.format), x)
        return Workload(
            partial(tw.linear, x, weight, out=out),
            (rows, cols),
            library.to_float64(x[rows]) @ exact.T,
            CASES["nvfp4_linear"].tolerance(DTYPE),
            bytes_moved=stored_bytes(weight) + 2 * m * (n + k),
            flops=2 * m * n * k,
            peers=peers,
        )


@dataclass(frozen=True)
class GateAndUp:
    """The product with the gate and up weights, of tokens that are already sorted by expert."""

    format: str
    experts: Experts
    tokens: int

    @property
    def label(self) -> str:
        return f"{self.format} {self.experts.name} T={self.tokens}"

    def prepare(self, library: Library) -> Workload:
        experts = self.experts
        expert_of_row = np.sort(experts.choose(self.tokens), axis=None)
        m, n, k = len(expert_of_row), 2 * experts.intermediate, experts.hidden
        counts = np.bincount(expert_of_row, minlength=experts.total)
        bounds = np.concatenate([[0], np.cumsum(counts)])
        tables = np.arange(experts.total), counts, bounds[:-1]
        groups = [library.from_numpy(table.astype(np.int32)) for table in tables]
        x, out = library.random((m, k), DTYPE), library.random((m, n), DTYPE)
        dense = experts.bank(library, DTYPE, n, k)
        bank = tw.quantize(dense, self.format)
        rows, cols = sample_of(m), sample_of(n)
        expected = [
            library.to_float64(bank[expert, cols].dequantize("float64")) @ token
            for expert, token in zip(
                expert_of_row[rows].tolist(), library.to_float64(x[rows]), strict=True
            )
        ]
        peers = {}
        if has_humming(library):
            layer = humming_layer(dense, self.format)
            peers["torch"] = humming_call(layer, x, library.from_numpy(bounds))
        weight_bytes = np.count_nonzero(counts) * stored_bytes(bank) // experts.total
        return Workload(
            partial(tw.grouped_linear, x, bank, *groups, out=out),
            (rows, cols),
            np.stack(expected),
            CASES["nvfp4_linear"].tolerance(DTYPE),
            bytes_moved=int(weight_bytes) + 2 * m * (n + k),
            flops=2 * m * n * k,
            peers=peers,
        )


def rows_of(format: str) -> list[Row]:
    dense = [Dense(format, m, *layer) for layer in LAYERS for m in (1, 16, 64, 256, 4096)]
    grouped = [
        GateAndUp(format, experts, tokens)
        for experts in (QWEN3, GPT_OSS)
        for tokens in (1, 16, 256, 4096)
    ]
    return [
        Row(f"{format}-layers", f"{format.upper()} weights, dense", "Humming", dense),
        Row(f"{format}-experts", f"{format.upper()} weights, grouped", "Humming", grouped),
    ]


SUITE = Suite("weights", [row for format in HUMMING_FORMATS for row in rows_of(format)])
