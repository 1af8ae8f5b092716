"""Changes to a simulated cluster: draining nodes, adding nodes like one that it has, and copying new pods."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.events.facts import ClaimSeen, GroupSeen, NodeSeen, PodSeen, Seen, SliceSeen, TopologySeen
from moorage.events.objects import BudgetSeen, CsiNodeSeen, VolumeClaimSeen
from moorage.model._errors import MoorageError
from moorage.model.devices import Reach, Slice
from moorage.model.nodes import Node
from moorage.model.placements import Allocation
from moorage.model.pods import Pod, PodClaim, PodRef, PodTemplate
from moorage.model.values import quote

_HOSTNAME = "kubernetes.io/hostname"
_CORDON = "node.kubernetes.io/unschedulable"
STAY_ON_THEIR_NODE = ("DaemonSet", "Node")
"""The kinds of controller whose pods a drain leaves alone."""


class Changes(NamedTuple):
    """What is to be tried, beside applying manifests."""

    drain: Sequence[str] = ()
    add_nodes: int = 0
    like: str = ""
    how_many: bool = False
    as_created: Mapping[str, Pod] = {}
    """By uid, the drained pods as they were before they were bound, if that is known."""


def node_named(facts: Iterable[Seen], name: str) -> Node:
    if found := next((each.node for each in facts if isinstance(each, NodeSeen) and each.node.name == name), None):
        return found
    raise MoorageError(f"the cluster has no node {quote(name)}")


def drained_pods(facts: Iterable[Seen], nodes: Sequence[str]) -> list[Pod]:
    pods = (each.pod for each in facts if isinstance(each, PodSeen) and each.pod.node in nodes)
    return sorted(
        (pod for pod in pods if not (pod.finished or pod.controller_kind in STAY_ON_THEIR_NODE)),
        key=lambda pod: str(pod.ref),
    )


def replacement(pod: Pod, as_created: Pod | None, claims: Sequence[ClaimSeen], created: str) -> tuple[Pod, list[Seen]]:
    """The pod that the controller would make for an evicted one, under the same name, and its own claims anew.

    `claims` are those that were reserved for it. Without `as_created` or a template, it has no constraints on nodes.
    """
    uid, own = f"{pod.ref.uid}-again", [each.claim for each in claims if each.claim.owner == pod.ref.uid]
    named = tuple(PodClaim(each.claim.ref.name, each.claim.ref.name, each.claim in own) for each in claims)
    template = pod.template or PodTemplate(claims=named)
    first = as_created or replace(
        pod, constraints=template.constraints, claims=template.claims, extended=template.extended
    )
    gang = replace(pod.gang, phase="", provisional=False) if pod.gang else None
    fresh = replace(first, node="", allocation=Allocation(), template=None, bound_ms=0, started_ms=0, condition=None)
    fresh = replace(fresh, ref=replace(pod.ref, uid=uid), version="1", created=created, gang=gang)
    emptied = (
        replace(each, allocation=None, reserved_for=(), conditions={}, protected=False, stamp="") for each in own
    )
    return replace(fresh, nominated="", extended_claim=""), [ClaimSeen(replace(each, owner=uid)) for each in emptied]


def budget_notes(facts: Iterable[Seen], pods: Sequence[Pod]) -> Iterator[str]:
    for budget in (each.budget for each in facts if isinstance(each, BudgetSeen)):
        covered = sum(pod.ref.namespace == budget.namespace and budget.covers(pod.labels) for pod in pods)
        if covered > budget.allowed:
            yield (
                f"The PodDisruptionBudget {budget.namespace}/{budget.name} allows {budget.allowed} of the {covered}"
                " evictions now, so the drain would have to wait for it."
            )


def nodes_like(facts: Sequence[Seen], like: str, count: int) -> Iterator[Seen]:
    """New nodes with the labels, taints, zones, devices and daemons of one that exists, and none of its other pods."""
    node = node_named(facts, like)
    own = [each for each in facts if (about := each.about()) and like in (about.node, about.name)]
    for name in (f"{like}-new-{number}" for number in range(1, count + 1)):
        labels = node.labels | ({_HOSTNAME: name} if _HOSTNAME in node.labels else {})
        taints = tuple(each for each in node.taints if each.key != _CORDON)
        yield NodeSeen(replace(node, name=name, uid=name, labels=labels, taints=taints, cordoned=False, images={}))
        for fact in own:
            match fact:
                case TopologySeen(topology):
                    devices = tuple(replace(each, fault="") for each in topology.devices)
                    yield TopologySeen(
                        replace(topology, node=name, kubelet=replace(topology.kubelet, pins={}), devices=devices)
                    )
                case SliceSeen(seen) if seen.reach and seen.reach.node == like:
                    yield SliceSeen(_slice_on(seen, name))
                case CsiNodeSeen():
                    yield replace(fact, name=name)
                case PodSeen(pod) if pod.node == like and pod.controller_kind == "DaemonSet" and not pod.finished:
                    yield PodSeen(replace(pod, ref=_renamed(pod.ref, f"-{name}"), node=name))


def copy_of(facts: Iterable[Seen], number: int) -> Iterator[Seen]:
    """The pods among the facts under other names, with PodGroups and claims of their own where the facts have those."""
    facts, suffix = list(facts), f"-copy-{number}"
    claims = {str(each.claim.ref) for each in facts if isinstance(each, ClaimSeen)}
    volumes = {each.claim.key for each in facts if isinstance(each, VolumeClaimSeen)}
    for fact in facts:
        match fact:
            case PodSeen(pod) if not pod.node:
                space = pod.ref.namespace
                own = tuple(replace(e, claim=e.claim + suffix * (f"{space}/{e.claim}" in claims)) for e in pod.claims)
                mounted = tuple(
                    replace(e, claim=e.claim + suffix * (f"{space}/{e.claim}" in volumes)) for e in pod.volumes
                )
                linked = tuple(each + suffix for each in pod.gang.linked) if pod.gang else ()
                gang = replace(pod.gang, name=pod.gang.name + suffix, linked=linked) if pod.gang else None
                yield PodSeen(replace(pod, ref=_renamed(pod.ref, suffix), claims=own, volumes=mounted, gang=gang))
            case GroupSeen(group):
                yield GroupSeen(
                    replace(group, name=group.name + suffix, linked=tuple(e + suffix for e in group.linked))
                )
            case ClaimSeen(claim):
                ref = replace(claim.ref, name=claim.ref.name + suffix)
                yield ClaimSeen(replace(claim, ref=ref, owner=claim.owner and claim.owner + suffix))
            case VolumeClaimSeen(volume):
                owner = volume.owner and volume.owner + suffix
                yield VolumeClaimSeen(replace(volume, name=volume.name + suffix, uid=volume.uid + suffix, owner=owner))


def _renamed(ref: PodRef, suffix: str) -> PodRef:
    return PodRef(ref.uid + suffix, ref.namespace, ref.name + suffix)


def _slice_on(seen: Slice, node: str) -> Slice:
    devices = tuple(replace(each, taints=()) for each in seen.devices)
    return replace(seen, name=f"{seen.name}-{node}", pool=f"{seen.pool}-{node}", reach=Reach(node), devices=devices)
