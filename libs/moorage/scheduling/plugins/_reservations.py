"""Keeps the room of Koordinator's Reservations for their owners, and sends the owners there."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Hashable, Iterable

import numpy as np
from msgspec.structs import replace

from moorage.model._reservations import Reservation
from moorage.model.placements import Placement, Refusal
from moorage.model.pods import Pod, ReservationAffinity
from moorage.model.quantities import PODS, describe_amount
from moorage.model.selectors import selects
from moorage.model.waivers import Waiver
from moorage.scheduling._cluster.events import NodeChanged, PodRemoved
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.reservations import coverage, ignores_reservations, left_of
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import TOP_SCORE, UNLIMITED, Plugin
from moorage.scheduling._results import node_topic
from moorage.scheduling.plugins._resource_scores import positions_of

_RESERVED = "the room is held by a Reservation"
_NONE_TO_USE = Refusal("no Reservation that the pod may use", "its affinity needs an available one that it owns")
_LEAST_SCORE = TOP_SCORE // 5
"""For a Reservation with anything left. Times the weight, it exceeds all other scores together."""


class Reservations(Plugin):
    name = "reservations"
    events = (NodeChanged, PodRemoved)
    reads_usage = True
    weight = 100

    def key(self, pod: Pod) -> Hashable | None:
        cache, affinity = self.ledger.reservations, pod.constraints.reservation
        if not (cache.on_node or affinity) or Waiver.RESERVATIONS in self.config.waivers or ignores_reservations(pod):
            return None
        return tuple(pod.requests.items()), pod.host_ports, affinity, cache.owned_by(pod).digest

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        found = self._choose(pod, node)
        return found if isinstance(found, Refusal) else None

    def verdict(self, pod: Pod, node: NodeInfo) -> Refusal | int:
        if not isinstance(found := self._choose(pod, node), Reservation):
            return found or 0
        if not (covered := coverage(pod, found, node)):
            return 0
        orders = self.ledger.reservations.owned_by(pod).orders
        behind = (bisect_left(orders, found.order) if found.order else len(orders)) + (1 - covered) / 2
        return TOP_SCORE - (TOP_SCORE - _LEAST_SCORE) * behind // (len(orders) + 1)

    def awaits(self, pod: Pod) -> Iterable[str]:
        """The filters count nominated pods, which `allocate` takes out for an owner. So it must be tried to tell."""
        owned = self.ledger.reservations.owned_by(pod).on_node if self.ledger.nominated else ()
        nodes = filter(None, map(self.ledger.nodes.get, owned))
        return [node_topic(node.name) for node in nodes if any(each.kin.nominated for each in node.pods.values())]

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        """Only the nodes with Reservations need a look."""
        marks = np.full(len(rows), self.mark_for(_NONE_TO_USE) if pod.constraints.reservation else 0, dtype=np.int64)
        reserved = positions_of(self.ledger, self.ledger.reservations.on_node, rows)
        marks[reserved] = super().mark(pod, rows[reserved])
        return marks

    def slots(self, pod: Pod, node: NodeInfo, leaving: Collection[str] | None) -> int:
        if node.name in self.ledger.reservations.owned_by(pod).on_node:
            return UNLIMITED
        if pod.constraints.reservation:
            return 0
        if leaving is None or leaving:
            return UNLIMITED
        held = self.ledger.reservations.held_on(node)
        wanted = ((name, amount) for name, amount in _needs(pod).items() if held[name] and node.free(name))
        return min((max(node.free(name) - held[name], 0) // amount for name, amount in wanted), default=UNLIMITED)

    def on_allocate(self, pod: Pod, node: NodeInfo, placement: Placement) -> Placement:
        if self.key(pod) is None or not isinstance(found := self._choose(pod, node), Reservation):
            return placement
        return replace(placement, allocation=replace(placement.allocation, reservation=found.ref))

    def _choose(self, pod: Pod, node: NodeInfo) -> Reservation | Refusal | None:
        """The Reservation that the pod would use on the node, or None if it fits beside them all."""
        affinity, refusal = pod.constraints.reservation, None
        holds, owned = self.ledger.reservations.holds_on(node), self.ledger.reservations.owned_by(pod)
        usable = [
            (coverage(pod, each, node), each) for each in owned.on_node.get(node.name, ()) if _may_use(pod, each, node)
        ]
        for covered, own in sorted(usable, key=lambda each: (not each[0], not each[1].order, each[1].order, -each[0])):
            if covered or affinity:
                others = [each for each in holds if each[0].ref != own.ref]
                if not (found := _beyond_restriction(pod, own, node) or _in_the_way(pod, node, others)):
                    return own
                refusal = refusal or found
        return (refusal or _NONE_TO_USE) if affinity else _in_the_way(pod, node, holds)


def _needs(pod: Pod) -> Counter[str]:
    return +Counter(pod.requests | {PODS: 1})


def _may_use(pod: Pod, reservation: Reservation, node: NodeInfo) -> bool:
    if reservation.allocate_once and any(each.allocation.reservation == reservation.ref for each in node.pods.values()):
        return False
    return _suits(pod.constraints.reservation or ReservationAffinity(), reservation, node)


def _suits(affinity: ReservationAffinity, reservation: Reservation, node: NodeInfo) -> bool:
    if affinity.name:
        return affinity.name == reservation.ref.name
    taints = (taint for taint in reservation.taints if taint.effect in ("NoSchedule", "NoExecute"))
    labels = node.node.labels | reservation.labels
    return (
        all(any(each.tolerates(taint) for each in affinity.tolerations) for taint in taints)
        and selects(affinity.selector, labels)
        and (not affinity.terms or any(term.matches(reservation.ref.name, labels) for term in affinity.terms))
    )


def _beyond_restriction(pod: Pod, reservation: Reservation, node: NodeInfo) -> Refusal | None:
    if reservation.restricted is None:
        return None
    left, reserved = left_of(reservation, node), reservation.status.allocatable
    for name in sorted(reserved.keys() & (reservation.restricted or reserved)):
        if (amount := pod.requests.get(name, 0)) > left[name]:
            has, needs = describe_amount(name, left[name]), describe_amount(name, amount)
            detail = f"{reservation.ref.name} has {has} of {name} left; the pod needs {needs}"
            return Refusal("too little is left of a Restricted Reservation", detail)
    return None


def _in_the_way(pod: Pod, node: NodeInfo, holds: list[tuple[Reservation, Counter[str]]]) -> Refusal | None:
    for name, amount in _needs(pod).items() if holds else ():
        if (held := sum(left[name] for _, left in holds)) and amount <= node.free(name) < amount + held:
            holders = ", ".join(each.ref.name for each, left in holds if left[name])
            free, held_text = describe_amount(name, node.free(name)), describe_amount(name, held)
            return Refusal(_RESERVED, f"{free} of {name} is free, and {held_text} is held by {holders}")
    for reservation, _ in holds:
        for port in reservation.host_ports:
            if any(own.collides_with(port) for own in pod.host_ports):
                return Refusal(_RESERVED, f"{reservation.ref.name} holds the port {port.port}")
    return None
