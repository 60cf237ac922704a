"""Reading safetensors files, without a copy."""

from __future__ import annotations

import contextlib
import heapq
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright.llm._files import (
    INDEX,
    WEIGHT_FILES,
    WEIGHTS,
    Location,
    read_index,
    refuse_lfs_pointer,
    require,
    resolve,
)
from tilewright.llm._mapped import map_file, release_pages

_LENGTH_BYTES = 8  # a file begins with its header's length
_NAMES_SHOWN = 4
_PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x04", b"\x80\x05")
_PICKLE_ADVICE = "is never loaded, because that can run any code; convert it to safetensors"

# The format's names, and NumPy's or ml_dtypes'.
_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


class TensorInfo(NamedTuple):
    """`(name, dtype, shape, nbytes, path, offset)`: what a tensor is, and where its bytes are."""

    name: str
    dtype: str  #: NumPy's name, or the format's where NumPy has none
    shape: tuple[int, ...]
    nbytes: int
    path: Path  #: the file or shard that holds it
    offset: int  #: from the start of that file, in bytes


class _Tensor(NamedTuple):
    info: TensorInfo
    memory: NDArray[np.uint8]  # of its whole file
    metadata: dict[str, str]


class SafeTensorsFile(Mapping[str, NDArray[Any]]):
    """A mapping of names to read-only NumPy arrays over the memory map. Nothing is copied.

    bfloat16 and the 8-bit floats are `ml_dtypes`'. `metadata` is a dict of strings, gathered from
    the index and every shard. A missing tensor is a KeyError that shows the nearest names.

    No file is kept open, so `ulimit -n` does not limit the shards. An array stays valid after this
    object is dropped or the file is deleted, but do not overwrite a file in place while its arrays
    are in use.
    """

    # By identity: a mapping compares its values, which arrays cannot answer with one bool.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, path: Location) -> None:
        found = resolve(path, WEIGHT_FILES)
        self.path = _weights_in(found) if found.is_dir() else found
        read = _read_shards if self.path.suffix == ".json" else _read_file
        self._tensors, self.metadata = read(self.path)

    @property
    def tensor_names(self) -> list[str]:
        """Its keys, as a list."""
        return list(self._tensors)

    def tensor_info(self, name: str) -> TensorInfo:
        """Describes a tensor without reading it."""
        return self._tensor(name).info

    def metadata_of(self, name: str) -> dict[str, str]:
        """The metadata in the header of the file or shard that holds this tensor."""
        return self._tensor(name).metadata

    def __getitem__(self, name: str) -> NDArray[Any]:
        info, memory, _ = self._tensor(name)
        try:
            dtype = np.dtype(getattr(ml_dtypes, info.dtype, info.dtype))
        except TypeError:
            raise TypeError(
                f"{info.path}: {name} has dtype {info.dtype}, which NumPy cannot view"
            ) from None
        return np.ndarray(info.shape, dtype, memory, info.offset)

    def get(self, name: str, default: Any = None) -> Any:
        # Mapping's would search the names for a KeyError's text, and throw that away.
        return self[name] if name in self._tensors else default

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"SafeTensorsFile({str(self.path)!r}, {len(self)} tensors)"

    def _release(self, name: str) -> None:
        info, memory, _ = self._tensor(name)
        release_pages(memory[info.offset : info.offset + info.nbytes])

    def _tensor(self, name: str) -> _Tensor:
        if name not in self._tensors:
            raise KeyError(f"{self.path} has no tensor {name!r}; {names_found(str(name), self)}")
        return self._tensors[name]


def load_safetensors(path: Location) -> SafeTensorsFile:
    """Maps a file, the shards of an index, a folder's weights, or those of a model on the hub.

    The `safetensors` library validates each file. A missing one is a FileNotFoundError. A truncated
    download, a Git LFS pointer, a pickle, and an index that names a shard outside its folder are
    each a ValueError that says so.
    """
    return SafeTensorsFile(path)


def names_found(missing: str, names: Collection[str]) -> str:
    """For the error about a missing tensor: the nearest names, which show a prefix or a slip."""
    wanted = set(missing.split("."))
    nearest = heapq.nsmallest(
        _NAMES_SHOWN, names, key=lambda name: (-len(wanted & set(name.split("."))), len(name), name)
    )
    more = f" and {len(names) - len(nearest)} more" if len(names) > len(nearest) else ""
    return f"it has {', '.join(nearest) or 'no tensors'}{more}"


def _weights_in(folder: Path) -> Path:
    for pattern in (WEIGHTS, INDEX, "*.safetensors.index.json", "*.safetensors"):
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise ValueError(
                f"{folder} has {found[0].name} and {found[1].name}, but no {INDEX}; name one file"
            )
        if found:
            return found[0]
    for path in sorted(folder.iterdir()):
        if path.suffix in _PICKLE_SUFFIXES and "model" in path.name:
            raise ValueError(f"{folder} has only {path.name}, a pickle, which {_PICKLE_ADVICE}")
    raise FileNotFoundError(f"{folder} has no {WEIGHTS} and no {INDEX}")


def _read_shards(index: Path) -> tuple[dict[str, _Tensor], dict[str, str]]:
    shard_of, metadata = read_index(index)
    tensors: dict[str, _Tensor] = {}
    for shard in sorted(set(shard_of.values())):
        if not (index.parent / shard).is_file():
            raise FileNotFoundError(f"{index} names the shard '{shard}', which is missing")
        held, its_metadata = _read_file(index.parent / shard)
        metadata = {**its_metadata, **metadata}
        tensors |= {name: held[name] for name in held if shard_of.get(name, shard) == shard}
    for name, shard in shard_of.items():
        if name not in tensors:
            raise ValueError(f"{index} says that {name} is in '{shard}', but it is not")
    return tensors, metadata


def _read_file(path: Path) -> tuple[dict[str, _Tensor], dict[str, str]]:
    safetensors = require("safetensors")
    refuse_lfs_pointer(path)
    try:
        with safetensors.safe_open(path, framework="numpy"):
            pass
    except (safetensors.SafetensorError, OSError) as error:
        raise ValueError(f"{path} {_fault_of(path) or f'is not safetensors: {error}'}") from None

    memory = map_file(path)
    data_start = _LENGTH_BYTES + int.from_bytes(memory[:_LENGTH_BYTES].tobytes(), "little")
    header = json.loads(memory[_LENGTH_BYTES:data_start].tobytes())
    metadata = header.pop("__metadata__", None) or {}
    tensors = {}
    for name, entry in sorted(header.items()):
        begin, end = entry["data_offsets"]
        dtype = _DTYPES.get(entry["dtype"], entry["dtype"])
        info = TensorInfo(name, dtype, tuple(entry["shape"]), end - begin, path, data_start + begin)
        tensors[name] = _Tensor(info, memory, metadata)
    return tensors, metadata


def _fault_of(path: Path) -> str | None:
    """The usual reasons for a refusal, which the library's own words do not give away."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_LENGTH_BYTES + 1)
        if size > _LENGTH_BYTES and not start.endswith(b"{"):
            is_pickle = start.startswith(_PICKLE_STARTS)
            return f"is a pickle, which {_PICKLE_ADVICE}" if is_pickle else None
        needed = _LENGTH_BYTES + int.from_bytes(start[:_LENGTH_BYTES], "little")
        if needed <= size:
            file.seek(_LENGTH_BYTES)
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                header = json.loads(file.read(needed - _LENGTH_BYTES))
                header.pop("__metadata__", None)
                needed += max(entry["data_offsets"][1] for entry in header.values())
    if needed > size:
        return f"is truncated: it has {size} bytes of at least {needed}; download it again"
    return None
