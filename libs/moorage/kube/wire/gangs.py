"""Volcano's, scheduler-plugins' and Koordinator's ways of naming a gang, and their PodGroups."""

import re
from collections.abc import Iterator

from msgspec import field

from moorage.kube.wire._owners import owner_of
from moorage.kube.wire._queues import amounts
from moorage.kube.wire._topology_rules import NetworkTopology, SubGroupPolicySpec, group_rule, sub_group_policies
from moorage.kube.wire.meta import Metadata, Object, Quantities, Wire, annotation
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.reliances import queue_reliance, topology_reliances
from moorage.model.durations import parse_go_milliseconds
from moorage.model.gangs import GroupApi, GroupStatus, MatchPolicy, Membership, PodGroup
from moorage.model.quantities import Resources
from moorage.model.values import InvalidValueError, quote
from moorage.model.waivers import Reliance, Waiver

PROVISIONAL = "scheduling.moorage.io/provisional"
GROUP_VERSIONS = {
    GroupApi.VOLCANO: "v1beta1",
    GroupApi.PLUGINS: "v1alpha1",
    GroupApi.KOORDINATOR: "v1alpha1",
    GroupApi.KUBERNETES: "v1beta1",
}

_VOLCANO_MINIMUM = "scheduling.volcano.sh/group-min-member"
_VOLCANO_TASK = "volcano.sh/task-spec"
_KOORDINATOR = "gang.scheduling.koordinator.sh"
_OLD_LABEL = "pod-group.scheduling.sigs.k8s.io"
_NAMES = {
    "scheduling.k8s.io/group-name": GroupApi.VOLCANO,
    "scheduling.volcano.sh/group-name": GroupApi.VOLCANO,
    "scheduling.x-k8s.io/pod-group": GroupApi.PLUGINS,
    _OLD_LABEL: GroupApi.KOORDINATOR,
    f"{_OLD_LABEL}/name": GroupApi.KOORDINATOR,
    f"{_KOORDINATOR}/name": GroupApi.KOORDINATOR,
}
_MINIMA = (_VOLCANO_MINIMUM, f"{_OLD_LABEL}/min-available", f"{_KOORDINATOR}/min-available")
_LONGEST_NAME = 253


def parse_membership(meta: Metadata, phase: str, *, bound: bool, native: str = "") -> tuple[Membership | None, str]:
    """The pod's gang, and what is wrong with its gang settings. A pod with a bad setting is still a member.

    `native` is the Kubernetes PodGroup that the pod's spec names. It overrides any label or annotation.
    """
    key = next((key for key in _NAMES if _setting(meta, key)), None)
    if native:
        name, api, key = native, GroupApi.KUBERNETES, "spec.schedulingGroup.podGroupName"
    elif key:
        name, api = _setting(meta, key), _NAMES[key]
    elif _setting(meta, _VOLCANO_MINIMUM):
        name, api = f"podgroup-{meta.controller or meta.uid}", GroupApi.VOLCANO  # as Volcano would name it
    else:
        return None, ""
    if len(name) > _LONGEST_NAME:
        return None, f"{key} is {quote(name)}; a gang's name has at most {_LONGEST_NAME} characters"
    task = _setting(meta, _VOLCANO_TASK)[:_LONGEST_NAME]
    provisional = bound and meta.annotations.get(PROVISIONAL) == "true"
    try:
        least, timeout_ms, linked, policy = _minimum(meta), _timeout_ms(meta), _linked(meta), _match_policy(meta)
        return Membership(name, api, least, timeout_ms, task, linked, phase, provisional, match_policy=policy), ""
    except InvalidValueError as error:
        return Membership(name, api, task=task, phase=phase, provisional=provisional), str(error)


class _Spec(Wire):
    min_member: int = 1
    min_task_member: dict[str, int] | None = None
    schedule_timeout_seconds: int | None = None
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: list[SubGroupPolicySpec] | None = None
    min_resources: Quantities | None = None


class _PodGroupObject(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: GroupStatus | None = None


decode_group = decoder(_PodGroupObject)


def parse_group(api: GroupApi, wire: _PodGroupObject) -> PodGroup:
    meta, spec = wire.metadata, wire.spec
    return PodGroup(
        api,
        meta.namespace,
        meta.name,
        meta.resource_version,
        min_members=max(spec.min_member, 1),
        min_per_task=spec.min_task_member or {},
        timeout_ms=max(spec.schedule_timeout_seconds or 0, 0) * 1000,
        queue=spec.queue,
        linked=_linked(meta),
        status=wire.status or GroupStatus(),
        reliances=tuple(_reliances(wire)),
        match_policy=_match_policy(meta),
        priority_class=spec.priority_class_name,
        min_resources=_min_resources(spec) if api is GroupApi.VOLCANO else {},
        created=(meta.creation_timestamp or "") if api is GroupApi.VOLCANO else "",
        topology=group_rule(meta, spec.network_topology),
        sub_groups=sub_group_policies(spec.sub_group_policy),
        owner=owner_of(meta),
        uid=meta.uid,
    )


def _min_resources(spec: _Spec) -> Resources:
    """Volcano's controllers also list a ResourceQuota's names here, such as `limits.cpu`. No node offers those."""
    given = amounts(spec.min_resources, "spec.minResources")
    return {name: n for name, n in given.items() if n and not name.startswith(("count/", "requests.", "limits."))}


def _reliances(wire: _PodGroupObject) -> Iterator[Reliance]:
    spec = wire.spec
    yield from queue_reliance(spec.queue, "spec.queue")
    yield from topology_reliances(wire.metadata)
    if spec.network_topology and spec.network_topology.mode in ("", "hard"):
        yield Reliance(Waiver.NETWORK_TOPOLOGY, "spec.networkTopology", parsed=True)
    if spec.sub_group_policy:
        yield Reliance(Waiver.SUB_GROUPS, "spec.subGroupPolicy", parsed=True)


def _setting(meta: Metadata, key: str) -> str:
    return meta.labels.get(key) or meta.annotations.get(key, "")


def _minimum(meta: Metadata) -> int:
    for key in _MINIMA:
        if text := _setting(meta, key):
            if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
                raise InvalidValueError(f"{key} is {quote(text)}, which is not a whole number above zero")
            return int(text)
    return 0


def _timeout_ms(meta: Metadata) -> int:
    text = meta.annotations.get(key := f"{_KOORDINATOR}/waiting-time", "")
    if (milliseconds := parse_go_milliseconds(text)) is None:
        raise InvalidValueError(f"annotation {key} is {quote(text)}, which is not a duration such as 30s or 1h30m")
    return milliseconds


def _match_policy(meta: Metadata) -> MatchPolicy | None:
    for key in (f"{_KOORDINATOR}/match-policy", f"{_OLD_LABEL}/match-policy"):
        if text := meta.annotations.get(key):
            if text not in list(MatchPolicy):
                raise InvalidValueError(f"annotation {key} is {quote(text)}, not one of: {', '.join(MatchPolicy)}")
            return MatchPolicy(text)
    return None


def _linked(meta: Metadata) -> tuple[str, ...]:
    names: list[str] = annotation(meta, f"{_KOORDINATOR}/groups", list[str]) or []
    return tuple(sorted({name if "/" in name else f"{meta.namespace}/{name}" for name in names}))
