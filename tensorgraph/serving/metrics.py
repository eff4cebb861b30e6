"""What Prometheus is told. Requests and their latency have TF Serving's names, labels and buckets."""

import bisect
import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import HistogramMetricFamily

from tensorgraph.serving.failures import CODES

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"


class Histogram:
    """The library's own takes locks and searches in Python, which is a tenth of a small request."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self._counts, self._sum = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect.bisect_left(self._bounds, value)] += 1
        self._sum += value

    def add_to(self, family: HistogramMetricFamily, labels: Sequence[str]) -> None:
        bounds = [*(f"{bound:g}" for bound in self._bounds), "+Inf"]
        family.add_metric(labels, list(zip(bounds, itertools.accumulate(self._counts))), self._sum)


batch_requests = Histogram([2**k for k in range(1, 11)])
_latencies = collections.defaultdict[tuple[str, ...], Histogram](lambda: Histogram([10 * 1.8**k for k in range(33)]))
_requests = collections.defaultdict[tuple[str, int], int](int)


def record(labels: tuple[str, ...], code: int, seconds: float = 0) -> None:
    """The labels are the model, which is empty if there is none of that name, the API and the entry point."""
    _requests[labels[0], code] += 1
    if not code:
        _latencies[labels].observe(seconds * 1e6)


def _family(name: str, summary: str, kind: str, samples: Iterable[tuple[dict[str, str], int]]) -> Any:
    family = prometheus.Metric(name, summary, kind)
    for labels, value in samples:
        family.add_sample(name, labels, value)
    return family


class Exposition:
    """The metrics of one moment."""

    def __init__(self, pending: int, available: Iterable[tuple[str, int]]) -> None:
        self._pending, self._available = pending, available

    def collect(self) -> Iterator[Any]:
        counts = [({"model_name": model, "status": CODES[code]}, n) for (model, code), n in _requests.items()]
        versions = [({"model_name": model, "version": str(number)}, 1) for model, number in self._available]
        # As a counter, the library would give it another name.
        yield _family(":tensorflow:serving:request_count", "Requests so far.", "unknown", counts)
        yield _family("tensorgraph_pending_requests", "Requests that wait or run.", "gauge", [({}, self._pending)])
        yield _family("tensorgraph_available_version", "The versions that take requests.", "gauge", versions)
        names, summary = ["model_name", "API", "entrypoint"], "The microseconds that successful requests took."
        latency = HistogramMetricFamily(":tensorflow:serving:request_latency", summary, labels=names)
        for labels, histogram in _latencies.items():
            histogram.add_to(latency, labels)
        batches = HistogramMetricFamily("tensorgraph_batch_requests", "How many requests a batch has joined.")
        batch_requests.add_to(batches, [])
        yield from (latency, batches, *prometheus.REGISTRY.collect())

    def text(self) -> bytes:
        return prometheus.generate_latest(self)
