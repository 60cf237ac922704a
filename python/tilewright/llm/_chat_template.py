"""A model's chat template, rendered as transformers renders it, in Jinja2's sandbox."""

from __future__ import annotations

import contextlib
import datetime
import functools
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from tilewright.llm._config import nearest
from tilewright.llm._files import Json, require

TEMPLATE_FILE = "chat_template.jinja"
NAMED_TEMPLATES = "additional_chat_templates/*.jinja"

# Options of transformers' method that a template would take for variables, and ignore.
_NOT_OFFERED = (
    *("continue_final_message", "return_assistant_tokens_mask", "return_dict", "return_tensors"),
    *("padding", "truncation", "max_length"),
)
#: What every conversation gives a template, and the options of `apply_chat_template`.
FRAME = (
    *("messages", "tools", "documents", "add_generation_prompt"),
    *("chat_template", "tokenize", "sanitize_control_tokens"),
)
_REASONING = ("reasoning_content", "thinking", "reasoning")  # templates differ in which they read


def read_templates(folder: Path, settings: Json) -> dict[str, Any]:
    """By name. Files outrank tokenizer_config.json. Only rendering finds fault with one."""
    files = {path.stem: path for path in folder.glob(NAMED_TEMPLATES)}
    if (folder / TEMPLATE_FILE).is_file():
        files["default"] = folder / TEMPLATE_FILE
    if files:
        return {name: path.read_bytes() for name, path in files.items()}
    stored = settings.get("chat_template")
    if isinstance(stored, list) and all(isinstance(each, dict) for each in stored):
        return {str(each.get("name")): each.get("template") for each in stored}
    return stored if isinstance(stored, dict) else {"default": stored} if stored else {}


def choose_template(templates: Mapping[str, Any], wanted: str | None, has_tools: bool) -> str:
    """`wanted` is the name of one, or else a template's own text."""
    name = wanted or ("tool_use" if has_tools and "tool_use" in templates else "default")
    template = templates.get(name, wanted)
    if template is None:
        only = f", but only {', '.join(map(repr, templates))}" if templates else ""
        raise ValueError(
            f"the model has no chat template in {TEMPLATE_FILE} or tokenizer_config.json{only}; "
            "a base model only continues text"
        )
    if not isinstance(template, str | bytes):
        raise ValueError(f"the chat template is a {type(template).__name__}; expected text")
    if not template:
        raise ValueError("the chat template is empty; download the model's files again")
    try:
        return template if isinstance(template, str) else template.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"the chat template's file is not in UTF-8: {error}") from None


@functools.lru_cache(maxsize=32)
def variables_of(template: str) -> frozenset[str]:
    """The names that it reads from its caller."""
    with _naming_the_template():
        parsed = _environment().parse(template)
        names = require("jinja2.meta").find_undeclared_variables(parsed)
    # Jinja also lists what is set in only some branches. That is the caller's if it has a default.
    nodes = require("jinja2.nodes")
    assigned = {node.name for node in parsed.find_all(nodes.Name) if node.ctx == "store"}
    optional = {
        getattr(node.node, "name", None)
        for node in parsed.find_all((nodes.Test, nodes.Filter))
        if node.name in ("defined", "undefined", "default", "d")
    }
    return frozenset(names - (assigned - optional))


def refuse_misspelt(variables: Collection[str], template: str) -> None:
    """Other variables that it lacks are let be: programs give `enable_thinking` to any model."""
    for name in variables:
        known = variables_of(template).union(FRAME)
        if name not in known and (meant := nearest(name, known)):
            raise TypeError(f"the template has no variable {name!r}; did you mean {meant!r}?")


def template_inputs(messages: object, variables: Json) -> Json:
    """Copies made of JSON's types alone, whose methods the sandbox knows."""
    if name := next((name for name in _NOT_OFFERED if variables.get(name)), None):
        raise TypeError(f"{name} is an option of transformers that is not supported")
    if isinstance(messages, str | bytes) or not isinstance(messages, Sequence):
        raise TypeError(f"messages is a {type(messages).__name__}; expected a list of dicts")
    if not messages:
        raise ValueError("messages is empty; expected at least one")
    conversation = [_message(index, message) for index, message in enumerate(messages)]
    inputs = {"tools": None, "documents": None, **variables, "messages": conversation}
    return dict(map_texts(inputs, str.__str__))


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {map_texts(key, change): map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(item, change) for item in value]
    if value is None or type(value) in (bool, int, float):
        return value
    raise TypeError(f"a template cannot be given a {type(value).__name__}; expected JSON's types")


def render(template: str, inputs: Json) -> str:
    with _naming_the_template():
        return str(_compiled(template).render(inputs))


@contextlib.contextmanager
def _naming_the_template() -> Iterator[None]:
    jinja = require("jinja2")
    try:
        yield
    except jinja.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the chat template is wrong: {error}") from None
    except Exception as error:  # its own refusal, the sandbox's, or whatever an expression raises
        raise ValueError(f"the chat template refuses these messages: {error}") from None


def _message(index: int, message: object) -> Json:
    if not isinstance(message, Mapping):
        raise TypeError(
            f"messages[{index}] is a {type(message).__name__}; expected a dict with a role and "
            "content"
        )
    given = {key: value for key, value in message.items() if value is not None}
    if names := [name for name in _REASONING if name in given]:
        return {"thinking": given[names[0]], **given, "reasoning_content": given[names[0]]}
    return given


@functools.lru_cache(maxsize=32)
def _compiled(template: str) -> Any:
    return _environment().from_string(template)


@functools.cache
def _environment() -> Any:
    jinja = require("jinja2")

    class GenerationTag(require("jinja2.ext").Extension):  # type: ignore[misc]
        """It marks the assistant's words for training, and changes no text."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return jinja.nodes.Scope(parser.parse_statements(["name:endgeneration"], True))

    class PublicNamespace(jinja.utils.Namespace):  # type: ignore[misc, name-defined]
        """Python would call an attribute with a special name from outside the sandbox."""

        def __init__(self, /, *items: Any, **more: Any) -> None:
            super().__init__()
            for name, value in dict(*items, **more).items():
                self[name] = value

        def __setitem__(self, name: str, value: Any) -> None:
            if str(name).startswith("_"):
                raise ValueError(f"a namespace may not have the attribute {name!r}")
            super().__setitem__(name, value)

    environment = require("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, "jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(
        dict=lambda *items, **more: dict(*items, **more),  # the class has methods that mutate
        namespace=PublicNamespace,
        raise_exception=_refuse,
        strftime_now=lambda form: datetime.datetime.now().strftime(form),
    )
    return environment


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter sorts the keys and escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)
