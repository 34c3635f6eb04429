"""The server's Prometheus metrics, in a registry of their own so that a host application's is left alone."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, Gauge, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from jitflow.serving.status import Code

_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)
_LABELS = ("model", "protocol", "method")


class _Series:
    def __init__(self) -> None:
        self.codes: Counter[Code] = Counter()
        self.buckets, self.seconds = [0] * (len(_BOUNDS) + 1), 0.0


class Metrics(Collector):
    """Requests are counted in plain numbers, since the library's locked counters would slow a small model's."""

    def __init__(self) -> None:
        self._series: defaultdict[tuple[str, str, str], _Series] = defaultdict(_Series)
        registry = self._registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self._in_flight = Gauge("jitflow_requests_in_flight", "Requests under way.", registry=registry)
        self._versions = Gauge("jitflow_model_versions", "Versions that are available.", ["model"], registry=registry)

    def record(self, model: str, protocol: str, method: str, code: Code, seconds: float) -> None:
        """Count a request. `model` is empty if no such model is served, so that clients cannot add series."""
        series = self._series[model, protocol, method]
        series.codes[code] += 1
        series.buckets[bisect_left(_BOUNDS, seconds)] += 1
        series.seconds += seconds

    def collect(self) -> Iterator[Metric]:
        counts = CounterMetricFamily("jitflow_requests", "Requests that have ended.", labels=[*_LABELS, "code"])
        times = HistogramMetricFamily("jitflow_request_seconds", "How long requests took.", labels=_LABELS)
        for labels, series in self._series.items():
            for code, count in series.codes.items():
                counts.add_metric([*labels, code.name], count)
            buckets = zip([*map(str, _BOUNDS), "+Inf"], accumulate(series.buckets), strict=True)
            times.add_metric(labels, list(buckets), series.seconds)
        yield from (counts, times)

    def text(self, in_flight: int, versions: Mapping[str, int]) -> bytes:
        self._in_flight.set(in_flight)
        self._versions.clear()
        for name, count in versions.items():
            self._versions.labels(name).set(count)
        return generate_latest(self._registry)
