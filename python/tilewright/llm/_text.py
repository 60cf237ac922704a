"""What `generate` and `chat` share: a model's reply as text, shown as it comes."""

from __future__ import annotations

import sys
import time
from collections.abc import Collection, Iterable, Iterator

from tilewright.llm._channels import Channels
from tilewright.llm._files import Json
from tilewright.llm._tokenizer import Tokenizer

_LIMITS = {"top_k", "top_p", "min_p"}

# A terminal would obey these. The first have pictures of their own, from U+2400 on.
_CONTROLS = {code: 0x2400 + code for code in range(0x20) if chr(code) not in "\t\n"}
_CONTROLS |= {0x7F: 0x2421, **dict.fromkeys(range(0x80, 0xA0), 0xFFFD)}


def show(text: str) -> None:
    """A file or a pipe gets the text exactly, and a terminal gets no control character."""
    print(harmless(text) if sys.stdout.isatty() else text, end="", flush=True)


def harmless(text: str) -> str:
    return text.translate(_CONTROLS)


def with_temperature(sampling: Json) -> Json:
    """To limit the tokens that are drawn from is to ask for drawing."""
    return {"temperature": 1.0, **sampling} if sampling.keys() & _LIMITS else sampling


class Reply:
    """The text of `new_ids`, in pieces. A special token that ends it is left out."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: list[int],
        new_ids: Iterable[int],
        stops: Collection[int],
    ) -> None:
        self._tokenizer, self._prompt, self._new_ids = tokenizer, prompt, new_ids
        self._end_marks = {tokenizer.eos_token_id} | {
            id
            for id in stops
            if tokenizer.id_to_token(id) and not tokenizer.decode([id], skip_special_tokens=True)
        }
        self._start = time.perf_counter()
        self._times: list[float] = []
        self.ids: list[int] = []

    def __iter__(self) -> Iterator[str]:
        return self._tokenizer.decode_stream(self._printable_ids(), prompt=self._prompt)

    def by_channel(self) -> Iterator[tuple[str, bool]]:
        """The pieces of a chat's reply, each with whether it is reasoning."""
        channels = Channels(self._tokenizer)
        ids = filter(channels.is_text, self._printable_ids())
        for piece in self._tokenizer.decode_stream(ids, prompt=self._prompt):
            yield piece, channels.is_reasoning

    def speed(self) -> str:
        count, times = len(self._times), self._times or [self._start]
        first = times[0] - self._start
        if count < 2:
            return f"{count} new token{'s' * (count != 1)} in {first:.3f} s"
        rate = (count - 1) / (times[-1] - times[0])
        return f"{count} new tokens, the first in {first:.3f} s, then {rate:.1f} tokens/s"

    def _printable_ids(self) -> Iterator[int]:
        for id in self._new_ids:
            self._times.append(time.perf_counter())
            self.ids.append(id)
            # A model's vocabulary may be padded beyond its tokenizer's.
            if id not in self._end_marks and self._tokenizer.id_to_token(id) is not None:
                yield id
