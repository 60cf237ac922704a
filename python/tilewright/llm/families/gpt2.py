"""GPT-2: learned positions, LayerNorm, an MLP with no gate, and weights stored as [in, out]."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from tilewright.llm._config import Axis, Config
from tilewright.llm._decoder import Attention, Decoder, Layer, Linear, Mlp, Norm
from tilewright.llm._weights import Projection, Weights
from tilewright.llm.families.family import Family

#: The names that other families use, which outrank GPT-2's own.
ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}

# Causal masks, and the heads of other tasks.
_IGNORED = re.compile(
    r"h\.\d+\.attn\.(bias|masked_bias)|(score|classifier|qa_outputs|multiple_choice_head)\..*"
)


class Gpt2(Family):
    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "vocab_size": 50257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "scale_attn_weights": True,
        "tie_word_embeddings": True,
    }
    LAYERS = "n_layer"
    HEAD_SIZE = "n_embd / n_head"
    HALF_DTYPE = "float16"

    def __init__(self, config: Config) -> None:
        aliased = {own: config.get(name) for name, own in ALIASES.items() if name in config.values}
        super().__init__(config.with_changes(aliased))
        config = self.config
        config.refuse("add_cross_attention")
        config.refuse("pruned_heads")
        self.vocabulary, self.positions = config.axis("vocab_size"), config.axis("n_positions")
        self.width, self.heads = config.axis("n_embd"), config.count("n_head")
        self.head_size, rest = divmod(self.width.size, self.heads)
        config.require("n_head", rest == 0, f"a divisor of n_embd, {self.width.size}")
        self.inner = config.axis("n_inner", 4 * self.width.size)
        self.layers = config.layers(self.LAYERS)
        self.activation = config.activation("activation_function")
        self.eps = config.number("layer_norm_epsilon", zero=True)
        self.scale = self.head_size**-0.5 if config.flag("scale_attn_weights") else 1.0
        self.scales_by_depth = config.flag("scale_attn_by_inverse_layer_idx")
        self.tied = config.flag("tie_word_embeddings")

    def rename(self, stored: str) -> str | None:
        name = stored.removeprefix("transformer.")
        return None if _IGNORED.fullmatch(name) else name

    def build(self, weights: Weights) -> Decoder:
        head = Projection("lm_head", self.vocabulary, self.width, stays_dense=True)
        embedding, lm_head = weights.embedding_and_head("wte.weight", head, self.tied)
        return Decoder(
            embedding=embedding,
            position_embedding=weights.tensor("wpe.weight", self.positions, self.width),
            layers=[self._layer(weights, index) for index in self.layers],
            final_norm=self._norm(weights, "ln_f"),
            head=lm_head,
            positions=self.positions.size,
            heads=self.heads,
            kv_heads=self.heads,
            head_size=self.head_size,
        )

    def _layer(self, weights: Weights, index: int) -> Layer:
        at, width = f"h.{index}.", self.width

        def linear(name: str, outputs: Axis, inputs: Axis) -> Linear:
            return weights.linears(Projection(at + name, outputs, inputs, True, transposed=True))[0]

        return Layer(
            self._norm(weights, at + "ln_1"),
            Attention(
                [linear("attn.c_attn", Axis("3", 3).times(width), width)],
                linear("attn.c_proj", width, width),
                self.scale / (index + 1) if self.scales_by_depth else self.scale,
            ),
            self._norm(weights, at + "ln_2"),
            Mlp(
                None,
                linear("mlp.c_fc", self.inner, width),
                linear("mlp.c_proj", width, self.inner),
                self.activation,
            ),
        )

    def _norm(self, weights: Weights, name: str) -> Norm:
        weight, bias = (weights.tensor(f"{name}.{part}", self.width) for part in ("weight", "bias"))
        return Norm(weight, self.eps, bias)
