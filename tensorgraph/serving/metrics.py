"""What Prometheus is told. Requests and their latency have TF Serving's names, labels and buckets."""

import collections
import functools
import time
from collections.abc import Iterable, Iterator
from typing import Any

import prometheus_client as prometheus

from tensorgraph.graph.errors import CancelledError
from tensorgraph.serving.failures import CODES, for_client

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
prometheus.disable_created_metrics()
_latency = prometheus.Histogram(
    ":tensorflow:serving:request_latency",
    "The microseconds that successful requests took.",
    ["model_name", "API", "entrypoint"],
    buckets=[10 * 1.8**k for k in range(33)],
)
batch_requests = prometheus.Histogram(
    "tensorgraph_batch_requests", "How many requests were joined in a batch.", buckets=[2**k for k in range(1, 11)]
)
_latency_of = functools.cache(_latency.labels)
_requests = collections.Counter[tuple[str, int]]()


class Request:
    """A block that answers one. Whatever it raises comes out as an OpError. An unknown model's name is empty."""

    def __init__(self, model: str, api: str, entrypoint: str) -> None:
        self._labels = model, api, entrypoint

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        public = for_client(error) if isinstance(error, Exception) else None
        _requests[self._labels[0], public.error_code if public else CancelledError.error_code if error else 0] += 1
        if error is None:
            _latency_of(*self._labels).observe((time.perf_counter() - self._start) * 1e6)
        elif public and public is not error:
            raise public from None


class Exposition:
    """The metrics of one moment."""

    def __init__(self, pending: int, available: Iterable[tuple[str, int]]) -> None:
        self._pending, self._available = pending, available

    def collect(self) -> Iterator[Any]:
        def family(name: str, summary: str, kind: str, samples: Iterable[tuple[dict[str, str], int]]) -> Any:
            metric = prometheus.Metric(name, summary, kind)
            for labels, value in samples:
                metric.add_sample(name, labels, value)
            return metric

        counts = [({"model_name": model, "status": CODES[code]}, n) for (model, code), n in _requests.items()]
        versions = [({"model_name": model, "version": str(number)}, 1) for model, number in self._available]
        # As a counter, the library would give it another name.
        yield family(":tensorflow:serving:request_count", "Requests so far.", "unknown", counts)
        yield family("tensorgraph_pending_requests", "Requests that wait or run.", "gauge", [({}, self._pending)])
        yield family("tensorgraph_available_version", "The versions that take requests.", "gauge", versions)
        yield from prometheus.REGISTRY.collect()

    def text(self) -> bytes:
        return prometheus.generate_latest(self)
