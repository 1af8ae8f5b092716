"""An OTLP collector on loopback, and a reader of a service's metrics and probes."""

import asyncio
import socket
from contextlib import asynccontextmanager
from http.client import HTTPConnection
from typing import NamedTuple

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from moorage.lab.processes import LOOPBACK, free_ports


class Span(NamedTuple):
    service: str
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    failure: str


class Collector:
    def __init__(self):
        self.port = free_ports(1)[0]
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.spans, self.headers = [], []

    def of(self, pod):
        return [span for span in self.spans if span.attributes["k8s.pod.name"] == pod]

    async def receive(self, request):
        self.headers.append(request.headers)
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            service = _texts(batch.resource.attributes)["service.name"]
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                self.spans.append(Span(service, span.name, *ids, _texts(span.attributes), span.status.message))
        return web.Response(content_type="application/x-protobuf")

    async def stop(self):
        await self.runner.cleanup()


@asynccontextmanager
async def collecting():
    collector, app = Collector(), web.Application()
    app.router.add_post("/v1/traces", collector.receive)
    collector.runner = web.AppRunner(app, shutdown_timeout=0.1)
    await collector.runner.setup()
    await web.TCPSite(collector.runner, LOOPBACK, collector.port).start()
    try:
        yield collector
    finally:
        await collector.stop()


def _texts(attributes):
    return {each.key: each.value.string_value for each in attributes}


class Probe:
    def __init__(self, new_socket=socket.socket):
        self.port = free_ports(1)[0]
        self.flag = f"--metrics={LOOPBACK}:{self.port}"
        self._new_socket = new_socket

    def get_now(self, path):
        """The status and the text. The status is 0 while nothing listens."""
        with self._new_socket() as connection:
            connection.settimeout(30)
            if connection.connect_ex((LOOPBACK, self.port)):
                return 0, ""
            (client := HTTPConnection(LOOPBACK)).sock = connection
            client.request("GET", path)
            answer = client.getresponse()
            return answer.status, answer.read().decode()

    async def get(self, path):
        return await asyncio.to_thread(self.get_now, path)

    async def answers(self, path, status):
        return (await self.get(path))[0] == status

    async def families(self):
        families = text_string_to_metric_families((await self.get("/metrics"))[1])
        return [each for each in families if each.samples and each.name.startswith("moorage_")]

    async def value(self, name, **labels):
        """The sum over the series that have these labels, or None if there is none."""
        samples = [sample for family in await self.families() for sample in family.samples]
        values = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
        return sum(values) if values else None

    async def shows(self, value, name, **labels):
        return await self.value(name, **labels) == value
