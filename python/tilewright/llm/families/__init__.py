"""The families of models. Each reads a config, and names the tensors of its checkpoints."""

from __future__ import annotations

from tilewright.llm._config import Config
from tilewright.llm.families.family import Family
from tilewright.llm.families.gemma3 import Gemma3, Gemma3Text
from tilewright.llm.families.gpt2 import Gpt2
from tilewright.llm.families.gpt_oss import GptOss
from tilewright.llm.families.llama import Llama
from tilewright.llm.families.mistral import Mistral
from tilewright.llm.families.mixtral import Mixtral
from tilewright.llm.families.qwen2 import Qwen2
from tilewright.llm.families.qwen3 import Qwen3
from tilewright.llm.families.qwen3_moe import Qwen3Moe

#: By `model_type`.
FAMILIES: dict[str, type[Family]] = {
    "gemma3": Gemma3,
    "gemma3_text": Gemma3Text,
    "gpt2": Gpt2,
    "gpt_oss": GptOss,
    "llama": Llama,
    "mistral": Mistral,
    "mixtral": Mixtral,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Moe,
}


def family_of(config: Config) -> Family:
    return FAMILIES[config.choice("model_type", FAMILIES)](config)
