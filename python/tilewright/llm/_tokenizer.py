"""Text to ids and back, on the `tokenizers` library."""

from __future__ import annotations

import codecs
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, SupportsIndex, overload

from tilewright.llm import _chat_template
from tilewright.llm._added_tokens import ID_LIMIT, ROLES
from tilewright.llm._control_tokens import encode_sanitized
from tilewright.llm._files import CONFIG, Json, Location, resolve
from tilewright.llm._tokenizer_files import LoadedTokenizer

TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    _chat_template.TEMPLATE_FILE,
)

Messages = Sequence[Mapping[str, Any]]

_FALLBACK_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")

# GPT-2 writes a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = (*range(33, 127), *range(161, 173), *range(174, 256))
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(code): byte for code, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}), 256)
}


class Tokenizer:
    """Reads `tokenizer.json`, or else `vocab.json` with `merges.txt`.

    `path` is one of those files, their folder, or a model's name on the hub. Text files may have a
    byte-order mark, CRLF and blank lines. A `merges.txt` that is empty or cut short is a
    ValueError. `bos_token_id`, `eos_token_id` and `pad_token_id` are None if the model has none.

    The ids are those of `AutoTokenizer` in transformers 5, so it follows these settings of
    `tokenizer_config.json` too:

    - `tokenizer_class`, or else the `model_type` in config.json. The classes of GPT-2, CodeGen,
      GPT-NeoX, RoBERTa, BART, Qwen2, Llama and BERT split text in their own way, and have their
      usual special tokens. With any other class, or one that does not fit the vocabulary,
      `tokenizer.json` decides. Without that file, another class is refused.
    - `add_prefix_space`, Llama's `legacy`, and BERT's `do_lower_case`, `strip_accents` and
      `tokenize_chinese_chars`, where the class has them. `PreTrainedTokenizerFast` has none.
    - `add_bos_token` and `add_eos_token`, with `vocab.json`. `tokenizer.json` has its own template.
    - `added_tokens_decoder`, with each token's `lstrip`, `rstrip`, `single_word`, `normalized` and
      `special`. Without it they come from `added_tokens.json`, `special_tokens_map.json` and
      `tokenizer.json`.
    - `bos_token` and the other roles, `additional_special_tokens` and `extra_special_tokens`. One
      that the vocabulary lacks gets the next id.
    - `split_special_tokens`, with which special tokens in a text are read as plain text.
    - `chat_control_tokens`, which a sanitized chat treats as it does special tokens.
    """

    def __init__(self, path: Location) -> None:
        self._loaded = LoadedTokenizer(
            resolve(path, (*TOKENIZER_FILES, CONFIG), [_chat_template.NAMED_TEMPLATES])
        )
        self._tokenizer = self._loaded.backend
        self._decoders = self._loaded.decoders
        self.bos_token_id = self._loaded.id_of("bos_token")
        self.eos_token_id = self._loaded.id_of("eos_token")
        self.pad_token_id = self._loaded.id_of("pad_token")

    @property
    def vocab_size(self) -> int:
        """The number of tokens, with the added ones."""
        return int(self._tokenizer.get_vocab_size())

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The ids of a text. A special token in it, such as the end of text, becomes its one id.

        `add_special_tokens` puts the model's own marks around the text. GPT-2 has none.
        """
        if not isinstance(text, str):
            raise TypeError(f"encode: text is a {type(text).__name__}; expected a str")
        text.encode()  # names a lone surrogate, for which the library has only a TypeError
        return self._loaded.encode(text, add_special_tokens)

    @overload
    def apply_chat_template(
        self, messages: Messages, *, tokenize: Literal[True] = True, **options: Any
    ) -> list[int]: ...

    @overload
    def apply_chat_template(
        self, messages: Messages, *, tokenize: Literal[False], **options: Any
    ) -> str: ...

    def apply_chat_template(
        self,
        messages: Messages,
        *,
        add_generation_prompt: bool = True,
        tokenize: bool = True,
        chat_template: str | None = None,
        sanitize_control_tokens: bool | None = None,
        **variables: Any,
    ) -> list[int] | str:
        """The ids of a conversation, as the model was trained to see it, and as in transformers.

        Templates come from `chat_template.jinja` and `additional_chat_templates/`, or else from
        `tokenizer_config.json`. They run in Jinja2's sandbox, and a message's text is never
        evaluated. The template writes the BOS token, so no second one is added. A model with no
        template, and a conversation that the template refuses, are each a ValueError.

        Args:
            messages: A list of dicts, each with a `role` and `content`.
            add_generation_prompt: End with the start of the assistant's turn. In transformers this
                is off by default.
            tokenize: False gives the text.
            chat_template: The name of one of the model's templates, or a template. By default it is
                "default", or "tool_use" if there is one and `tools` is given.
            sanitize_control_tokens: Read a special token in a message as plain text, so that its
                writer cannot forge another's turn. Set it for text that others wrote. By default
                `tokenizer_config.json` decides, and usually leaves it off.
            **variables: For the template, such as `tools` or `enable_thinking`, in JSON's types.
                transformers' options for padding, tensors and `continue_final_message` are a
                TypeError. So is what looks like a misspelling of one of the template's variables.
                Others that it lacks are ignored.
        """
        loaded = self._loaded
        if sanitize_control_tokens is None:
            sanitize_control_tokens = loaded.sanitizes_chats and tokenize

        def encode(text: str) -> list[int]:  # the template writes the BOS token itself
            return self.encode(text, add_special_tokens=False)

        try:
            inputs = _chat_template.template_inputs(messages, variables)
            inputs["add_generation_prompt"] = bool(add_generation_prompt)
            template = _chat_template.choose_template(
                loaded.chat_templates, chat_template, inputs["tools"] is not None
            )
            _chat_template.refuse_misspelt(variables.keys() - loaded.special_tokens, template)
            if not sanitize_control_tokens:
                text = _chat_template.render(template, loaded.special_tokens | inputs)
                return encode(text) if tokenize else text
            if not tokenize:
                raise ValueError("sanitize_control_tokens needs tokenize=True: text cannot show it")
            added = {
                text: is_special or text in loaded.control_tokens
                for text, is_special in loaded.added_tokens.items()
            }
            return encode_sanitized(template, inputs, loaded.special_tokens, added, encode)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"apply_chat_template: {error}") from None

    def decode(self, ids: Iterable[SupportsIndex], *, skip_special_tokens: bool = False) -> str:
        """The text, with no tidying of spaces. An unknown id is a ValueError."""
        checked = self._checked("decode", ids)
        return str(self._tokenizer.decode(checked, skip_special_tokens=skip_special_tokens))

    def decode_stream(
        self, ids: Iterable[SupportsIndex], *, prompt: Iterable[SupportsIndex] = ()
    ) -> Iterator[str]:
        """The text in pieces, as the ids come. Bytes are held back until a character is whole.

        It continues the text of `prompt`, the ids that came before, and does not repeat that.
        Without them, a SentencePiece-style tokenizer drops the space that begins a text.
        """
        stream = TextStream(self, prompt)
        yield from filter(None, map(stream.push, ids))
        if rest := stream.finish():
            yield rest

    def token_to_id(self, token: str) -> int | None:
        """The id of that token, or None."""
        if not isinstance(token, str):
            raise TypeError(f"token_to_id: token is {token!r}; expected a str")
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def id_to_token(self, id: SupportsIndex) -> str | None:
        """The token of that id, or None."""
        number = operator.index(id)
        return self._tokenizer.id_to_token(number) if 0 <= number < ID_LIMIT else None

    def __setstate__(self, state: Json) -> None:
        vars(self).update(state)
        if "_loaded" not in state:  # 0.1.0 pickled the library's tokenizer alone
            self._loaded = LoadedTokenizer.around(self._tokenizer)
            self._decoders = self._loaded.decoders

    def __repr__(self) -> str:
        return f"Tokenizer(vocab_size={self.vocab_size}, eos_token_id={self.eos_token_id})"

    def _template_switches(self) -> frozenset[str]:
        """The variables of the usual template that frame no conversation and name no token."""
        template = _chat_template.choose_template(self._loaded.chat_templates, None, False)
        names = _chat_template.variables_of(template).difference(_chat_template.FRAME)
        return names.difference(ROLES, self._loaded.special_tokens)

    def _checked(self, op: str, ids: Iterable[SupportsIndex]) -> list[int]:
        try:
            checked = [operator.index(each) for each in ids]
        except TypeError as error:
            raise TypeError(f"{op}: ids should be a list of integers, but {error}") from None
        for each in checked:
            if self.id_to_token(each) is None:  # the library would drop it without a word
                raise ValueError(f"{op}: id {each} is not in the vocabulary of {self.vocab_size}")
        return checked

    def _text_after(self, context: list[int], ids: list[int]) -> str:
        """Some decoders treat a first token apart: SentencePiece's drops its space."""
        before, whole = self.decode(context), self.decode(context + ids)
        # Byte fallback spoils a whole run of bytes for one that is invalid.
        return whole[len(before) :] if whole.startswith(before) else self.decode(ids)

    def _bytes_of(self, id: int) -> bytes:
        token = self._tokenizer.id_to_token(id)
        if "ByteLevel" in self._decoders and all(letter in _BYTE_OF for letter in token):
            return bytes(_BYTE_OF[letter] for letter in token)
        if "ByteFallback" in self._decoders and (byte := _FALLBACK_BYTE.fullmatch(token)):
            return bytes.fromhex(byte[1])
        return str(token).encode()


class TextStream:
    """`Tokenizer.decode_stream` for a caller that is handed the ids."""

    def __init__(self, tokenizer: Tokenizer, prompt: Iterable[SupportsIndex]) -> None:
        self._tokenizer = tokenizer
        self._shown = tokenizer._checked("decode_stream", prompt)
        self._held: list[int] = []
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def push(self, id: SupportsIndex) -> str:
        self._held += self._tokenizer._checked("decode_stream", [id])
        self._utf8.decode(self._tokenizer._bytes_of(self._held[-1]))
        unfinished, _ = self._utf8.getstate()
        return "" if unfinished else self.finish()

    def finish(self) -> str:
        """The text of what is held back."""
        if not self._held:
            return ""
        text = self._tokenizer._text_after(self._shown, self._held)
        self._shown, self._held = self._held, []
        return text
