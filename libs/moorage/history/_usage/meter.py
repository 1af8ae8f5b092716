"""Turns the facts after a checkpoint into the runs, evictions and GPU samples of each group of pods."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.events import facts
from moorage.events._usage import GpuSample, Run, UsageGroup
from moorage.events.base import WATCHER, Event
from moorage.events.control import EpochStarted, HeartbeatSent
from moorage.events.decisions import EvictionRequested
from moorage.events.nodes import GpuUsageReported
from moorage.events.objects import NamespaceSeen, ObjectDeleted, QueueSeen
from moorage.events.records import Record
from moorage.events.view import Checkpoint, View
from moorage.history._usage.gpus import GpuHolders
from moorage.kube.wire.meta import epoch_ms
from moorage.model._queues import Queue
from moorage.model.config import PlannerConfig
from moorage.model.gangs import GroupApi
from moorage.model.pods import Pod
from moorage.model.quantities import CPU
from moorage.scheduling._quota.membership import Membership
from moorage.scheduling._quota.tree import Tree

GENERATED_LABELS = frozenset(
    {
        *("pod-template-hash", "controller-revision-hash", "pod-template-generation", "controller-uid"),
        *("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"),
        *("batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-completion-index"),
    }
)
"""The labels by which controllers tell pods apart. They are not kept, since each would make a group of every pod."""

_COLLECTIONS = (
    *(facts.TOPOLOGIES, facts.SLICES, facts.CLAIMS, facts.GROUPS[GroupApi.VOLCANO], *facts.QUEUES.values()),
    *(facts.NAMESPACES, facts.PODS),
)
_SHORTEST_GAP_MS = 60_000

_Key = tuple[str, str, tuple[tuple[str, str], ...]]


class _Running(NamedTuple):
    pod: Pod
    queue: str
    start_ms: int
    milligpus: int

    @property
    def key(self) -> _Key:
        labels = (each for each in self.pod.labels.items() if each[0] not in GENERATED_LABELS)
        return self.pod.ref.namespace, self.queue, tuple(sorted(labels))

    def run(self, end_ms: int) -> Run:
        waited_ms = max(self.start_ms - (epoch_ms(self.pod.created) or self.start_ms), 0)
        return Run(self.start_ms, max(end_ms, self.start_ms), self.pod.requests.get(CPU, 0), self.milligpus, waited_ms)


@dataclass
class _Used:
    runs: list[Run] = field(default_factory=list)
    evictions_ms: list[int] = field(default_factory=list)
    samples: list[GpuSample] = field(default_factory=list)


class Meter:
    """A run is counted whole when its pod ends, so a stretch of the log needs nothing from the stretch before it."""

    def __init__(self, log: str, base: Checkpoint | None, config: PlannerConfig) -> None:
        self.view = View(log, base, _COLLECTIONS)
        self.since_ms = self.until_ms = self._heard_ms = self._period_ms = 0
        self.gaps: list[tuple[int, int]] = []
        self._config, self._gpus = config, GpuHolders()
        self._running: dict[str, _Running] = {}
        self._on_node: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._used: dict[_Key, _Used] = defaultdict(_Used)
        self._evicted: set[str] = set()
        self._reported_ms: dict[str, int] = {}
        self._queues: dict[facts.Identity, Queue] = {}
        self._of_groups: dict[str, str] = {}
        self._of_namespaces: dict[str, str] = {}
        self._membership: Membership | None = None
        for fact in self.view.facts:
            self._take(fact)

    def apply(self, record: Record) -> None:
        if record.origin and record.origin.writer == WATCHER:
            self.gaps += self.silence_until(record.time_ms)
            self._heard_ms = record.time_ms
            if isinstance(record.event, HeartbeatSent):
                self._period_ms = record.event.period_ms
            elif isinstance(record.event, EpochStarted):
                # The watcher of 0.1.0 sends no heartbeats, so only a silence of all writers shows that it was away.
                if not self._period_ms and 0 < self.until_ms <= record.time_ms - _SHORTEST_GAP_MS:
                    self.gaps.append((self.until_ms, record.time_ms))
                self._period_ms = 0
        self.since_ms, self.until_ms = self.since_ms or record.time_ms, record.time_ms
        for event in self.view.apply(record):
            self._take(event)

    def silence_until(self, time_ms: int) -> list[tuple[int, int]]:
        """The gap since the watcher was last heard, if its heartbeats have been missed by then."""
        is_missed = self._period_ms and time_ms - self._heard_ms > max(_SHORTEST_GAP_MS, 3 * self._period_ms)
        return [(self._heard_ms, time_ms)] if is_missed else []

    def groups(self, running_until_ms: int | None = None) -> list[UsageGroup]:
        """The usage that has ended. With a time, also that of the pods which still run, up to then."""
        for each in self._running.values() if running_until_ms is not None else ():
            self._used[each.key].runs.append(each.run(running_until_ms or 0))
        used, self._used = self._used, defaultdict(_Used)
        return [
            UsageGroup(namespace, queue, dict(labels), tuple(each.runs), tuple(each.evictions_ms), tuple(each.samples))
            for (namespace, queue, labels), each in used.items()
        ]

    def _take(self, event: Event) -> None:
        match event:
            case facts.PodSeen(pod) if pod.node and not pod.finished:
                self._see(pod)
            case facts.PodSeen() | facts.PodDeleted():
                self._end(event.identity()[1])
            case EvictionRequested(pod=ref) if ref.uid in self._running and ref.uid not in self._evicted:
                if not self._running[ref.uid].pod.terminating:
                    self._evicted.add(ref.uid)
                    self._used[self._running[ref.uid].key].evictions_ms.append(self.until_ms)
            case GpuUsageReported() if event.until_ms > self._reported_ms.get(event.node, 0):
                self._sample(event)
            case facts.GroupSeen(group):
                self._of_groups[group.gang] = group.queue
            case NamespaceSeen(name):
                self._of_namespaces[name] = event.queue
            case QueueSeen(queue):
                self._queues[event.identity()], self._membership = queue, None
            case ObjectDeleted() if self._queues.pop(event.identity(), None):
                self._membership = None
            case _:
                for uid in filter(self._running.__contains__, self._gpus.record(event)):
                    self._see(self._running[uid].pod)

    def _see(self, pod: Pod) -> None:
        uid, milligpus = pod.ref.uid, self._gpus.milligpus_of(pod)
        if before := self._running.get(uid):
            queue, start_ms = before.queue or self._queue_of(pod), before.start_ms
            millicores = before.pod.requests.get(CPU, 0) - pod.requests.get(CPU, 0)
            # A claim may be seen a moment after its pod's Binding, and then counts from that.
            fewer = before.milligpus - milligpus if before.milligpus else 0
            if millicores or fewer:
                self._used[before.key].runs.append(Run(start_ms, max(self.until_ms, start_ms), millicores, fewer))
        else:
            queue, start_ms = self._queue_of(pod), pod.bound_ms or epoch_ms(pod.created) or self.until_ms
        running = _Running(pod, queue, start_ms, milligpus)
        if before and before.pod.labels != pod.labels:  # the run so far stays with the labels that it had
            for each, sign in ((running._replace(pod=before.pod), +1), (running, -1)):
                amounts = sign * pod.requests.get(CPU, 0), sign * milligpus
                self._used[each.key].runs.append(Run(start_ms, max(self.until_ms, start_ms), *amounts))
        self._running[uid], self._on_node[pod.node][uid] = running, pod

    def _end(self, uid: str) -> None:
        if ended := self._running.pop(uid, None):
            self._used[ended.key].runs.append(ended.run(self.until_ms))
            del self._on_node[ended.pod.node][uid]
            self._gpus.forget(uid)
            self._evicted.discard(uid)

    def _sample(self, report: GpuUsageReported) -> None:
        self._reported_ms[report.node] = report.until_ms
        for pod, measured, idle in self._gpus.loads(self._on_node[report.node], report.gpus):
            running = self._running[pod.ref.uid]
            if (length_ms := report.until_ms - (start_ms := max(report.since_ms, running.start_ms))) > 0:
                sample = GpuSample(start_ms, report.until_ms, int(measured * length_ms), int(idle * length_ms))
                self._used[running.key].samples.append(sample)

    def _queue_of(self, pod: Pod) -> str:
        """Pods of all schedulers count in the queue that they name, or that their namespace has."""
        if self._membership is None:
            tree = Tree(self._queues.values(), self._config)
            self._membership = Membership(tree, self._config, self._of_groups, self._of_namespaces)
        queue = self._membership.queue_of(pod)
        return queue.key.strip() if queue else ""
