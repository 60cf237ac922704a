"""`tilewright chat`, once its arguments are parsed."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator

from rich.console import Console

import tilewright as tw
from tilewright.llm._files import Json
from tilewright.llm._text import Reply, harmless, show, with_temperature

USUAL_REPLY_TOKENS = 4096

_HELP = (
    "/clear starts again, and /exit or Ctrl-D leaves. Ctrl-C stops a reply. "
    "End a line with \\ to add another."
)
_LEAST_ROOM = 256  # for a reply, in tokens; older turns make way for it


def _console() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Conversation:
    def __init__(
        self, name: str, system: str | None, most_tokens: int, loading: Json, sampling: Json
    ) -> None:
        self._tokenizer = tw.llm.Tokenizer(name)
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self._ids([{"role": "user", "content": "Hello"}])  # a base model is refused before its load
        self.model = tw.llm.Model.from_pretrained(name, **loading)
        self.turns: list[Json] = []
        self._most_tokens = most_tokens
        end = self._tokenizer.eos_token_id
        self._stops = {*self.model.eos_token_ids, *([] if end is None else [end])}
        own = self.model.sampling_defaults
        given = sampling if own["temperature"] else with_temperature(sampling)
        self._sampling: Json = own | given | {"stop_ids": self._stops}
        self.model.generate([0], 0, **self._sampling)  # and a bad option before the first question

    def answer(self, question: str) -> list[str]:
        """Shows the reply as it comes. Returns what else the user should be told."""
        turns = [*self.turns, {"role": "user", "content": question}]
        context = self.model.context_length
        longest = context - min(self._most_tokens, _LEAST_ROOM, context // 4)
        while len(ids := self._ids(turns)) > longest and len(turns) > 1:
            turns = turns[2:]
        if len(ids) >= context:
            raise ValueError(
                f"the message is too long, at {len(ids)} tokens; the model's context has {context}"
            )
        notes = ["the oldest turns were dropped, to make room"] * (len(turns) <= len(self.turns))

        room = min(self._most_tokens, context - len(ids))
        reply = Reply(
            self._tokenizer, ids, self.model.stream(ids, room, **self._sampling), self._stops
        )
        pieces: list[str] = []
        console, was_reasoning = _console(), False
        try:
            for piece, is_reasoning in reply.by_channel():
                if is_reasoning:  # which the model is not told again
                    console.print(harmless(piece), style="dim", end="")
                else:
                    if was_reasoning:
                        console.line(2)
                    pieces.append(piece)
                    show(piece)
                was_reasoning = is_reasoning
        finally:  # what was said before Ctrl-C stands
            show("\n")
            self.turns = [*turns, {"role": "assistant", "content": "".join(pieces)}]
        if reply.ids[-1] not in self._stops:
            notes.append(f"the reply was cut at {room} tokens")
        return notes + [reply.speed()] * sys.stdin.isatty()

    def _ids(self, turns: list[Json]) -> list[int]:
        try:
            return self._tokenizer.apply_chat_template(
                self._opening + turns, sanitize_control_tokens=True
            )
        except ValueError as error:
            raise ValueError(str(error).removeprefix("apply_chat_template: ")) from None


def run_chat(
    name: str, system: str | None, max_new_tokens: int | None, loading: Json, sampling: Json
) -> int:
    """Replies go to standard output, and all else to standard error."""
    console = _console()
    chat = Conversation(name, system, max_new_tokens or USUAL_REPLY_TOKENS, loading, sampling)
    is_live = sys.stdin.isatty()
    if is_live:
        device = tw.get_device_capabilities(chat.model.device).name
        console.print(f"{name}, in {chat.model.dtype.name} on {device}", style="bold")
        console.print(_HELP, style="dim")

    for message in _typed_messages() if is_live else _piped_messages():
        command, notes = message.strip(), []
        if command in ("/exit", "/quit"):
            break
        if command == "/clear":
            chat.turns, notes = [], ["the conversation starts again"]
        elif command == "/help":
            notes = [_HELP]
        elif command:
            notes = _answer_live(chat, message) if is_live else chat.answer(message)
        for note in notes:
            console.print(note, style="dim")
    return 0


def _answer_live(chat: Conversation, message: str) -> list[str]:
    """Neither Ctrl-C nor a message that is refused ends the conversation."""
    try:
        return chat.answer(message)
    except KeyboardInterrupt:
        return ["stopped"]
    except ValueError as error:
        return [repr(str(error))[1:-1]]  # a template's refusal may hold any character


def _typed_messages() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # gives input() editing and a history
    while True:
        try:
            print(file=sys.stderr)
            message = input("> ")
            while message.endswith("\\"):
                message = f"{message[:-1]}\n{input('  ')}"
        except KeyboardInterrupt:  # drops the line, as a shell does
            continue
        except EOFError:
            print(file=sys.stderr)
            return
        yield message


def _piped_messages() -> Iterator[str]:
    return (line.removeprefix("\ufeff").rstrip("\r\n") for line in sys.stdin)
