"""Voids the writes that another planner may have in flight: a predecessor, or the last owner of a node.

A fence is a write that changes a pod's version, so that any write made for the old version fails. The planner waits
only a short while for one. After that it holds back what that one pod could take (see `suspects`), and goes on.
"""

from collections.abc import Iterator

from sortedcontainers import SortedSet

from moorage._compat import keep_old_members
from moorage.events.base import Event
from moorage.events.decisions import FenceRequested, Step
from moorage.events.facts import NodeDeleted, NodeSeen, PodSeen
from moorage.events.view import View
from moorage.model.pods import Pod
from moorage.scheduling._binding.dispatcher import Dispatcher
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._controllers.suspects import Suspects
from moorage.scheduling.state import Phase, Progress

_MOST_DEPARTED = 4096
_MOST_HELD_BACK = 100_000
"""With so many pairs of a pod and a node held back, fences fail throughout, and the planner waits for the rest."""
_MOST_AT_ONCE = 128
"""Further fences would wait at the binders, and so seem to have stalled when writes are merely slow."""
_ALL_NODES = ""


@keep_old_members
class Fencer:
    reads = (NodeSeen, NodeDeleted)

    def __init__(
        self, view: View, progress: Progress, ledger: Ledger, ownership: Ownership, dispatcher: Dispatcher
    ) -> None:
        self.unfenced: SortedSet[str] = SortedSet()
        """The uids of the pods whose fences have yet to be requested."""
        self.joined: set[str] = set()
        """The nodes that have come from another pool since the last fence."""
        self.departed: set[str] = set()
        """The nodes that were deleted from another pool since the last fence. One may come back in ours."""
        self.contested: set[str] = set()
        """The nodes that the fences under way are for."""
        self.placed: SortedSet[str] = SortedSet()
        """As `uid node`, where the log shows that earlier planners placed pods that have not changed since."""
        self.suspects = Suspects(view, progress, ledger, dispatcher.holds)
        self._view, self._progress, self._ledger = view, progress, ledger
        self._ownership, self._dispatcher = ownership, dispatcher

    def on_fact(self, fact: NodeSeen | NodeDeleted) -> None:
        """Notes a node that comes from another pool. It must see the fact before the ledger does."""
        name = fact.identity()[1]
        known = self._ledger.nodes.get(name)
        if isinstance(fact, NodeSeen):
            self.suspects.on_node(known.node if known and known.exists else None, fact.node)
        was_foreign = name in self.departed or bool(known and known.exists and not self._ownership.owns_node(name))
        if was_foreign and isinstance(fact, NodeDeleted):
            self.departed.add(name)
        elif was_foreign and isinstance(fact, NodeSeen):
            self.departed.discard(name)
            self.joined |= {name} if self._ownership.is_in_pool(fact.node.labels) else set()

    def work(self, step: Step) -> Iterator[Event | None]:
        progress = self._progress
        yield from self.suspects.work(step)
        has_gained = bool(self.joined) or len(self.departed) > _MOST_DEPARTED
        if progress.phase is Phase.CONFIRMED or has_gained:
            handed_over = None if has_gained else progress.started.fence
            self.unfenced.update(pod.ref.uid for pod in self._suspects(handed_over))
            self.contested |= {_ALL_NODES} if progress.phase is Phase.CONFIRMED else self.joined | self.departed
            self.joined.clear()
            if handed_over is None:
                self.departed.clear()
            progress.phase = Phase.FENCING
            yield None
        yield from self._go_on_without_stalled(step)
        while self.unfenced and self._dispatcher.has_capacity and self._dispatcher.holds.inherited < _MOST_AT_ONCE:
            pod = self._view.facts.pod(self.unfenced.pop())
            assert pod is not None
            self._dispatcher.hold(fence := FenceRequested(step, pod.ref, pod.version))
            yield fence
        if progress.phase is Phase.FENCING and not (self.unfenced or self._dispatcher.holds.inherited):
            progress.phase = Phase.DECIDING
            self.contested.clear()
            self.placed.clear()
            yield None

    def _go_on_without_stalled(self, step: Step) -> Iterator[Event | None]:
        stalled, self._dispatcher.stalled = self._dispatcher.stalled, []
        # A checkpoint of 0.1.0 does not say which nodes are contested.
        joined = None if _ALL_NODES in self.contested or not self.contested else self.contested
        targets: dict[bytes, list[str]] = {}
        for uid in stalled:
            if (pod := self._view.facts.pod(uid)) and self._ledger.held_back.size < _MOST_HELD_BACK:
                self._dispatcher.holds.end(uid)
                placed = (each.partition(" ")[2] for each in self.placed.irange(f"{uid} ", f"{uid}!"))
                yield self.suspects.add(step, pod, joined, placed, targets)

    def _suspects(self, handed_over: tuple[str, ...] | None) -> Iterator[Pod]:
        """The pods for which another planner may have a write in flight, among those `handed_over` if that is known."""
        facts, started = self._view.facts, self._progress.started
        is_takeover = self._progress.phase is Phase.CONFIRMED
        names = {*started.config.scheduler_names, *started.dropped_names}
        pods: Iterator[Pod] = (fact.pod for fact in facts if isinstance(fact, PodSeen) and fact.pod.scheduler in names)
        if handed_over is not None:
            pods = filter(None, map(facts.pod, handed_over))
        for pod in pods:
            if pod.is_resized:
                yield from [pod] if is_takeover or pod.node in self.joined | self.departed else []
            # No Binding can succeed on a gated pod, and lifting the gate changes its version.
            elif (
                pod.is_unbound and not pod.constraints.gates and (is_takeover or not self._ownership.owns_pending(pod))
            ):
                yield pod
