"""The victim search: finds the cheapest pods without which a job fits, by taking them out of the ledger and trying.

An eviction policy says who may be a victim and what each choice costs. For each pod the search first makes room on a
node, and then under its queue's limits.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from moorage.model.cpusets import parse_cpus
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.numa.machine import ZoneLayout
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._framework.statement import Statement
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._gangs.slots import domains_for, needed_slots, usable_slots
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._gangs.trial import place_in_passes
from moorage.scheduling._limits import LARGE_GANG, STEP_WORK
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._preemption.in_domains import DomainVictims, Seating
from moorage.scheduling._preemption.limits import make_room_under_limits
from moorage.scheduling._preemption.policy import LOWEST, NO_VICTIM, Cost, EvictionPolicy
from moorage.scheduling._preemption.victims import Spending

MOST_STEPS = STEP_WORK
"""The search's budget for each pod. A step is one look at a node, or one pod taken out or put back."""
_STEPS_TO_IMPROVE = 1_000
"""Once victims are known, the search for cheaper ones stops here, and ever sooner for a gang's further pods."""
_STEPS_TO_FILTER = 16
_NODES_AT_ONCE = 32


class Candidate(NamedTuple):
    """A way to start a job."""

    seats: list[tuple[Pod, str]]
    """Its pods, each with its node, in the order in which they fit."""
    without: set[str]
    """The uids of the victims."""
    moves: tuple[tuple[Pod, str], ...] = ()
    """A copy of each victim that is moved, with its new node, in the order in which they fit after the job."""


class NodeVictims(NamedTuple):
    """The victims for one pod on one node, beyond those of the job's earlier pods."""

    cost: Cost
    node: str
    uids: set[str]


class VictimSearch:
    def __init__(
        self, ledger: Ledger, placer: Placer, policy: EvictionPolicy, nominated: Mapping[str, str], start: int = 0
    ) -> None:
        """`nominated` has, by uid, the node to try first. The other nodes are taken in order from `start`.

        For a job whose members are tied to each other, `start` counts domains instead.
        """
        self.steps = 0
        self.resume_at = 0
        """Where the next search should start, if this one ran out of steps."""
        self._ledger, self._placer, self._policy = ledger, placer, policy
        self._nominated, self._start, self._quotas = nominated, start, policy.handle.quotas
        self._spent: Spending = Counter()
        """What the victims so far take from the disruption budgets."""
        self._highest = LOWEST
        """The highest priority among the victims so far."""
        self._allowed: Mask = ledger.table.exists

    def find(self, job: Job) -> Candidate | None:
        """The cheapest candidate that the budget finds. The ledger is left as it was."""
        structure = JobStructure(job.pods, self._ledger, self._placer.slots, job.keys)
        if len(job.pods) > 1 and not self._may_have_slots(job, structure):
            return None
        is_tied = len(job.pods) > 1 and bool(structure.sub_groups)
        if job.pod_set and job.pod_set.has_hard_rules:
            found = self._in_each_network_domain(job, job.pod_set, structure)
        else:
            found = self._in_each_domain(job, structure) if is_tied else self._in_each_order(job, structure, {})
        self._policy.taken = ()
        return min(found, key=lambda each: self._policy.cost(each.without).key, default=None)

    def pruned(self, candidate: Candidate) -> Candidate | None:
        """The candidate without its needless victims, or None if it does not work or the policy refuses it.

        A victim can become needless through those of a later pod, or through the rest of a gang.
        """
        victims = set(candidate.without)
        hosts = {uid: info.node for uid in victims if (info := self._ledger.pods.get(uid))}
        with self._placer.statement() as trial:
            self._evict(trial, victims)
            if not self._all_fit(candidate.seats):
                return None
            seats_on: dict[str | None, list[int]] = {}
            for at, (_, node) in enumerate(candidate.seats):
                seats_on.setdefault(node, []).append(at)
            for unit in (each & victims for each in self._policy.units(candidate.without)):
                nodes = {hosts.get(uid) for uid in unit}
                for uid in sorted(unit):
                    trial.reprieve(uid)
                # The few pods on the same nodes are tried first, since they usually decide it.
                near = [candidate.seats[at] for at in sorted(at for node in nodes for at in seats_on.get(node, ()))]
                if (
                    unit
                    and self._all_fit(near)
                    and self._policy.leaves_gangs_whole(unit)
                    and self._all_fit(candidate.seats)
                ):
                    victims -= unit
                else:
                    self._evict(trial, unit)
        if victims != candidate.without:
            return self.pruned(candidate._replace(without=victims))
        return candidate if self._policy.permits(victims) and self._is_allowed_as_placed(candidate) else None

    def _is_allowed_as_placed(self, candidate: Candidate) -> bool:
        """A claim may get more than the least that it asks for, and its queue must be allowed that much."""
        if not (self._policy.rule and any(pod.claims for pod, _ in candidate.seats)):
            return True
        with self._placer.statement() as trial:
            self._evict(trial, candidate.without)
            for pod, node in candidate.seats:
                trial.pipeline(pod, node)
            shares = self._quotas.usage.shares
            demand = sum((Counter(shares[pod.ref.uid].amounts) for pod, _ in candidate.seats), Counter[str]())
        return self._policy.allows_for(demand, candidate.without)

    def _may_have_slots(self, job: Job, structure: JobStructure) -> bool:
        """Whether the job would have the slots on empty nodes, and a large one also without just the candidates."""
        ledger, counter = self._ledger, self._placer.slots
        for pod, needed in needed_slots(structure, job.spare):
            most = counter.when_empty(pod, needed.ignored)
            if usable_slots(needed, pod, most, ledger) < needed.count:
                return False
            if len(job.pods) > LARGE_GANG and not ledger.claims.inventory.roaming:
                slots = counter.free(pod, needed.ignored)
                rows = ((most > slots) & (self._policy.lowest_priorities(pod) < NO_VICTIM)).nonzero()[0]
                nodes = (ledger.rows[row] for row in rows[ledger.by_name(rows).argsort()].tolist())
                while usable_slots(needed, pod, slots, ledger) < needed.count:
                    if not (some := list(islice(nodes, _NODES_AT_ONCE))):
                        return False
                    for node in some:
                        self.steps += 1 + len(node.pods)
                        slots[node.row] = counter.without(pod, node, self._policy.candidates(pod, node), needed.ignored)
        return True

    def _in_each_domain(self, job: Job, structure: JobStructure) -> list[Candidate]:
        """Tries the job's largest sub-group unconfined, and then in each domain, for as long as the budget lasts."""
        group, everywhere, start, self._start = structure.sub_groups[0], self._ledger.table.exists, self._start, 0
        confined = {pod.ref.uid for pod in (group.pods if group.topology_key else group.pods[:1])}
        domains = chain([everywhere], domains_for(group, structure, job.spare, everywhere, with_victims=True))
        found: list[Candidate] = []
        for number, domain in enumerate(islice(domains, start, None), start):
            if found and not self._policy.cost(found[-1].without).running:
                break
            if number > max(start, 1) and self.steps > (_STEPS_TO_IMPROVE if found else MOST_STEPS):
                self.resume_at = number
                return found
            found += self._in_each_order(job, structure, dict.fromkeys(confined, domain))
        self.resume_at = 0
        return found

    def _in_each_network_domain(self, job: Job, pod_set: PodSet, structure: JobStructure) -> list[Candidate]:
        """Searches each domain of the required level by itself, for as long as the budget lasts."""
        in_domains, start, self._start = DomainVictims(job, structure, self._placer, self._policy), self._start, 0
        domains = in_domains.domains(pod_set, self._ledger.table.exists.nonzero()[0], job.spare)
        self.steps += len(domains) // 8
        found: dict[int, Candidate] = {}
        resume_at, start = 0, start * (start < len(domains))
        for number, (position, rows) in enumerate(domains[start:], start):
            if number > start and self.steps > MOST_STEPS // (2 if found else 1):
                resume_at = number
                break
            with self._seating(job) as (seating, candidate):
                has_room = in_domains.seat_job(seating, rows)
            if has_room and (pruned := self.pruned(candidate)):
                found[position] = pruned
                if not self._policy.cost(pruned.without).running:
                    break
        self.resume_at = resume_at
        return [found[position] for position in sorted(found)]

    def _in_each_order(self, job: Job, structure: JobStructure, domains: Mapping[str, Mask]) -> list[Candidate]:
        """`domains` has, by uid, the nodes that a pod is confined to."""
        candidates = (self._place_in_order(order, job, structure, domains) for order in _orders(job))
        return [found for each in candidates if each and (found := self.pruned(each))]

    def _place_in_order(
        self, pods: list[Pod], job: Job, structure: JobStructure, domains: Mapping[str, Mask]
    ) -> Candidate | None:
        with self._seating(job) as (seating, candidate):

            def place(pod: Pod) -> bool:
                return seating.seat(pod, domains.get(pod.ref.uid, self._ledger.table.exists))

            place_in_passes(pods, structure, job.spare, place, seating.is_enough)
        return candidate if seating.is_enough() else None

    @contextmanager
    def _seating(self, job: Job) -> Iterator[tuple[Seating, Candidate]]:
        """A trial, and the candidate that it fills. The ledger is as it was afterwards."""
        candidate = Candidate([], set())
        self._spent, self._highest, self._policy.taken = Counter(), LOWEST, candidate.without

        def pods() -> list[Pod]:
            return [pod for pod, _ in candidate.seats]

        def savepoint() -> Callable[[], None]:
            was = trial.savepoint(), len(candidate.seats), set(candidate.without), Counter(self._spent), self._highest

            def roll_back() -> None:
                trial.roll_back(was[0])
                del candidate.seats[was[1] :]
                candidate.without.intersection_update(was[2])
                self._spent, self._highest = Counter(was[3]), was[4]
                self._policy.forget_taken()

            return roll_back

        def is_enough() -> bool:
            return len(candidate.seats) >= max(job.least, 1) and job.is_enough(pods())

        with self._placer.statement() as trial:
            seat, cost = partial(self._seat, trial, candidate), partial(self._policy.cost, candidate.without)
            yield Seating(pods, seat, savepoint, cost, is_enough, lambda: self.steps > MOST_STEPS // 2), candidate

    def _seat(self, trial: Statement, candidate: Candidate, pod: Pod, within: Mask) -> bool:
        """Makes room for one more pod, on a node `within` a mask and under its queue's limits."""
        self._allowed = within
        with self._quotas.enforcing(limits=False):
            if (best := self._cheapest(pod, candidate)) is None:
                return False
        savepoint = trial.savepoint() if self._policy.leaf else None
        self._evict(trial, uids := best.uids)
        if savepoint:
            more = make_room_under_limits(pod, self._policy, trial, candidate.without | uids)
            self.steps += 1 + len(more or ())
            if more is None or not self._fits(pod, self._ledger.nodes[best.node]):
                trial.roll_back(savepoint)
                return False
            uids = uids | more
        self._spent += self._policy.victims.spending(uids)
        self._highest = best.cost.highest_priority
        trial.pipeline(pod, best.node)
        candidate.seats.append((pod, best.node))
        candidate.without.update(uids)
        return True

    def _cheapest(self, pod: Pod, so_far: Candidate) -> NodeVictims | None:
        self.steps += _STEPS_TO_FILTER * bool(so_far.seats)
        nominated, best, begun = self._ledger.nodes.get(self._nominated.get(pod.ref.uid, "")), None, self.steps
        if nominated and self._allowed[nominated.row]:
            best = self._select_victims(pod, nominated, so_far)
            if best and not best.cost.running:
                return best  # its room there is already being freed
        evaluator = self._placer.evaluator
        result = evaluator.filter_nodes(pod)
        if len(free := result.feasible[self._allowed[result.feasible]]):
            return NodeVictims(self._cost(set()), evaluator.best(result._replace(feasible=free), 1)[0].node, set())
        patience = _STEPS_TO_IMPROVE // (1 + len(so_far.seats))
        for tried, (node, lowest, fewest) in enumerate(self._promising_nodes(pod)):
            if best and (
                self.steps - begun > patience or _is_unbeatable(best.cost, max(lowest, self._highest), fewest)
            ):
                break
            if self.steps - begun > MOST_STEPS:
                self.resume_at = self._start + tried
                break
            found = None if node is nominated else self._select_victims(pod, node, so_far)
            if found and (not best or found.cost.key < best.cost.key):
                best = found
        return best

    def _promising_nodes(self, pod: Pod) -> Iterator[tuple[NodeInfo, int, int]]:
        """The nodes where victims could help, best first.

        Each comes with the lowest priority that a victim there can have, and the fewest running victims that it needs.
        """
        ledger, unresolvable = self._ledger, [each for each in self._placer.plugins if not each.reads_usage]
        rows = self._placer.evaluator.filter_nodes(pod, only=unresolvable).feasible
        rows = rows[self._allowed[rows]]
        for resource in pod.requests.keys() - {each.resource for each in pod.extended}:
            rows = rows[ledger.table.allocatable(resource, rows) >= pod.requests[resource]]
        lowest = self._policy.lowest_priorities(pod)
        rows = rows[lowest[rows] < NO_VICTIM]
        lowest, fewest = lowest[rows], self._policy.fewest_victims(pod, rows)
        # The victims of a node's nominated pod may leave room to share, but not where several more must go.
        has_nominated = ledger.usage_figures.of("nominated", _has_nominated_pod)[rows] > 0
        lowest[has_nominated & (fewest == 0)] = LOWEST
        # Up to the priority of the job's earlier victims all cost alike, so a later node may need fewer.
        fewest[(fewest == 0) | (lowest == LOWEST) | (lowest < self._highest)] = 1
        is_contested = has_nominated & (fewest > 1)
        order = np.lexsort((ledger.by_name(rows), -ledger.table.free(CPU, rows), is_contested, fewest, lowest))
        return ((ledger.rows[rows[at]], lowest.item(at), fewest.item(at)) for at in order[self._start :])

    def _select_victims(self, pod: Pod, node: NodeInfo, so_far: Candidate) -> NodeVictims | None:
        """Reprieves one by one can leave room in the wrong zone, so each zone is also tried as the one to empty."""
        policy, running = self._policy, self._policy.victims.running
        self.steps += 1 + len(node.pods) // 4
        if not node.would_fit(pod, (CPU, MEMORY), uids := set(policy.candidates(pod, node)) - so_far.without):
            return None
        order = policy.reprieve_order(uids, self._spent)
        if (needed := self._needed(pod, node, order)) is None:
            order = [uid for uid in order if not policy.victims.attracts(pod, uid)]
            if len(order) == len(uids) or (needed := self._needed(pod, node, order)) is None:
                return None
        choices: list[set[str] | None] = [needed]
        if node.machine and (pod.numa.wants_locality or node.imposes_rules) and len(running(needed)) > 1:
            runs = {each.ref.uid for each in running(order)}
            for zone in node.machine.zones:
                there = [uid for uid in order if uid not in runs or _lies_in(node, uid, zone)]
                choices.append(self._needed(pod, node, there) if len(there) < len(order) else None)
        whole = (policy.with_gangs(each) for each in choices if each is not None)
        allowed = (
            NodeVictims(self._cost(each), node.name, each) for each in whole if policy.permits(each | so_far.without)
        )
        return min(allowed, key=lambda each: each.cost.key, default=None)

    def _cost(self, uids: set[str]) -> Cost:
        cost = self._policy.cost(uids, self._spent)
        return cost._replace(highest_priority=max(cost.highest_priority, self._highest))

    def _needed(self, pod: Pod, node: NodeInfo, order: list[str]) -> set[str] | None:
        """Evicts all these pods, and reprieves in that order each one that the pod still fits beside."""
        needed = set()
        with self._placer.statement() as trial:
            self._evict(trial, set(order))
            if not self._fits(pod, node):
                return None
            for uid in order:
                trial.reprieve(uid)
                if not self._fits(pod, node):
                    self._evict(trial, {uid})
                    needed.add(uid)
        return needed

    def _all_fit(self, placements: list[tuple[Pod, str]]) -> bool:
        with self._placer.statement() as trial:
            for pod, name in placements:
                if not ((node := self._ledger.nodes.get(name)) and node.exists and self._fits(pod, node)):
                    return False
                trial.pipeline(pod, name)
        return True

    def _evict(self, trial: Statement, uids: set[str]) -> None:
        self.steps += len(uids)
        for uid in sorted(uids):
            trial.evict(uid)

    def _fits(self, pod: Pod, node: NodeInfo) -> bool:
        self.steps += 1
        return self._placer.evaluator.fits(pod, node)


def _orders(job: Job) -> list[list[Pod]]:
    """The orders in which to try the job's pods. A small pod that goes first may take a large one's only node."""
    count = bisect_left(range(len(job.pods)), True, key=lambda count: job.is_enough(job.pods[:count]))
    large_first = sorted(job.pods[:count], key=_size, reverse=True) + job.pods[count:]
    return [large_first] if large_first == job.pods else [large_first, job.pods]


def _is_unbeatable(best: Cost, lowest: int, fewest: int) -> bool:
    """Whether no node can cost less that needs at least `fewest` running victims, none of a priority below `lowest`."""
    is_lowest = not best.rank and (best.highest_priority, best.running) <= (lowest, fewest)
    return not best.protected and (not best.running or is_lowest)


def _has_nominated_pod(node: NodeInfo) -> int:
    return any(info.kin.nominated for info in node.pods.values())


def _size(pod: Pod) -> tuple[int, int, int]:
    return len(pod.claims), pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)


def _lies_in(node: NodeInfo, uid: str, zone: ZoneLayout) -> bool:
    """Whether a pod may be in the way in the zone. One that has no zone of its own may be in any."""
    held = node.pods[uid].allocation
    is_there = parse_cpus(held.cpus) & zone.cpus or any(charge.zone == zone.id for charge in held.charges)
    return bool(is_there) or not (held.cpus or held.charges)
