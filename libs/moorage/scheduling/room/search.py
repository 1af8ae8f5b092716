"""Finds the cheapest pods to count as gone so that others fit, by really taking them out of the ledger and trying."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from moorage.model.cpusets import parse_cpus
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.numa.machine import ZoneLayout
from moorage.scheduling.backlog import Backlog
from moorage.scheduling.nodes import NodeState
from moorage.scheduling.plugins.base import Mask
from moorage.scheduling.room.victims import LOWEST, Cost, Means, Victims
from moorage.scheduling.statement import Statement
from moorage.scheduling.survey import Survey

MOST_MOVES = 6_000
"""For each pod. A move is one look at a node, or one pod taken out or put back."""
_MOVES_TO_IMPROVE = 1_000
"""Once a way is known, the search for a cheaper one stops here."""


class Room(NamedTuple):
    seats: list[tuple[Pod, str]]
    """Each with its node, in the order in which they fit."""
    without: set[str]


class RoomSearch:
    def __init__(self, backlog: Backlog, victims: Victims, homes: Mapping[str, str], start: int = 0) -> None:
        """`homes` has, by uid, the node to try first. The other nodes are taken in order from `start`."""
        self.moves = 0
        self.resume_at = 0
        """Where the next search should start, if this one ran out of moves."""
        self._backlog, self._ledger, self._placer = backlog, backlog.ledger, backlog.placer
        self._victims, self._homes, self._start = victims, homes, start

    def find(self, pods: list[Pod], is_enough: Callable[[list[Pod]], bool]) -> Room | None:
        """Leaves the ledger as it was."""
        room = Room([], set())
        hopeless: set[str] = set()
        with self._placer.statement() as trial:
            for pod in pods:
                if (shape := self._backlog.shape(pod)) in hopeless or (found := self._cheapest(pod, room)) is None:
                    hopeless.add(shape)
                    continue
                node, without = found
                self._take_out(trial, without - room.without)
                trial.pipeline(pod, node)
                room.seats.append((pod, node))
                room.without.update(without)
                if is_enough([pod for pod, _ in room.seats]):
                    break
            else:
                return None
        return self._pruned(room)

    def _cheapest(self, pod: Pod, room: Room) -> tuple[str, set[str]] | None:
        """A node, and all that must go for this pod and the ones before it."""
        home = self._ledger.nodes.get(self._homes.get(pod.ref.uid, ""))
        best: tuple[Cost, str, set[str]] | None = None
        begun, already = self.moves, self._victims.cost(room.without)
        if home and home.exists and (best := self._offer(pod, home, room)) and self._is_settled(best[0], already):
            return best[1:]
        survey = self._placer.surveyor.survey(pod)
        if len(survey.feasible):
            return self._placer.surveyor.best(survey, 1)[0].node, room.without
        for tried, (node, lowest) in enumerate(self._candidates(pod, survey)):
            if best and (self.moves - begun > _MOVES_TO_IMPROVE or _is_unbeatable(best[0], already, lowest)):
                break
            if self.moves - begun > MOST_MOVES:
                self.resume_at = self._start + tried
                break
            if node is not home and (offer := self._offer(pod, node, room)) and (not best or offer[0] < best[0]):
                best = offer
        return best[1:] if best else None

    def _is_settled(self, cost: Cost, already: Cost) -> bool:
        """A pod stays with the node where its room is on the way."""
        if self._victims.means is Means.WAIT:
            return cost.protected == already.protected
        return cost.running == already.running

    def _candidates(self, pod: Pod, survey: Survey) -> Iterator[tuple[NodeState, int]]:
        """The most promising first, each with the lowest priority that a victim there can have."""
        ledger = self._ledger
        rows = np.concatenate([survey.feasible, *(each.rows for each in survey.refused if each.plugin.reads_usage)])
        for resource in pod.requests.keys() - {each.resource for each in pod.extended}:
            rows = rows[ledger.table.allocatable(resource, rows) >= pod.requests[resource]]
        lowest = np.full(len(ledger.table), LOWEST)
        if self._victims.means is not Means.WAIT:
            lowest = ledger.usage_figures.of("lowest priority", _lowest_priority)
            lowest = np.where(self._may_be_free(pod), LOWEST, lowest)
            rows = rows[lowest[rows] < pod.priority]
        rows = rows[np.lexsort((ledger.by_name(rows), -ledger.table.free(CPU, rows), lowest[rows]))]
        return ((ledger.rows[row], int(lowest[row])) for row in np.roll(rows, -self._start).tolist())

    def _may_be_free(self, pod: Pod) -> Mask:
        """By row: pods are leaving and nobody waits for that, or room is kept for a less important pod."""
        ledger = self._ledger
        free = ledger.usage_figures.of("terminating", _has_terminating_pod) > 0
        seated = [ledger.tenants[seat.uid] for nomination in self._backlog.nominations for seat in nomination.seats]
        free[[ledger.nodes[each.node].row for each in seated]] = False
        free[[ledger.nodes[each.node].row for each in seated if each.priority < pod.priority]] = True
        return free

    def _offer(self, pod: Pod, node: NodeState, room: Room) -> tuple[Cost, str, set[str]] | None:
        """Sparing pods one by one can end in the wrong zone, so each zone is also tried as the one to empty."""
        self.moves += 1 + len(node.tenants) // 16
        order = self._victims.spared_first(set(self._victims.on(node)) - room.without)
        if not self._may_suffice(pod, node, order) or (needed := self._needed(pod, node, order)) is None:
            return None
        choices: list[set[str] | None] = [needed]
        if node.machine and (pod.numa.wants_locality or node.imposes_rules) and len(self._victims.running(needed)) > 1:
            running = {each.ref.uid for each in self._victims.running(order)}
            for zone in node.machine.zones:
                there = [uid for uid in order if uid not in running or _lies_in(node, uid, zone)]
                choices.append(self._needed(pod, node, there) if len(there) < len(order) else None)
        offers = (self._victims.with_gangs(room.without | each) for each in choices if each is not None)
        return min(((self._victims.cost(each), node.name, each) for each in offers), key=lambda offer: offer[0])

    def _may_suffice(self, pod: Pod, node: NodeState, uids: list[str]) -> bool:
        going = [node.tenants[uid].requests for uid in uids if uid in node.tenants]
        return all(
            node.used.get(name, 0) - sum(each.get(name, 0) for each in going) + amount
            <= node.node.allocatable.get(name, 0)
            for name in (CPU, MEMORY)
            if (amount := pod.requests.get(name))
        )

    def _needed(self, pod: Pod, node: NodeState, order: list[str]) -> set[str] | None:
        """Takes them all out, and puts back in that order each one that the pod still fits beside."""
        needed = set()
        with self._placer.statement() as trial:
            self._take_out(trial, set(order))
            if not self._fits(pod, node):
                return None
            for uid in order:
                trial.spare(uid)
                if not self._fits(pod, node):
                    self._take_out(trial, {uid})
                    needed.add(uid)
        return needed

    def _pruned(self, room: Room) -> Room | None:
        """What had to go for a later pod, or with a gang, can make an earlier victim needless."""
        most = self.moves + MOST_MOVES * len(room.seats)
        if not self._works(room):
            return None
        while True:
            before = room.without
            for unit in self._victims.units(before):
                fewer = room.without - unit
                is_whole = fewer != room.without and self._victims.with_gangs(fewer) == fewer
                if is_whole and self.moves < most and self._works(room._replace(without=fewer)):
                    room = room._replace(without=fewer)
            if room.without == before:
                return room

    def _works(self, room: Room) -> bool:
        with self._placer.statement() as trial:
            self._take_out(trial, room.without)
            for pod, node in room.seats:
                if not self._fits(pod, self._ledger.nodes[node]):
                    return False
                trial.pipeline(pod, node)
        return True

    def _take_out(self, trial: Statement, uids: set[str]) -> None:
        self.moves += len(uids)
        for uid in sorted(uids):
            trial.evict(uid)

    def _fits(self, pod: Pod, node: NodeState) -> bool:
        self.moves += 1
        return self._placer.surveyor.fits(pod, node)


def _is_unbeatable(best: Cost, already: Cost, lowest: int) -> bool:
    """By the nodes that are left, where no running pod has a priority below `lowest`."""
    if best.protected > already.protected:
        return False
    at_best = max(lowest, already.highest_priority), already.running + 1
    return best.running == already.running or (best.highest_priority, best.running) <= at_best


def _lowest_priority(node: NodeState) -> int:
    return min((tenant.priority for tenant in node.tenants.values()), default=-LOWEST)


def _has_terminating_pod(node: NodeState) -> int:
    return any(tenant.kin.terminating for tenant in node.tenants.values())


def _lies_in(node: NodeState, uid: str, zone: ZoneLayout) -> bool:
    """A pod that has no zone of its own may be in the way in any."""
    held = node.tenants[uid].allocation
    is_there = parse_cpus(held.cpus) & zone.cpus or any(charge.zone == zone.id for charge in held.charges)
    return bool(is_there) or not (held.cpus or held.charges)
