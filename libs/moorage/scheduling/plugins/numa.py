"""The pod's NUMA policy and CPU pinning, against the node's zones and rules."""

from collections.abc import Hashable

from msgspec.structs import replace

from moorage.model.placements import Placement, Refusal
from moorage.model.pods import Pod
from moorage.model.policies import Pinning, Policy, Strategy
from moorage.model.quantities import CPU, MEMORY
from moorage.numa.demand import Demand, demand_on, strategy_for
from moorage.numa.fit import Fit, allocate, fit
from moorage.scheduling.nodes import NodeState
from moorage.scheduling.plugins.base import Plugin

# Each outweighs all that follow it, and together they stay within the top score.
_PER_ZONE_SAVED = 1000
_WIDEST_TOLD_APART = 10
_NO_COMPROMISE = 500
_STRATEGY = 499


class Numa(Plugin):
    name = "numa"
    reads_usage = True
    weight = 1

    def key(self, pod: Pod) -> Hashable | None:
        if pod.numa.wants_locality or self.ledger.nodes_with_rules:
            return pod.numa, tuple(pod.requests.items())
        return None

    def filter(self, pod: Pod, node: NodeState) -> Refusal | None:
        found = _fit(pod, node)
        return found if isinstance(found, Refusal) else None

    def score(self, pod: Pod, node: NodeState) -> int:
        if not pod.numa.wants_locality:
            return 0
        fullness = sum(_fullness(pod, node, resource) for resource in (CPU, MEMORY)) // 2
        packs = strategy_for(pod.numa, node.rules) is Strategy.MOST_ALLOCATED
        score = fullness if packs else _STRATEGY - fullness
        match _fit(pod, node):
            case (Demand() as demand, Fit(aligned=True) as found):
                score += _PER_ZONE_SAVED * max(_WIDEST_TOLD_APART - len(found.offers), 0)
                score += 0 if _compromises(pod, demand, found) else _NO_COMPROMISE
        return score

    def on_allocate(self, pod: Pod, node: NodeState, placement: Placement) -> Placement:
        result = _fit(pod, node)
        if isinstance(result, Refusal):
            raise ValueError(f"{node.name} cannot take the pod: {result.detail}")
        if result is None or node.machine is None:
            blind = pod.numa.wants_locality and node.machine is None
            return replace(placement, compromises=("the node has no NUMA topology",)) if blind else placement
        demand, found = result
        return replace(
            placement,
            allocation=allocate(demand, node.machine, node.occupancy, found),
            policy=demand.policy,
            strategy=demand.strategy,
            bind_policy=demand.bind_policy if demand.cpus else None,
            bind_required=bool(demand.cpus) and demand.bind_required,
            compromises=_compromises(pod, demand, found),
        )


def _fit(pod: Pod, node: NodeState) -> tuple[Demand, Fit] | Refusal | None:
    if not (pod.numa.wants_locality or node.imposes_rules):
        return None
    demand = demand_on(pod.numa, pod.requests, node.rules, node.topology, node.machine)
    if not isinstance(demand, Demand):
        return demand
    found = fit(demand, node.machine, node.occupancy)
    may_share = pod.numa.pinning is Pinning.IMPLIED and node.rules.bind_policy is None
    if isinstance(found, Refusal) and demand.policy is Policy.BEST_EFFORT and may_share:
        demand = demand._replace(cpus=0)
        found = fit(demand, node.machine, node.occupancy)
    return found if isinstance(found, Refusal) else (demand, found)


def _fullness(pod: Pod, node: NodeState, resource: str) -> int:
    total = node.node.allocatable.get(resource, 0)
    used = total - node.free(resource) + pod.requests.get(resource, 0)
    return min(used * _STRATEGY // max(total, 1), _STRATEGY)


def _compromises(pod: Pod, demand: Demand, found: Fit) -> tuple[str, ...]:
    unpinned = pod.numa.pinning is Pinning.IMPLIED and not demand.cpus
    candidates = (
        (not found.aligned, "no set of zones had room for all of the pod"),
        (found.conflict, "one-zone and spanning pods share a zone"),
        (found.unwelcome and demand.cpus, "preferredCPUExclusivePolicy could not be met"),
        (unpinned, "not pinned, because the node has too few free CPUs or publishes no CPU ids"),
    )
    return tuple(text for applies, text in candidates if applies)
