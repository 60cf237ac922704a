"""From a model's files to a tokenizer of the `tokenizers` library, by transformers 5's rules."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright.llm._added_tokens import (
    AddedTokens,
    check_named_tokens,
    check_token,
    check_vocabulary,
)
from tilewright.llm._chat_template import read_templates
from tilewright.llm._files import (
    CONFIG,
    Json,
    optional_json,
    read_json,
    refuse_lfs_pointer,
    require,
)
from tilewright.llm._merges import read_merges
from tilewright.llm._tokenizer_classes import (
    END_OF_TEXT,
    GPT2,
    TokenizerClass,
    class_named,
    class_of,
    decoders_of,
    is_unknown,
)

_OLDEST_LIBRARY = (0, 20)  # the first to read merges as pairs, which transformers 5 saves
_SWITCHES = ("add_bos_token", "add_eos_token", "add_prefix_space", "split_special_tokens")


class LoadedTokenizer:
    """The library's tokenizer, as `backend`, and what the settings add to it."""

    def __init__(self, path: Path) -> None:
        library, files = _library(), _main_files(path)
        folder, is_pair = files[0].parent, len(files) == 2
        self._config = optional_json(folder / CONFIG)
        settings = _read_settings(folder / "tokenizer_config.json")
        name = class_named(settings, self._config)
        self.chat_templates = read_templates(folder, settings)
        self.sanitizes_chats = bool(settings.get("sanitize_control_tokens"))
        #: Added tokens that frame a conversation, though they are not special.
        self.control_tokens = settings.get("chat_control_tokens") or []

        with _reading(files):
            content = read_json(files[0])
            (check_vocabulary if is_pair else _check_description)(files[0], content)
            description = {} if is_pair else content
            found = class_of(name, self._config.get("model_type"), None if is_pair else content)
            if is_pair and name and not found:
                raise ValueError(f"the tokenizer_class {name} needs its tokenizer.json")
            its_class = found or (GPT2 if is_pair else None)

            usual_roles = its_class.roles if its_class else {}
            self._added = AddedTokens(
                folder, settings, usual_roles, description.get("added_tokens", [])
            )
            self._settled_roles = {*self._added.named_roles, *(found.roles if found else ())}
            if is_pair:
                merges = read_merges(files[1], content, self._added.texts)
                description = {"model": {"vocab": content, "merges": merges}}
            description = _with_settings(description, its_class, name, settings)
            self.decoders = decoders_of(description)
            self._splits_special_tokens = bool(settings.get("split_special_tokens"))
            self._build(library, description)
            # The library accepts some stages that make it panic at their first use.
            self.backend.decode(self.backend.encode("").ids)
        if is_pair:
            self._added.check_ids(self.backend)
        self.special_tokens = {
            role: token["content"] for role, token in self._added.roles.items() if token
        }

        # The ids before and after each text. None leaves them to the template in tokenizer.json,
        # beside which add_bos_token and add_eos_token mean nothing.
        self._frame: list[list[int]] | None = None
        if its_class and its_class.frame:
            self._frame = [self._ids_of(role) for role in its_class.frame]
        elif is_pair:
            self._frame = [
                self._ids_of(role) if settings.get(f"add_{role}") else []
                for role in ("bos_token", "eos_token")
            ]

    @classmethod
    def around(cls, backend: Any) -> LoadedTokenizer:
        """For encoding and decoding with a tokenizer to which the settings add nothing."""
        loaded = cls.__new__(cls)
        # From version 1.0 of the library on, it cannot be asked for its stages.
        space = backend.token_to_id("Ġ")
        is_byte_level = space is not None and backend.decode([space]) != "Ġ"
        loaded.backend = backend
        loaded.decoders = ["ByteLevel" if is_byte_level else "ByteFallback"]
        loaded._frame, loaded._options, loaded._splits_special_tokens = None, {}, False
        loaded.chat_templates, loaded.special_tokens, loaded.added_tokens = {}, {}, {}
        loaded.sanitizes_chats, loaded.control_tokens = False, []
        return loaded

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        if add_special_tokens and self._frame:
            before, after = self._frame
            return before + self.encode(text, add_special_tokens=False) + after
        options = {"add_special_tokens": add_special_tokens, **self._options}
        if len(text) < 1 << 14:
            return list(self.backend.encode(text, **options).ids)
        return list(self.backend.encode_batch([text], **options)[0].ids)  # it lets go of the GIL

    def id_of(self, role: str) -> int | None:
        """Of "bos_token", say. Where neither the settings nor the class tell, config.json may."""
        if role in self._settled_roles:
            return next(iter(self._ids_of(role)), None)
        number = self._config.get(f"{role}_id")
        if type(number) is int and 0 <= number < self.backend.get_vocab_size():
            return number
        return None if role == "pad_token" else self.backend.token_to_id(END_OF_TEXT)

    def _ids_of(self, role: str) -> list[int]:
        token = self._added.roles.get(role)
        return [self.backend.token_to_id(token["content"])] if token else []

    def _build(self, library: Any, description: Json) -> None:
        tokenizer = library.Tokenizer.from_str(json.dumps(description))
        present = description.get("added_tokens", [])
        more = self._added.beyond(present)
        #: Each one's text, and whether it is special.
        self.added_tokens = {each["content"]: bool(each.get("special")) for each in present + more}
        tokenizer.add_tokens([library.AddedToken(**token) for token in more])
        if hasattr(tokenizer, "compile"):  # from version 1.0 of the library on
            self.backend = tokenizer.compile()
            self._options = {"encode_special_tokens": self._splits_special_tokens}
        else:
            tokenizer.encode_special_tokens = self._splits_special_tokens
            self.backend, self._options = tokenizer, {}

    def __setstate__(self, state: Json) -> None:
        vars(self).update(state)
        if self._splits_special_tokens and not self._options:
            self.backend.encode_special_tokens = True  # which the library's pickle drops before 1.0


def _with_settings(
    description: Json, its_class: TokenizerClass | None, name: str | None, settings: Json
) -> Json:
    # A file may keep the truncation and padding of its training run.
    description = {"version": "1.0", **description, "truncation": None, "padding": None}
    if its_class:
        stages = its_class.stages(settings)
        if "model" in stages:
            stages["model"] |= {part: description["model"][part] for part in ("vocab", "merges")}
        return description | stages | {"added_tokens": []}
    stage, space = description.get("pre_tokenizer") or {}, settings.get("add_prefix_space")
    if is_unknown(name) and space is not None and stage.get("type") == "ByteLevel":
        description["pre_tokenizer"] = stage | {"add_prefix_space": bool(space)}
    return description


def _read_settings(path: Path) -> Json:
    settings = optional_json(path)
    for name in _SWITCHES:
        if settings.get(name) not in (None, True, False):
            raise ValueError(f"{path}: {name} is {settings[name]!r}; expected true or false")
    controls = settings.get("chat_control_tokens") or []
    if not (isinstance(controls, list) and all(isinstance(text, str) for text in controls)):
        raise ValueError(
            f"{path}: chat_control_tokens is {controls!r:.200}; expected a list of text"
        )
    check_named_tokens(path, settings)
    return settings


def _check_description(path: Path, description: Json) -> None:
    """The parts of a tokenizer.json that we read before the library does."""

    def expect(name: str, value: object, kind: type[dict[str, Any] | list[Any]]) -> None:
        if not isinstance(value, kind):
            expected = "an object" if kind is dict else "a list"
            raise ValueError(f"its {name} is {value!r:.200}; expected {expected}")

    def check_stage(name: str, stage: Any) -> None:
        if stage is not None:
            expect(name, stage, dict)
            expect(name, steps := stage.get("decoders") or stage.get("pretokenizers") or [], list)
            for step in steps:
                check_stage(name, step)

    expect("model", description.get("model"), dict)
    for name in ("decoder", "pre_tokenizer"):
        check_stage(name, description.get(name))
    expect("added_tokens", tokens := description.get("added_tokens", []), list)
    for token in tokens:
        expect("added token", token, dict)
        check_token(path, "added_tokens", token)
        check_vocabulary(path, {token["content"]: token.get("id")})


@contextlib.contextmanager
def _reading(files: list[Path]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # the library raises Exception itself, and a panic is not one
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        reason = re.sub(r" at line 1 column \d+$", "", reason)  # of our text, not of the file
        names = " and ".join(map(str, files))
        raise ValueError(f"cannot read a tokenizer from {names}: {reason}") from None


def _library() -> Any:
    library = require("tokenizers")
    if tuple(map(int, re.findall(r"\d+", library.__version__)[:2])) < _OLDEST_LIBRARY:
        oldest = ".".join(map(str, _OLDEST_LIBRARY))
        raise ImportError(
            f"tw.llm needs tokenizers {oldest} or later, and {library.__version__} is installed: "
            f"pip install 'tokenizers>={oldest}'",
            name="tokenizers",
        )
    return library


def _main_files(path: Path) -> list[Path]:
    """A tokenizer.json, or vocab.json and merges.txt."""
    if path.is_dir():
        found = [path / name for name in ("tokenizer.json", "vocab.json") if (path / name).exists()]
        if not found:
            raise FileNotFoundError(
                f"{path} has no tokenizer.json, and no vocab.json with merges.txt"
            )
        path = found[0]
    pair = ("vocab.json", "merges.txt")
    files = [path.with_name(name) for name in pair] if path.name in pair else [path]
    for file in files:
        if not file.exists():
            raise FileNotFoundError(f"{path.parent} has no {file.name}")
        refuse_lfs_pointer(file)
    return files
