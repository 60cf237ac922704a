"""What a checkpoint's `quantization_config` says that its layers may be.

A config may describe several schemes. Its lists of layers are not read, since their patterns differ
by dialect: a layer has the scheme that fits its tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tilewright._formats import WHOLE

ROW, TENSOR = (1, WHOLE), (WHOLE, WHOLE)


class Scheme(NamedTuple):
    format: str
    sides: tuple[int, int] | None = None  # of a block, where the format has a choice
    packing: str = ""  # of INT4: "pack-quantized", "gptq", "gptq_v2" or "awq"
    is_symmetric: bool = True
    is_reordered: bool = False  # by activations, so that a table must say each k's group
    fp8_activations: bool = False
    zeros_borrow: bool = False  # "gptq" took its 1 from whole words of zero points, not from each


class Schemes(NamedTuple):
    readable: list[Scheme]
    lacking: list[str]  # why each of the others cannot be read


class _Lacking(ValueError):
    pass


def schemes_of(config: Any) -> Schemes:
    """It raises ValueError, with the name of the setting, unless some scheme can be read."""
    settings = _settings_of(config)
    method = _word(settings.get("quant_method") or ("quant_algo" in settings and "modelopt"))
    if method not in _METHODS:
        raise ValueError(
            f"config has quant_method {settings.get('quant_method')!r}, which Tilewright cannot "
            f"read; expected {', '.join(_METHODS)}"
        )
    split, read = _METHODS[method]
    schemes = Schemes([], [])
    for part in split(settings):
        try:
            schemes.readable.append(read(part))
        except _Lacking as reason:
            schemes.lacking.append(f"the {method} config has {reason}")
    if not schemes.readable:
        raise ValueError("; ".join(schemes.lacking) or f"the {method} config quantizes no weights")
    return schemes


def leaves_weights_dense(config: Any) -> bool:
    """As one for a KV cache or for pruning does. What else it has is refused, if we lack it."""
    settings = _settings_of(config)
    method = _word(settings.get("quant_method") or "modelopt")
    if method == "modelopt":
        has_cache = settings.get("kv_cache_quant_algo") or settings.get("kv_cache_scheme")
        return bool(has_cache) and not (settings.get("quant_algo") or settings.get("config_groups"))
    if method != "compressed-tensors":
        return False
    if any(group.get("weights") for group in _objects(settings, "config_groups")):
        return False
    _refuse_transforms_and_sparsity(settings)
    return bool(settings.get("kv_cache_scheme")) or not _config_groups(settings)


def check_config(config: Any) -> None:
    """Refuses, by name, a config that any layer may not be readable under."""
    if lacking := schemes_of(config).lacking:
        raise ValueError("; ".join(lacking))


def _settings_of(config: Any) -> Mapping[str, Any]:
    settings = config.to_dict() if hasattr(config, "to_dict") else config  # as transformers' have
    if not isinstance(settings, Mapping):
        raise TypeError(f"config is a {type(config).__name__}; expected a quantization_config")
    for key in ("quantization_config", "quantization"):  # of config.json and hf_quant_config.json
        if isinstance(inner := settings.get(key), Mapping):
            return inner
    return settings


def _word(value: Any) -> str:
    return str(getattr(value, "value", value)).lower()  # it may be an enum


def _choice(settings: Mapping[str, Any], key: str, *known: Any, default: Any = None) -> Any:
    """The one of `known` that a setting is, in any case."""
    given = default if settings.get(key) is None else settings[key]
    for value in known:
        if _word(given) == _word(value):
            return value
    raise _Lacking(f"{key} {given!r}; expected {' or '.join(map(repr, known))}")


def _refuse(settings: Mapping[str, Any], *keys: str) -> None:
    for key in keys:
        if settings.get(key):
            raise _Lacking(f"{key}, which Tilewright cannot apply")


def _group(key: str, size: Any) -> tuple[int, int]:
    """One that is larger than 128 can be read where it is a whole row."""
    if type(size) is not int or not (size in (WHOLE, 32, 64) or size >= 128):
        raise _Lacking(f"{key} {size!r}; expected 32, 64, 128 or -1")
    return 1, size


def _fp8_block(key: str, sides: Any) -> tuple[int, int]:
    given = sides.split("x") if isinstance(sides, str) else sides
    for known in ((128, 128), (1, 128)):
        if isinstance(given, list | tuple) and [*map(str, given)] == [*map(str, known)]:
            return known
    raise _Lacking(f"{key} {sides!r}; expected [128, 128] or [1, 128]")


def _object(settings: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    if not isinstance(inner := settings.get(key) or {}, Mapping):
        raise _Lacking(f"{key} {inner!r:.200}; expected an object")
    return inner


def _objects(settings: Mapping[str, Any], key: str) -> list[Mapping[str, Any]]:
    named = settings.get(key) or {}
    if not isinstance(named, Mapping) or not all(isinstance(v, Mapping) for v in named.values()):
        raise ValueError(f"config has {key} {named!r:.200}; expected an object of objects")
    return list(named.values())


def _whole(settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [settings]


def _modelopt_algorithms(settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if _word(settings.get("quant_algo")) != "mixed_precision":
        return [settings]
    layers = _objects(settings, "quantized_layers")
    return list({str(layer.get("quant_algo")): layer for layer in layers}.values())


_MODELOPT = {
    # AWQ and SVDQuant differ from plain NVFP4 only by further tensors, which a layer refuses.
    **dict.fromkeys(("NVFP4", "W4A16_NVFP4", "NVFP4_AWQ", "NVFP4_SVD"), Scheme("nvfp4")),
    "FP8": Scheme("fp8", TENSOR, fp8_activations=True),
    "FP8_PER_CHANNEL_PER_TOKEN": Scheme("fp8", ROW, fp8_activations=True),
    "FP8_PB_WO": Scheme("fp8", (128, 128)),
}


def _modelopt(settings: Mapping[str, Any]) -> Scheme:
    scheme = _MODELOPT[_choice(settings, "quant_algo", *_MODELOPT)]
    if scheme.format == "nvfp4":
        _choice(settings, "group_size", 16, default=16)
    return scheme


def _config_groups(settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    groups = _objects(settings, "config_groups")
    if not groups and settings.get("format") not in (None, "dense"):
        raise ValueError(f"config has the format {settings['format']!r}, and no config_groups")
    return [
        {**settings, **group, "format": group.get("format") or settings.get("format")}
        for group in groups
        if group.get("weights")
    ]


def _is_merged(transforms: Any) -> bool:
    """Whether each transform is part of the weights by now, and so needs nothing of us."""
    try:
        groups = transforms["config_groups"].values() if transforms else ()
        places = {_word(part["location"]) for group in groups for part in group["apply"]}
    except (KeyError, TypeError, AttributeError):
        return False
    return not transforms or (bool(places) and places <= {"weight_input", "weight_output"})


def _refuse_transforms_and_sparsity(settings: Mapping[str, Any]) -> None:
    if not _is_merged(settings.get("transform_config") or {}):
        _refuse(settings, "transform_config")
    _choice(_object(settings, "sparsity_config"), "format", "dense", default="dense")


def _compressed_tensors(group: Mapping[str, Any]) -> Scheme:
    _refuse_transforms_and_sparsity(group)
    weights = _object(group, "weights")
    _refuse(weights, "dynamic")

    size = weights.get("group_size")
    usual_strategy = "tensor" if size is None else "channel" if size == WHOLE else "group"

    def strategy(*known: str) -> Any:
        return _choice(weights, "strategy", *known, default=usual_strategy)

    # With no format of its own, as in a model of mixed precision, a group has the usual one.
    kind, bits = _word(weights.get("type", "int")), weights.get("num_bits", 8)
    packed_floats = "mxfp4-pack-quantized" if size == 32 else "nvfp4-pack-quantized"
    usual = "pack-quantized" if kind == "int" else packed_floats if bits == 4 else "float-quantized"
    named = group["format"]
    if _word(named) in ("none", "mixed-precision") or (_word(named), kind) == (
        "naive-quantized",
        "float",
    ):
        named = usual
    formats = "pack-quantized", "float-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"
    format = _choice({"format": named}, "format", *formats)
    _choice(weights, "type", "int" if format == "pack-quantized" else "float", default="int")
    _choice(weights, "num_bits", 8 if format == "float-quantized" else 4, default=8)

    if format == "pack-quantized":
        sides = ROW if strategy("group", "channel") == "channel" else _group("group_size", size)
        is_reordered = _word(weights.get("actorder")) in ("group", "dynamic", "true")
        return Scheme("int4", sides, format, bool(weights.get("symmetric", True)), is_reordered)
    _choice(weights, "symmetric", True, default=True)
    if format != "float-quantized":
        _choice(weights, "group_size", 16 if format.startswith("nvfp4") else 32)
        return Scheme(format[:5])
    chosen = strategy("tensor", "channel", "block", "group")
    if chosen == "block":
        sides = _fp8_block("block_structure", weights.get("block_structure"))
    elif chosen == "group":
        sides = 1, _choice(weights, "group_size", 128)
    else:
        sides = TENSOR if chosen == "tensor" else ROW
    inputs = group.get("input_activations")
    rounds_inputs = isinstance(inputs, Mapping) and _word(inputs.get("type")) == "float"
    return Scheme("fp8", sides, fp8_activations=rounds_inputs)


def _fp8(settings: Mapping[str, Any]) -> Scheme:
    _choice(settings, "fmt", "e4m3", default="e4m3")
    _refuse(settings, "weight_scale_semantics")  # GPTQModel's, whose scales divide
    sides = settings.get("weight_block_size")
    sides = TENSOR if sides is None else _fp8_block("weight_block_size", sides)
    return Scheme("fp8", sides, fp8_activations=True)


def _first_of(settings: Mapping[str, Any], *keys: str) -> str:
    """Of the names that a setting has had."""
    return next((key for key in keys if settings.get(key) is not None), keys[0])


def _gptq_overrides(settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """`dynamic` gives some layers other settings, and leaves dense those that follow "-:"."""
    dynamic = settings.get("dynamic")
    rules = dynamic.items() if isinstance(dynamic, Mapping) else ()
    overrides = (
        own
        for layers, own in rules
        if isinstance(own, Mapping) and not str(layers).startswith("-:")
    )
    return [settings, *({**settings, **own} for own in overrides)]


def _gptq(settings: Mapping[str, Any]) -> Scheme:
    _choice(settings, "bits", 4)
    _refuse(settings, "is_marlin_format", "rotation", "adapter")
    key = _first_of(settings, "checkpoint_format", "format")
    packing = _choice(settings, key, "gptq", "gptq_v2", default="gptq")
    sides = _group("group_size", settings.get("group_size"))
    is_reordered = bool(settings.get("desc_act")) and sides != ROW
    is_symmetric = bool(settings.get("sym", True))
    borrows = packing == "gptq" and "gptqmodel" in _word(_object(settings, "meta").get("quantizer"))
    return Scheme("int4", sides, packing, is_symmetric, is_reordered, zeros_borrow=borrows)


def _awq(settings: Mapping[str, Any]) -> Scheme:
    _choice(settings, _first_of(settings, "bits", "w_bit"), 4)
    _choice(settings, _first_of(settings, "version", "format"), "gemm", default="gemm")
    if _word(settings.get("backend")) == "llm-awq":  # which packs in another order
        raise _Lacking("backend 'llm-awq'; expected 'autoawq'")
    key = _first_of(settings, "group_size", "q_group_size")
    is_symmetric = not settings.get("zero_point", True)
    return Scheme("int4", _group(key, settings.get(key)), "awq", is_symmetric)


_Settings = Mapping[str, Any]
# For each quant_method: the parts of its config that are a scheme each, and how one is read.
_METHODS: dict[
    str, tuple[Callable[[_Settings], list[_Settings]], Callable[[_Settings], Scheme]]
] = {
    "modelopt": (_modelopt_algorithms, _modelopt),
    "compressed-tensors": (_config_groups, _compressed_tensors),
    "fp8": (_whole, _fp8),
    "mxfp4": (_whole, lambda settings: Scheme("mxfp4")),
    "gptq": (_gptq_overrides, _gptq),
    "awq": (_whole, _awq),
}
