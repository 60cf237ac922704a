"""Text to ids and back, on the `tokenizers` library."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, SupportsIndex

from tilewright.llm._files import CONFIG, Location, read_json, refuse_lfs_pointer, require, resolve

TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)

_END_OF_TEXT = "<|endoftext|>"
_ID_LIMIT = 1 << 32
_PARTIAL_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """Reads `tokenizer.json`, or `vocab.json` with `merges.txt`.

    `path` is one of those files, their folder, or a model's name on the hub.
    """

    def __init__(self, path: Location) -> None:
        found = resolve(path, (*TOKENIZER_FILES, CONFIG))
        folder = found if found.is_dir() else found.parent
        settings = _optional_json(folder / "special_tokens_map.json")
        settings |= _optional_json(folder / "tokenizer_config.json")
        self._tokenizer = _load(_main_file(found), settings)

        config = _optional_json(folder / CONFIG)
        self.bos_token_id = self._special_id("bos", settings, config, _END_OF_TEXT)
        self.eos_token_id = self._special_id("eos", settings, config, _END_OF_TEXT)
        self.pad_token_id = self._special_id("pad", settings, config, None)

    @property
    def vocab_size(self) -> int:
        """With the added tokens."""
        return int(self._tokenizer.get_vocab_size())

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """`add_special_tokens` puts the model's own marks around the text. GPT-2 has none."""
        if not isinstance(text, str):
            raise TypeError(f"encode: text is a {type(text).__name__}; expected a str")
        text.encode()  # names a lone surrogate, for which the library has only a TypeError
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: Iterable[SupportsIndex], *, skip_special_tokens: bool = False) -> str:
        try:
            checked = [operator.index(each) for each in ids]
        except TypeError as error:
            raise TypeError(f"decode: ids should be a list of integers, but {error}") from None
        for each in checked:
            if self.id_to_token(each) is None:  # the library would drop it without a word
                raise ValueError(f"decode: id {each} is not in the vocabulary of {self.vocab_size}")
        return str(self._tokenizer.decode(checked, skip_special_tokens=skip_special_tokens))

    def decode_stream(self, ids: Iterable[SupportsIndex]) -> Iterator[str]:
        """The text in pieces, as the ids come. Bytes are held back until a character is whole."""
        shown: list[SupportsIndex] = []  # the last piece: some decoders treat a first token apart
        held: list[SupportsIndex] = []

        def held_text() -> str:
            return self.decode(shown + held)[len(self.decode(shown)) :]

        for each in ids:
            held.append(each)
            text = held_text()
            if text and not text.endswith(_PARTIAL_CHARACTER):
                yield text
                shown, held = held, []
        if text := held_text():
            yield text

    def token_to_id(self, token: str) -> int | None:
        if not isinstance(token, str):
            raise TypeError(f"token_to_id: token is {token!r}; expected a str")
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def id_to_token(self, id: SupportsIndex) -> str | None:
        number = operator.index(id)
        return self._tokenizer.id_to_token(number) if 0 <= number < _ID_LIMIT else None

    def __repr__(self) -> str:
        return f"Tokenizer(vocab_size={self.vocab_size}, eos_token_id={self.eos_token_id})"

    def _special_id(
        self, role: str, settings: dict[str, Any], config: dict[str, Any], usual: str | None
    ) -> int | None:
        token = _text_of(settings.get(f"{role}_token"))
        number = config.get(f"{role}_token_id")
        if token is None and isinstance(number, int) and self.id_to_token(number) is not None:
            return number
        token = token or usual
        return None if token is None else self.token_to_id(token)


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _text_of(token: object) -> str | None:
    """A token in the settings is its text, or an object that holds it."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _main_file(path: Path) -> Path:
    if not path.is_dir():
        return path.with_name("vocab.json") if path.name == "merges.txt" else path
    for name in ("tokenizer.json", "vocab.json"):
        if (path / name).exists():
            return path / name
    raise FileNotFoundError(f"{path} has no tokenizer.json, and no vocab.json with merges.txt")


def _load(path: Path, settings: dict[str, Any]) -> Any:
    reader = require("tokenizers").Tokenizer
    files = [path, path.with_name("merges.txt")] if path.name == "vocab.json" else [path]
    for file in files:
        if not file.exists():
            raise FileNotFoundError(f"{path.parent} has no {file.name}")
        refuse_lfs_pointer(file)
    added = _added_tokens(path.parent, settings) if len(files) == 2 else {}
    try:
        if len(files) == 1:
            tokenizer = _finished(reader.from_file(str(path)))
        else:
            tokenizer = _finished(_byte_level(reader, files, added, settings))
    except Exception as error:  # the library raises nothing narrower
        names = " and ".join(map(str, files))
        raise ValueError(f"cannot read a tokenizer from {names}: {error}") from None

    for text, number in added.items():
        if tokenizer.token_to_id(text) != number:
            raise ValueError(
                f"{path.parent}: the added token {text!r} has id {number}, which leaves a gap in "
                "the vocabulary or is taken"
            )
    return tokenizer


def _finished(tokenizer: Any) -> Any:
    """Without the truncation and padding of its training run, which a file may keep."""
    if hasattr(tokenizer, "compile"):  # from version 1.0 of the library on
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _added_tokens(folder: Path, settings: dict[str, Any]) -> dict[str, int]:
    described = settings.get("added_tokens_decoder") or {}
    ids = _optional_json(folder / "added_tokens.json")
    return ids | {token["content"]: int(number) for number, token in described.items()}


def _byte_level(
    reader: Any, files: list[Path], added: dict[str, int], settings: dict[str, Any]
) -> Any:
    """GPT-2's scheme, as tokenizer.json would put it: every version of the library reads that."""
    vocabulary = json.loads(files[0].read_bytes())
    lines = files[1].read_text(encoding="utf-8").splitlines()
    merges = [line for line in lines if not line.startswith("#version")]
    scheme = {
        "type": "ByteLevel",
        "add_prefix_space": bool(settings.get("add_prefix_space")),
        "trim_offsets": True,
    }
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges}
    tokenizer = reader.from_str(
        json.dumps({"version": "1.0", "model": model, "pre_tokenizer": scheme, "decoder": scheme})
    )
    tokenizer.add_tokens(sorted(added, key=added.__getitem__))

    described = (settings.get("added_tokens_decoder") or {}).values()
    special = [_END_OF_TEXT, *(token for token in described if token.get("special"))]
    special += [settings.get(f"{role}_token") for role in ("bos", "eos", "pad", "unk")]
    special += settings.get("additional_special_tokens") or []
    texts = map(_text_of, special)
    tokenizer.add_special_tokens([text for text in texts if text in vocabulary or text in added])
    return tokenizer
