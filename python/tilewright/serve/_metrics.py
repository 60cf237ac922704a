"""What /metrics reports. No label holds anything that a request chose."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tilewright.serve._served import ServedModel

_SECONDS = [base * 10.0**power for power in range(-3, 2) for base in (1, 2, 5)]

# By their names in Model.stats().
_GAUGES = {
    "running": "Sequences in the batch",
    "waiting": "Sequences that wait for room in it",
    "cache_tokens": "Tokens that the KV cache has room for",
    "cache_tokens_used": "Tokens of the KV cache that sequences hold",
}
_COUNTERS = {
    "prompt_tokens": "Tokens of prompts",
    "cached_prompt_tokens": "Tokens of prompts that a shared prefix supplied",
    "generated_tokens": "Tokens generated",
    "preemptions": "Times that a sequence gave up its cache, to be read again later",
}


class Latencies(NamedTuple):
    first_token: Histogram
    between_tokens: Histogram

    def note(self, before: int, after: int, seconds: float) -> None:
        """A sequence went from `before` tokens to `after`."""
        if before == 0:
            self.first_token.observe(seconds)
        else:
            self.between_tokens.observe(seconds / (after - before))


class _Engines(Collector):
    def __init__(self, models: Mapping[str, ServedModel]) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        stats = {id: served.model.stats() for id, served in self._models.items()}
        for name, meaning in (_GAUGES | _COUNTERS).items():
            kind = GaugeMetricFamily if name in _GAUGES else CounterMetricFamily
            family = kind(f"tilewright_{name}", meaning, labels=["model"])
            for id, counts in stats.items():
                family.add_metric([id], getattr(counts, name))
            yield family


class Metrics:
    """In a registry of their own, so that a process can have several apps."""

    def __init__(self, models: Mapping[str, ServedModel]) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_Engines(models))
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "tilewright_requests",
            "Requests for completions that have ended; 499 is a client that left",
            ["model", "status"],
            registry=self.registry,
        )
        histograms = [
            Histogram(
                f"tilewright_{name}_seconds",
                meaning,
                ["model"],
                registry=self.registry,
                buckets=_SECONDS,
            )
            for name, meaning in [
                ("time_to_first_token", "From a request's arrival to a sequence's first token"),
                ("time_between_tokens", "From one token of a sequence to the next"),
            ]
        ]
        self.latencies = {id: Latencies(*(each.labels(id) for each in histograms)) for id in models}
