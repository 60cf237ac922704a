"""What a model's files say about generating: where to stop, and rules that we do not have."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilewright.llm._files import GENERATION_CONFIG

# Settings that change which tokens transformers picks, and the value at which each does nothing.
_ALWAYS = {
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("min_length", "min_new_tokens", "penalty_alpha", "token_healing"), 0),
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "force_words_ids")),
    **dict.fromkeys(("constraints", "dola_layers", "watermarking_config")),
    **dict.fromkeys(("exponential_decay_length_penalty", "stop_strings", "max_time")),
    "num_beams": 1,
}
_IN_SAMPLING = {"min_p": 0, "top_h": None, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0}


def generation_file(config: Path) -> Path:
    """generation_config.json replaces all that config.json says of generating, if it is there."""
    beside = config.with_name(GENERATION_CONFIG)
    return beside if beside.exists() else config


def refuse_unsupported(op: str, settings: Mapping[str, Any], source: object, samples: bool) -> None:
    idle = _ALWAYS | _IN_SAMPLING if samples else _ALWAYS
    active = [name for name in idle if settings.get(name) not in (None, [], {}, idle[name])]
    if active:
        found = " and ".join(f"{name}={settings[name]!r}" for name in active)
        raise ValueError(
            f"{op}: {source} sets {found}, which is not supported; to go without, delete it there "
            f"or load with generation_config={dict.fromkeys(active)}"
        )
