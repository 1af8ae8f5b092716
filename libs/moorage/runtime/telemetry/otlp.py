"""Implements `tracing.Tracer` with OpenTelemetry's SDK. A thread exports the spans; a full queue drops them."""

import logging
import threading
import time
from collections.abc import Sequence
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from moorage.bus.headers import TRACEPARENT
from moorage.model.pods import PodRef
from moorage.model.values import shorten
from moorage.runtime.telemetry._trace_ids import Attributes, logger, trace_id
from moorage.runtime.telemetry.metrics import counter

_FLUSH_SECONDS = 2
_REMIND_SECONDS = 60

_SPANS = counter("moorage_spans_total", "Spans that were sent to the collector", ["result"])
_W3C = TraceContextTextMapPropagator()


class Exporter:
    """The span queue that the services of one process share. Each gets a tracer with its own service name."""

    def __init__(self) -> None:
        """Raises `ValueError` for a variable that the SDK cannot use."""
        self._limits = SpanLimits()
        self._processor = BatchSpanProcessor(_Sender())
        self._tracers: dict[str, _Tracer] = {}
        # The SDK would log every span that it drops. `_Sender` gives the cause once a minute.
        logging.getLogger("opentelemetry.sdk._shared_internal").setLevel(logging.ERROR)

    def tracer(self, component: str) -> "_Tracer":
        if component not in self._tracers:
            self._tracers[component] = _Tracer(component, self._processor, self._limits)
        return self._tracers[component]

    def close(self) -> None:
        """Flushes the queue briefly. The SDK alone would wait for a dead collector past the pod's grace period."""
        (flushing := threading.Thread(target=self._processor.shutdown, daemon=True)).start()
        flushing.join(_FLUSH_SECONDS)


class _Tracer:
    def __init__(self, component: str, processor: SpanProcessor, limits: SpanLimits) -> None:
        own = Resource.create({SERVICE_NAME: f"moorage-{component}", SERVICE_VERSION: version("moorage")})
        self._ids = _Ids()
        provider = TracerProvider(
            resource=own.merge(OTELResourceDetector().detect()),
            shutdown_on_exit=False,
            id_generator=self._ids,
            span_limits=limits,
        )
        provider.add_span_processor(processor)
        self._tracer = provider.get_tracer(f"moorage.{component}")

    def start(self, name: str, pod: PodRef, parent: str, attributes: Attributes, since_ns: int = 0) -> "_Span | None":
        self._ids.uid = pod.uid
        context = _W3C.extract({TRACEPARENT: parent}, Context())
        about = {"k8s.pod.uid": pod.uid, "k8s.namespace.name": pod.namespace, "k8s.pod.name": pod.name}
        span = self._tracer.start_span(name, context, attributes={**about, **attributes}, start_time=since_ns or None)
        return _Span(span) if span.is_recording() else None


class _Span:
    def __init__(self, span: trace.Span) -> None:
        self._span = span
        _W3C.inject(headers := dict[str, str](), trace.set_span_in_context(span, Context()))
        self.traceparent = headers[TRACEPARENT]

    def end(self, failure: str = "") -> None:
        """Ends the span. Later calls do nothing."""
        if self._span.is_recording():
            if failure:
                self._span.set_status(trace.StatusCode.ERROR, failure)
            self._span.end()


class _Ids(RandomIdGenerator):
    uid = ""
    """The uid of the pod whose span is being started."""

    def generate_trace_id(self) -> int:
        return int(trace_id(self.uid), 16)


class _Sender(OTLPSpanExporter):
    """The OTLP exporter, with one warning a minute in place of a log line for every retry."""

    def __init__(self) -> None:
        super().__init__()
        self._exported, self._failed = _SPANS.labels("exported"), _SPANS.labels("failed")
        self._said_at: float | None = None
        self._cause = ""
        library = logging.getLogger("opentelemetry.exporter")
        library.propagate = False
        library.handlers = [listener := logging.Handler()]
        listener.addFilter(self._note)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._cause = ""
        result = super().export(spans)
        (self._exported if result is SpanExportResult.SUCCESS else self._failed).inc(len(spans))
        is_due = self._said_at is None or time.monotonic() - self._said_at > _REMIND_SECONDS
        if result is not SpanExportResult.SUCCESS and is_due:
            self._said_at = time.monotonic()
            logger.warning("dropping spans, which the collector does not take: %s", self._cause)
        return result

    def _note(self, record: logging.LogRecord) -> bool:
        self._cause = self._cause or shorten(record.getMessage(), 400)
        return False
