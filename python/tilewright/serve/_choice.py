"""One sequence's tokens as text: its stop strings, and gpt-oss's channels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tilewright import _core
from tilewright.llm._channels import Channels
from tilewright.llm._tokenizer import TextStream
from tilewright.serve._errors import ApiError
from tilewright.serve._served import ServedModel

CONTENT, REASONING = "content", "reasoning_content"

# Text by its field in a message.
Delta = dict[str, str]


class StopStrings:
    """Passes text on up to the first stop string. What may start one is held back."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.found = False

    def feed(self, piece: str) -> str:
        text = self.held + piece
        if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.held, self.found = "", True
            return text[: min(starts)]
        undecided = (
            start
            for start in range(len(text))
            for stop in self._stops
            if stop.startswith(text[start:])
        )
        safe = next(undecided, len(text))
        self.held = text[safe:]
        return text[:safe]


class Stops:
    """A request's stop strings. A special token has no text in an answer, so a stop that holds one
    is sought first, with a surrogate in the token's place."""

    def __init__(self, stops: Sequence[str], special_tokens: Mapping[Any, str]) -> None:
        joined = "\0".join(stops)
        named = [id for id, text in special_tokens.items() if text in joined] if stops else []
        #: What to feed for a special token, by its id.
        self.marks = {id: chr(code) for code, id in enumerate(named, 0xD800)}
        self._unmark = dict.fromkeys(map(ord, self.marks.values()))
        marked = [*stops]
        for id, mark in self.marks.items():
            marked = [stop.replace(special_tokens[id], mark) for stop in marked]
        self._marked = StopStrings([stop for stop in marked if stop not in stops])
        self._plain = StopStrings(stops)

    @property
    def found(self) -> bool:
        return self._marked.found or self._plain.found

    def feed(self, piece: str) -> str:
        return self._plain.feed(self._marked.feed(piece).translate(self._unmark))

    def finish(self) -> str:
        """What was held back, and has turned out to be no stop."""
        if self._plain.found:
            return ""
        return self._plain.feed(self._marked.held.translate(self._unmark)) + self._plain.held


class Choice:
    def __init__(
        self,
        served: ServedModel,
        request: _core.Request,
        prompt: list[int] | None,
        stops: Sequence[str],
        stop_ids: Collection[int],
    ) -> None:
        """Its text continues that of `prompt`, or without one is a chat's reply."""
        self.request = request
        self.tokens = 0
        self.finish_reason: str | None = None
        self._served, self._stop_ids = served, stop_ids
        self._text = TextStream(served.tokenizer, prompt or [])
        self._stops = Stops(stops, served.special_tokens)
        self._channels = Channels(served.tokenizer) if prompt is None else None

    def read(self) -> Delta:
        """What is new since the last call."""
        ended = self.request.finish_reason  # first, so that no token can come after the last look
        delta: Delta = {}
        for id in self.request.tokens(self.tokens):
            self.tokens += 1
            if id in self._stop_ids or not self._served.printable([id]):
                continue
            is_text = self._channels is None or self._channels.is_text(id)
            if is_text and id not in self._served.special_tokens:
                self._add(delta, self._text.push(id))
            elif is_text and id in self._stops.marks and not self._is_reasoning():
                self._add(delta, self._stops.marks[id])
            if self._stops.found:
                break
        if ended and not self._stops.found:
            self._check()
            self._add(delta, self._text.finish())
        if (ended or self._stops.found) and (held := self._stops.finish()):
            delta[CONTENT] = delta.get(CONTENT, "") + held
        self.finish_reason = "stop" if self._stops.found else ended
        if self._stops.found:
            self._served.pump.cancel(self.request)
        return delta

    def _is_reasoning(self) -> bool:
        return bool(self._channels and self._channels.is_reasoning)

    def _add(self, delta: Delta, text: str) -> None:
        field = REASONING if self._is_reasoning() else CONTENT
        if text := self._stops.feed(text) if field == CONTENT else text:
            delta[field] = delta.get(field, "") + text

    def _check(self) -> None:
        try:
            self.request.check()
        except MemoryError:
            raise ApiError(
                "the prompt and its answer do not fit in the model's memory, even alone",
                code="context_length_exceeded",
            ) from None
        except (RuntimeError, ValueError) as error:
            raise ApiError(str(error).removeprefix("generate: "), status=500) from error
