"""Language models: their checkpoints, their tokenizers, and running them."""

from tilewright.llm._gpt2 import GPT2Model
from tilewright.llm._gpt2_config import GPT2Config
from tilewright.llm._layers import MLP, LayerNorm, Linear
from tilewright.llm._model import Model
from tilewright.llm._safetensors import SafeTensorsFile, TensorInfo, load_safetensors
from tilewright.llm._tokenizer import Tokenizer

__all__ = [
    "MLP",
    "GPT2Config",
    "GPT2Model",
    "LayerNorm",
    "Linear",
    "Model",
    "SafeTensorsFile",
    "TensorInfo",
    "Tokenizer",
    "load_safetensors",
]


def __dir__() -> list[str]:
    return __all__
