"""Says why a job has no place under its required rules: the level, the best domain and the shortfall."""

from moorage.model.placements import Condition, PendingReason, RefusalGroup
from moorage.model.pods import Pod
from moorage.scheduling._cluster.tables import Rows
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._placement.diagnosis import diagnose
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._results import Unplaced, Verdicts
from moorage.scheduling._topology.choice import Domain, DomainChoice
from moorage.scheduling._topology.slots import DomainSlots

OUTSIDE = "outside the network domain"


class Shortage:
    def __init__(self, job: Job, structure: JobStructure, slots: DomainSlots, placer: Placer) -> None:
        self._job, self._structure, self._slots, self._placer = job, structure, slots, placer
        self._took: dict[tuple[int, int], tuple[int, Unplaced | None]] = {}
        """By level and domain, how many pods a trial placed there, and why it refused the next."""
        self._inner: tuple[PodSet, Rows] | None = None

    def note(self, domain: Domain, count: int, verdicts: Verdicts, inner: tuple[PodSet, Rows] | None) -> None:
        """Takes in a trial that failed."""
        refusals = [each for each in verdicts.values() if isinstance(each, Unplaced)]
        if count >= self._took.get((domain.at, domain.id), (0,))[0]:
            self._took[domain.at, domain.id] = count, refusals[-1] if refusals else None
        self._inner = inner or self._inner

    def of_job(self) -> Unplaced:
        """Why the job has no place. Where its own rule is not at fault, it names the set inside it whose rule is."""
        root, everywhere = self._job.pod_set, self._structure.ledger.table.exists.nonzero()[0]
        assert root is not None
        if self._inner and (root.survivors or not root.required):
            return self._of(self._inner[0], self._inner[1], self._inner[0].needs, {})
        return self._of(root, everywhere, len(self._job.minimum), self._took)

    def most_held(self) -> int:
        """The most members that one allowed domain has the slots for. Zero if the job has no domain to choose."""
        root, everywhere = self._job.pod_set, self._structure.ledger.table.exists.nonzero()[0]
        if not (root and root.hierarchy and root.pending) or root.survivors:
            return 0
        domains = DomainChoice(root, root.allowed(everywhere), self._structure, self._slots.free).all()
        return domains[0].slots if domains else 0

    def _of(
        self, pod_set: PodSet, rows: Rows, needs: int, took: dict[tuple[int, int], tuple[int, Unplaced | None]]
    ) -> Unplaced:
        allowed, pod, why = pod_set.allowed(rows), pod_set.pending[0], None
        level = pod_set.required.level.name if pod_set.required else ""
        if pod_set.hierarchy is None:
            summary = f"The {pod_set.name} has no room for {_members(needs)}."
        elif pod_set.anchor is not None:
            name = pod_set.hierarchy.names[pod_set.anchor]
            summary = (
                f"The {pod_set.name} lies in the {level} {name}, which has no room for {_members(needs, 'more ')}."
            )
        elif pod_set.survivors and level:
            summary = f"The {pod_set.name} needs one {level}, and its running pods are in none."
        elif domains := (choice := DomainChoice(pod_set, allowed, self._structure, self._slots.free)).all():
            best = max(domains, key=lambda each: took.get((each.at, each.id), (each.slots,))[0])
            holds, why = took.get((best.at, best.id), (best.slots, None))
            allowed, (pods, slots) = choice.rows_of(best), choice.shapes[0]
            pod, what = pods[0], _members(needs)
            if len(choice.shapes) > 1 and (best.at, best.id) not in took:
                pod, holds, needs = self._scarcest(choice, best)
                what = f"{_members(needs)} like {pod.ref.name}"
            elif slots.size > 1:
                what += f" in sub-groups of {slots.size}"
                what += f" that each need one {slots.required.level.name}" if slots.required else ""
            holds, name = min(holds, needs - 1), choice.name_of(best)
            room = f"no {level} holds {what}; {name} holds {holds}" if level else f"there is room for {holds} of {what}"
            summary = f"For the {pod_set.name}, {room}."
        else:
            summary = f"The {pod_set.name} needs one {level}, and no node is in any."
        for name, problem in sorted(pod_set.hierarchy.problems.items())[:2] if pod_set.hierarchy else ():
            summary += f" The HyperNode {name} {problem}."
        return self._refusal(summary, pod, allowed, why)

    def _scarcest(self, choice: DomainChoice, domain: Domain) -> tuple[Pod, int, int]:
        """A pod of the shape that lacks most slots in the domain, with the slots that it has and needs."""
        rows = choice.rows_of(domain)
        counts = ((pods[0], int(self._slots.free(pods, rows).counts.sum()), len(pods)) for pods, _ in choice.shapes)
        return max(counts, key=lambda each: each[2] - each[1])

    def _refusal(self, summary: str, pod: Pod, rows: Rows, why: Unplaced | None) -> Unplaced:
        """The summary, followed by why the domain's nodes refuse a member."""
        ledger = self._structure.ledger
        if why:
            message = f"{summary} For the next: {why.condition.message}"
            refusal = why._replace(condition=Condition.of(PendingReason(why.condition.reason), message))
        else:
            refusal = diagnose(pod, self._placer.evaluator.filter_nodes(pod, among=rows), ledger, summary)
        outside = int(ledger.table.exists.sum()) - len(rows)
        groups = (*refusal.groups, *[RefusalGroup(OUTSIDE, outside)] * bool(outside))
        return refusal._replace(groups=groups, plugins=())


def _members(count: int, which: str = "") -> str:
    return f"{count} {which}member{'s' * (count != 1)}"
