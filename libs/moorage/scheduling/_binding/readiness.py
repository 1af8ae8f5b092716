"""Compares a plan with the ledger: what its members still wait for, and whether it can go on at all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.model.pods import Pod
from moorage.scheduling._binding.plans import Member, Plan, Reservation
from moorage.scheduling._binding.provisioning import WRITTEN, VolumeStep
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._queueing.queue import SchedulingQueue


@dataclass
class Findings:
    """How far some members of a plan have come."""

    pods: list[Pod]
    volumes: list[VolumeStep]
    unnamed: list[tuple[Member, Pod]]
    """The members whose status does not yet name the claim for their extended resources."""
    waits: list[str]
    failure: str
    is_lost: bool
    has_nodes: bool

    @property
    def end_the_plan(self) -> bool:
        return bool(self.failure) or self.is_lost or not self.has_nodes


class Readiness:
    """Surveys one plan, as a whole or a few members at a time. No result depends on what it has surveyed before."""

    def __init__(self, plan: Plan, ledger: Ledger, ownership: Ownership, queue: SchedulingQueue) -> None:
        self._ledger, self._ownership, self._queue = ledger, ownership, queue
        self._positions = {member.uid: position for position, member in enumerate(plan.members)}
        self._reservations: dict[str, list[Reservation]] = {}
        """Each reservation is under the first of its pods."""
        for each in plan.reservations:
            self._reservations.setdefault(each.uids[0], []).append(each)
        self._last_waiting = 0

    def of_all(self, plan: Plan) -> Findings:
        return self._survey(plan, plan.members, plan.reservations)

    def of_members(self, plan: Plan, uids: Iterable[str]) -> Findings:
        members = [plan.members[position] for position in sorted(map(self._positions.__getitem__, uids))]
        return self._survey(plan, members, [each for m in members for each in self._reservations.get(m.uid, ())])

    def unready(self, plan: Plan) -> list[Member]:
        """The members whose own claims or volumes have failed or are still awaited."""
        unblamed = replace(plan, failure="")
        return [m for m in plan.members if (found := self.of_members(unblamed, [m.uid])).failure or found.waits]

    def is_waiting(self, plan: Plan) -> bool:
        """Whether any member waits. It starts at the one that did last time, so a plan's calls take one pass in all."""
        for offset in range(count := len(plan.members)):
            position = (self._last_waiting + offset) % count
            if self.of_members(plan, [plan.members[position].uid]).waits:
                self._last_waiting = position
                return True
        return False

    def _survey(self, plan: Plan, members: Sequence[Member], reservations: Sequence[Reservation]) -> Findings:
        ledger = self._ledger
        pods = [self._queue[member.uid][0] for member in members]
        volumes = [VolumeStep(m.decision, each, ledger) for m in members for each in m.decision.placement.volumes]
        states = [each.state(ledger.claims) for each in reservations]
        states += [each.state(plan.asked.get(each.key) == WRITTEN) for each in volumes]
        unnamed = [(m, pod) for m, pod in zip(members, pods, strict=True) if pod.extended_claim != m.extended_claim]
        waits = [state.waiting for state in states if state.waiting]
        waits += [f"{pod.ref} does not show status.extendedResourceClaimStatus as written" for _, pod in unnamed]
        nodes = (ledger.nodes[member.decision.placement.node] for member in members)
        return Findings(
            pods,
            volumes,
            unnamed,
            waits,
            failure=plan.failure or next((state.failure for state in states if state.failure), ""),
            is_lost=any(state.lost for state in states),
            has_nodes=all(node.exists and self._ownership.owns_node(node.name) for node in nodes),
        )
