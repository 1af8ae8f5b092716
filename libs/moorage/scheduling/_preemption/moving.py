"""Defragmentation as an eviction policy and its search: a pod is a victim only if a copy of it fits elsewhere."""

import math
from collections.abc import Collection, Iterator
from itertools import combinations, islice

import numpy as np
from msgspec.structs import replace

from moorage.model.placements import Allocation
from moorage.model.pods import Pod
from moorage.model.quantities import PODS
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers
from moorage.scheduling._framework.statement import Statement
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.slots import needed_slots
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._handle import Handle
from moorage.scheduling._preemption.policy import NO_VICTIM, Cost, EvictionPolicy
from moorage.scheduling._preemption.search import MOST_STEPS, Candidate, NodeVictims, VictimSearch
from moorage.scheduling._preemption.victims import LOWEST, Spending, VictimState
from moorage.scheduling._queueing.nominator import Nomination
from moorage.scheduling._quota.limits import Excess
from moorage.scheduling._quota.tree import QueueInfo
from moorage.scheduling._topology.batches import size_of

MOST_MOVED = 16
_SETS_WEIGHED, _SETS_TRIED = 2_000, 24
"""On one node, how many sets of pods are weighed by their requests, and how many that free enough are tried."""
_STEPS_TO_PLACE = 8
_MOST_STEPS_FOR_JOB = 4 * MOST_STEPS


class Movable(EvictionPolicy):
    """Evicts the pods that opt in to being moved: the fewest, and then the least requested."""

    def __init__(self, handle: Handle, prebind: PreBind, job: Job, earlier: Nomination | None) -> None:
        super().__init__(handle, prebind, job, earlier)
        quotas = handle.quotas
        self._spared: set[QueueInfo] = set()
        """The other leaves that borrow nothing, if the job's own would."""
        if leaf := self.leaf:
            tallies, standing = quotas.usage.tallies, quotas.standings.of
            if standing(leaf, tallies[leaf].staying, quotas.demand(job.minimum)):
                others = (each for each, tally in tallies.items() if tally.pods and each.path and each is not leaf)
                self._spared = {each for each in others if not standing(each, tallies[each].staying)}

    def outranks(self, other: Pod) -> bool:
        return False

    def may_take(self, pod: Pod) -> bool:
        handle = self.handle
        if not pod.template or pod.problem or pod.priority > self.priority:
            return False
        if not all(each.generated for each in pod.template.claims):
            return False  # its replacement would share the claim, and so come back to the same devices
        leaf = handle.quotas.leaf_of(pod)
        if not (pod.template.movable or (leaf and any(each.spec.movable for each in leaf.path))):
            return False
        if (settles_ms := handle.moves.settles_at(pod.ref.uid)) is not None:
            self.protection.note_end(settles_ms - handle.progress.now_ms + handle.progress.stamp_ms)
            return False
        is_ours = handle.ownership.owns_pending(copy_of(pod))
        return is_ours and leaf not in self._spared and not self.protection.covers(pod, leaf)

    def lowest_priorities(self, pod: Pod) -> Numbers:
        """In place of priorities, the fewest pods that must leave each node, going by its largest."""
        ledger, key = self.handle.ledger, tuple(sorted(pod.requests.items()))
        return ledger.usage_figures.of(("fewest to move", key), lambda node: _fewest_to_move(pod, node), NO_VICTIM)

    def cost(self, uids: Collection[str], spent: Spending | None = None) -> Cost:
        cost, running = super().cost(uids, spent), self.victims.running(uids)
        sums = (sum(each) for each in zip(*map(size_of, running), strict=True))
        return cost._replace(rank=(len(running), *sums), highest_priority=len(running) or LOWEST)

    def allows(self, uids: Collection[str]) -> bool:
        running = self.victims.running(uids)
        return len(running) <= MOST_MOVED and not self.victims.violating(running, None)

    def under_limit(self, excess: Excess) -> list[str]:
        """A moved pod keeps its quota."""
        return []


class MoveSearch(VictimSearch):
    def _may_have_slots(self, job: Job, structure: JobStructure) -> bool:
        """Whether the job would have the slots if as many nodes were emptied as pods may move."""
        counter = self._placer.slots
        for pod, needed in needed_slots(structure, job.spare):
            free = counter.free(pod, needed.ignored)
            gains = np.sort(counter.when_empty(pod, needed.ignored) - free)[-MOST_MOVED:]
            if free.sum() + gains.sum() < needed.count and not self._policy.victims.condemned:
                return False
        return super()._may_have_slots(job, structure)

    def _promising_nodes(self, pod: Pod) -> Iterator[tuple[NodeInfo, int, int]]:
        """None once the most pods have moved, or the search for the whole job has taken too long."""
        is_spent = (
            self.steps > _MOST_STEPS_FOR_JOB or len(self._policy.victims.running(self._policy.taken)) >= MOST_MOVED
        )
        return iter(()) if is_spent else super()._promising_nodes(pod)

    def pruned(self, candidate: Candidate) -> Candidate | None:
        """The candidate with its moves, or None if a moved pod has no place."""
        if (found := super().pruned(candidate)) is None:
            return None
        with self._placer.statement() as trial:
            self._evict(trial, found.without)
            for pod, node in found.seats:
                trial.pipeline(pod, node)
            moves = self._places(trial, found.without)
        return None if moves is None else found._replace(moves=moves)

    def _select_victims(self, pod: Pod, node: NodeInfo, so_far: Candidate) -> NodeVictims | None:
        """The cheapest set for the pod's sake may have nowhere to go, so sets are tried in the order of their cost."""
        policy = self._policy
        self.steps += 1 + len(node.pods) // 4
        uids = set(policy.candidates(pod, node)) - so_far.without
        leaving = {uid for uid in uids if policy.victims.state(uid) is not VictimState.RUNNING}
        for moved in islice(self._sets(pod, node, uids, leaving), _SETS_TRIED):
            if policy.permits(gone := moved | leaving | so_far.without):
                with self._placer.statement() as trial:
                    self._evict(trial, moved | leaving)
                    if self._fits(pod, node):
                        trial.pipeline(pod, node.name)
                        if self._places(trial, gone) is not None:
                            return NodeVictims(policy.cost(moved | leaving), node.name, moved | leaving)
        return None

    def _sets(self, pod: Pod, node: NodeInfo, uids: set[str], leaving: set[str]) -> Iterator[set[str]]:
        """The sets of running pods that free enough of what the pod requests, fewest and then smallest first."""
        resources = pod.requests.keys() - {
            each.resource for each in pod.extended if not node.node.allocatable.get(each.resource)
        }
        if not node.would_fit(pod, resources, uids):
            return
        sizes = {each.ref.uid: size_of(each) for each in self._policy.victims.running(uids)}
        order, weighed = sorted(sizes, key=lambda uid: (sizes[uid], uid)), 0
        for count in range(min(len(order), MOST_MOVED) + 1):
            weighed += math.comb(len(order), count)
            runs = [order[start : start + count] for start in range(len(order) - count + 1)]
            sets = list(combinations(order, count)) if weighed <= _SETS_WEIGHED else list(map(tuple, runs))
            self.steps += len(sets) // 16
            enough = [each for each in sets if node.would_fit(pod, resources, (*each, *leaving))]
            enough.sort(key=lambda each: [sum(column) for column in zip(*map(sizes.__getitem__, each), strict=True)])
            yield from map(set, enough[: _SETS_TRIED // 3])
        if len(order) <= MOST_MOVED:
            yield set(order)

    def _places(self, trial: Statement, uids: Collection[str]) -> tuple[tuple[Pod, str], ...] | None:
        """Places a copy of each running pod, largest first, on the node that it fills best. None if one has none."""
        placer, moves = self._placer, []
        for copy in map(copy_of, sorted(self._policy.victims.running(uids), key=size_of, reverse=True)):
            self.steps += _STEPS_TO_PLACE
            if placer.run_pre_filter(copy) or not len((result := placer.evaluator.filter_nodes(copy)).feasible):
                return None
            ranked = result.feasible[placer.evaluator.ranked(result)]
            node = self._ledger.rows[int(ranked[np.argmin(placer.slots.free(copy, among=ranked)[ranked])])].name
            trial.pipeline(copy, node)
            moves.append((copy, node))
        return tuple(moves)


def copy_of(pod: Pod) -> Pod:
    """The bound pod as its controller would make it again. It keeps the uid, and so the pod's claims are its own."""
    template = pod.template
    assert template is not None
    unbound = replace(pod, node="", allocation=Allocation(), template=None, bound_ms=0, started_ms=0)
    return replace(unbound, constraints=template.constraints, claims=template.claims, extended=template.extended)


def _fewest_to_move(pod: Pod, node: NodeInfo) -> int:
    fewest = 1
    for name in (each for each in pod.requests.keys() & node.node.allocatable.keys() if each != PODS):
        if (lacking := pod.requests[name] - node.free(name)) > 0:
            largest = max((info.requests.get(name, 0) for info in node.pods.values()), default=0)
            fewest = max(fewest, -(-lacking // largest) if largest else NO_VICTIM)
    return fewest if node.pods and fewest <= MOST_MOVED else NO_VICTIM
