"""Pre-bind: before a statement's pods are bound, each claim must be reserved and each volume bound.

No Binding is requested until facts show all of that, for the whole statement. Until then its `Plan` can be given up
without a fence. Undoing needs no record either: `sweep` releases any reservation for a pod that holds no room.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace
from sortedcontainers import SortedSet

from moorage._compat import keep_old_members
from moorage.dra.pools import ANY_ZONE
from moorage.events.base import Event
from moorage.events.decisions import ClaimAssigned, PodPlaced, ReleaseRequested, Step
from moorage.events.facts import ClaimSeen
from moorage.events.outcomes import ClaimWriteFailed
from moorage.model.claims import Claim, DeviceAllocation
from moorage.model.placements import Condition, GivenDevice, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._binding.dispatcher import Dispatcher
from moorage.scheduling._binding.plans import Member, Plan, Reservation
from moorage.scheduling._binding.provisioning import WRITTEN
from moorage.scheduling._binding.readiness import Findings, Readiness
from moorage.scheduling._cluster.claims import Draft
from moorage.scheduling._cluster.device_requests import device_requests_of, reused_requests
from moorage.scheduling._cluster.events import (
    ClaimChanged,
    ClusterEvent,
    NodeChanged,
    NodePoolChanged,
    StorageChanged,
)
from moorage.scheduling._cluster.holds import QUEUED_MS, ClaimHold
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._limits import LARGE_GANG, PATIENCE_MS, WRITE_WINDOW
from moorage.scheduling._queueing.assumed import AssumedPods
from moorage.scheduling._queueing.queue import SchedulingQueue, Stage
from moorage.scheduling._queueing.requeueing import Requeuer
from moorage.scheduling._results import STORAGE, Unplaced, claim_topic
from moorage.scheduling._timers import Timers
from moorage.scheduling.state import Progress


@keep_old_members
class PreBind:
    """Sends the writes that placed pods need before their Bindings, and then the Bindings."""

    reads = (ClaimSeen, ClaimWriteFailed)

    def __init__(
        self,
        progress: Progress,
        ledger: Ledger,
        ownership: Ownership,
        queue: SchedulingQueue,
        assumed: AssumedPods,
        requeuer: Requeuer,
        dispatcher: Dispatcher,
    ) -> None:
        self.plans: Timers[Plan] = Timers()
        self.unchecked: SortedSet[str] = SortedSet()
        """The keys of the plans that a fact may have advanced since they were last checked."""
        self.changed: set[str] = set()
        """The uids of the members of those plans that the facts concern. Only they are looked at."""
        self._progress, self._config = progress, progress.started.config
        self._ledger, self._claims, self._ownership = ledger, ledger.claims, ownership
        self._queue, self._assumed, self._requeuer, self._dispatcher = queue, assumed, requeuer, dispatcher
        self._by_pod: dict[str, str] = {}
        self._by_topic: dict[str, set[str]] = {}
        """The uids of the members that each topic concerns."""
        self._readiness: dict[str, Readiness] = {}
        ledger.events.subscribe(self.on_cluster_event, (ClaimChanged, StorageChanged, NodeChanged, NodePoolChanged))

    @property
    def planned(self) -> Iterable[str]:
        """The uids of the pods that are in a plan, in no particular order."""
        return self._by_pod.keys()

    def plan_of(self, uid: str) -> Plan | None:
        return self.plans.get(self._by_pod.get(uid, ""))

    def put(self, plan: Plan) -> None:
        self.plans.put(plan)
        self._by_pod |= {member.uid: plan.key for member in plan.members}
        self._readiness[plan.key] = Readiness(plan, self._ledger, self._ownership, self._queue)
        for topic, uid in plan.concerns():
            self._by_topic.setdefault(topic, set()).add(uid)

    # Taking in facts and outcomes

    def note_changed(self, uids: Iterable[str]) -> None:
        """Has those of the pods that are in a plan looked at in the next step."""
        for uid in filter(self._by_pod.__contains__, uids):
            self.changed.add(uid)
            self.unchecked.add(self._by_pod[uid])

    def on_cluster_event(self, event: ClusterEvent) -> None:
        match event:
            case ClaimChanged(claim=key):
                self.note_changed(self._by_topic.get(claim_topic(key), ()))
                if claim := self._claims.stored.get(key):
                    self._assumed.check_reservations(claim.reserved_for)
            case StorageChanged():
                for topic in (STORAGE, *event.topics):
                    self.note_changed(self._by_topic.get(topic, ()))
            case NodeChanged([name]):
                self.note_changed(self._pods_on(name))
            case NodePoolChanged([name]):
                # No fence voids a plan, so it must end even if the node is back before the next step.
                for plan in filter(None, map(self.plan_of, self._pods_on(name))):
                    self.fail(plan, f"The node {name} has changed pools")

    def _pods_on(self, name: str) -> Iterable[str]:
        return node.pods if self._by_pod and (node := self._ledger.nodes.get(name)) else ()

    def on_fact(self, fact: ClaimSeen | ClaimWriteFailed) -> None:
        if isinstance(fact, ClaimSeen):
            self._renew(fact.claim)
        else:
            self._on_failure(fact)

    def _renew(self, claim: Claim) -> None:
        """Carries a plan's write over to a version of the claim that no rule tells apart, and has it sent again."""
        hold = self._claims.holds.get(str(claim.ref))
        if not (hold and isinstance(write := hold.decision, ClaimAssigned)) or write.is_open(claim):
            return
        if self._claims.has_but_for_version(claim) and self.plan_of(write.pods[0].uid):
            due_ms = hold.due_ms if hold.due_ms >= QUEUED_MS else self._progress.now_ms
            self._claims.hold(replace(hold, decision=replace(write, version=claim.version), due_ms=due_ms))

    def _on_failure(self, outcome: ClaimWriteFailed) -> None:
        key, hold = str(outcome.claim), self._claims.holds.get(str(outcome.claim))
        if hold and isinstance(hold.decision, ClaimAssigned) and hold.decision.version == outcome.version:
            if plan := self.plan_of(hold.decision.pods[0].uid):
                self.fail(plan, f"Reserving the claim {key} failed: {outcome.message}")
            # The allocator stamps a claim before it writes devices to it, so without the stamp none is in flight.
            if not hold.decision.has_stamped(self._claims.stored.get(key)):
                self._ledger.end_claim_hold(key)

    def fail(self, plan: Plan, message: str) -> None:
        self.plans.put(replace(plan, failure=message))
        self.unchecked.add(plan.key)

    def abandon(self, plan: Plan) -> None:
        """Ends the plan and requeues its pods. Writes in flight may still land, and `sweep` then releases them."""
        self._end(plan)
        for key in (each.claim for each in plan.reservations):
            if (hold := self._claims.holds.get(key)) and hold.due_ms >= QUEUED_MS:
                self._ledger.end_claim_hold(key)
        for member in plan.members:
            self._assumed.forget(member.uid)
            self._queue.activate_pod(member.uid)

    # Stepping

    def begin(self, step: Step, decisions: Sequence[PodPlaced]) -> Iterator[Event | None]:
        """Binds the pods of a committed statement at once, or starts a plan if other writes must come first."""
        for key in [key for key, draft in self._claims.drafts.items() if not draft.users]:
            self._claims.set_draft(key, None)
        drafts = sorted(self._claims.drafts.items())
        named = {user.pod.uid: draft for _, draft in drafts if draft.extended for user in draft.users}
        members = []
        for decision in decisions:
            pod, entry = self._queue[decision.pod.uid]
            self._queue.put(
                pod, replace(entry.at(Stage.HELD), refusals=0, refusal=None, patient_until_ms=0, short_since_ms=None)
            )
            self._requeuer.reporter.forget(pod.ref.uid)
            members.append(self._member(decision, pod, named.get(pod.ref.uid)))
        if not (
            drafts or any(each.placement.volumes or self._queue[each.pod.uid][0].extended_claim for each in decisions)
        ):
            yield from self._dispatcher.bind(decisions, self._queue[decisions[0].pod.uid][0].gang_name)
            return
        reservations = tuple(Reservation(key, d.allocation, tuple(u.pod.uid for u in d.users)) for key, d in drafts)
        now_ms = self._progress.now_ms
        plan = Plan(tuple(members), reservations, now_ms + PATIENCE_MS, now_ms + self._config.attach_timeout_ms)
        turns = self._claims.holds.turns()
        for key, draft in drafts:
            if (write := self._assignment(step, draft)) and len(drafts) > WRITE_WINDOW:
                self._claims.hold(ClaimHold(write, next(turns), paced=True))
            else:
                yield write and self._hold(write)
            self._claims.set_draft(key, None)
        self.put(plan)
        yield from self._send_in_turn(step)
        yield from self._check(step, plan)

    def work(self, step: Step) -> Iterator[Event | None]:
        yield from self._send_in_turn(step)
        while hold := self._claims.holds.next_due(self._progress.now_ms):
            yield self._hold(replace(hold.decision, step=step), hold.reissues + 1)
        changed: dict[str, list[str]] = {}
        while self.unchecked:
            yield None
            while self.changed:
                changed.setdefault(self._by_pod[uid := self.changed.pop()], []).append(uid)
            if plan := self.plans.get(self.unchecked.pop(0)):
                yield from self._check_members(step, plan, changed.pop(plan.key, []))
        while plan := self.plans.next_due(self._progress.now_ms):
            yield None
            if len(plan.members) > LARGE_GANG and self._is_queued(plan) and self._progress.now_ms < plan.deadline_ms:
                self.plans.put(replace(plan, due_ms=min(self._progress.reissue_due(0), plan.deadline_ms)))
            else:
                yield from self._check(step, plan, overdue=True)

    def sweep(self, step: Step) -> Iterator[Event | None]:
        """Releases the claims that are reserved for pods that no longer have a placement."""
        is_large, turns = len(self._assumed.unswept) > LARGE_GANG, self._claims.holds.turns()
        while self._assumed.unswept:
            yield None
            for key in sorted(self._claims.reserved.get(self._assumed.unswept.pop(0), ())):
                claim = self._claims.stored[key]
                stale = tuple(filter(self._assumed.needs_no_claims, claim.reserved_for))
                if stale and not self._claims.holds.get(key):
                    ours_and_idle = bool(claim.stamp) and len(stale) == len(claim.reserved_for)
                    release = ReleaseRequested(step, claim.ref, claim.version, stale, ours_and_idle)
                    if is_large:
                        self._claims.hold(ClaimHold(release, next(turns), paced=True))
                    else:
                        yield self._hold(release)
        yield from self._send_in_turn(step)

    def deallocate(self, step: Step, claim: Claim) -> Event:
        return self._hold(ReleaseRequested(step, claim.ref, claim.version, deallocate=True))

    def _member(self, decision: PodPlaced, pod: Pod, extended: Draft | None) -> Member:
        if not (extended and (requests := device_requests_of(pod, self._claims))):
            return Member(decision)
        reused = reused_requests(requests, self._ledger.nodes[decision.placement.node])
        return Member(decision, extended.claim.ref.name, extended.extended, reused)

    def _assignment(self, step: Step, draft: Draft) -> ClaimAssigned | None:
        claim = draft.claim
        if pods := tuple(user.pod for user in draft.users if user.pod.uid not in claim.reserved_for):
            allocation, spec = None if claim.allocation else draft.allocation, None if claim.version else claim.spec
            stamp, node = f"{self._config.pool}.{step.epoch}.{step.number}", draft.users[0].node
            return ClaimAssigned(step, claim.ref, claim.version, stamp, node, pods, allocation, spec)
        return None

    def _send_in_turn(self, step: Step) -> Iterator[Event]:
        while hold := self._claims.holds.next_in_turn():
            yield self._hold(replace(hold.decision, step=step), paced=True)

    def _hold(self, decision: ClaimAssigned | ReleaseRequested, reissues: int = 0, *, paced: bool = False) -> Event:
        self._claims.hold(ClaimHold(decision, self._progress.reissue_due(reissues), reissues, paced))
        return decision

    def _check_members(self, step: Step, plan: Plan, uids: list[str]) -> Iterator[Event | None]:
        """Looks at the whole plan only if it may be over, so that a large one costs no more per fact than a small."""
        readiness = self._readiness[plan.key]
        if len(plan.members) == 1 and uids:
            yield from self._check(step, plan)
            return
        found = readiness.of_members(plan, uids)
        if found.end_the_plan or not (found.waits or readiness.is_waiting(plan)):
            yield from self._check(step, plan)
        else:
            yield from self._ask(step, plan, found, overdue=False)

    def _check(self, step: Step, plan: Plan, *, overdue: bool = False) -> Iterator[Event | None]:
        """Advances the plan: abandons it, binds its pods, or sends the writes that it still waits for."""
        found = self._readiness[plan.key].of_all(plan)
        if found.waits and not found.failure and self._progress.now_ms >= plan.deadline_ms:
            found.failure = f"Gave up after {self._config.attach_timeout_ms / 1000:g} s: {found.waits[0]}"
        if found.end_the_plan:
            for member in self._readiness[plan.key].unready(plan) if found.failure else ():
                self._requeuer.note_failed_node(member.uid, member.decision.placement.node)
            self.abandon(plan)
            yield from (each.release(step) for each in found.volumes if found.failure or not found.has_nodes)
            error = Unplaced.because(PendingReason.ERROR, found.failure)
            yield from self._requeuer.refuse_all(step, ((pod.ref.uid, error) for pod in found.pods if found.failure))
        elif not found.waits:
            yield from self._bind(step, plan, found.pods)
        else:
            yield from self._ask(step, plan, found, overdue=overdue)
            if overdue and not self._is_queued(plan):
                self._tell(step, plan, found)

    def _ask(self, step: Step, plan: Plan, found: Findings, *, overdue: bool) -> Iterator[Event]:
        """Sends the writes to pods and volumes that have not been asked for at this version, or are overdue."""
        asked = {pod.ref.uid: pod.version for _, pod in found.unnamed}
        for member, pod in found.unnamed:
            if overdue or plan.asked.get(member.uid) != pod.version:
                yield member.naming(step, pod.version)
        for each in found.volumes:
            write = each.assignment(step)
            asked[each.key] = write.version if write else WRITTEN
            if write and (overdue or plan.asked.get(each.key) != write.version):
                yield write
        if overdue or not asked.items() <= plan.asked.items():
            due_ms = min(self._progress.reissue_due(0), plan.deadline_ms) if overdue else plan.due_ms
            self.plans.put(replace(plan, asked=plan.asked | asked, due_ms=due_ms))

    def _tell(self, step: Step, plan: Plan, found: Findings) -> None:
        """Autoscalers count an unbound pod on its nominated node. The pod's next refusal clears the field."""
        for member, pod in zip(plan.members, found.pods, strict=True):
            node = member.decision.placement.node
            condition = Condition.of(PendingReason.CLAIM, f"Placed on {node}, but {found.waits[0]}")
            self._requeuer.reporter.tell(step, pod, Unplaced(condition, nominated=node), at_once=False)

    def _is_queued(self, plan: Plan) -> bool:
        """Whether a claim's write still waits at the allocator, as is usual in a burst.

        Telling the pods of that would cost writes, and void their Bindings.
        """
        holds = (self._claims.holds.get(each.claim) for each in plan.reservations)
        return any(hold and not hold.reissues for hold in holds)

    def _bind(self, step: Step, plan: Plan, pods: Sequence[Pod]) -> Iterator[Event]:
        self._end(plan)
        devices: dict[str, list[GivenDevice]] = {}
        for reservation in plan.reservations:
            for uid in reservation.uids:
                devices.setdefault(uid, []).extend(self._described(reservation.claim, reservation.allocation))
        decisions = []
        for member, pod in zip(plan.members, pods, strict=True):
            placement = replace(member.decision.placement, devices=tuple(devices.get(member.uid, ())))
            decisions.append(replace(member.decision, step=step, version=pod.version, placement=placement))
        yield from self._dispatcher.bind(decisions, self._queue[decisions[0].pod.uid][0].gang_name)

    def _described(self, claim: str, allocation: DeviceAllocation) -> Iterator[GivenDevice]:
        for result in allocation.results:
            unit = self._claims.inventory.unit(result)
            zone = unit.zone if unit and unit.zone != ANY_ZONE else None
            yield GivenDevice(claim.partition("/")[2], result.request, str(result), zone, result.consumed)

    def _end(self, plan: Plan) -> None:
        self.plans.end(plan.key)
        self.unchecked.discard(plan.key)
        del self._readiness[plan.key]
        for member in plan.members:
            del self._by_pod[member.uid]
            self.changed.discard(member.uid)
            self._requeuer.reporter.forget(member.uid)
        for topic, uid in set(plan.concerns()):
            self._by_topic[topic].remove(uid)
            if not self._by_topic[topic]:
                del self._by_topic[topic]
