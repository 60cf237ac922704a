"""Tokens that are matched whole, gathered from the four files that may name them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tilewright.llm._files import Json, optional_json

ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_LISTS: dict[str, Any] = {
    "added_tokens_decoder": dict,
    "additional_special_tokens": list,
    "extra_special_tokens": list | dict,
}
ID_LIMIT = 1 << 32


class AddedTokens:
    """A token is a dict of its `content` and its flags. The files rank as in transformers.

    `settings` and `of_tokenizer_json` have been checked.
    """

    def __init__(
        self, folder: Path, settings: Json, usual_roles: Json, of_tokenizer_json: list[Json]
    ) -> None:
        self._folder = folder
        listed = settings.get("added_tokens_decoder")
        if listed is None:  # that list replaces the older files
            older = optional_json(path := folder / "special_tokens_map.json")
            check_named_tokens(path, older)
            settings = settings | {
                key: value | {"special": True}
                if _is_role(key, value) and isinstance(value, dict)
                else value
                for key, value in older.items()
            }

        self.named_roles = {key for key, value in settings.items() if _is_role(key, value)}
        roles = usual_roles | {key: settings[key] for key in settings if key in self.named_roles}
        extra = settings.get("extra_special_tokens")
        if isinstance(extra, dict):
            roles, extra = roles | extra, None
        self.roles = {key: _token(each) if each else None for key, each in roles.items()}
        extra = extra or settings.get("additional_special_tokens") or []
        self._special = [token for token in (dict.fromkeys(ROLES) | self.roles).values() if token]
        self._special += [_token(each) for each in extra]

        if listed is None:
            special = {token["content"] for token in self._special}
            ids = optional_json(path := folder / "added_tokens.json")
            check_vocabulary(path, ids)
            listed = {id: {"content": text, "special": text in special} for text, id in ids.items()}
            listed |= {token["id"]: token for token in of_tokenizer_json}
        self._by_id = {int(id): _token(listed[id]) for id in listed}

    @property
    def texts(self) -> set[str]:
        return {token["content"] for token in (*self._by_id.values(), *self._special)}

    def beyond(self, present: list[Json]) -> list[Json]:
        """What to add to a tokenizer that has those `present`, in the order that gives the ids."""
        tokens = [self._by_id[id] for id in sorted(self._by_id)]
        known = {token["content"] for token in (*tokens, *present)}
        for token in self._special:
            if token["content"] not in known and token not in tokens:
                tokens.append(token)
        with_a_role = {token["content"] for token in self.roles.values() if token}
        return [
            token | {"special": True} if token["content"] in with_a_role else token
            for token in tokens
        ]

    def check_ids(self, tokenizer: Any) -> None:
        for id, token in self._by_id.items():
            if tokenizer.token_to_id(token["content"]) != id:
                raise ValueError(
                    f"{self._folder}: the added token {token['content']!r} has id {id}, which "
                    "leaves a gap in the vocabulary or is taken"
                )


def check_vocabulary(path: Path, ids: Json) -> None:
    for text, id in ids.items():
        if type(id) is not int or not 0 <= id < ID_LIMIT:
            raise ValueError(f"{path}: {text!r} has the id {id!r:.50}; expected a whole number")


def check_named_tokens(path: Path, settings: Json) -> None:
    """Those of tokenizer_config.json or special_tokens_map.json."""
    for key, value in settings.items():
        if _is_role(key, value) and value is not None:
            check_token(path, key, value)
        elif key in _LISTS and (value or (value is not None and key == "added_tokens_decoder")):
            if not isinstance(value, _LISTS[key]):
                expected = "a list" if _LISTS[key] is not dict else "an object from ids to tokens"
                raise ValueError(f"{path}: {key} is {value!r:.200}; expected {expected}")
            for token in value.values() if isinstance(value, dict) else value:
                if token is not None or key != "extra_special_tokens" or isinstance(value, list):
                    check_token(path, key, token)
    for id in settings.get("added_tokens_decoder") or ():
        if not id.isdecimal():
            raise ValueError(f"{path}: an added token has the id {id!r}; expected a whole number")


def check_token(path: Path, setting: str, value: object) -> None:
    token = value if isinstance(value, dict) else {"content": value}
    has_flags = all(isinstance(token.get(flag, False), bool) for flag in _FLAGS)
    if not (has_flags and isinstance(token.get("content"), str)):
        raise ValueError(
            f"{path}: {setting} has {value!r:.200}; expected a token's text, or an object with "
            "that as its content and flags that are true or false"
        )


def _token(value: str | Json) -> Json:
    if isinstance(value, str):
        return {"content": value, "special": True}
    return {key: value[key] for key in ("content", *_FLAGS) if key in value}


def _is_role(key: str, value: object) -> bool:
    """A model may have roles of its own, such as image_token. add_bos_token is none."""
    return key in ROLES or (key.endswith("_token") and isinstance(value, str | dict))
