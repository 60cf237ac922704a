"""One request, from its prompts to its answer: whole, or as server-sent events."""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncIterator

from tilewright.llm._files import Json
from tilewright.serve._bodies import Chat, Completion
from tilewright.serve._choice import CONTENT, Choice, Delta
from tilewright.serve._errors import ApiError
from tilewright.serve._metrics import Latencies
from tilewright.serve._served import Limits, ServedModel


class Answer:
    def __init__(self, served: ServedModel, body: Chat | Completion, latencies: Latencies) -> None:
        self._served, self._body, self._latencies = served, body, latencies
        self._is_chat = isinstance(body, Chat)
        self._head = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": body.model,
        }
        if self._is_chat:
            self._head["object"] = "chat.completion" + ".chunk" * body.stream
        self._arrival = time.perf_counter()
        self._news = asyncio.Event()
        self._choices: list[Choice] = []
        self._openings: list[Delta] = []  # what each says before its first token
        self._prompt_tokens = 0

    @contextlib.asynccontextmanager
    async def submitted(self, limits: Limits) -> AsyncIterator[None]:
        """However this is left, the engine is then free of the request."""
        served, body = self._served, self._body
        count = 1 if isinstance(body, Chat) else len(body.prompt)
        try:
            with served.place_in_queue(count * body.n, limits):
                prompts = await asyncio.to_thread(served.prompts_of, body)
                for index, prompt in enumerate(prompts):
                    self._submit(index, prompt)
            yield
        finally:
            for choice in self._choices:
                served.pump.cancel(choice.request)

    async def whole(self) -> Json:
        pieces: list[dict[str, list[str]]] = [{CONTENT: []} for _ in self._choices]
        async for updates in self._updates():
            for index, delta in updates:
                for field, text in delta.items():
                    pieces[index].setdefault(field, []).append(text)
        messages = ({field: "".join(own[field]) for field in own} for own in pieces)
        choices = [self._choice(index, "message", each) for index, each in enumerate(messages)]
        return self._head | {"choices": choices, "usage": self._usage()}

    async def events(self) -> AsyncIterator[bytes]:
        """A reader that falls behind gets several tokens in a chunk."""
        has_usage = self._body.stream_options.include_usage
        head = self._head | {"usage": None} if has_usage else self._head
        async for updates in self._updates():
            yield b"".join(
                event(head | {"choices": [self._choice(index, "delta", delta)]})
                for index, delta in updates
            )
        if has_usage:
            yield event(head | {"choices": [], "usage": self._usage()})
        yield b"data: [DONE]\n\n"

    def _submit(self, index: int, prompt: list[int]) -> None:
        served, body = self._served, self._body
        stop_ids = {*served.model.eos_token_ids}
        if self._is_chat and served.tokenizer.eos_token_id is not None:
            stop_ids.add(served.tokenizer.eos_token_id)
        if body.ignore_eos:
            stop_ids = set()
        try:
            requests = served.model._submit(
                "generate",
                [prompt] * body.n,
                served.room_after(prompt, body),
                stop_at_eos=False,
                stop_ids=stop_ids,
                **body.sampling(),
            )
        except (TypeError, ValueError, OverflowError, MemoryError) as error:
            raise ApiError(str(error).removeprefix("generate: ")) from None
        opening = {"role": "assistant", CONTENT: ""} if self._is_chat else {}
        if isinstance(body, Completion) and body.echo:
            given = body.prompt[index]
            opening = {
                CONTENT: given
                if isinstance(given, str)
                else served.tokenizer.decode(served.printable(prompt))
            }
        context = None if self._is_chat else served.end_of(prompt)
        self._choices += [Choice(served, each, context, body.stop, stop_ids) for each in requests]
        self._openings += [opening] * body.n
        self._prompt_tokens += len(prompt)
        served.pump.watch(requests, self._news)

    async def _updates(self) -> AsyncIterator[list[tuple[int, Delta]]]:
        """By the index of their choice. The last of each comes once it has its finish_reason."""
        last_token = dict.fromkeys(range(len(self._choices)), self._arrival)
        while True:
            self._news.clear()
            updates, now = [], time.perf_counter()
            for index, since in list(last_token.items()):
                choice = self._choices[index]
                before, delta = choice.tokens, choice.read()
                if choice.tokens > before:
                    self._latencies.note(before, choice.tokens, now - since)
                    last_token[index] = now
                if delta or choice.finish_reason:
                    updates.append((index, self._opened(index, delta)))
                if choice.finish_reason:
                    del last_token[index]
            if updates:
                yield updates
            if not last_token:
                return
            await self._news.wait()

    def _opened(self, index: int, delta: Delta) -> Delta:
        opening, self._openings[index] = self._openings[index], {}
        return opening | {field: opening.get(field, "") + text for field, text in delta.items()}

    def _choice(self, index: int, key: str, text: Delta) -> Json:
        said = {key: text} if self._is_chat else {"text": text.get(CONTENT, "")}
        reason = self._choices[index].finish_reason
        return {"index": index, **said, "logprobs": None, "finish_reason": reason}

    def _usage(self) -> Json:
        generated = sum(choice.tokens for choice in self._choices)
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": generated,
            "total_tokens": self._prompt_tokens + generated,
        }


def event(data: Json) -> bytes:
    """In ASCII, so that no character of the text can pass for the end of a line."""
    return f"data: {json.dumps(data)}\n\n".encode()
