"""`tilewright generate`, once its arguments are parsed."""

from __future__ import annotations

import sys

import tilewright as tw
from tilewright.llm._files import Json
from tilewright.llm._text import Reply, show, with_temperature

USUAL_NEW_TOKENS = 50


def run_generate(
    name: str, prompt: str | None, max_new_tokens: int | None, loading: Json, sampling: Json
) -> int:
    """The text goes to standard output as it comes, and the speed to standard error."""
    prompt = _piped_prompt(prompt is None) if prompt in (None, "-") else str(prompt)
    if not prompt:
        raise ValueError("the prompt is empty; expected some text to continue")
    tokenizer = tw.llm.Tokenizer(name)
    ids = tokenizer.encode(prompt)
    model = tw.llm.Model.from_pretrained(name, **loading)
    if max_new_tokens is None:
        max_new_tokens = max(1, min(USUAL_NEW_TOKENS, model.context_length - len(ids)))
    try:
        new_ids = model.stream(ids, max_new_tokens, **with_temperature(sampling))
    except ValueError as error:
        raise ValueError(str(error).removeprefix("stream: ")) from None

    reply = Reply(tokenizer, ids, new_ids, model.eos_token_ids)
    show(prompt)
    for piece in reply:
        show(piece)
    show("\n")
    print(reply.speed(), "on", tw.get_device_capabilities(model.device).name, file=sys.stderr)
    return 0


def _piped_prompt(is_implied: bool) -> str:
    """Without what an editor or `echo` adds to a text."""
    if not sys.stdin or (is_implied and sys.stdin.isatty()):
        raise ValueError("there is no prompt; give it as an argument, or on standard input")
    return sys.stdin.read().removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n")
