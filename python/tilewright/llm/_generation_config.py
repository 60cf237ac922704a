"""What a model's files say about generating: where to stop, how to sample, and rules we lack."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilewright.llm._config import Config, nearest
from tilewright.llm._files import GENERATION_CONFIG

# Settings that change which tokens transformers picks, and the value at which each does nothing.
_ALWAYS = {
    **dict.fromkeys(("encoder_repetition_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("min_length", "min_new_tokens", "penalty_alpha", "token_healing"), 0),
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "force_words_ids")),
    **dict.fromkeys(("constraints", "dola_layers", "watermarking_config")),
    **dict.fromkeys(("exponential_decay_length_penalty", "stop_strings", "max_time")),
    "num_beams": 1,
}
_IN_SAMPLING = {"top_h": None, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0}

_FOLLOWED = (
    *("eos_token_id", "repetition_penalty", "min_p"),
    *("do_sample", "temperature", "top_k", "top_p"),
)
# The call decides these.
_OF_THE_CALL = {"max_length": None, "max_new_tokens": None, "num_return_sequences": 1}
# What else transformers saves there. It changes no token, with one beam and a prompt.
_IDLE = (
    *("bos_token_id", "pad_token_id", "decoder_start_token_id", "use_cache", "cache_config"),
    *("cache_implementation", "length_penalty", "early_stopping", "transformers_version"),
    *("_from_model_config", "_commit_hash"),
)


def generation_file(config: Path) -> Path:
    """generation_config.json replaces all that config.json says of generating, if it is there."""
    beside = config.with_name(GENERATION_CONFIG)
    return beside if beside.exists() else config


def with_overrides(op: str, settings: Config, overrides: object) -> Config:
    """Applies the argument `generation_config`. A file may hold settings that mean nothing to us,
    but whoever changes one expects an effect."""
    if overrides is None:
        return settings
    if not isinstance(overrides, Mapping):
        kind = type(overrides).__name__
        raise TypeError(f"{op}: generation_config is a {kind}; expected a dict of settings")
    known = (*_FOLLOWED, *_ALWAYS, *_IN_SAMPLING, *_IDLE)
    for name, value in overrides.items():
        if name in known or (name in settings.values and value in (None, settings.get(name))):
            continue
        found = f"{op}: generation_config has {name!r}"
        if name in _OF_THE_CALL:
            if value not in (None, _OF_THE_CALL[name]):
                raise ValueError(f"{found}, which each call decides by its own arguments")
        elif meant := nearest(str(name), (*known, *_OF_THE_CALL)):
            raise ValueError(f"{found}, which is no setting; did you mean {meant!r}?")
        elif value is not None:  # transformers' to_dict() has None for all that is not set
            raise ValueError(f"{found}, which is no setting; expected {', '.join(_FOLLOWED)}")
    return settings.with_changes(overrides)


class GenerationConfig:
    def __init__(self, settings: Config) -> None:
        self._settings = settings
        self.stop_ids = settings.ids("eos_token_id")
        self.min_p = settings.number("min_p", 0, zero=True) or None
        penalty = settings.number("repetition_penalty", 1)
        self.repetition_penalty = None if penalty == 1 else penalty

    def sampling(self) -> dict[str, Any]:
        """Arguments of `generate`. As in transformers, they count only beside do_sample."""
        settings = self._settings
        if not settings.flag("do_sample"):
            return {"temperature": 0.0, "top_k": None, "top_p": None}
        has_top_k = settings.get("top_k") not in (None, 0, -1)
        return {
            "temperature": settings.number("temperature", 1, zero=True),
            "top_k": settings.count("top_k") if has_top_k else None,
            "top_p": None if settings.get("top_p") is None else settings.number("top_p"),
        }

    def refuse_unsupported(self, op: str, samples: bool) -> None:
        settings, idle = self._settings, _ALWAYS | _IN_SAMPLING if samples else _ALWAYS
        active = [name for name in idle if settings.get(name) not in (None, [], {}, idle[name])]
        if active:
            found = " and ".join(f"{name}={settings.get(name)!r}" for name in active)
            raise ValueError(
                f"{op}: {settings.source} sets {found}, which is not supported; to go without, "
                f"delete it there or load with generation_config={dict.fromkeys(active)}"
            )
