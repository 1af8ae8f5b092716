"""TCP between namespaces: floods, and round trips to time beside them. Each end of a connection has a thread."""

import socket
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from threading import Thread
from typing import NamedTuple

from moorage.lab.wiring import Host
from moorage.model.network import Direction

Ends = tuple[socket.socket, socket.socket]

_CHUNK = 2**18
_PATIENCE_SECONDS = 20
_BETWEEN_TRIPS_SECONDS = 0.002
_FLOWS = 4
_SETTLE_SECONDS = 1


class Latency(NamedTuple):
    """Round-trip times, in milliseconds."""

    median: float
    p99: float


def connect(client: socket.socket, listener: socket.socket, address: str, port: int = 0) -> Ends:
    """Connects the client to the listener, which is then closed.

    Returns both ends. `port` is the one to connect to, if NAT stands between them.
    """
    with listener:
        for each in (client, listener):
            each.settimeout(_PATIENCE_SECONDS)
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError):  # cubic is loss-based and fills any queue; this user may not be allowed it
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
        listener.listen()
        client.connect((address, port or listener.getsockname()[1]))
        server, _ = listener.accept()
    server.settimeout(_PATIENCE_SECONDS)
    return client, server


def between(client: Host, server: Host, address: str = "") -> Ends:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return connect(client.namespace.socket(family), server.namespace.socket(family), address or server.ipv4)


class Flood:
    """Bulk TCP traffic, sent as fast as the connections take it until it is stopped."""

    def __init__(self, connections: Sequence[Ends]) -> None:
        """Each connection sends from its first end to its second."""
        self._received = [0] * len(connections)
        self._ends = [end for ends in connections for end in ends]
        self._threads = [Thread(target=self._pour, args=(sender,)) for sender, _ in connections]
        self._threads += [Thread(target=self._drain, args=(ends[1], n)) for n, ends in enumerate(connections)]
        for thread in self._threads:
            thread.start()

    @property
    def bits(self) -> int:
        return 8 * sum(self._received)

    def stop(self) -> None:
        for end in self._ends:
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1, 0, 0, 0, 0, 0, 0, 0]))  # drop unsent data
                end.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        for end in self._ends:
            end.close()

    def _pour(self, sender: socket.socket) -> None:
        chunk = bytes(_CHUNK)
        with suppress(OSError):
            while True:
                sender.sendall(chunk)

    def _drain(self, receiver: socket.socket, number: int) -> None:
        buffer = bytearray(_CHUNK)
        with suppress(OSError):
            while count := receiver.recv_into(buffer):
                self._received[number] += count


@contextmanager
def flooding(pod: Host, peer: Host, direction: Direction, flows: int = _FLOWS) -> Iterator[Flood]:
    connections = [between(pod, peer) for _ in range(flows)]
    flood = Flood(connections if direction is Direction.EGRESS else [(far, near) for near, far in connections])
    try:
        yield flood
    finally:
        flood.stop()


def round_trips(ends: Ends, seconds: float) -> Latency:
    """Measures round trips for `seconds`.

    One thread plays both ends, so that the time is the network's and not that of waking another thread.
    """
    client, server = ends
    trips: list[float] = []
    deadline = time.monotonic() + seconds
    while len(trips) < 2 or time.monotonic() < deadline:
        start = time.perf_counter()
        for sender, receiver in ((client, server), (server, client)):
            sender.send(b".")
            receiver.recv(1)
        trips.append(1000 * (time.perf_counter() - start))
        time.sleep(_BETWEEN_TRIPS_SECONDS)
    return Latency(statistics.median(trips), statistics.quantiles(trips, n=100, method="inclusive")[-1])


def beside_a_flood(
    service: Host, batch: Host, peer: Host, direction: Direction, seconds: float
) -> tuple[Latency, float]:
    """Measures the service's round trips while the batch pod floods the link, and the flood's bits per second."""
    with ExitStack() as stack:
        ends = between(service, peer)
        for end in ends:
            stack.enter_context(end)
        flood = stack.enter_context(flooding(batch, peer, direction))
        time.sleep(_SETTLE_SECONDS)
        start, before = time.monotonic(), flood.bits
        latency = round_trips(ends, seconds)
        return latency, (flood.bits - before) / (time.monotonic() - start)
