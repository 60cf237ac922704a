"""Keeping a message's text from being read as the tokens that frame a conversation."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from tilewright.llm._chat_template import map_texts, render
from tilewright.llm._files import Json

_PRIVATE_USE = range(0xF0000, 0x10FFFE)


def encode_sanitized(
    template: str,
    inputs: Json,
    special_tokens: Json,
    added_tokens: Mapping[str, bool],
    encode: Callable[[str], list[int]],
) -> list[int]:
    """Control tokens in `inputs` are spelt out, and only the template's own get their ids.

    They are the `added_tokens` that map to True, or that the template writes. Each is fenced
    with a mark, so that the template can still search for it, and then encoded in two parts.
    """
    controls = [
        re.escape(text)
        for text in sorted(added_tokens, key=len, reverse=True)
        if added_tokens[text] or (text in template and not text.isspace())
    ]
    any_control = "|".join(controls) or "(?!)"
    taken = set(template)
    map_texts(inputs, lambda text: taken.update(text) or text)  # type: ignore[func-returns-value]
    mark = next((chr(code) for code in _PRIVATE_USE if chr(code) not in taken), None)
    if mark is None:
        raise ValueError("the messages use every private character of Unicode; expected one spare")

    pattern = re.compile(any_control)
    fenced = map_texts(inputs, lambda text: pattern.sub(rf"{mark}\g<0>{mark}", text))
    text = render(template, special_tokens | fenced)
    text, kept = re.subn(f"{mark}({any_control}){mark}", lambda m: m[1][0] + mark + m[1][1:], text)
    if mark in text and not kept:
        # The template cut them all out, as Qwen3's does with </think>, but the marks that are left
        # have stopped it from stripping the space beside them.
        plain = render(template, special_tokens | inputs)
        same_words = "".join(plain.split()) == "".join(text.replace(mark, "").split())
        if same_words and pattern.findall(plain) == pattern.findall(text):
            return encode(plain)
    first, *others = text.split(mark)
    return encode(first) + [id for part in others for id in _continuation(part, encode)]


def _continuation(text: str, encode: Callable[[str], list[int]]) -> list[int]:
    """Without the space that a SentencePiece-style tokenizer puts before a whole text."""
    start, whole = encode("\n"), encode("\n" + text)
    return whole[len(start) :] if whole[: len(start)] == start else encode(text)
