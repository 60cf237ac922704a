"""The frequencies of rotary position embeddings, from either spelling of their settings."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tilewright.llm._config import Config

Frequencies = NDArray[np.float64]

_TRAINED = "original_max_position_embeddings"
_UNSCALED = ("rope_theta", "partial_rotary_factor", "max_position_embeddings", _TRAINED)


def rope_settings(config: Config, parameters: Config, theta: str, *, scaled: bool = True) -> Config:
    """`parameters` is the new spelling. The old one is `theta` in `config`, and rope_scaling."""
    base = parameters.number("rope_theta") if parameters.get("rope_theta") else config.number(theta)
    if scaled and config.get("rope_scaling"):
        parameters = config.section("rope_scaling")
    config.refuse("partial_rotary_factor", unless=1)
    parameters.refuse("partial_rotary_factor", unless=1)
    longest, outside = config.count("max_position_embeddings"), config.get(_TRAINED)
    agrees = outside is None or parameters.get(_TRAINED) in (None, outside)
    config.require(_TRAINED, agrees, "the same as in RoPE's own settings")
    return parameters.with_defaults(
        {"rope_theta": base, "max_position_embeddings": longest, _TRAINED: outside or longest}
    )


def rope_frequencies(settings: Config, head_size: int) -> tuple[Frequencies, float]:
    """In radians a position; and the factor of the cosines and sines."""
    name = "type" if "type" in settings.values and not settings.get("rope_type") else "rope_type"
    if settings.get(name) is None:
        for key, value in settings.values.items():
            settings.require(key, not isinstance(value, dict), "one RoPE for all layers")
        if others := [
            k for k, v in settings.values.items() if v is not None and k not in _UNSCALED
        ]:
            settings.require(name, False, f"the kind of scaling that has {others[0]!r:.50}")
    scale = _SCALINGS[settings.choice(name, _SCALINGS, "default")]
    return scale(
        settings, settings.number("rope_theta") ** -(np.arange(0, head_size, 2) / head_size)
    )


def _turns(settings: Config, frequencies: Frequencies) -> Frequencies:
    """How often each pair went round within the context of the original training."""
    return frequencies * settings.count(_TRAINED) / (2 * math.pi)


def _slowed(frequencies: Frequencies, factor: float, shares: Frequencies) -> Frequencies:
    """A share of 0 leaves a frequency alone, and one of 1 divides it by the factor."""
    shares = np.clip(shares, 0, 1)
    return frequencies * (1 - shares + shares / factor)


def _llama3(settings: Config, frequencies: Frequencies) -> tuple[Frequencies, float]:
    low, high = settings.number("low_freq_factor"), settings.number("high_freq_factor")
    settings.require("high_freq_factor", high >= low, "low_freq_factor or more")
    shares = (high - _turns(settings, frequencies)) / max(high - low, 1e-12)
    return _slowed(frequencies, settings.number("factor"), shares), 1.0


def _yarn(settings: Config, frequencies: Frequencies) -> tuple[Frequencies, float]:
    """Peng et al., "YaRN". Its ramp is linear in the pair's index."""
    pairs, theta = len(frequencies), settings.number("rope_theta")
    settings.require("rope_theta", theta > 1, "more than 1")
    trained = settings.count(_TRAINED)
    factor = settings.number("factor", settings.count("max_position_embeddings") / trained)

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(trained / (2 * math.pi * times), theta)

    first = pair_that_turns(settings.number("beta_fast", 32))
    last = pair_that_turns(settings.number("beta_slow", 1))
    if settings.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    shares = (np.arange(pairs, dtype=np.float64) - first) / (last - first or 0.001)

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    usual = magnitude(1)
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        usual = magnitude(settings.number("mscale")) / magnitude(settings.number("mscale_all_dim"))
    return _slowed(frequencies, factor, shares), settings.number("attention_factor", usual)


_SCALINGS: dict[str, Callable[[Config, Frequencies], tuple[Frequencies, float]]] = {
    "default": lambda settings, frequencies: (frequencies, 1.0),
    "linear": lambda settings, frequencies: (frequencies / settings.number("factor"), 1.0),
    "llama3": _llama3,
    "yarn": _yarn,
}
