"""A pod's NUMA zones on one node: finding them, scoring them and allocating in them."""

from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from moorage.model.placements import Placement, Refusal
from moorage.model.pods import Pod
from moorage.model.policies import Pinning, Policy, Strategy
from moorage.model.quantities import CPU, MEMORY
from moorage.numa.demand import Demand, demand_on, strategy_for
from moorage.numa.fit import Fit, allocate, fit
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.allocation_hint import AllocationHint

# The parts of a node's score. Each outweighs all that follow it, and together they stay within `TOP_SCORE`.
_PER_ZONE_SAVED = 1000
_WIDEST_TOLD_APART = 10
_NO_COMPROMISE = 500
STRATEGY_SCORE = 499
"""The most that the NUMA strategy adds to a node's score."""
_PERFECT_ZONES = _PER_ZONE_SAVED * (_WIDEST_TOLD_APART - 1) + _NO_COMPROMISE

Amount = TypeVar("Amount", int, Numbers)


class Zones(NamedTuple):
    """What a pod demands of a node's zones, and the zones that were found for it."""

    demand: Demand
    found: Fit


def demand_of(
    pod: Pod, node: NodeInfo, *, devices: bool = False, hint: AllocationHint | None = None
) -> Demand | Refusal | None:
    """What the pod demands of the node's zones, under the policies of both. None if zones do not matter."""
    if not (pod.numa.wants_locality or node.imposes_rules):
        return None
    demand = demand_on(
        pod.numa, pod.requests, node.rules, node.topology, node.machine, devices=devices, served=node.node.allocatable
    )
    return demand._replace(zone_ranks=hint.zones) if hint and isinstance(demand, Demand) else demand


def zones_for(pod: Pod, node: NodeInfo, hint: AllocationHint | None = None) -> Zones | Refusal | None:
    """Finds zones for the pod's CPUs and memory, without regard to devices. None if zones do not matter."""
    demand = demand_of(pod, node, hint=hint)
    if not isinstance(demand, Demand):
        return demand
    found = fit(demand, node.machine, node.occupancy)
    may_share = pod.numa.pinning is Pinning.IMPLIED and node.rules.bind_policy is None
    if isinstance(found, Refusal) and demand.policy is Policy.BEST_EFFORT and may_share:
        demand = demand._replace(cpus=0)
        found = fit(demand, node.machine, node.occupancy)
    return found if isinstance(found, Refusal) else Zones(demand, found)


def score(pod: Pod, node: NodeInfo, zones: Zones | None) -> int:
    """Scores the node: fewer zones count most, then making no compromise, then the NUMA strategy."""
    if not pod.numa.wants_locality:
        return 0
    total = _by_strategy(pod, node)
    if zones and zones.found.aligned:
        total += _PER_ZONE_SAVED * max(_WIDEST_TOLD_APART - max(len(zones.found.offers), 1), 0)
        total += 0 if _compromises(pod, zones) else _NO_COMPROMISE
    return total


def ceiling(pod: Pod, node: NodeInfo) -> int:
    """An upper bound on `score`, for a node that has the resources: the score if one zone has room."""
    return _PERFECT_ZONES + _by_strategy(pod, node) if pod.numa.wants_locality else 0


def ceilings(pod: Pod, ledger: Ledger, rows: Rows) -> Numbers:
    if not pod.numa.wants_locality:
        return np.zeros(len(rows), dtype=np.int64)
    table = ledger.table
    cpu, memory = (
        _fullness(pod, name, table.allocatable(name, rows), table.free(name, rows)) for name in (CPU, MEMORY)
    )
    packs = ledger.figures.of(("packs", pod.numa.strategy), lambda node: _packs(pod, node))[rows]
    by_strategy: Numbers = np.where(packs, (cpu + memory) // 2, STRATEGY_SCORE - (cpu + memory) // 2)
    if ledger.strategy is Strategy.LEAST_FRAGMENTED:
        by_strategy[left_to_packing(pod, ledger, rows)] = 0
    return _PERFECT_ZONES + by_strategy


def left_to_packing(pod: Pod, ledger: Ledger, rows: Rows) -> Rows:
    """The indices into `rows` of the nodes where the plugin `packing` gives the strategy's part of the score."""
    marks = ledger.figures.of(("learns", pod.numa.strategy), lambda node: is_left_to_packing(pod, node))
    return marks[rows].nonzero()[0]


def is_left_to_packing(pod: Pod, node: NodeInfo) -> bool:
    return strategy_for(pod.numa, node.rules) is Strategy.LEAST_FRAGMENTED


def grant(pod: Pod, node: NodeInfo, zones: Zones | None, placement: Placement) -> Placement:
    """Returns the placement with the pod's allocation in these zones, and the compromises made."""
    if zones is None or node.machine is None:
        blind = pod.numa.wants_locality and node.machine is None
        return replace(placement, compromises=("the node has no NUMA topology",)) if blind else placement
    demand = zones.demand
    allocation = allocate(demand, node.machine, node.occupancy, zones.found)
    if node.topology and node.topology.is_pinned_by_kubelet:
        memory = (
            ()
            if node.topology.kubelet.picks_memory
            else ("memory is not bound, since kubelet's memory manager is off",)
        )
        compromises = ("kubelet picks the CPUs and their zone", *memory)
        return replace(
            placement, allocation=replace(allocation, cpus=""), policy=demand.policy, compromises=compromises
        )
    return replace(
        placement,
        allocation=allocation,
        policy=demand.policy,
        strategy=demand.strategy,
        bind_policy=demand.bind_policy if demand.cpus else None,
        bind_required=bool(demand.cpus) and demand.bind_required,
        compromises=_compromises(pod, zones),
    )


def _by_strategy(pod: Pod, node: NodeInfo) -> int:
    if is_left_to_packing(pod, node):
        return 0
    has = node.node.allocatable
    both = _fullness(pod, CPU, has.get(CPU, 0), node.free(CPU)) + _fullness(
        pod, MEMORY, has.get(MEMORY, 0), node.free(MEMORY)
    )
    fullness = min(both // 2, STRATEGY_SCORE)
    return fullness if _packs(pod, node) else STRATEGY_SCORE - fullness


def _packs(pod: Pod, node: NodeInfo) -> bool:
    return strategy_for(pod.numa, node.rules) is Strategy.MOST_ALLOCATED


def _fullness(pod: Pod, resource: str, total: Amount, free: Amount) -> Amount:
    """How full one node, or each of many, would be with the pod. Large amounts are rounded to stay within 64 bits."""
    unit = 1 + total // 2**52
    used: Amount = (total - free + pod.requests.get(resource, 0)) // unit
    share: Amount = used * STRATEGY_SCORE // (total // unit + (total == 0))
    return share


def _compromises(pod: Pod, zones: Zones) -> tuple[str, ...]:
    demand, found = zones
    unpinned = pod.numa.pinning is Pinning.IMPLIED and not demand.cpus
    candidates = (
        (not found.aligned, "no set of zones had room for all of the pod"),
        (found.conflict, "one-zone and spanning pods share a zone"),
        (found.unwelcome and demand.cpus, "preferredCPUExclusivePolicy could not be met"),
        (unpinned, "not pinned, because the node has too few free CPUs or publishes no CPU ids"),
    )
    return tuple(text for applies, text in candidates if applies)
