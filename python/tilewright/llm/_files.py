"""Finding a model's files, here or on the Hugging Face hub."""

from __future__ import annotations

import glob
import importlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

Location: TypeAlias = str | os.PathLike[str]
Json: TypeAlias = dict[str, Any]

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
GENERATION_CONFIG = "generation_config.json"
MODELOPT_CONFIG = "hf_quant_config.json"
#: Where some tools keep a quantization_config, and what it then leaves unsaid.
QUANTIZATION_FILES: dict[str, dict[str, str]] = {
    MODELOPT_CONFIG: {},
    "quantize_config.json": {"quant_method": "gptq"},
    "quant_config.json": {"quant_method": "awq"},
}
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
WEIGHT_FILES = (WEIGHTS, INDEX)

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_FILE_SUFFIXES = (".safetensors", ".json", ".txt", ".bin")


def require(package: str) -> Any:
    """Imports a package of the extra `llm`."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(
            f"tw.llm needs {package}: pip install 'tilewright[llm]'", name=package
        ) from error


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            raise ValueError(
                f"{path} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
            )


def read_json(path: Path) -> Json:
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent} has no {path.name}")
    refuse_lfs_pointer(path)
    try:
        content = json.loads(path.read_bytes())  # which skips a byte-order mark
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds a {type(content).__name__}; expected a JSON object")
    return content


def optional_json(path: Path) -> Json:
    return read_json(path) if path.exists() else {}


def config_file(found: Path) -> Path:
    """Of a folder, or beside weights. Any other file is taken for the config itself."""
    if found.is_dir():
        return found / CONFIG
    return found.with_name(CONFIG) if _is_weights(found) else found


def _is_weights(found: Path) -> bool:
    return not found.is_dir() and found.name.endswith((".safetensors", ".index.json"))


def refuse_other_weights(found: Path) -> None:
    """Where transformers would run other weights than the usual ones, which the user has not
    asked for by their file's name."""
    if _is_weights(found):
        return
    config = config_file(found)
    if (adapter := config.with_name(ADAPTER_CONFIG)).exists():
        raise ValueError(
            f"{adapter} describes an adapter, which would not be applied; merge it into the "
            "weights, or give the path of the base model's safetensors file to do without it"
        )
    named = optional_json(config).get("transformers_weights")
    if named not in (None, *WEIGHT_FILES):
        raise ValueError(
            f"{config} has transformers_weights {named!r}; give the path of that file itself"
        )


def read_index(path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each tensor's shard, and the index's metadata."""
    index = read_json(path)
    shards = index.get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(name, str) for name in shards.values()):
        raise ValueError(f"{path} has no weight_map from the names of tensors to those of shards")
    # By name alone: the hub's cache is made of links that lead out of their folder.
    for name in map(PurePosixPath, shards.values()):
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"{path} names the shard '{name}', which is outside its folder")
        if name.suffix != ".safetensors":
            raise ValueError(f"{path} names the shard '{name}'; expected a .safetensors file")
    metadata = index.get("metadata")
    items = metadata.items() if isinstance(metadata, dict) else ()
    return shards, {key: str(value) for key, value in items}


def resolve(location: Location, files: Sequence[str], patterns: Sequence[str] = ()) -> Path:
    """A path that exists. Of a hub model it is a folder with those `files` that the model has,
    and all that match the `patterns`."""
    if not os.fspath(location):
        raise ValueError("the model's name is empty; expected a path or a name on the hub")
    path = Path(location).expanduser()
    if path.exists():
        return path
    if not (
        isinstance(location, str)
        and _HUB_NAME.fullmatch(location)
        and not location.endswith(_FILE_SUFFIXES)
    ):
        raise FileNotFoundError(f"{os.fspath(location)} does not exist")

    folder = _download(location, [*map(glob.escape, files), *patterns])
    if WEIGHTS in files and not (folder / WEIGHTS).exists():
        if not (folder / INDEX).exists():
            raise FileNotFoundError(
                f"{location} has no {WEIGHTS} on the hub or in its cache; pickles, such as "
                "pytorch_model.bin, are never fetched, because loading one can run any code"
            )
        shards, _ = read_index(folder / INDEX)
        _download(location, sorted(set(map(glob.escape, shards.values()))), revision=folder.name)
    return folder


def _download(name: str, patterns: list[str], revision: str | None = None) -> Path:
    hub = require("huggingface_hub")
    bar = require("huggingface_hub.utils").tqdm

    class PatientBar(bar):  # type: ignore[misc, valid-type]
        """Shows nothing for files that are in the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "delay": 1, "leave": False})

    try:
        return Path(
            hub.snapshot_download(
                name, allow_patterns=patterns, revision=revision, tqdm_class=PatientBar
            )
        )
    except Exception as error:  # those of its HTTP client share no base
        reason = str(error).strip().partition("\n")[0]
        raise FileNotFoundError(
            f"{name} is not a path here, and could not be fetched from the hub: "
            f"{type(error).__name__}: {reason}"
        ) from error
