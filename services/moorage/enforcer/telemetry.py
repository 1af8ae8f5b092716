"""The enforcer's metrics and spans. Traffic figures are as of the last check for drift."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from moorage.bus.headers import Traceparents
from moorage.enforcer.shaper import Version
from moorage.enforcer.tc.routing import Counts
from moorage.enforcer.tc.traffic import Traffic
from moorage.events.base import ENFORCER
from moorage.events.records import Origin
from moorage.model.desired import DesiredState, Enforcement, NetworkReport, PinningReport
from moorage.model.hardware import GpuUsage
from moorage.model.pods import PodRef
from moorage.runtime.telemetry import tracing
from moorage.runtime.telemetry.health import ready_unless
from moorage.runtime.telemetry.metrics import QUEUE_DEPTH, STAGE_SECONDS, Observed, Readings

_CLASS = "interface", "direction", "class"
_SENT = Observed("moorage_network_sent_bytes_total", "What a class let through", _CLASS, only_rises=True)
_DROPS = Observed("moorage_network_drops_total", "Packets that a class dropped", _CLASS, only_rises=True)
_BACKLOG = Observed("moorage_network_backlog_bytes", "What waits in a class", _CLASS)
_NETWORK = Observed("moorage_network_state", "1 for the state that the node's network QoS is in", ["state"])
_PINNING = Observed("moorage_pinning_state", "1 for the state that the node's pinning is in", ["state"])
_PINNED = Observed("moorage_pinned_pods", "Pods that have CPUs of their own")

_GPU = "uuid", "address"
_GPU_BUSY = Observed("moorage_gpu_utilization_ratio", "The share of the time in which a GPU ran a kernel", _GPU)
_GPU_USED = Observed("moorage_gpu_memory_used_bytes", "The memory of a GPU that is in use", _GPU)
_GPU_TOTAL = Observed("moorage_gpu_memory_total_bytes", "The memory that a GPU has", _GPU)
_MOST_WAITING = 1024


class _Arrival(NamedTuple):
    version: Version
    at_ns: int
    traced: list[tuple[PodRef, str]]


class Telemetry:
    """Times each desired state, from its arrival to the first pass of pinning, and of shaping, that has seen it."""

    def __init__(self, node: str, traffic: Traffic) -> None:
        self.gpus: Sequence[GpuUsage] = ()
        self._node = node
        self._traffic = traffic
        self._tracer: tracing.Tracer | None = None
        self._waiting = {stage: deque[_Arrival](maxlen=_MOST_WAITING) for stage in ("pin", "shape")}
        self._seconds = {stage: STAGE_SECONDS.labels(ENFORCER, stage) for stage in self._waiting}
        self._network: Enforcement | None = None
        self._pinning: PinningReport | None = None

    @contextmanager
    def observing(self, obstacle: Callable[[], str]) -> Iterator[None]:
        self._tracer = tracing.tracer(ENFORCER)
        with (
            ready_unless(ENFORCER, obstacle),
            _SENT.read_by(lambda: self._per_class(lambda counts: counts.sent_bytes)),
            _DROPS.read_by(lambda: self._per_class(lambda counts: counts.drops)),
            _BACKLOG.read_by(lambda: self._per_class(lambda counts: counts.backlog_bytes)),
            _NETWORK.read_by(lambda: _states(self._network)),
            _PINNING.read_by(lambda: _states(self._pinning.state if self._pinning else None)),
            _PINNED.read_by(lambda: {(): len(self._pinning.pinned) if self._pinning else 0}),
            _GPU_BUSY.read_by(lambda: self._per_gpu(lambda gpu: gpu.busy_percent and gpu.busy_percent / 100)),
            _GPU_USED.read_by(lambda: self._per_gpu(lambda gpu: gpu.used_bytes)),
            _GPU_TOTAL.read_by(lambda: self._per_gpu(lambda gpu: gpu.total_bytes)),
            QUEUE_DEPTH.read_by(lambda: {(ENFORCER, stage): len(each) for stage, each in self._waiting.items()}),
        ):
            yield

    def arrived(self, origin: Origin, desired: DesiredState, parents: Traceparents) -> None:
        traced = tracing.by_pod((pod.ref for pod in desired.pods), parents) if self._tracer else []
        for waiting in self._waiting.values():
            waiting.append(_Arrival((origin.epoch, origin.number), time.time_ns(), traced))

    def pinned(self, report: PinningReport) -> None:
        self._pinning = report
        while self._waiting["pin"]:
            self._finish("pin", report)

    def shaped(self, version: Version, report: NetworkReport) -> None:
        self._network = report.state
        waiting = self._waiting["shape"]
        while any(arrival.version == version for arrival in waiting):
            self._finish("shape", report)

    def _finish(self, stage: str, report: PinningReport | NetworkReport) -> None:
        arrival = self._waiting[stage].popleft()
        self._seconds[stage].observe(max(time.time_ns() - arrival.at_ns, 0) / 1e9)
        for pod, parent in arrival.traced:
            attributes = {"k8s.node.name": self._node, "moorage.state": report.state.value}
            if isinstance(report, PinningReport):
                attributes["moorage.cpus"] = report.pinned.get(pod.uid, "")
            if self._tracer and (span := self._tracer.start(stage.title(), pod, parent, attributes, arrival.at_ns)):
                span.end("; ".join(report.problems))

    def _per_gpu(self, pick: Callable[[GpuUsage], float | None]) -> Readings:
        return {(gpu.uuid, gpu.address): value for gpu in self.gpus if (value := pick(gpu)) is not None}

    def _per_class(self, pick: Callable[[Counts], int]) -> Readings:
        return {
            (interface, str(direction), level.name): pick(counts)
            for (interface, direction, level), counts in self._traffic.by_class.items()
        }


def _states(current: Enforcement | None) -> Readings:
    return {(each.value,): each is current for each in Enforcement}
