"""Kubernetes' own PodGroup, of the API group scheduling.k8s.io: reading one, and the status that is written to it."""

from collections.abc import Iterator

from msgspec import Raw, field

from moorage.kube.wire._topology_rules import native_rule
from moorage.kube.wire.meta import Object, Wire
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.podspec import PodCondition
from moorage.model.gangs import SCHEDULED, GroupApi, GroupStatus, PodGroup
from moorage.model.placements import Condition
from moorage.model.values import InvalidValueError
from moorage.model.waivers import Reliance, Waiver

SCHEDULED_CONDITIONS = {
    "v1beta1": "PodGroupInitiallyScheduled",
    "v1alpha3": "PodGroupInitiallyScheduled",
    "v1alpha2": "PodGroupScheduled",
}
"""The type of the scheduled condition, by API version, best first.

Kubernetes 1.37 serves the first two versions, and 1.36 the last.
"""


class _Gang(Wire):
    min_count: int


class _Policy(Wire):
    basic: dict[str, Raw] | None = None
    gang: _Gang | None = None


class _TopologyKey(Wire):
    key: str = ""


class _Constraints(Wire):
    topology: list[_TopologyKey] | None = None


class _Spec(Wire):
    scheduling_policy: _Policy = field(default_factory=_Policy)
    scheduling_constraints: _Constraints | None = None
    parent_composite_pod_group_name: str = ""
    resource_claims: list[Raw] | None = None
    disruption_mode: str | dict[str, Raw] = ""
    """A string in v1alpha2, and an object with one key in later versions."""
    priority: int | None = None
    preemption_policy: str | None = None


class _Status(Wire):
    conditions: list[PodCondition] | None = None


class _PodGroupObject(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode = decoder(_PodGroupObject)


def parse_native_group(raw: Raw, version: str) -> PodGroup:
    """Parses a PodGroup of the given API version, which the items of a list do not state themselves."""
    wire = _decode(raw)
    meta, spec, policy = wire.metadata, wire.spec, wire.spec.scheduling_policy
    if (policy.gang is None) == (policy.basic is None):
        raise InvalidValueError("spec.schedulingPolicy must have either basic or gang")
    true = {each.type for each in wire.status.conditions or () if each.status == "True"}
    mode = spec.disruption_mode
    return PodGroup(
        GroupApi.KUBERNETES,
        meta.namespace,
        meta.name,
        meta.resource_version,
        min_members=max(policy.gang.min_count, 1) if policy.gang else 0,
        status=GroupStatus(SCHEDULED if true.intersection(SCHEDULED_CONDITIONS.values()) else ""),
        reliances=tuple(_reliances(spec)),
        api_version=version,
        uid=meta.uid,
        priority=spec.priority,
        preempts=None if spec.preemption_policy is None else spec.preemption_policy != "Never",
        evicted_whole=mode == "PodGroup" if isinstance(mode, str) else "all" in mode,
        topology=native_rule([each.key for each in (spec.scheduling_constraints or _Constraints()).topology or ()]),
    )


def scheduled_status(
    version: str, name: str, resource_version: str, now: str, refusal: Condition | None = None
) -> dict[str, object]:
    """The body of a server-side apply that marks the group as scheduled or refused, and keeps its other conditions."""
    condition = {
        "type": SCHEDULED_CONDITIONS[version],
        "status": str(refusal is None),
        "reason": refusal.reason if refusal else SCHEDULED,
        "message": refusal.message if refusal else "The group's minimum of pods is bound",
        "lastTransitionTime": now,
    }
    return {
        "apiVersion": f"{GroupApi.KUBERNETES}/{version}",
        "kind": "PodGroup",
        "metadata": {"name": name, "resourceVersion": resource_version},
        "status": {"conditions": [condition]},
    }


def _reliances(spec: _Spec) -> Iterator[Reliance]:
    if spec.scheduling_constraints and spec.scheduling_constraints.topology:
        yield Reliance(Waiver.NETWORK_TOPOLOGY, "spec.schedulingConstraints.topology", parsed=True)
    if spec.parent_composite_pod_group_name:
        yield Reliance(Waiver.SUB_GROUPS, "spec.parentCompositePodGroupName")
    if spec.resource_claims:
        yield Reliance(Waiver.GROUP_CLAIMS, "spec.resourceClaims")
