"""A model as the server holds it: its tokenizer, its queue, and how a request becomes ids."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import dropwhile
from typing import Any, Literal

from tilewright import scheduler
from tilewright.llm import Model, Tokenizer
from tilewright.llm._files import Json, Location
from tilewright.serve._bodies import Chat, Completion
from tilewright.serve._errors import ApiError, shortened
from tilewright.serve._pump import Pump

_CONTEXT_TOKENS = 8


@dataclass(frozen=True)
class Limits:
    """The most that a server takes.

    Args:
        body_bytes: Of a request. More is a 413.
        queue: Sequences that run or wait, for each model. More is a 429.
        choices: `n` times the prompts of one request. More is a 400.
        body_seconds: For a request's body to arrive. More is a 408.
    """

    body_bytes: int = 4 << 20
    queue: int = 1024
    choices: int = 16
    body_seconds: int = 30

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"Limits: {field.name} is {value!r}; expected a positive integer")


class ServedModel:
    """A model with its tokenizer. One server at a time may have it."""

    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.created = int(time.time())
        self.pump = Pump(model._engine)
        self._being_read = 0
        special = tokenizer._loaded.added_tokens
        #: The text of each, by its id.
        self.special_tokens = {tokenizer.token_to_id(t): t for t in special if special[t]}

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        *,
        max_memory: int = 0,
        priority: Literal["low", "normal", "high"] = "normal",
        sm_share: float | None = None,
        device: object = None,
        **options: Any,
    ) -> ServedModel:
        """Loads it in a `tw.scheduler` context of its own, with that budget in bytes, priority and
        share of the SMs. The other options are `Model.from_pretrained`'s."""
        tokenizer = Tokenizer(name_or_folder)
        context = scheduler.create_context(
            f"{name_or_folder} ({len(scheduler.list_contexts()) + 1})",
            max_memory,
            priority=priority,
            sm_share=sm_share,
            device=device,
        )
        try:
            with context:
                model = Model.from_pretrained(name_or_folder, device=context.device, **options)
        except BaseException:
            scheduler.destroy_context(context)
            raise
        return cls(model, tokenizer)

    @contextlib.contextmanager
    def place_in_queue(self, sequences: int, limits: Limits) -> Iterator[None]:
        """Holds their places until they are submitted, so that a full queue costs no tokenizing."""
        if sequences > (most := min(limits.choices, limits.queue)):
            raise ApiError(
                f"n times the number of prompts is {sequences}; expected {most} at most", param="n"
            )
        if self.pump.unfinished + self._being_read + sequences > limits.queue:
            raise ApiError(
                f"the model's queue of {limits.queue} sequences is full; try again soon",
                status=429,
                code="rate_limit_exceeded",
            )
        self._being_read += sequences
        try:
            yield
        finally:
            self._being_read -= sequences

    def prompts_of(self, body: Chat | Completion) -> list[list[int]]:
        param = "messages" if isinstance(body, Chat) else "prompt"
        try:
            if isinstance(body, Chat):
                return [self._conversation(body)]
            return [self.tokenizer.encode(p) if isinstance(p, str) else p for p in body.prompt]
        except (TypeError, ValueError) as error:
            reason = str(error).removeprefix("apply_chat_template: ")
            raise ApiError(f"{param}: {reason}", param=param) from None

    def printable(self, ids: list[int]) -> list[int]:
        """A model's vocabulary may be padded beyond its tokenizer's."""
        return [id for id in ids if self.tokenizer.id_to_token(id) is not None]

    def end_of(self, prompt: list[int]) -> list[int]:
        """Enough of it to tell how its text goes on, from the start of a character."""

        def continues_a_character(id: int) -> bool:
            return b"\x80" <= self.tokenizer._bytes_of(id) < b"\xc0"

        return [*dropwhile(continues_a_character, self.printable(prompt[-_CONTEXT_TOKENS:]))]

    def room_after(self, prompt: list[int], body: Chat | Completion) -> int:
        """The most tokens to generate."""
        context = self.model.longest_sequence
        room, wanted = context - len(prompt), body.most_tokens
        if room < (1 if wanted is None else wanted):
            raise ApiError(
                f"the model's maximum context length is {context} tokens, but the prompt has "
                f"{len(prompt)}" + (f", and max_tokens asks for {wanted} more" if wanted else ""),
                param="messages" if isinstance(body, Chat) else "prompt",
                code="context_length_exceeded",
            )
        if wanted is not None:
            return wanted
        return room if isinstance(body, Chat) else min(room, 16)

    def _conversation(self, body: Chat) -> list[int]:
        variables = body.template_variables()
        switches = self.tokenizer._template_switches()
        for name in variables:
            if name not in switches:
                param = name if name == "reasoning_effort" else "chat_template_kwargs"
                raise ApiError(
                    f"{param}: the model's chat template has no switch {shortened(name)!r}; it has "
                    + (", ".join(sorted(switches)) or "none"),
                    param=param,
                )
        messages = [message.for_template() for message in body.messages]
        ids: list[int] = self.tokenizer.apply_chat_template(
            messages, sanitize_control_tokens=True, **variables
        )
        self._refuse_dropped_instructions(messages, variables)
        return ids

    def _refuse_dropped_instructions(self, messages: list[Json], variables: Json) -> None:
        """Some templates, such as gpt-oss's, write only a system message that comes first."""
        probes = {
            index: f"probe{index}x"
            for index, message in enumerate(messages)
            if message["role"] == "system" and message["content"].strip()
        }
        if not probes:
            return
        probed = [
            each | {"content": probes.get(i, each["content"])} for i, each in enumerate(messages)
        ]
        text = self.tokenizer.apply_chat_template(probed, tokenize=False, **variables)
        written = set(re.findall(r"probe\d+x", text))
        for index, probe in probes.items():
            if probe not in written:
                raise ApiError(
                    f"messages[{index}]: the model's chat template leaves this system message "
                    "out; move its text to another",
                    param=f"messages[{index}]",
                )
