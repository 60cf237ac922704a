"""Gives transformers a quantizer for `quant_method: "modelopt"`, once the program imports it."""

from types import ModuleType

from tilewright._imports import after_import

NAME = "modelopt"


def _register(auto: ModuleType) -> None:
    if not hasattr(getattr(auto, "HfQuantizer", None), "update_weight_conversions"):
        return  # an old transformers must still import
    if NAME in auto.AUTO_QUANTIZER_MAPPING or NAME in auto.AUTO_QUANTIZATION_CONFIG_MAPPING:
        return
    from tilewright.torch._modelopt_quantizer import ModelOptConfig, ModelOptQuantizer

    auto.register_quantization_config(NAME)(ModelOptConfig)
    auto.register_quantizer(NAME)(ModelOptQuantizer)


after_import("transformers.quantizers.auto", _register)
