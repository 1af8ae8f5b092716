"""Serves /metrics, /livez and /readyz from threads of its own, which can still answer when the event loop cannot."""

import asyncio
import socket
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import generate_latest

from moorage.runtime.telemetry.health import STUCK_SECONDS, Pulse, why_not_ready
from moorage.runtime.telemetry.metrics import REGISTRY

_PATIENCE_SECONDS = 8
"""How long a scrape waits for the event loop.

It is less than Prometheus' timeout, so that Prometheus is told the cause.
"""
_STOP_SECONDS = 0.2


class Endpoint(ThreadingTCPServer):
    """The HTTP server for metrics and health probes."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, stuck_seconds: float = STUCK_SECONDS) -> None:
        """Binds the address. Raises `OSError` if it cannot."""
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._pulse = Pulse(stuck_seconds)
        super().__init__((host, port), _Handler)

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self.serve_forever, args=[_STOP_SECONDS], name="endpoint", daemon=True).start()
        try:
            await self._pulse.beat()
        finally:
            self.shutdown()

    def answer(self, path: str) -> tuple[HTTPStatus, str]:
        match path:
            case "/metrics":
                return self._scrape()
            case "/livez":
                why = self._pulse.why_not_live()
            case "/readyz":
                why = self._pulse.why_not_live() or why_not_ready()
            case _:
                return HTTPStatus.NOT_FOUND, "there are /metrics, /livez and /readyz\n"
        return (HTTPStatus.SERVICE_UNAVAILABLE, f"{why}\n") if why else (HTTPStatus.OK, "ok\n")

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that has gone away is not worth logging
            super().handle_error(request, client_address)

    def _scrape(self) -> tuple[HTTPStatus, str]:
        async def render() -> str:
            return generate_latest(REGISTRY).decode()

        try:
            return HTTPStatus.OK, asyncio.run_coroutine_threadsafe(render(), self._loop).result(_PATIENCE_SECONDS)
        except TimeoutError:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"the event loop did not answer within {_PATIENCE_SECONDS} s\n"


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    timeout = _PATIENCE_SECONDS

    def do_GET(self) -> None:
        status, text = self.server.answer(self.path.partition("?")[0])
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since probes come every few seconds."""
