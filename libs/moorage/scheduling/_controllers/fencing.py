"""Voids the writes that another planner may have in flight: a predecessor, or the last owner of a node."""

from collections.abc import Iterator

from sortedcontainers import SortedSet

from moorage.events.base import Event
from moorage.events.decisions import FenceRequested, Step
from moorage.events.facts import NodeDeleted, NodeSeen, PodSeen
from moorage.events.view import View
from moorage.model.pods import Pod
from moorage.scheduling._handle import Backlog
from moorage.scheduling.state import Phase

_MOST_DEPARTED = 4096


class Fencer:
    def __init__(self, backlog: Backlog, view: View) -> None:
        self.unfenced: SortedSet[str] = SortedSet()
        """The uids whose fences have yet to be asked for."""
        self.joined: set[str] = set()
        """The nodes that have come from another pool since the last fence."""
        self.departed: set[str] = set()
        """The nodes that were deleted from another pool since then. One may come back in ours."""
        self._backlog, self._view = backlog, view

    def before(self, fact: NodeSeen | NodeDeleted) -> None:
        """Call it before the ledger has the fact."""
        backlog, name = self._backlog, fact.identity()[1]
        known = backlog.ledger.nodes.get(name)
        was_foreign = name in self.departed or bool(known and known.exists and not backlog.owns(name))
        if was_foreign and isinstance(fact, NodeDeleted):
            self.departed.add(name)
        elif was_foreign and isinstance(fact, NodeSeen):
            self.departed.discard(name)
            self.joined |= {name} if backlog.config.pools.of_node(fact.node.labels) == backlog.config.pool else set()

    def work(self, step: Step) -> Iterator[Event | None]:
        backlog, progress = self._backlog, self._backlog.progress
        if progress.phase is Phase.CONFIRMED or self.joined or len(self.departed) > _MOST_DEPARTED:
            self.unfenced.update(pod.ref.uid for pod in self._suspects())
            self.joined.clear()
            self.departed.clear()
            progress.phase = Phase.FENCING
            yield None
        while self.unfenced and backlog.may_run_ahead:
            pod = self._view.facts.pod(self.unfenced.pop())
            assert pod is not None
            backlog.hold(fence := FenceRequested(step, pod.ref, pod.version))
            yield fence
        if progress.phase is Phase.FENCING and not (self.unfenced or backlog.holds.inherited):
            progress.phase = Phase.DECIDING
            yield None

    def _suspects(self) -> Iterator[Pod]:
        backlog, facts, started = self._backlog, self._view.facts, self._backlog.progress.started
        is_takeover = backlog.progress.phase is Phase.CONFIRMED
        names = {*started.config.scheduler_names, *started.dropped_names}
        pods: Iterator[Pod] = (fact.pod for fact in facts if isinstance(fact, PodSeen) and fact.pod.scheduler in names)
        if is_takeover and started.fence is not None:
            pods = filter(None, map(facts.pod, started.fence))
        for pod in pods:
            if pod.is_resized:
                yield from [pod] if is_takeover or pod.node in self.joined | self.departed else []
            # No Binding can succeed on a gated pod, and lifting the gate changes its version.
            elif pod.is_unbound and not pod.constraints.gates and (is_takeover or not backlog.waits(pod)):
                yield pod
