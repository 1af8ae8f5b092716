"""The metrics that all services share, and the means to declare more. Each has a row in docs/telemetry.md.

A hot path increments a child metric that it got from `labels` beforehand. Whatever can be read off a service's state is
`Observed`, and costs nothing between scrapes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

Readings = Mapping[tuple[str, ...], float]
"""A metric's values, by the values of its labels."""

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_BUCKET_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Observed(Collector):
    """A metric that is computed at each scrape.

    Its readers run on the event loop, so they never see a service's state in the middle of a change.
    """

    def __init__(self, name: str, meaning: str, labels: Sequence[str] = (), *, only_rises: bool = False) -> None:
        self._name, self._meaning, self._labels = name, meaning, labels
        self._family = CounterMetricFamily if only_rises else GaugeMetricFamily
        self._readers: list[Callable[[], Readings]] = []
        REGISTRY.register(self)

    @contextmanager
    def read_by(self, reader: Callable[[], Readings]) -> Iterator[None]:
        """Takes the metric's values from `reader` while the block runs.

        The series end with the block, so a leader that has stepped down leaves no stale value.
        """
        self._readers.append(reader)
        try:
            yield
        finally:
            self._readers.remove(reader)

    def collect(self) -> Iterable[Metric]:
        family = self._family(self._name, self._meaning, labels=self._labels)
        for reader in self._readers:
            for labels, value in reader().items():
                family.add_metric(labels, value)
        return [family] if family.samples else []


def counter(name: str, meaning: str, labels: Sequence[str]) -> Counter:
    return Counter(name, meaning, labels, registry=REGISTRY)


# The label is `component`, because the Prometheus Operator gives every target a `service` of its own.
LEADER = Gauge("moorage_leader", "1 while this copy leads, 0 while it does not", ["component"], registry=REGISTRY)
TERMS = counter("moorage_terms_total", "Terms that this copy has begun as the leader", ["component"])
FAILURES = counter("moorage_failures_total", "Failures that the service has outlived", ["component", "cause"])
QUEUE_DEPTH = Observed("moorage_queue_depth", "Items that wait or are being worked on", ["component", "queue"])
CONSUMER_LAG = Observed("moorage_consumer_lag_messages", "Messages of the log that are yet to be read", ["component"])
STAGE_SECONDS = Histogram(
    "moorage_stage_seconds",
    "How long one pass through a stage took",
    ["component", "stage"],
    registry=REGISTRY,
    buckets=_BUCKET_SECONDS,
)
