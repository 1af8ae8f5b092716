"""Traces each pod through the services. While tracing is off there is no `Tracer`, and OpenTelemetry is not imported.

Only the watcher begins traces. Any other service starts a span only under a parent from a message's headers.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol
from urllib.parse import urlsplit

from cachetools import LRUCache

from moorage.bus.headers import Traceparents
from moorage.model.pods import PodRef
from moorage.runtime.telemetry._trace_ids import Attributes, logger, trace_id

_MOST_REMEMBERED = 100_000

_current: ContextVar[str] = ContextVar("traceparent", default="")


class Span(Protocol):
    traceparent: str

    def end(self, failure: str = "") -> None: ...


class Tracer(Protocol):
    def start(self, name: str, pod: PodRef, parent: str, attributes: Attributes, since_ns: int = 0) -> Span | None:
        """Starts a span, or without a `parent` the pod's trace. Returns None if it is not sampled."""


class _Exporter(Protocol):
    def tracer(self, component: str) -> Tracer: ...


_exporter: _Exporter | None = None


def tracer(component: str) -> Tracer | None:
    return _exporter.tracer(component) if _exporter else None


@contextmanager
def exporting() -> Iterator[None]:
    """Exports spans within the block, if the `OTEL_*` variables ask for it. A bad setting causes only a warning."""
    global _exporter
    try:
        if is_asked_for(os.environ):
            from moorage.runtime.telemetry.otlp import Exporter

            _exporter = exporter = Exporter()
    except (ValueError, OSError) as error:
        logger.warning("tracing is off: %s", error)
    try:
        yield
    finally:
        if _exporter:
            _exporter = None
            exporter.close()


def is_asked_for(environment: Mapping[str, str]) -> bool:
    def setting(name: str) -> tuple[str, str]:
        names = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        return next(((each, value) for each in names if (value := environment.get(each, "").strip())), ("", ""))

    variable, endpoint = setting("ENDPOINT")
    disabled = environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    exporters = environment.get("OTEL_TRACES_EXPORTER", "").lower().replace(",", " ").split() or ["otlp"]
    if not endpoint or disabled or "otlp" not in exporters:
        return False
    if (url := urlsplit(endpoint)).scheme not in ("http", "https") or not url.hostname:
        raise ValueError(f"{variable} must look like http://HOST:4318")
    variable, protocol = setting("PROTOCOL")
    if protocol not in ("", "http/protobuf"):
        raise ValueError(f"{variable} is {protocol!r}, and Moorage speaks only http/protobuf")
    return True


def by_pod(pods: Iterable[PodRef], parents: Traceparents) -> list[tuple[PodRef, str]]:
    """Pairs each pod with its parent span from a message's headers. Pods without one are left out."""
    by_trace = {parent.split("-")[1]: parent for parent in parents}
    return [(pod, parent) for pod in pods if (parent := by_trace.get(trace_id(pod.uid)))] if parents else []


def current_ids() -> dict[str, str]:
    parts = _current.get().split("-")
    return {"trace_id": parts[1], "span_id": parts[2]} if len(parts) > 2 else {}


@contextmanager
def during(spans: Iterable[Span | None]) -> Iterator[None]:
    """Ends the spans with the block, as failed if it raises. Log lines in the block carry a single span's ids."""
    sampled = [span for span in spans if span]
    token = _current.set(sampled[0].traceparent if len(sampled) == 1 else "")
    failure = ""
    try:
        yield
    except BaseException as error:
        failure = str(error) or type(error).__name__
        raise
    finally:
        _current.reset(token)
        for span in sampled:
            span.end(failure)


def traceparents(*spans: Span | None) -> Traceparents:
    return tuple(span.traceparent for span in spans if span)


class Recent(LRUCache[str, Traceparents]):
    """The parents for spans that start later, by pod or claim. It is bounded, in case an entry is never removed."""

    def __init__(self) -> None:
        super().__init__(_MOST_REMEMBERED)

    def remember(self, key: str, parents: Traceparents) -> None:
        self[key] = parents
