"""Telling gpt-oss's reasoning from its answer."""

from __future__ import annotations

from tilewright.llm._tokenizer import Tokenizer


class Channels:
    """Its reply is messages, each after a header. Only the channel `final` is its answer.

    The reply of any other model is all answer.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._openers = {*map(tokenizer.token_to_id, ("<|end|>", "<|start|>", "<|channel|>"))}
        self._closer = tokenizer.token_to_id("<|message|>")
        self._header: list[int] | None = None
        self.is_reasoning = False  #: of the latest message

    def is_text(self, id: int) -> bool:
        """It is given each id of a reply in turn. Those of a header are not text."""
        if self._closer is None:
            return True
        if id in self._openers:
            self._header = []
        elif self._header is None:
            return True
        elif id == self._closer:
            self.is_reasoning = not self._tokenizer.decode(self._header).startswith("final")
            self._header = None
        else:
            self._header.append(id)
        return False
