"""The pods that Moorage has yet to bind, and each change in how one of them stands."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace
from sortedcontainers import SortedSet

from moorage.dra.pools import Pool
from moorage.events.decisions import FenceRequested, PodPlaced, PodRefused, PodResized, Step
from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._cluster.device_requests import device_requests_of
from moorage.scheduling._cluster.eviction_limiter import EvictionLimiter
from moorage.scheduling._cluster.holds import Hold, Holds
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import PodInfo
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._queueing.nominator import Nomination, Nominator
from moorage.scheduling._queueing.queue import QueuedPodInfo, SchedulingQueue, Stage, signature_of
from moorage.scheduling._results import CLASSES, DEVICES, STORAGE, Unplaced, claim_topic, node_topic
from moorage.scheduling._timers import backoff
from moorage.scheduling.state import Progress

STEP_BUDGET = 64
"""How many turns one step takes, so that facts are read between steps."""
RETRY_MS = 1_000
LONGEST_RETRY_MS = 60_000
PATIENCE_MS = 2_000
"""How long a pod waits for something that is usually quick, before it is told."""
_REFRESH_MS = 10_000
_LONGEST_REFRESH_MS = 300_000
_RUSH = 32
"""So many Bindings in flight keep a binder busy."""


class Backlog:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.config = progress.started.config
        self.ledger = Ledger(self.config.zone_attributes, self.config.numa_strategy, self.config.scheduler_names)
        self.ledger.claims.inventory.any_zone_drivers = self.config.any_zone_drivers
        self.queue = SchedulingQueue()
        self.holds = Holds()
        self.limiter = EvictionLimiter(progress, self.ledger.pod_counts)
        self.nominator = Nominator(self.ledger, self.queue)
        self.placer = Placer(self.ledger, self.config)
        self.unswept: SortedSet[str] = SortedSet()
        """The uids of waiting pods that may have a reservation left over."""

    @property
    def may_run_ahead(self) -> bool:
        return self.holds.in_flight + self.ledger.claims.holds.in_flight < self.config.max_in_flight

    def placed_pod(self, uid: str) -> Pod:
        """One that is a tenant, whether it is bound or not."""
        return self.ledger.bound.get(uid) or self.queue[uid][0]

    def starves_at(self, entry: QueuedPodInfo) -> int | None:
        if entry.short_since_ms is None or not self.config.starvation_ms:
            return None
        return entry.short_since_ms + self.config.starvation_ms

    def owns(self, node: str) -> bool:
        """A node that is not known is in the default pool."""
        state = self.ledger.nodes.get(node)
        return self.config.pools.of_node(state.node.labels if state else {}) == self.config.pool

    def waits(self, pod: Pod) -> bool:
        return self.is_unbound(pod) and self.config.pools.of_pod(pod.constraints) == self.config.pool

    def is_unbound(self, pod: Pod) -> bool:
        """It waits for this planner or that of another pool."""
        return pod.is_unbound and pod.scheduler in self.config.scheduler_names

    def is_ours(self, bound: Pod) -> bool:
        return bound.scheduler in self.config.scheduler_names and self.owns(bound.node)

    def is_held(self, uid: str) -> bool:
        found = self.queue.get(uid)
        return found is not None and found[1].stage is Stage.HELD

    def is_stranded(self, uid: str) -> bool:
        """It waits, and has not been placed. So no Binding of ours is in flight."""
        return self.queue.get(uid) is not None and (uid not in self.ledger.pods or bool(self.nominator.of(uid)))

    def shape(self, pod: Pod) -> str:
        ask = device_requests_of(pod, self.ledger.claims)
        return signature_of(pod, ask.shape(self.ledger.claims.inventory) if ask else b"")

    def enqueue(self, pod: Pod, arrival: int, *, failed: bool = False) -> None:
        uid = pod.ref.uid
        if not self.waits(pod):
            self.queue.remove(uid)
            return
        before, entry = self.queue.get(uid) or (pod, QueuedPodInfo(uid, arrival))
        if failed:
            entry = self._after_failure(entry)
        elif entry.stage is Stage.HELD or not pod.is_much_as(before):
            entry = replace(entry.at(Stage.ACTIVE), refusals=0)
        elif entry.refusal and entry.refusal != pod.condition and entry.due_ms and not entry.failures:
            # Someone else's write beat the binder's, so the pod does not show its reason yet.
            entry = replace(entry, due_ms=min(entry.due_ms, self.progress.now_ms + RETRY_MS), latest_ms=0)
        self.queue.put(pod, entry)
        self.suspect([uid])

    def suspect(self, uids: Iterable[str]) -> None:
        self.unswept.update(uid for uid in uids if uid in self.ledger.claims.reserved and self.is_stranded(uid))

    def reissue_due(self, reissues: int) -> int:
        return self.progress.now_ms + backoff(self.config.reissue_ms, 4 * self.config.reissue_ms, reissues)

    def hold(self, decision: PodPlaced | PodResized | FenceRequested, reissues: int = 0, failure: str = "") -> None:
        self.holds.put(Hold(decision, self.reissue_due(reissues), reissues, failure))

    def free_room(self, uid: str) -> None:
        """Of a waiting pod that has no Binding in flight. A nomination is left as it is."""
        if not self.nominator.of(uid) and (before := self.ledger.set_pod(uid, None)):
            self.vacated(before)
            self.stir()
            self.suspect([uid])

    def vacated(self, tenant: PodInfo) -> None:
        self.ease(None if tenant.repels else tenant.node)
        for topic in self.ledger.volumes.freed_by(tenant) if tenant.volume_claims else ():
            self.queue.activate(topic)

    def withdraw_nomination(self, uid: str) -> None:
        """Its pods go back to the queue."""
        if nomination := self.nominator.of(uid):
            self.gave_up(nomination, self.nominator.lift(nomination))
            for pod, entry in (self.queue[seat.uid] for seat in nomination.seats):
                self.queue.put(pod, entry.at(Stage.ACTIVE))

    def gave_up(self, nomination: Nomination, pools: list[Pool]) -> None:
        for seat in nomination.seats:
            self.ease(seat.placement.node)
        self.ease_pools(pools)
        self.stir()

    def on_devices_freed(self, pools: list[Pool]) -> None:
        self.ease_pools(pools)
        for pool in pools if self.nominator else ():
            for topic in [DEVICES] if pool.roams else map(node_topic, pool.nodes):
                self.queue.activate(topic)

    def ease(self, node: str | None) -> None:
        """Notes that the node, or with None any, may have gained room."""
        if self.queue.has_unschedulable and self.progress.eased is not None:
            if node is None:
                self.progress.eased = None
            else:
                self.progress.eased.add(node)

    def stir(self) -> None:
        self.progress.stirred |= self.queue.has_unschedulable

    def ease_pools(self, pools: Iterable[Pool]) -> None:
        for pool in pools:
            for node in [None] if pool.roams else pool.nodes:
                self.ease(node)

    def wake(self) -> Iterator[None]:
        if (eased := self.progress.eased) != set():
            self.progress.eased = set()
            hopeful = self.placer.not_too_large(self.queue.asleep(), eased)
            self._wake_if(hopeful, lambda pod: self._may_gain(pod, eased))
            yield None
        if self.progress.stirred:
            self.progress.stirred = False
            minding = self.queue.asleep(minding_neighbours=True)
            self._wake_if(minding, lambda pod: self.placer.could_fit(pod, None))
            yield None
        if (due_ms := self.queue.due_ms) is not None and due_ms <= self.progress.now_ms:
            self.queue.release_due(self.progress.now_ms, in_rush=self.holds.in_flight >= _RUSH)
            yield None

    def _wake_if(self, shapes: list[tuple[str, Pod]], may_fit: Callable[[Pod], bool]) -> None:
        """Each pod is judged without the nominees that it outranks."""
        for priority, alike in groupby(sorted(shapes, key=_priority), key=_priority):
            with self.ledger.without_nominees_below(priority):
                self.queue.awake.update(shape for shape, pod in alike if may_fit(pod))

    def _may_gain(self, pod: Pod, eased: set[str] | None) -> bool:
        may_preempt = self.config.preemption and pod.constraints.preempts and not self.nominator.of(pod.ref.uid)
        return self.placer.could_fit(pod, eased) or (may_preempt and self.placer.could_preempt(pod, eased or set()))

    def refuse(self, step: Step, uid: str, unplaced: Unplaced) -> PodRefused | None:
        """Puts the pod aside. Returns what there is to tell it."""
        (pod, entry), condition, now_ms = self.queue[uid], unplaced.condition, self.progress.now_ms
        if unplaced.passing and now_ms < (deadline := entry.patient_until_ms or now_ms + PATIENCE_MS):
            resting = replace(entry.at(Stage.BACKOFF, deadline), awaits=unplaced.awaits, patient_until_ms=deadline)
            self.queue.put(pod, resting)
            return None
        aside = self._aside(pod, entry, unplaced)
        self.queue.put(pod, replace(aside, refusal=condition))
        self.queue.awake.discard(aside.shape)
        # The API server keeps the condition of a gated pod itself.
        nominated = None if unplaced.nominated == pod.nominated else unplaced.nominated
        told = (condition == pod.condition and nominated is None) or condition.reason == PendingReason.GATED
        if told and condition == entry.refusal:
            return None
        return PodRefused(step, pod.ref, pod.version, condition, unplaced.groups, told, nominated)

    def park_as_told(self, pod: Pod, entry: QueuedPodInfo) -> bool:
        """Spares a pod its first turn, if it already shows a lack of room and one of its shape has just found none."""
        has_had_one = entry.refusal or entry.refusals
        if has_had_one or not _lacks_room(pod.condition) or pod.gang or pod.nominated or pod.has_inter_pod_constraints:
            return False
        like, its = self.queue.sleeper(self.shape(pod)) or (pod, entry)
        if not _lacks_room(its.refusal) or like.priority < pod.priority or self.nominator.of(its.uid):
            return False
        assert pod.condition is not None
        alike = replace(entry, short_since_ms=its.short_since_ms)
        self.queue.put(pod, self._aside(pod, alike, Unplaced(pod.condition, retry_ms=its.latest_ms)))
        return True

    def fail(self, step: Step, uid: str, message: str) -> PodRefused | None:
        return self.refuse(step, uid, Unplaced(Condition.of(PendingReason.ERROR, message)))

    def _aside(self, pod: Pod, entry: QueuedPodInfo, unplaced: Unplaced) -> QueuedPodInfo:
        reason = unplaced.condition.reason
        if reason == PendingReason.ERROR:
            entry = self._after_failure(entry)
        else:
            now_ms, wait_ms = self.progress.now_ms, backoff(_REFRESH_MS, _LONGEST_REFRESH_MS, entry.refusals)
            nomination = self.nominator.of(entry.uid)
            sooner = self.starves_at(entry), nomination.resend_ms if nomination else None, unplaced.retry_ms
            latest_ms = min(each for each in (now_ms + 2 * wait_ms, *sooner) if each and each > now_ms)
            resting = entry.at(Stage.BACKOFF, min(now_ms + wait_ms, latest_ms))
            entry = replace(resting, failures=0, refusals=entry.refusals + 1, latest_ms=latest_ms)
        if reason != PendingReason.UNSCHEDULABLE and not unplaced.groups:
            return replace(entry, awaits=unplaced.awaits)
        # Nodes were judged, so a change to a node may help. So may a change to what the shape was made from.
        topics = {*unplaced.awaits, *(claim_topic(f"{pod.ref.namespace}/{each.claim}") for each in pod.claims)}
        for each in pod.volumes:
            topics.update(self.ledger.volumes.topics_for(f"{pod.ref.namespace}/{each.claim}"))
        topics |= {STORAGE} if pod.disks else set()
        topics |= {CLASSES} if pod.claims or pod.extended else set()
        return replace(entry, stage=Stage.UNSCHEDULABLE, shape=self.shape(pod), awaits=tuple(sorted(topics)))

    def _after_failure(self, entry: QueuedPodInfo) -> QueuedPodInfo:
        due_ms = self.progress.now_ms + backoff(RETRY_MS, LONGEST_RETRY_MS, entry.failures)
        return replace(entry.at(Stage.BACKOFF, due_ms), failures=entry.failures + 1)


def _priority(head: tuple[str, Pod]) -> int:
    return head[1].priority


def _lacks_room(condition: Condition | None) -> bool:
    return condition is not None and condition.reason == PendingReason.UNSCHEDULABLE
