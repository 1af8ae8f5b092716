"""Finds the cheapest pods to count as gone so that others fit, by really taking them out of the ledger and trying."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from moorage.model.cpusets import parse_cpus
from moorage.model.neighbours import DisruptionBudget
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.numa.machine import ZoneLayout
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._framework.statement import Statement
from moorage.scheduling._handle import Backlog
from moorage.scheduling._preemption.victims import LOWEST, Cost, Means, Victims

MOST_STEPS = 6_000
"""For each pod. A move is one look at a node, or one pod taken out or put back."""
_MOVES_TO_IMPROVE = 1_000
"""Once a way is known, the search for a cheaper one stops here, and ever sooner for a gang's further pods."""
_DOMAINS_TRIED = 4


class Job(NamedTuple):
    pods: list[Pod]
    """In the order in which they are needed."""
    is_enough: Callable[[list[Pod]], bool] = bool


class Candidate(NamedTuple):
    seats: list[tuple[Pod, str]]
    """Each with its node, in the order in which they fit."""
    without: set[str]


class _Offer(NamedTuple):
    """For one pod, beside what the pods before it have taken."""

    cost: Cost
    node: str
    without: set[str]


class VictimSearch:
    def __init__(self, backlog: Backlog, victims: Victims, homes: Mapping[str, str], start: int = 0) -> None:
        """`homes` has, by uid, the node to try first. The other nodes are taken in order from `start`."""
        self.moves = 0
        self.resume_at = 0
        """Where the next search should start, if this one ran out of moves."""
        self._backlog, self._ledger, self._placer = backlog, backlog.ledger, backlog.placer
        self._victims, self._homes, self._start = victims, homes, start
        self._spent: Counter[DisruptionBudget] = Counter()
        self._highest = LOWEST
        """These two are about the victims so far."""
        self._allowed: Mask = self._ledger.table.exists

    def find(self, need: Job) -> Candidate | None:
        """Leaves the ledger as it was."""
        rooms = [room for order in self._orders(need) if (room := self._in_some_domain(order, need))]
        return min(rooms, key=lambda room: self._victims.cost(room.without), default=None)

    def _orders(self, need: Job) -> list[list[Pod]]:
        """A small pod that goes first may take the only node that a large one could use."""
        count = bisect_left(range(len(need.pods)), True, key=lambda count: need.is_enough(need.pods[:count]))
        large_first = sorted(need.pods[:count], key=_size, reverse=True) + need.pods[count:]
        return [large_first] if large_first == need.pods else [large_first, need.pods]

    def _in_some_domain(self, pods: list[Pod], need: Job) -> Candidate | None:
        """Pods that must be near each other follow the first, so a domain that proves too small is left out."""
        self._allowed = self._ledger.table.exists
        for _ in range(_DOMAINS_TRIED):
            room = self._seat(pods, need)
            if need.is_enough([pod for pod, _ in room.seats]):
                return self.pruned(room)
            keys = [term.topology_key for pod in pods for term in pod.terms if not (term.weight or term.repels)]
            if not (keys and room.seats):
                break
            domains = self._ledger.figures.domains(keys[0])
            self._allowed = self._allowed & (domains != domains[self._ledger.nodes[room.seats[0][1]].row])
        return None

    def _seat(self, pods: list[Pod], need: Job) -> Candidate:
        room, hopeless = Candidate([], set()), set()
        self._spent, self._highest = Counter(), LOWEST
        with self._placer.statement() as trial:
            for number, pod in enumerate(pods):
                if (shape := self._backlog.shape(pod)) in hopeless or (offer := self._cheapest(pod, room)) is None:
                    hopeless.add(shape)
                    if need.is_enough([*(each for each, _ in room.seats), *pods[number + 1 :]]):
                        continue
                    break
                self._spent += self._victims.spending(offer.without)
                self._highest = offer.cost.highest_priority
                self._take_out(trial, offer.without)
                trial.pipeline(pod, offer.node)
                room.seats.append((pod, offer.node))
                room.without.update(offer.without)
                if need.is_enough([each for each, _ in room.seats]):
                    break
        return room

    def _cheapest(self, pod: Pod, room: Candidate) -> _Offer | None:
        home, best, begun = self._ledger.nodes.get(self._homes.get(pod.ref.uid, "")), None, self.moves
        if home and self._allowed[home.row] and (best := self._offer(pod, home, room)) and not best.cost.running:
            return best  # its room is on the way there
        survey = self._placer.evaluator.filter_nodes(pod)
        if len(free := survey.feasible[self._allowed[survey.feasible]]):
            return _Offer(
                self._cost(set()), self._placer.evaluator.best(survey._replace(feasible=free), 1)[0].node, set()
            )
        patience = _MOVES_TO_IMPROVE // (1 + len(room.seats))
        for tried, (node, lowest) in enumerate(self._candidates(pod)):
            if best and (self.moves - begun > patience or _is_unbeatable(best.cost, max(lowest, self._highest))):
                break
            if self.moves - begun > MOST_STEPS:
                self.resume_at = self._start + tried
                break
            if node is not home and (offer := self._offer(pod, node, room)) and (not best or offer.cost < best.cost):
                best = offer
        return best

    def _candidates(self, pod: Pod) -> Iterator[tuple[NodeInfo, int]]:
        """The most promising first, each with the lowest priority that a victim there can have."""
        ledger = self._ledger
        rows = self._placer.evaluator.filter_nodes(
            pod, only=[each for each in self._placer.plugins if not each.reads_usage]
        ).feasible
        rows = rows[self._allowed[rows]]
        for resource in pod.requests.keys() - {each.resource for each in pod.extended}:
            rows = rows[ledger.table.allocatable(resource, rows) >= pod.requests[resource]]
        lowest = np.full(len(ledger.table), LOWEST)
        if self._victims.means is not Means.WAIT:
            lowest = ledger.usage_figures.of("lowest priority", _lowest_priority)
            lowest = np.where(self._may_be_free(pod), LOWEST, lowest)
            rows = rows[lowest[rows] < pod.priority]
        rows = rows[np.lexsort((ledger.by_name(rows), -ledger.table.free(CPU, rows), lowest[rows]))]
        return ((ledger.rows[row], int(lowest[row])) for row in rows[self._start :].tolist())

    def _may_be_free(self, pod: Pod) -> Mask:
        """By row: pods are leaving and nobody waits for that, or room is kept for a less important pod."""
        ledger = self._ledger
        free = ledger.usage_figures.of("terminating", _has_terminating_pod) > 0
        seats = (seat for nomination in self._backlog.nominator for seat in nomination.seats)
        seated = [each for seat in seats if (each := ledger.pods.get(seat.uid))]
        free[[ledger.nodes[each.node].row for each in seated]] = False
        free[[ledger.nodes[each.node].row for each in seated if each.priority < pod.priority]] = True
        return free

    def _offer(self, pod: Pod, node: NodeInfo, room: Candidate) -> _Offer | None:
        """Sparing pods one by one can end in the wrong zone, so each zone is also tried as the one to empty."""
        victims = self._victims
        self.moves += 1 + len(node.pods) // 4
        if not self._may_suffice(pod, node, uids := set(victims.on(node, pod)) - room.without):
            return None
        order = victims.reprieve_order(uids, self._spent)
        if (needed := self._needed(pod, node, order)) is None:
            order = [uid for uid in order if not victims.attracts(pod, uid)]
            if len(order) == len(uids) or (needed := self._needed(pod, node, order)) is None:
                return None
        choices: list[set[str] | None] = [needed]
        if node.machine and (pod.numa.wants_locality or node.imposes_rules) and len(victims.running(needed)) > 1:
            running = {each.ref.uid for each in victims.running(order)}
            for zone in node.machine.zones:
                there = [uid for uid in order if uid not in running or _lies_in(node, uid, zone)]
                choices.append(self._needed(pod, node, there) if len(there) < len(order) else None)
        whole = (victims.with_gangs(each) for each in choices if each is not None)
        return min((_Offer(self._cost(each), node.name, each) for each in whole), key=lambda offer: offer.cost)

    def _cost(self, uids: set[str]) -> Cost:
        cost = self._victims.cost(uids, self._spent)
        return cost._replace(highest_priority=max(cost.highest_priority, self._highest))

    def _may_suffice(self, pod: Pod, node: NodeInfo, uids: set[str]) -> bool:
        going = [node.pods[uid].requests for uid in uids if uid in node.pods]
        return all(
            node.used.get(name, 0) - sum(each.get(name, 0) for each in going) + amount
            <= node.node.allocatable.get(name, 0)
            for name in (CPU, MEMORY)
            if (amount := pod.requests.get(name))
        )

    def _needed(self, pod: Pod, node: NodeInfo, order: list[str]) -> set[str] | None:
        """Takes them all out, and puts back in that order each one that the pod still fits beside."""
        needed = set()
        with self._placer.statement() as trial:
            self._take_out(trial, set(order))
            if not self._fits(pod, node):
                return None
            for uid in order:
                trial.reprieve(uid)
                if not self._fits(pod, node):
                    self._take_out(trial, {uid})
                    needed.add(uid)
        return needed

    def pruned(self, room: Candidate) -> Candidate | None:
        """None if it cannot be had. What had to go for a later pod, or with a gang, can make a victim needless."""
        victims, without = self._victims, set(room.without)
        homes = {uid: each.node for uid in without if (each := self._ledger.pods.get(uid))}
        with self._placer.statement() as trial:
            self._take_out(trial, without)
            if not self._all_fit(room.seats):
                return None
            for unit in (each & without for each in victims.units(room.without)):
                nodes = {homes.get(uid) for uid in unit}
                for uid in sorted(unit):
                    trial.reprieve(uid)
                # The few pods on the same nodes are tried first, since they usually decide it.
                near = [seat for seat in room.seats if seat[1] in nodes]
                if unit and self._all_fit(near) and victims.leave_gangs_whole(unit) and self._all_fit(room.seats):
                    without -= unit
                else:
                    self._take_out(trial, unit)
        return room if without == room.without else self.pruned(room._replace(without=without))

    def _all_fit(self, seats: list[tuple[Pod, str]]) -> bool:
        with self._placer.statement() as trial:
            for pod, name in seats:
                if not ((node := self._ledger.nodes.get(name)) and node.exists and self._fits(pod, node)):
                    return False
                trial.pipeline(pod, name)
        return True

    def _take_out(self, trial: Statement, uids: set[str]) -> None:
        self.moves += len(uids)
        for uid in sorted(uids):
            trial.evict(uid)

    def _fits(self, pod: Pod, node: NodeInfo) -> bool:
        self.moves += 1
        return self._placer.evaluator.fits(pod, node)


def _is_unbeatable(best: Cost, lowest: int) -> bool:
    """By the nodes that are left, where no running pod has a priority below `lowest`."""
    return not best.protected and (not best.running or (best.highest_priority, best.running) <= (lowest, 1))


def _size(pod: Pod) -> tuple[int, int, int]:
    return len(pod.claims), pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)


def _lowest_priority(node: NodeInfo) -> int:
    return min((tenant.priority for tenant in node.pods.values()), default=-LOWEST)


def _has_terminating_pod(node: NodeInfo) -> int:
    return any(tenant.kin.terminating for tenant in node.pods.values())


def _lies_in(node: NodeInfo, uid: str, zone: ZoneLayout) -> bool:
    """A pod that has no zone of its own may be in the way in any."""
    held = node.pods[uid].allocation
    is_there = parse_cpus(held.cpus) & zone.cpus or any(charge.zone == zone.id for charge in held.charges)
    return bool(is_there) or not (held.cpus or held.charges)
