"""Models of published shapes with seeded weights, which are made on the device in no time."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue.decoders import listing_of
from tilewright.llm._files import Json
from tilewright.llm._survey import Size

_SIZES = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "head_dim"),
)


def _shape(family: str, *sizes: int, **more: Any) -> Json:
    named = dict(zip(_SIZES, sizes, strict=True))
    return {"model_type": family, "max_position_embeddings": 32768, **named, **more}


SHAPES: dict[str, Json] = {
    "gpt2": {"model_type": "gpt2"},
    "smollm2": _shape("llama", 49152, 576, 1536, 30, 9, 3, 64, tie_word_embeddings=True),
    "llama-1b": _shape("llama", 128256, 2048, 8192, 16, 32, 8, 64, tie_word_embeddings=True),
    "llama-8b": _shape("llama", 128256, 4096, 14336, 32, 32, 8, 128),
    "gpt-oss-20b": _shape("gpt_oss", 201088, 2880, 2880, 24, 64, 8, 64, num_local_experts=32)
    | {"num_experts_per_tok": 4, "quantization_config": {"quant_method": "mxfp4"}},
    "qwen3-30b": _shape("qwen3_moe", 151936, 2048, 6144, 48, 32, 4, 128, num_experts=128)
    | {"num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True},
}

_PERIOD = 1_000_003  # a prime, so that no two rows of a matrix are the same
_ALIGNMENT = 256
_SPREAD = 0.02
# About what all the layers add. With less, one close choice of an expert would change every logit.
_TABLE_SPREAD = 4.0
_MXFP4_SCALE = 120  # 2^-7, which gives random codes about that spread


class SeededTensors(Mapping[str, Any]):
    """Each tensor is a view of one repeating run of random values, from a place of its own.

    They have the names of transformers' state dict without `model.`. If the config says MXFP4,
    the experts are in that, as gpt-oss publishes them.
    """

    def __init__(self, config: Json, device: str, dtype: str = "bfloat16") -> None:
        self._device, self._dtype = device, dtype
        self._shapes: dict[str, tuple[int, ...]] = {}
        for name, shape in listing_of(config).shapes.items():
            if len(shape) == 3 and config.get("quantization_config"):
                experts, inputs, outputs = shape
                self._shapes[f"{name}_blocks"] = (experts, outputs, inputs // 32, 16)
                self._shapes[f"{name}_scales"] = (experts, outputs, inputs // 32)
            else:
                self._shapes[name] = shape
        rng = np.random.default_rng(0)
        self._values = self._run(_SPREAD * rng.standard_normal(_PERIOD, np.float32), dtype, "")
        self._codes = self._run(rng.integers(256, size=_PERIOD, dtype=np.uint8), "uint8", "_blocks")

    def __getitem__(self, name: str) -> Any:
        shape = self._shapes[name]
        if name.endswith("_scales"):
            scales = tw.empty(shape, "uint8", self._device)
            scales[...] = _MXFP4_SCALE
            return scales
        if len(shape) == 1 and name.endswith(".weight"):
            return tw.ones(shape, self._dtype, self._device)
        run = self._codes if name.endswith("_blocks") else self._values
        first = zlib.crc32(name.encode()) % _PERIOD // _ALIGNMENT * _ALIGNMENT
        values = run[first : first + math.prod(shape)].reshape(shape)
        is_own_table = name == "embed_tokens.weight" and "lm_head.weight" in self._shapes
        return values * (_TABLE_SPREAD / _SPREAD) if is_own_table else values

    def __contains__(self, name: object) -> bool:
        return name in self._shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)

    def _run(self, period: Any, dtype: str, suffix: str) -> tw.Array:
        sizes = (math.prod(shape) for name, shape in self._shapes.items() if name.endswith(suffix))
        run = tw.empty((max(sizes, default=0) // _PERIOD + 2, _PERIOD), dtype, self._device)
        run[...] = period
        return run.reshape(-1)


def seeded_model(
    shape: str | Json, device: str = "cuda", dtype: str = "bfloat16", **options: Any
) -> tw.llm.Model:
    """`shape` is a name in SHAPES, or a config. `options` are Model's, such as `quantize`."""
    config = SHAPES[shape] if isinstance(shape, str) else shape
    tensors = SeededTensors(config, device)
    return tw.llm.Model(config, tensors, dtype=dtype, device=device, **options)


def bytes_per_token(config: Json, dtype: str, quantize: str | None = None) -> int:
    """Of the weights that one token reads: not the other experts, nor the rows of a table."""
    listing, size = listing_of(config), Size()
    has_head = "lm_head.weight" in listing.shapes
    for name, shape in listing.shapes.items():
        if name == "wpe.weight" or (has_head and name in ("embed_tokens.weight", "wte.weight")):
            continue
        format = quantize if name in listing.quantizable else None
        if ".experts." in name:
            shape = (config["num_experts_per_tok"], *shape[1:])
            format = "mxfp4" if len(shape) == 3 and config.get("quantization_config") else format
        size.add(shape, format)
    return size.nbytes(dtype)
