"""The quantizer through which `from_pretrained` loads ModelOpt's files.

transformers loads the dense tensors and decides where each module lives. The quantized layers are
read here, one at a time, straight into their modules' buffers.
"""

import json
import re
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from tilewright._checkpoint_config import check_config
from tilewright.torch._modelopt_layers import OF_ACTIVATIONS, Files, Replacement

_SIDE_FILE = "hf_quant_config.json"
_OF_AN_EXPERT = re.compile(r"\.\d+\.\w+$")


class ModelOptConfig(QuantizationConfigMixin):
    """A `quantization_config`, kept whole so that it is saved as it came."""

    def __init__(self, **settings: Any) -> None:
        self.__dict__.update(settings)


class ModelOptQuantizer(HfQuantizer):
    is_trainable = True  # through adapters
    is_compileable = True

    def __init__(self, quantization_config: ModelOptConfig, **options: Any) -> None:
        # Even if the config came as an argument, as it must where config.json has none.
        super().__init__(quantization_config, **options | {"pre_quantized": True})
        self._loading: tuple[nn.Module, Files] | None = None
        self._replacements: dict[nn.Module, Replacement] = {}
        self._other_scales: dict[str, Tensor] = {}  # of activations, in layers that stay dense

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, device_map: Any = None, **unused: Any) -> None:
        if getattr(self.quantization_config, "dequantize", False):
            raise ValueError("the modelopt config has dequantize, which Tilewright cannot apply")
        places = set(map(str, device_map.values())) if isinstance(device_map, dict) else set()
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ValueError(
                f"device_map offloads to {'disk' if 'disk' in places else 'cpu'}, which quantized "
                "layers cannot do; expected only GPUs, or only the CPU"
            )

    def _process_model_before_weight_loading(
        self, model: nn.Module, checkpoint_files: list[str] | None = None, **unused: Any
    ) -> None:
        paths = [str(path) for path in checkpoint_files or ()]
        if not paths or not paths[0].endswith(".safetensors"):
            given = paths[0] if paths else "a state_dict"
            raise ValueError(f"a modelopt checkpoint must be safetensors files, not {given}")
        settings: dict[str, Any] = self.quantization_config.__dict__
        if not settings.keys() & {"quant_algo", "quantization"}:
            if not (path := Path(paths[0]).with_name(_SIDE_FILE)).exists():
                raise ValueError(f"the modelopt config has no quant_algo, and there is no {path}")
            settings.update(json.loads(path.read_bytes()))
        settings.update(settings.pop("quantization", {}))
        check_config(settings)
        self._loading = model, Files(paths, settings)

    def update_weight_conversions(self, conversions: list[Any], *unused: Any) -> list[Any]:
        """Swaps the modules. Only here does transformers say how it renames the file's layers."""
        if self._loading is None:
            return conversions
        model, files = self._loading
        if not (layers := files.quantized_layers()):
            raise ValueError(
                "the config is modelopt's, but no layer of the checkpoint is quantized; "
                "`tilewright quantize` writes one that is"
            )
        read_here = set()
        for name, (stored_name, renamed) in _modules_of(layers, model, conversions).items():
            replacement = Replacement(files, stored_name, model.get_submodule(name))
            model.set_submodule(name, replacement.module)
            self._replacements[replacement.module] = replacement
            read_here |= {name, renamed}
            parent = model.get_submodule(name.rpartition(".")[0])
            if not [*parent.parameters(recurse=False), *parent.buffers(recurse=False)]:
                parent._is_hf_initialized = True  # or GPT-2's would draw its layers' weights
            if model.all_tied_weights_keys.pop(f"{name}.weight", None):  # the file has its own
                model.config.tie_word_embeddings = False
                model.config.get_text_config().tie_word_embeddings = False
        ignored = model._keys_to_ignore_on_load_unexpected or set()
        patterns = [rf"^{re.escape(name)}\." for name in read_here]
        patterns += [rf"\.{part}$" for part in OF_ACTIVATIONS]
        model._keys_to_ignore_on_load_unexpected = type(ignored)([*ignored, *patterns])
        return conversions

    def _process_model_after_weight_loading(self, model: nn.Module, **unused: Any) -> nn.Module:
        assert self._loading is not None
        (_, files), self._loading = self._loading, None
        if getattr(model, "_device_mesh", None) is not None:
            raise ValueError("a modelopt checkpoint cannot take a tp_plan or a distributed_config")
        for replacement in self._replacements.values():
            replacement.fill(files)
        for layer, scales in files.activation_scales.items():
            self._other_scales |= {f"{layer}.{part}": scale for part, scale in scales.items()}
        return model

    def get_state_dict_and_metadata(
        self, model: nn.Module
    ) -> tuple[dict[str, Tensor], dict[str, str]]:
        state = model.state_dict()
        for name, module in model.named_modules():
            if replacement := self._replacements.get(module):
                for buffer, _ in module.named_buffers(name):
                    del state[buffer]
                state |= {name + end: part for end, part in replacement.stored_tensors().items()}
        return state | self._other_scales, {}


def _modules_of(
    layers: list[str], model: nn.Module, conversions: list[Any]
) -> dict[str, tuple[str, str]]:
    """For each module that holds some of `layers`: its name in the file, and that name renamed.

    A layer that the model lacks, such as the head of a base model, is left to transformers' report.
    """
    # It imports the quantizers, so it is not there yet when they are registered.
    from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

    renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
    converters = [each for each in conversions if isinstance(each, WeightConverter)]
    modules, state = dict(model.named_modules()), model.state_dict()
    base = model.base_model_prefix

    def find(name: str) -> str | None:
        names = name, f"{base}.{name}", name.removeprefix(f"{base}.")
        return next((each for each in names if each in modules), None)

    found = {}
    for layer in layers:
        key = f"{layer}.weight"
        renamed = rename_source_key(key, renamings, [])[0].removesuffix(".weight")
        target, converter = rename_source_key(key, renamings, converters, base, state)
        is_rearranged = converter is not None and target in state
        bank = _OF_AN_EXPERT.sub("", renamed)
        if not is_rearranged and (name := find(renamed) or find(layer)):
            found[name] = layer, renamed
        elif bank != renamed and (name := find(bank)) and hasattr(modules[name], "down_proj"):
            found[name] = _OF_AN_EXPERT.sub("", layer), bank
        elif target in state:
            raise ValueError(f"{layer} is quantized, but transformers rearranges it into {target}")
    return found
