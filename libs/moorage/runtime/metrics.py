"""Serves OpenTelemetry metrics in Prometheus' format."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import Meter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import Resource
from prometheus_client import start_http_server


@contextmanager
def served_metrics(service: str, host: str, port: int) -> Iterator[Meter]:
    """Raises `OSError` if it cannot listen there. Callbacks run in the server's threads."""
    server, _ = start_http_server(port, host)
    provider = MeterProvider([PrometheusMetricReader()], Resource.create({"service.name": f"moorage-{service}"}))
    try:
        yield provider.get_meter("moorage")
    finally:
        server.shutdown()
        server.server_close()
        provider.shutdown()
