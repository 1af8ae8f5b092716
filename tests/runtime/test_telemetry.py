import asyncio
import json
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from moorage.lab.processes import LOOPBACK
from moorage.model.pods import PodRef
from moorage.runtime.tasks import cancel_all
from moorage.runtime.telemetry import tracing
from moorage.runtime.telemetry.endpoint import Endpoint
from moorage.runtime.telemetry.health import ready_unless
from tests.support.telemetry import Probe, collecting
from tests.support.waiting import eventually

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
URL = "http://127.0.0.1:4318"


async def test_liveness_fails_on_a_stuck_loop_and_readiness_names_each_obstacle():
    probe = Probe()
    with Endpoint(LOOPBACK, probe.port, stuck_seconds=0.5) as endpoint:
        serving = asyncio.create_task(endpoint.run())
        assert await probe.get("/readyz") == (503, "no service is running yet\n")
        with ready_unless("planner", lambda: ""):
            with ready_unless("binder", lambda: "no NATS"):
                await eventually(lambda: probe.answers("/livez", 200))
                assert await probe.get("/readyz?verbose") == (503, "binder: no NATS\n")
            assert (await probe.get("/readyz"), (await probe.get("/other"))[0]) == ((200, "ok\n"), 404)

            with ThreadPoolExecutor(1) as thread:  # this loop is stuck for as long as it waits for that thread
                thread.submit(asyncio.run, eventually(lambda: probe.answers("/livez", 503))).result()
            assert "the event loop has not run" in probe.get_now("/readyz")[1]
            await eventually(lambda: probe.answers("/livez", 200))
        await cancel_all([serving])


@pytest.mark.parametrize(
    ("environment", "on"),
    [
        ({}, False),
        ({ENDPOINT: " "}, False),
        ({ENDPOINT: URL}, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{URL}/v1/traces"}, True),
        ({ENDPOINT: URL, "OTEL_SDK_DISABLED": "True"}, False),
        ({ENDPOINT: URL, "OTEL_SDK_DISABLED": "false"}, True),
        ({ENDPOINT: URL, "OTEL_TRACES_EXPORTER": "none"}, False),
        (
            {
                ENDPOINT: URL,
                "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
                "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
            },
            True,
        ),
    ],
)
def test_only_an_endpoint_turns_tracing_on(environment, on):
    assert tracing.is_asked_for(environment) is on


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        (ENDPOINT, "127.0.0.1:4318", "OTEL_EXPORTER_OTLP_ENDPOINT must look like http://HOST:4318"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "speaks only http/protobuf"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "max_queue_size"),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
    ],
)
def test_a_setting_that_cannot_be_used_is_named_and_stops_nothing(monkeypatch, caplog, name, value, words):
    monkeypatch.setenv(ENDPOINT, URL)
    monkeypatch.setenv(name, value)
    with tracing.exporting():
        assert (tracing.tracer("watcher"), words in caplog.text) == (None, True)


async def test_the_sampler_and_the_service_name_are_obeyed_and_the_last_spans_are_flushed(monkeypatch):
    random = Random(1)
    pods = [PodRef(str(uuid.UUID(int=random.getrandbits(128), version=4)), "default", "p") for _ in range(1000)]

    def trace():
        with tracing.exporting():
            spans = [tracing.tracer("watcher").start("PodSeen", pod, "", {}) for pod in pods]
            with pytest.raises(OSError, match="full"), tracing.during(spans):
                raise OSError("full")
        return tracing.traceparents(*spans)

    async with collecting() as collector:
        monkeypatch.setenv(ENDPOINT, collector.url)
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
        monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.1")
        monkeypatch.setenv("OTEL_SERVICE_NAME", "harbour")
        parents = await asyncio.to_thread(trace)
    assert 70 < len(parents) < 130
    assert {(span.service, span.failure) for span in collector.spans} == {("harbour", "full")}
    assert {pod.uid for pod, _ in tracing.by_pod(pods, parents)} == {
        span.attributes["k8s.pod.uid"] for span in collector.spans
    }


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)


def test_without_tracing_the_enforcer_loads_neither_the_sdk_nor_numpy(monkeypatch):
    monkeypatch.delenv(ENDPOINT, raising=False)
    script = """
import asyncio, sys, moorage.cli.main, moorage.cli._hosting.node
from moorage.cli._flags.groups import TelemetryFlags
moorage.cli._hosting.serving.serve_with(TelemetryFlags(), asyncio.sleep(0), asyncio.run)
print(sorted({"opentelemetry", "numpy"} & sys.modules.keys()))
"""
    assert python(script).stdout == "[]\n"


def test_json_logs_have_one_line_for_any_text_and_for_a_defect():
    script = """
import logging
from moorage.runtime.telemetry import logs
logs.configure(logging.WARNING, as_json=True)
logging.getLogger("moorage.binder").info("hidden")
logging.getLogger("moorage.binder").warning("%s", 'a\\n"b"\\x1b')
1 / 0
"""
    warning, defect = map(json.loads, python(script).stderr.splitlines())
    assert (warning["level"], warning["logger"], warning["message"]) == ("warning", "moorage.binder", 'a\n"b"\x1b')
    assert (defect["level"], "ZeroDivisionError" in defect["exception"]) == ("critical", True)


def test_an_address_that_is_taken_is_one_line():
    script = """
import asyncio
from moorage.cli._flags.groups import TelemetryFlags
from moorage.cli._hosting.serving import MoorageError, serve_with
try:
    serve_with(TelemetryFlags("{}"), asyncio.sleep(0))
except MoorageError as error:
    print(error)
"""
    with socket.create_server((LOOPBACK, 0)) as taken:
        address = f"{LOOPBACK}:{taken.getsockname()[1]}"
        done = python(script.format(address))
    assert (done.stdout, done.stderr) == (f"cannot serve metrics at {address}: Address already in use\n", "")
