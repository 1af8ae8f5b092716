"""Combines a pod's NUMA spec with a node's rules, before any zone is looked at."""

from collections.abc import Container
from typing import NamedTuple

from moorage.model.nodes import Topology
from moorage.model.placements import Refusal
from moorage.model.policies import (
    BindPolicy,
    CpuExclusivity,
    Exclusivity,
    NodeRules,
    NumaSpec,
    Pinning,
    Policy,
    Strategy,
)
from moorage.model.quantities import CPU, MILLICORES_PER_CPU, Resources, format_amount
from moorage.numa.kubelet import false_promise
from moorage.numa.machine import Amounts, Machine


class Demand(NamedTuple):
    """What one pod needs of one machine, once the pod's and the node's policies are combined."""

    amounts: Amounts
    policy: Policy
    as_on_empty_machine: bool
    exclusivity: Exclusivity | None
    strategy: Strategy
    cpus: int
    """How many CPUs to pin."""
    bind_policy: BindPolicy
    bind_required: bool
    cpu_exclusivity: CpuExclusivity
    zone_ranks: tuple[int, ...] = ()
    """A rank for each zone. Lower ranks are preferred, and rank counts before how full the zone is."""

    @property
    def whole_cores_only(self) -> bool:
        return bool(self.cpus) and self.bind_required and self.bind_policy is BindPolicy.WHOLE_CORES

    @property
    def one_thread_per_core(self) -> bool:
        return bool(self.cpus) and self.bind_required and self.bind_policy is BindPolicy.SPREAD


def rules_in_force(labels: NodeRules, topology: Topology | None) -> NodeRules:
    """The rules from the node's labels, completed by its kubelet's policies."""
    if topology is None:
        return labels
    return NodeRules(
        policy=topology.kubelet.policy if labels.policy is Policy.NONE else labels.policy,
        bind_policy=BindPolicy.WHOLE_CORES if topology.kubelet.whole_cores else labels.bind_policy,
        strategy=labels.strategy,
    )


def strategy_for(spec: NumaSpec, rules: NodeRules) -> Strategy:
    return spec.strategy or rules.strategy or Strategy.MOST_ALLOCATED


def demand_on(
    spec: NumaSpec,
    requests: Resources,
    rules: NodeRules,
    topology: Topology | None,
    machine: Machine | None,
    *,
    devices: bool = False,
    served: Container[str] = (),
) -> Demand | Refusal | None:
    """The pod's demand on this node, or why their policies conflict. None if zones do not matter.

    `served` holds the resources that the node's kubelet counts as allocatable.
    """
    if not (requests or devices):
        return None
    if Policy.NONE not in (spec.policy, rules.policy) and spec.policy is not rules.policy:
        return Refusal("NUMA policy mismatch", f"the pod asks for {spec.policy}, the node runs {rules.policy}")
    policy = rules.policy if spec.policy is Policy.NONE else spec.policy

    millicores = requests.get(CPU, 0)
    imposed = rules.bind_policy if millicores else None
    if imposed and (refusal := _against_bind_policy(spec, millicores, imposed)):
        return refusal
    must_pin = imposed is not None or spec.pinning is Pinning.REQUIRED

    if machine is None or topology is None:
        if must_pin or policy.is_strict:
            return _no_topology(topology)
        return None
    if must_pin and not machine.has_cpu_ids:
        return Refusal("no CPU ids to pin", "its topology lacks the annotation node.koordinator.sh/cpu-topology")

    if refusal := false_promise(
        spec, policy, requests, topology, must_pin=spec.pinning is Pinning.REQUIRED, served=served, claims=devices
    ):
        return refusal
    pinned = must_pin or (spec.pinning is Pinning.IMPLIED and machine.has_cpu_ids)
    amounts = tuple(requests.get(name, 0) for name in machine.resources)
    if not (pinned or (policy is not Policy.NONE and (devices or any(amounts)))):
        return None
    return Demand(
        amounts=amounts,
        policy=policy,
        as_on_empty_machine=policy is Policy.RESTRICTED
        and (spec.as_on_empty_machine or topology.kubelet.policy is Policy.RESTRICTED),
        exclusivity=spec.exclusivity,
        strategy=strategy_for(spec, rules),
        cpus=millicores // MILLICORES_PER_CPU if pinned else 0,
        bind_policy=imposed or spec.bind_policy,
        bind_required=imposed is not None or spec.bind_required,
        cpu_exclusivity=spec.cpu_exclusivity,
    )


def _against_bind_policy(spec: NumaSpec, millicores: int, imposed: BindPolicy) -> Refusal | None:
    rule = f"the node pins every pod by {imposed}"
    if millicores % MILLICORES_PER_CPU:
        return Refusal("whole CPUs only", f"{rule}; the pod asks for {format_amount(CPU, millicores)}")
    if spec.bind_required and spec.bind_policy is not imposed:
        return Refusal("CPU bind policy mismatch", f"{rule}; the pod requires {spec.bind_policy}")
    return None


def _no_topology(topology: Topology | None) -> Refusal:
    if topology is None:
        return Refusal("no NUMA topology", "there is no NodeResourceTopology for this node")
    if topology.problem:
        return Refusal("invalid NUMA topology", topology.problem)
    return Refusal("no NUMA topology", "its NodeResourceTopology lists no zones")
