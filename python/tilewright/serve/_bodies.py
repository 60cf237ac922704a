"""What a request may say. Each parameter is honoured, harmless, or refused by its name."""

from __future__ import annotations

import json
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import PydanticCustomError

from tilewright.llm._files import Json
from tilewright.serve._errors import ApiError, shortened

MOST_STOPS = 16
LONGEST_STOP = 256

_Count = Annotated[int, Field(ge=1, lt=1 << 31)]
_Body = TypeVar("_Body", bound="_Object")


def _refusal(reason: str, name: str) -> PydanticCustomError:
    return PydanticCustomError("named", reason, {"name": shortened(name)})


class _Object(BaseModel):
    """A null is the same as leaving its parameter out."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    # These change no answer.
    HARMLESS: ClassVar[set[str]] = set()
    # These would, except with one of their values here.
    IDLE: ClassVar[dict[str, tuple[Any, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _known_parameters(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise PydanticCustomError("object", "Input should be a JSON object")
        kept = {}
        for name, value in given.items():
            if name in cls.model_fields and value is not None:
                kept[name] = value
            elif value is None or name in cls.HARMLESS:
                continue
            elif name not in cls.IDLE:
                raise _refusal("this server does not know that parameter", name)
            elif value not in cls.IDLE[name]:
                raise _refusal(
                    "this server does not support that, and it would change the answer", name
                )
        return kept


class StreamOptions(_Object):
    HARMLESS = {"include_obfuscation"}

    include_usage: bool = False


class Generation(_Object):
    """What both kinds of completion take. The last four parameters are not OpenAI's."""

    HARMLESS = {"user"}
    IDLE = {"frequency_penalty": (0,), "presence_penalty": (0,), "logit_bias": ({},)}

    model: str
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    seed: int | None = None
    stop: list[Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]] = Field(
        [], max_length=MOST_STOPS
    )
    n: _Count = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    top_k: _Count | None = None
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, gt=0)
    ignore_eos: bool = False

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @property
    def most_tokens(self) -> int | None:
        given = (self.max_tokens, self.max_completion_tokens)
        return min((count for count in given if count is not None), default=None)

    def sampling(self) -> Json:
        """As `Model.generate` takes it."""
        return {
            "temperature": self.temperature if self.top_p > 0 else 0.0,
            "top_p": self.top_p if 0 < self.top_p < 1 else None,
            **self.model_dump(include={"seed", "top_k", "min_p", "repetition_penalty"}),
        }


class Completion(Generation):
    IDLE = Generation.IDLE | {"best_of": (1,), "suffix": ("",), "logprobs": ()}

    prompt: list[Any]
    max_tokens: Annotated[int, Field(ge=0, lt=1 << 31)] | None = None
    echo: bool = False

    @field_validator("prompt", mode="before")
    @classmethod
    def _prompts(cls, given: Any) -> Any:
        """Each is a text or a list of ids."""

        def are_ids(item: Any) -> bool:
            return isinstance(item, list) and all(type(id) is int for id in item)

        prompts = [given] if isinstance(given, str) or are_ids(given) else given
        if isinstance(prompts, list) and all(isinstance(p, str) or are_ids(p) for p in prompts):
            return prompts
        raise PydanticCustomError("prompt", "Input should be a text, token ids, or a list of those")


class TextPart(_Object):
    HARMLESS = {"cache_control"}

    type: Literal["text"]
    text: str


class Message(_Object):
    HARMLESS = {"annotations"}
    IDLE = {
        "tool_calls": ([],),
        "tool_call_id": (),
        "function_call": (),
        "audio": (),
        "refusal": (),
    }

    role: Literal["system", "developer", "user", "assistant"]
    content: list[TextPart]
    name: str | None = None
    reasoning_content: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _in_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def for_template(self) -> Json:
        return self.model_dump(include={"name", "reasoning_content"}) | {
            "role": "system" if self.role == "developer" else self.role,
            "content": "\n".join(part.text for part in self.content),
        }


class Chat(Generation):
    HARMLESS = Generation.HARMLESS | {
        *("metadata", "store", "service_tier", "safety_identifier", "parallel_tool_calls"),
        *("prompt_cache_key", "prompt_cache_retention", "prediction"),
    }
    IDLE = Generation.IDLE | {
        **dict.fromkeys(("tools", "functions"), ([],)),
        **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
        **dict.fromkeys(("audio", "web_search_options"), ()),
        "logprobs": (False,),
        "top_logprobs": (0,),
        "response_format": ({"type": "text"},),
        "modalities": (["text"],),
        "verbosity": ("medium",),
    }

    messages: list[Message] = Field(min_length=1)
    reasoning_effort: Literal["low", "medium", "high"] | None = None
    chat_template_kwargs: dict[str, bool | int | str] = {}

    def template_variables(self) -> Json:
        effort = self.model_dump(include={"reasoning_effort"}, exclude_none=True)
        return self.chat_template_kwargs | effort


def parse(kind: type[_Body], raw: bytes) -> _Body:
    try:
        given = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise ApiError(f"the body is not JSON: {error}") from None
    try:
        return kind.model_validate(given)
    except ValidationError as errors:
        first = errors.errors(include_input=False)[0]
    path = [*first["loc"], *([first["ctx"]["name"]] if first["type"] == "named" else [])]
    steps = (f"[{step}]" if isinstance(step, int) else f".{shortened(step)}" for step in path)
    param = "".join(steps).removeprefix(".") or None
    raise ApiError(f"{param or 'the body'}: {first['msg']}", param=param)
