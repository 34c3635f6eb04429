"""The server's Prometheus metrics, in a registry of their own so that a host application's is left alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from jitflow.serving.status import Code

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["model", "protocol", "method"]
        self._count = Counter("jitflow_requests", "Requests that have ended.", [*labels, "code"], registry=registry)
        self._seconds = Histogram(
            "jitflow_request_seconds", "Their times.", labels, registry=registry, buckets=_BUCKETS
        )
        self._in_flight = Gauge("jitflow_requests_in_flight", "Requests under way.", registry=registry)
        self._versions = Gauge("jitflow_model_versions", "Versions that are available.", ["model"], registry=registry)
        self._series: dict[tuple[str, str, str, Code], tuple[Any, Any]] = {}  # looking them up by label is slow

    def record(self, model: str, protocol: str, method: str, code: Code, seconds: float) -> None:
        """Count a request. `model` is empty if no such model is served, so that clients cannot add series."""
        if (series := self._series.get(key := (model, protocol, method, code))) is None:
            series = self._series[key] = self._count.labels(*key[:3], code.name), self._seconds.labels(*key[:3])
        series[0].inc()
        series[1].observe(seconds)

    def text(self, in_flight: int, versions: Mapping[str, int]) -> bytes:
        self._in_flight.set(in_flight)
        self._versions.clear()
        for name, count in versions.items():
            self._versions.labels(name).set(count)
        return generate_latest(self._registry)
