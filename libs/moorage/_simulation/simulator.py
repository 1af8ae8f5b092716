"""Runs the real planners on facts in memory, where every write that they ask for succeeds at once."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from moorage.events import decisions as d
from moorage.events.base import Event, planner_of
from moorage.events.control import ClockTicked, PlannerStarted, ViewConfirmed
from moorage.events.facts import ClaimSeen, PodDeleted, PodSeen, Seen
from moorage.events.objects import NamespaceSeen, QueueSeen, ReservationSeen, VolumeClaimSeen, VolumeSeen
from moorage.events.records import Origin, Record
from moorage.events.view import LiveFacts, View
from moorage.model._queues import Queue
from moorage.model.claims import Claim
from moorage.model.config import PlannerConfig
from moorage.model.pods import Constraints, Pod
from moorage.model.selectors import NodeTerm, equalities, selects
from moorage.model.storage import Disk, Volume, VolumeClaim
from moorage.scheduling._cluster.eviction_limiter import PAUSE_LABEL, pauses_all
from moorage.scheduling._limits import PATIENCE_MS
from moorage.scheduling.planner import Planner

_LOG = "plan"
_EPOCH = 1
_HOSTNAME = "kubernetes.io/hostname"
_UNLIMITED = 10**9
_CLOCK_ADVANCES = 4
"""How often the clock is advanced, for pods whose refusal is delayed or whose search ran out of budget."""


class Simulator:
    def __init__(
        self, facts: Sequence[Seen], config: PlannerConfig, now_ms: int = 0, planners: Sequence[Planner] = ()
    ) -> None:
        """Starts a planner for each pool, or goes on with these. A pause only delays results, so it is off."""
        self.decisions: dict[str, d.PodPlaced | d.PodRefused] = {}
        """The latest decision on each pod, by uid."""
        self.evictions: list[d.EvictionRequested] = []
        self._now_ms = now_ms
        self._config = self._adapted(config)
        self._planners = {each.config.pool: each for each in planners} or {
            pool: _start(facts, replace(self._config, pool=pool), now_ms) for pool in config.pools.all
        }
        reader = self._planners[config.pools.all[0]]  # any will do: each planner gets every fact
        self._view, self._ledger = reader.view, reader.ledger
        self._claims, self._volumes, self._quotas = reader.ledger.claims, reader.ledger.volumes, reader.handle.quotas
        self._publish(ViewConfirmed(planner.progress.epoch, planner.name) for planner in self._planners.values())
        self._run_until_idle()

    def planner_for(self, pod: Pod) -> Planner:
        return self._planners[self._config.for_pod(pod).pool]

    @property
    def facts(self) -> LiveFacts:
        return self._view.facts

    def remove(self, pod: Pod) -> None:
        """Deletes a pod, and releases its claims. The planners go on at the next `add`."""
        self._publish(self._deleted(pod))

    def add(self, facts: Iterable[Seen]) -> None:
        """Adds objects to the cluster, and runs until each new pod is bound or refused."""
        self._publish(new := list(map(_resumed, facts)))
        for fact in new:
            if isinstance(fact, VolumeClaimSeen):
                self._publish(self._bind_at_once(fact.claim))
        self._run_until_idle()
        advances = 0
        # A large gang's Bindings go out over time, however many there are.
        while (advances := advances + 1) <= _CLOCK_ADVANCES or self._has_unsent_bindings:
            if all(entry.refusal and not entry.failures for each in self._planners.values() for entry in each.queue):
                return
            self._now_ms += PATIENCE_MS
            self._publish([ClockTicked()])
            self._run_until_idle()

    @property
    def _has_unsent_bindings(self) -> bool:
        return any(hold.turn for each in self._planners.values() for hold in each.holds)

    def _adapted(self, config: PlannerConfig) -> PlannerConfig:
        """The eviction rate limit only delays results, so it is lifted."""
        return replace(config, evictions_per_minute=_UNLIMITED)

    def _publish(self, events: Iterable[Event]) -> None:
        for event in events:
            record = Record(self._view.sequence + 1, self._now_ms, "", None, event)
            for planner in self._planners.values():
                planner.apply(record)

    def _run_until_idle(self) -> None:
        while sum(map(self._step, self._planners.values())):
            pass

    def _step(self, planner: Planner) -> int:
        events = planner.step()
        for event in events:
            self._publish(self._apply_decision(event))
        return len(events)

    @property
    def _version(self) -> str:
        return f"simulated-{self._view.sequence}"

    def _apply_decision(self, event: Event) -> Iterator[Event]:
        match event:
            case d.PodDecision() if pod := self._view.facts.pod(event.pod.uid):
                if isinstance(event, d.PodPlaced | d.PodRefused):
                    self.decisions[pod.ref.uid] = event
                if pod.version == event.version and not (isinstance(event, d.PodRefused) and event.already_told):
                    yield PodSeen(_written(replace(pod, version=self._version), event, self._now_ms))
            case d.ClaimAssigned():
                yield ClaimSeen(self._assigned(event))
            case d.ReleaseRequested() if claim := self._claims.stored.get(str(event.claim)):
                yield ClaimSeen(self._released(claim, event.uids, deallocate=event.deallocate))
            case d.VolumeAssigned():
                volume_claim = self._volumes.claims[f"{event.pod.namespace}/{event.claim}"]
                volume = self._volumes.volumes.get(event.volume) or self._provision(volume_claim, event.node)
                yield from self._bind(volume_claim, volume)
            case d.QueueStatusChanged(used=used):
                yield QueueSeen(replace(self._queue(event), version=self._version, used=used))
            case d.QueueHistoryChanged(history=history):
                yield QueueSeen(replace(self._queue(event), version=self._version, history=history))
            case d.ReservationStatusChanged(name=name, status=status):
                stored = self._ledger.reservations.stored[name]
                pod = None if status.node else stored.pod
                yield ReservationSeen(replace(stored, version=self._version, status=status, pod=pod))
            case d.EvictionRequested() if pod := self._view.facts.pod(event.pod.uid):
                self.evictions.append(event)
                yield from self._deleted(pod)

    def _queue(self, write: d.QueueDecision) -> Queue:
        return self._quotas.objects[QueueSeen(Queue(write.api, write.name, write.namespace)).identity()]

    def _deleted(self, pod: Pod) -> Iterator[Event]:
        """The facts that follow a pod's end: it is gone, and its claims are released."""
        yield PodDeleted(pod.ref, pod.node)
        for key in sorted(self._claims.reserved.get(pod.ref.uid, ())):
            claim = self._claims.stored[key]
            is_last = claim.protected and len(claim.reserved_for) == 1
            yield ClaimSeen(self._released(claim, (pod.ref.uid,), deallocate=is_last))

    def _assigned(self, decision: d.ClaimAssigned) -> Claim:
        """The claim after an allocation is written. Its devices attach at once."""
        claim = self._claims.stored.get(str(decision.claim)) or Claim(decision.claim, owner=decision.pods[0].uid)
        allocation = decision.allocation or claim.allocation
        return replace(
            claim,
            version=self._version,
            spec=decision.spec or claim.spec,
            allocation=allocation,
            reserved_for=(*claim.reserved_for, *(pod.uid for pod in decision.pods)),
            conditions={result.key: result.binding_conditions for result in (allocation.results if allocation else ())},
            protected=True,
            stamp=decision.stamp,
        )

    def _released(self, claim: Claim, uids: tuple[str, ...], *, deallocate: bool) -> Claim:
        kept = tuple(uid for uid in claim.reserved_for if uid not in uids)
        claim = replace(claim, version=self._version, reserved_for=kept)
        return replace(claim, allocation=None, conditions={}, protected=False, stamp="") if deallocate else claim

    def _bind_at_once(self, claim: VolumeClaim) -> Iterator[Event]:
        """Binds a volume claim as the volume controller would, unless its class has WaitForFirstConsumer."""
        of_class = self._volumes.classes.get(claim.shape.storage_class)
        if of_class and of_class.waits_for_pod and not claim.volume:
            return
        suitable = (each for each in self._volumes.volumes.values() if _would_bind(claim, each))
        if volume := min(suitable, key=lambda each: (not each.claim, each.shape.size, each.name), default=None):
            yield from self._bind(claim, volume)
        elif of_class and of_class.provisioner and not claim.volume:
            yield from self._bind(claim, self._provision(claim, ""))

    def _provision(self, claim: VolumeClaim, node: str) -> Volume:
        """A new volume for a claim. Its real topology is unknown, so one made for a node is tied to that node."""
        of_class, name = self._volumes.classes[claim.shape.storage_class], f"pvc-{claim.uid}"
        host = self._ledger.nodes[node].node.labels.get(_HOSTNAME) if node else None
        is_local = not {"ReadWriteMany", "ReadOnlyMany"} & set(claim.shape.access_modes)
        terms = (NodeTerm(equalities({_HOSTNAME: host})),) if host and is_local else of_class.node_terms
        return Volume(name, shape=claim.shape, node_terms=terms, disk=Disk(of_class.provisioner, name))

    def _bind(self, claim: VolumeClaim, volume: Volume) -> Iterator[Event]:
        yield VolumeSeen(replace(volume, version=self._version, claim=claim.key, claim_uid=claim.uid, available=False))
        yield VolumeClaimSeen(replace(claim, version="", volume=volume.name, bound=True))


def _start(facts: Iterable[Seen], config: PlannerConfig, now_ms: int) -> Planner:
    view = View(_LOG)
    view.facts.unlisted.clear()
    for fact in facts:
        view.facts.apply(_resumed(fact))
    view.sequence = 1
    origin = Origin(_LOG, planner_of(config.pool), _EPOCH)
    planner = Planner.start(view, Record(view.sequence, now_ms, "", origin, PlannerStarted("", config, fence=())))
    planner.cycle.may_skip_attempts = False  # every pod needs a verdict
    return planner


def _resumed(fact: Seen) -> Seen:
    if isinstance(fact, NamespaceSeen) and pauses_all([fact]):
        return replace(fact, labels=fact.labels | {PAUSE_LABEL: "false"})
    return fact


def _written(pod: Pod, decision: d.PodDecision, now_ms: int) -> Pod:
    match decision:
        case d.PodPlaced(placement=placement):
            unbound_only = replace(pod, version="", condition=None, nominated="", constraints=Constraints(), claims=())
            started = replace(unbound_only, bound_ms=now_ms, started_ms=now_ms if pod.deadline_seconds else 0)
            return replace(started, extended=(), node=placement.node, allocation=placement.allocation)
        case d.PodResized(allocation=allocation):
            return replace(pod, version="", allocation=allocation)
        case d.PodRefused(condition=condition, nominated=nominated):
            return replace(pod, condition=condition, nominated=pod.nominated if nominated is None else nominated)
        case d.ExtendedClaimNamed(claim=claim):
            return replace(pod, extended_claim=claim)
    return pod


def _would_bind(claim: VolumeClaim, volume: Volume) -> bool:
    return (
        volume.available
        and volume.claim in ("", claim.key)
        and claim.volume in ("", volume.name)
        and volume.shape.storage_class == claim.shape.storage_class
        and volume.shape.suits(claim.shape)
        and set(claim.shape.access_modes) <= set(volume.shape.access_modes)
        and selects(claim.selector, volume.labels)
    )
