"""How every plugin judges one node for one pod, with the numbers for each resource, zone and device."""

from collections.abc import Iterator

import numpy as np

from moorage.dra.candidates import Candidates, Part
from moorage.dra.inventory import Inventory
from moorage.dra.pools import ANY_ZONE, Unit
from moorage.dra.shortage import obstacle_to
from moorage.dra.tally import Tally
from moorage.model.placements import NodeScore, Refusal, ZoneAmounts
from moorage.model.pods import Pod
from moorage.model.quantities import PODS
from moorage.model.values import Value
from moorage.numa.occupancy import free_by_zone
from moorage.scheduling._cluster.device_requests import device_requests_of, extended_claim
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._placement.placer import Placer

FREE = "free"


class Objection(Value, frozen=True):
    """One plugin's refusal of the node. `rule` is the plugin's name, and empty if no plugin ran on the node."""

    rule: str
    reason: str
    detail: str = ""


class Supply(Value, frozen=True):
    """How much of one resource the pod needs, and how much the node has."""

    resource: str
    needed: int
    free: int
    total: int


class DeviceVerdict(Value, frozen=True):
    """Whether one device could serve one request of a claim."""

    claim: str
    request: str
    device: str
    state: str
    """`free`, or why the request cannot have the device."""
    zone: int | None = None


class NodeVerdict(Value, frozen=True, omit_defaults=False):
    """The result of `inspect_node`."""

    node: str
    objections: tuple[Objection, ...] = ()
    """The refusals of all plugins, where a decision records only the first. Empty if the pod fits."""
    supplies: tuple[Supply, ...] = ()
    zones: tuple[ZoneAmounts, ...] = ()
    """What is free in each NUMA zone."""
    devices: tuple[DeviceVerdict, ...] = ()
    rank: int = 0
    """The node's rank among those that fit, from 1. Zero if it does not fit."""
    feasible_nodes: int = 0
    scores: tuple[NodeScore, ...] = ()
    """The scores of the best node and, if this one fits and is another, of this one."""


def inspect_node(placer: Placer, ledger: Ledger, pod: Pod, name: str) -> NodeVerdict:
    node = ledger.nodes.get(name)
    if node is None or not node.exists:
        return NodeVerdict(name, (Objection("", "no such node", "the cluster had no node of that name"),))
    supplies = tuple(_supplies(pod, node, ledger.claims.inventory))
    zones = free_by_zone(node.machine, node.occupancy) if node.machine else ()
    if refusal := placer.run_pre_filter(pod):
        return NodeVerdict(name, (Objection("", "no node is judged", refusal.condition.message),), supplies, zones)
    verdicts = (
        (each.name, each.judge(pod, node, in_detail=True)) for each in placer.plugins if each.key(pod) is not None
    )
    objections = tuple(Objection(rule, v.reason, v.detail) for rule, v in verdicts if isinstance(v, Refusal))
    evaluator = placer.evaluator
    result = evaluator.filter_nodes(pod)
    rank, scores = 0, evaluator.best(result, 1)
    if node.row in result.feasible:
        rank = 1 + int(np.argmax(result.feasible[evaluator.ranked(result)] == node.row))
        scores += evaluator.best(result, rank)[-1:] if rank > 1 else ()
    devices = tuple(_devices(pod, node, ledger))
    return NodeVerdict(name, objections, supplies, zones, devices, rank, len(result.feasible), scores)


def _supplies(pod: Pod, node: NodeInfo, inventory: Inventory) -> Iterator[Supply]:
    for resource, amount in (pod.requests | {PODS: 1}).items():
        total = node.node.allocatable.get(resource, 0)
        if total or not inventory.class_for(resource):
            yield Supply(resource, amount, node.free(resource), total)


def _devices(pod: Pod, node: NodeInfo, ledger: Ledger) -> Iterator[DeviceVerdict]:
    """For each request, a verdict on each device of its class."""
    if (requests := device_requests_of(pod, ledger.claims)) is None:
        return
    inventory, made = ledger.claims.inventory, extended_claim(pod, requests, node, ledger.claims)
    shelf, tally = inventory.shelf(node.name, node.node.labels), Tally(inventory.usage)
    for claim in (*requests.open, *(made[:1] if made else ())):
        for option in (option for request in claim.spec.requests for option in request):
            candidates = Candidates(Part(str(claim.ref), claim.spec, shelf), option, inventory, tally)
            for unit in shelf.units:
                if unit.is_selected_by(inventory.classes[option.device_class].selectors, on_error=True):
                    state, zone = (
                        _state(candidates, unit, tally, inventory),
                        None if unit.zone == ANY_ZONE else unit.zone,
                    )
                    yield DeviceVerdict(claim.ref.name, option.name, str(unit), state, zone)


def _state(candidates: Candidates, unit: Unit, tally: Tally, inventory: Inventory) -> str:
    if unit not in candidates.matching:
        selected = unit.is_selected_by(candidates.selectors, on_error=False)
        return "without the capacity asked for" if selected else "not matched by the selectors"
    if not (reason := obstacle_to(candidates, unit, tally)):
        return FREE
    usage = inventory.usage.get(unit.pool.id, {})
    holders = sorted(key for key, results in usage.items() if any(r.device == unit.device.name for r in results))
    return f"{reason} ({', '.join(holders)})" if holders else reason
