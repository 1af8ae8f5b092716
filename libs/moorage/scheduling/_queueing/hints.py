"""Queueing hints: decides, from cluster events, which unschedulable pods are worth another attempt.

A pod that awaits one of an event's topics is activated at once. All else waits for the next step, which asks the
plugins that refused each signature whether the events may help, and then tries one pod of that signature on the
changed nodes. A trial that fails adds the plugins that now refuse, so each node always has one that will be asked.
A gang that lacked slots is woken only once it has them.

Room that suits one signature usually suits many, and only the first gets it. So once a trial has passed, the other
signatures are woken untried, and each has its trial when its turn comes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, Protocol

from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NODE_EVENTS, ClusterEvent, GangChanged, NodeChanged, PodAdded
from moorage.scheduling._cluster.holds import Holds
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.tables import Numbers
from moorage.scheduling._framework.plugin import ClusterPlugin, Plugin
from moorage.scheduling._gangs.slots import usable_slots
from moorage.scheduling._gangs.structure import without_claims
from moorage.scheduling._placement.placer import FEW_NODES, Placer
from moorage.scheduling._queueing.equivalence import EquivalenceClasses
from moorage.scheduling._queueing.free_room import FreeRoom
from moorage.scheduling._queueing.queue import QueuedPodInfo, SchedulingQueue, Stage
from moorage.scheduling._queueing.signatures import leaf_in
from moorage.scheduling._results import NeededSlots, gang_topic
from moorage.scheduling.plugins.resources import Resources
from moorage.scheduling.state import Progress

_ANY_NODE = ""
_BUSY_HOLDS = 32
"""With so many Bindings in flight a binder is busy, and retries that only refresh a Pending reason are put off."""

_Changes = list[tuple[ClusterEvent, list[Plugin]]]
"""Each kind of event since the last step, with the plugins that registered for it."""


class PostFilter(Protocol):
    """Something that can start a pod which does not fit, such as preemption."""

    def applies_to(self, pod: Pod) -> bool:
        """Whether it could help this pod at all. It is asked about every signature, so it must be cheap."""

    def could_start(self, pod: Pod, node: str) -> bool:
        """Whether it may be able to make room for the pod on a node that has changed."""

    def could_start_anywhere(self, pod: Pod) -> bool:
        """The same, where too many nodes have changed to ask about each."""


class _Trial(NamedTuple):
    signature: str
    pod: Pod
    nodes: set[str] | None
    post_filters: list[PostFilter]
    needed_slots: NeededSlots | None


class QueueingHints:
    def __init__(
        self,
        progress: Progress,
        ledger: Ledger,
        queue: SchedulingQueue,
        holds: Holds,
        placer: Placer,
        post_filters: Sequence[PostFilter],
        classes: EquivalenceClasses | None = None,
        starts_gang: Callable[[Pod], object] = lambda _: False,
    ) -> None:
        self._classes, self._starts_gang = classes, starts_gang
        self._progress, self._ledger, self._queue, self._holds = progress, ledger, queue, holds
        self._placer, self._post_filters = placer, post_filters
        filters = [each for each in placer.plugins if each.has_hard_rule()]
        self._registered = {kind: [each for each in filters if kind in each.events] for kind in NODE_EVENTS}
        self.pending: dict[type[ClusterEvent], set[str]] = {kind: set() for kind in NODE_EVENTS}
        """By the kind of event, the nodes that have changed since the last step."""
        self._woken: dict[str, set[str]] = {}
        """The signatures that this step has woken for the sake of a few nodes, with those nodes."""
        self._room = FreeRoom(ledger, ())
        ledger.events.subscribe(self.on_cluster_event, (ClusterEvent,))

    def on_cluster_event(self, event: ClusterEvent) -> None:
        if self._queue.has_unschedulable and (nodes := self.pending.get(type(event))) is not None:
            nodes.update((_ANY_NODE,) if event.nodes is None else event.nodes)
        for topic in event.topics:
            if isinstance(event, GangChanged):
                self._queue.activate(topic, self._starts_gang)
            else:
                self._queue.activate(topic)

    def work(self) -> Iterator[None]:
        """Wakes the signatures that may now start, and activates the pods whose timers have run out."""
        self._woken.clear()
        if changes := self._take_changes():
            self._wake(changes)
            yield None
        if (due_ms := self._queue.due_ms) is not None and due_ms <= self._progress.now_ms:
            self._queue.release_due(self._progress.now_ms, in_rush=self._holds.in_flight >= _BUSY_HOLDS)
            yield None

    def sends_back(self, pod: Pod, entry: QueuedPodInfo) -> bool:
        """Puts the pod's signature back to sleep if this step has woken it for nodes on which it does not fit now."""
        nodes = self._woken.get(entry.shape) if entry.stage is Stage.UNSCHEDULABLE else None
        if nodes is None or any(each.applies_to(pod) for each in self._post_filters):
            return False
        if not self._room.is_current_for(nodes):
            self._room = FreeRoom(self._ledger, nodes)
        refusing = {Resources.name} if self._room.is_exceeded_by(pod) else self._placer.refusing_plugins(pod, nodes)
        if refusing is None:
            return False
        self._queue.awake.discard(entry.shape)
        self._note_refusing(entry.shape, refusing)
        return True

    def _take_changes(self) -> _Changes:
        progress, changes = self._progress, []
        if progress.eased != set() or progress.stirred:  # from a checkpoint of 0.1.0
            self.pending[NodeChanged].update([_ANY_NODE] if progress.eased is None else progress.eased)
            self.pending[PodAdded].update([_ANY_NODE] * progress.stirred)
            progress.eased, progress.stirred = set(), False
        for kind, nodes in self.pending.items():
            if nodes:
                changes.append((kind(None if _ANY_NODE in nodes else tuple(sorted(nodes))), self._registered[kind]))
                nodes.clear()
        return changes

    def _wake(self, changes: _Changes) -> None:
        freeing = [change.nodes for change, _ in changes if not isinstance(change, PodAdded)]
        freed = {name for nodes in freeing for name in nodes or ()}
        trials = self._trials(self._offer_to_classes(changes), changes, None if None in freeing else freed)
        has_passed = False
        # The order decides which are woken untried, so it must not depend on the queue's history.
        for priority, alike in groupby(sorted(trials, key=lambda each: (each.pod.priority, each.signature)), _priority):
            with self._ledger.without_nominees_below(priority):
                for trial in alike:
                    nodes = self._few_nodes(trial)
                    if (nodes and has_passed) or self._passes(trial, sorted(freed) if len(freed) <= FEW_NODES else []):
                        self._queue.awake.add(trial.signature)
                        if nodes:
                            self._woken[trial.signature], has_passed = nodes, True

    def _few_nodes(self, trial: _Trial) -> set[str] | None:
        """The trial's nodes, if it is for a lone pod that nothing but free room on a few nodes can start."""
        is_plain = not (trial.pod.gang or trial.post_filters or self._ledger.nominees or leaf_in(trial.signature))
        return trial.nodes if is_plain and trial.nodes and len(trial.nodes) <= FEW_NODES else None

    def _offer_to_classes(self, changes: _Changes) -> list[tuple[str, Pod]]:
        """Offers free room to the equivalence classes. Returns the sleeping signatures that need their own trial."""
        if self._classes is None:
            return self._queue.sleeping()
        ledger, alone, with_room = self._ledger, self._classes.sleeping_alone(), []
        for each, pod in self._classes.shared():
            if (nodes := _hinted(pod, None, changes)) == set():
                continue
            with self._classes.without_limits(), ledger.without_nominees_below(pod.priority):
                with_room += [each] if self._placer.refusing_plugins(pod, nodes) is None else []
            # Whom a pod may evict depends on its queue.
            if ledger.has_priority_below(pod.priority) or any(action.applies_to(pod) for action in self._post_filters):
                sleeping = filter(None, map(self._queue.first_sleeping, each.members.values()))
                alone += [
                    (entry.shape, first)
                    for first, entry in sleeping
                    if any(action.applies_to(first) for action in self._post_filters)
                ]
        for each in with_room:
            self._classes.offer(each)
        return alone

    def _trials(self, sleeping: list[tuple[str, Pod]], changes: _Changes, freed: set[str] | None) -> Iterator[_Trial]:
        """The sleeping signatures for which a plugin gives a hint. `freed` are the nodes that may have gained room."""
        ledger, known, has_freed = self._ledger, self._queue.unschedulable_plugins, freed != set()
        asked = {plugin.name for _, plugins in changes for plugin in plugins}
        room = FreeRoom(ledger, freed)
        # A node's labels draw the domains of anti-affinity, so its change may free other nodes than itself.
        is_local = has_freed and not (ledger.repelling and any(isinstance(each, NodeChanged) for each, _ in changes))
        lowest_nominee = min((each.priority for each in ledger.nominees.values()), default=math.inf)
        for signature, first in sleeping:
            if signature in self._queue.over_limit:
                continue
            pod, needed = self._gangs_need(signature, first) if first.gang else (first, None)
            if needed and not needed.count:
                self._queue.awake.update([signature] if has_freed or pod.has_inter_pod_constraints else [])
                continue
            post_filters = [each for each in self._post_filters if each.applies_to(pod)] if has_freed else []
            if post_filters or pod.priority > lowest_nominee:
                names = None  # it can take the room of others, and any plugin may have stopped it there
            elif (names := known.get(signature)) is not None and asked.isdisjoint(names):
                continue
            elif is_local and room.is_exceeded_by(pod) and not pod.has_inter_pod_constraints:
                if names:  # the common case on a full cluster, told without asking a plugin
                    names.add(Resources.name)
                continue
            elif (
                needed
                and Resources.name not in needed.ignored
                and room.lacks_slots(self._queue[needed.uid][0], needed.count)
            ):
                continue
            if (nodes := _hinted(pod, names, changes)) != set():
                yield _Trial(signature, pod, nodes, post_filters, needed)

    def _gangs_need(self, signature: str, first: Pod) -> tuple[Pod, NeededSlots | None]:
        """The pod to try for a gang's signature, and the slots that the gang lacked. Room kept for it is not free."""
        needed = self._queue[first.ref.uid][1].needed_slots
        if not (needed and (queued := self._queue.get(needed.uid))):
            return first, None
        pod = queued[0] if signature.startswith(gang_topic("")) else first
        return pod, None if needed.uid in self._ledger.pods or first.ref.uid in self._ledger.pods else needed

    def _has_slots(self, needed: NeededSlots | None, count: Callable[[Pod, tuple[str, ...]], Numbers]) -> bool:
        if needed is None:
            return True
        pod = without_claims(self._queue[needed.uid][0], needed.shared_claims)
        try:
            return usable_slots(needed, pod, count(pod, needed.ignored), self._ledger) >= needed.count
        except Exception:
            return True  # the gang's attempt meets the same error, and reports it

    def _passes(self, trial: _Trial, freed: list[str]) -> bool:
        refusing, slots = self._placer.refusing_plugins(trial.pod, trial.nodes), self._placer.slots
        if (refusing is None and self._has_slots(trial.needed_slots, slots.free)) or (
            any(_could_start(each, trial.pod, freed) for each in trial.post_filters)
            and self._has_slots(trial.needed_slots, slots.when_empty)
        ):
            return True
        self._note_refusing(trial.signature, refusing)
        return False

    def _note_refusing(self, signature: str, plugins: set[str] | None) -> None:
        if plugins and (known := self._queue.unschedulable_plugins.get(signature)):
            known |= plugins


def _hinted(pod: Pod, names: set[str] | None, changes: _Changes) -> set[str] | None:
    """The nodes on which the named plugins, or with None any, say that the pod should be tried. None is all nodes."""
    nodes: set[str] = set()
    for change, plugins in changes:
        for plugin in plugins:
            if (names is None or plugin.name in names) and _hint(plugin, pod, change):
                if change.nodes is None or isinstance(plugin, ClusterPlugin):
                    return None
                nodes.update(change.nodes)
    return nodes


def _hint(plugin: Plugin, pod: Pod, change: ClusterEvent) -> bool:
    """A hint that fails counts as a yes, so that a plugin's defect neither stops the planner nor strands the pod."""
    try:
        return plugin.queueing_hint(pod, change)
    except Exception:
        return True


def _could_start(post_filter: PostFilter, pod: Pod, freed: list[str]) -> bool:
    return any(post_filter.could_start(pod, node) for node in freed) if freed else post_filter.could_start_anywhere(pod)


def _priority(trial: _Trial) -> int:
    return trial.pod.priority
