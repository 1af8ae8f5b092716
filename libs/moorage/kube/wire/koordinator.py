"""Koordinator's labels and annotations on pods and nodes, and Volcano's spelling of the NUMA policy."""

from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from moorage.kube.wire._reservation_keys import allocated_annotation
from moorage.kube.wire.meta import Metadata, Quantities, Wire, annotation
from moorage.model.cpusets import format_cpus, parse_cpus
from moorage.model.placements import Allocation, Placement, ZoneAmounts
from moorage.model.policies import (
    BindPolicy,
    CpuExclusivity,
    Exclusivity,
    NodeRules,
    NumaSpec,
    Pinning,
    Policy,
    Qos,
    Strategy,
)
from moorage.model.quantities import CPU, MILLICORES_PER_CPU, Resources, format_amount, parse_resources
from moorage.model.values import InvalidValueError, quote

T = TypeVar("T")

NUMA_SPEC = "scheduling.koordinator.sh/numa-topology-spec"
RESOURCE_SPEC = "scheduling.koordinator.sh/resource-spec"
RESOURCE_STATUS = "scheduling.koordinator.sh/resource-status"
VOLCANO_POLICY = "volcano.sh/numa-topology-policy"
QOS_CLASS = "koordinator.sh/qosClass"
PRIORITY_CLASS = "koordinator.sh/priority-class"
NODE_POLICY = "node.koordinator.sh/numa-topology-policy"
NODE_BIND_POLICY = "node.koordinator.sh/cpu-bind-policy"
NODE_STRATEGY = "node.koordinator.sh/numa-allocate-strategy"
PREEMPTION_POLICY = "scheduling.koordinator.sh/preemption-policy"
DISABLE_PREEMPTIBLE = "scheduling.koordinator.sh/disable-preemptible"

_NUMA_ANNOTATIONS = NUMA_SPEC, RESOURCE_SPEC, VOLCANO_POLICY
_NUMA_LABELS = QOS_CLASS, PRIORITY_CLASS
_PREFERRED_BIND = "preferredCPUBindPolicy"
_REQUIRED_BIND = "requiredCPUBindPolicy"
_NO_PINNING = "ConstrainedBurst"
_ANNOTATION_BYTES = 256 * 1024
_STATUS_BYTES = 4 * 1024

_POLICIES = {policy.value: policy for policy in Policy}
_EXCLUSIVITIES = {level.value: level for level in Exclusivity}
_STRATEGIES = {strategy.value: strategy for strategy in Strategy if strategy is not Strategy.LEAST_FRAGMENTED}
_QOS_CLASSES = {qos.value: qos for qos in Qos}
_CPU_EXCLUSIVITIES = {level.value: level for level in CpuExclusivity}
_BIND_POLICIES = {"Default": BindPolicy.WHOLE_CORES.value} | {
    name: name for name in (*map(str, BindPolicy), _NO_PINNING)
}
_NODE_BIND_POLICIES = {
    "None": None,
    "FullPCPUsOnly": BindPolicy.WHOLE_CORES,
    "SpreadByPCPUs": BindPolicy.SPREAD,
}
_VOLCANO_POLICIES = {
    "none": Policy.NONE,
    "best-effort": Policy.BEST_EFFORT,
    "restricted": Policy.RESTRICTED,
    "single-numa-node": Policy.SINGLE_ZONE,
}
_IS_PROD = {"koord-prod": True, "koord-mid": False, "koord-batch": False, "koord-free": False}
_PRIORITIES_BELOW_PROD = (range(7000, 8000), range(5000, 6000), range(3000, 4000))
_DEFAULT_QOS = {"Guaranteed": Qos.LSR, "BestEffort": Qos.BE}


def parse_numa_spec(metadata: Metadata, requests: Resources, kubernetes_qos: str, priority: int) -> NumaSpec:
    annotations, labels = (
        tuple(map(metadata.annotations.get, _NUMA_ANNOTATIONS)),
        tuple(map(metadata.labels.get, _NUMA_LABELS)),
    )
    return _numa_spec(annotations, labels, requests.get(CPU, 0), kubernetes_qos, priority)


@lru_cache(maxsize=128)
def _numa_spec(
    annotations: tuple[str | None, ...],
    labels: tuple[str | None, ...],
    millicores: int,
    kubernetes_qos: str,
    priority: int,
) -> NumaSpec:
    """Most pods have the settings of an earlier one."""
    metadata = Metadata(annotations=_present(_NUMA_ANNOTATIONS, annotations), labels=_present(_NUMA_LABELS, labels))
    specs: dict[str, dict[str, Any]] = {
        key: annotation(metadata, key, dict[str, Any]) or {} for key in (NUMA_SPEC, RESOURCE_SPEC)
    }

    def field(name: str, choices: dict[str, T], keys: tuple[str, ...] = (NUMA_SPEC, RESOURCE_SPEC)) -> T | None:
        """The field's value in the first annotation that sets it. A bad value is refused in any of them."""
        values = [_choose(choices, f"{name} in annotation {key}", specs[key].get(name)) for key in keys]
        return next((value for value in values if value is not None), None)

    own_policy = field("numaTopologyPolicy", _POLICIES)
    volcano = _choose(_VOLCANO_POLICIES, f"annotation {VOLCANO_POLICY}", metadata.annotations.get(VOLCANO_POLICY))
    policy = own_policy or volcano or Policy.NONE
    exclusivity = field("singleNUMANodeExclusive", _EXCLUSIVITIES)
    required = field(_REQUIRED_BIND, _BIND_POLICIES, (RESOURCE_SPEC,))
    preferred = field(_PREFERRED_BIND, _BIND_POLICIES, (RESOURCE_SPEC,))
    bind = required or preferred or BindPolicy.WHOLE_CORES
    qos = _choose(_QOS_CLASSES, f"label {QOS_CLASS}", metadata.labels.get(QOS_CLASS))

    pinning = Pinning.NO
    fractional = millicores % MILLICORES_PER_CPU != 0
    if millicores and bind != _NO_PINNING:
        if qos in (Qos.LSE, Qos.LSR) and _is_prod(metadata, priority):
            if fractional:
                raise InvalidValueError(
                    f"label {QOS_CLASS} is {quote(str(qos))}, which pins whole CPUs,"
                    f" but the pod requests {format_amount(CPU, millicores)}"
                )
            pinning = Pinning.REQUIRED
        elif qos is None and policy is not Policy.NONE and kubernetes_qos == "Guaranteed" and not fractional:
            pinning = Pinning.IMPLIED

    return NumaSpec(
        policy=policy,
        as_on_empty_machine=own_policy is None and volcano is Policy.RESTRICTED,
        exclusivity=exclusivity or (None if policy is Policy.NONE else Exclusivity.REQUIRED),
        strategy=field("numaAllocateStrategy", _STRATEGIES),
        qos=qos or _DEFAULT_QOS.get(kubernetes_qos, Qos.LS),
        pinning=pinning,
        bind_policy=BindPolicy.WHOLE_CORES if bind == _NO_PINNING else BindPolicy(bind),
        bind_required=required not in (None, _NO_PINNING),
        cpu_exclusivity=field("preferredCPUExclusivePolicy", _CPU_EXCLUSIVITIES, (RESOURCE_SPEC,))
        or CpuExclusivity.NONE,
    )


def _present(keys: tuple[str, ...], values: tuple[str | None, ...]) -> dict[str, str]:
    return {key: value for key, value in zip(keys, values, strict=True) if value is not None}


def parse_node_rules(labels: dict[str, str]) -> NodeRules:
    return NodeRules(
        policy=_choose(_POLICIES, f"label {NODE_POLICY}", labels.get(NODE_POLICY)) or Policy.NONE,
        bind_policy=_choose(_NODE_BIND_POLICIES, f"label {NODE_BIND_POLICY}", labels.get(NODE_BIND_POLICY)),
        strategy=_choose(_STRATEGIES, f"label {NODE_STRATEGY}", labels.get(NODE_STRATEGY)),
    )


class _ZoneResources(Wire):
    node: int = 0
    resources: Quantities | None = None


class _ResourceStatus(Wire, omit_defaults=True):
    cpuset: str | None = None
    numa_node_resources: list[_ZoneResources] | None = None


class _Cpuset(Wire):
    cpuset: str | None = None


def parse_resource_status(metadata: Metadata) -> tuple[Allocation, str]:
    """A pod's allocation, and what is wrong with its annotation, if anything.

    A valid CPU set is kept even if the zone amounts cannot be read.
    """
    if metadata.annotations.get(RESOURCE_STATUS, "{}") == "{}":
        return Allocation(), ""
    cpus = ""
    try:
        named: _Cpuset = annotation(metadata, RESOURCE_STATUS, _Cpuset) or _Cpuset()
        cpus = format_cpus(parse_cpus(named.cpuset or ""))
        status: _ResourceStatus = annotation(metadata, RESOURCE_STATUS, _ResourceStatus) or _ResourceStatus()
        zones = sorted(status.numa_node_resources or (), key=lambda zone: zone.node)
        return Allocation(cpus, tuple(ZoneAmounts(z.node, parse_resources(z.resources or {})) for z in zones)), ""
    except InvalidValueError as error:
        cause = str(error) if RESOURCE_STATUS in str(error) else f"annotation {RESOURCE_STATUS}: {error}"
        return Allocation(cpus), f"{cause}. {'Its zone charges' if cpus else 'The CPUs that it names'} are not counted"


def check_room_for_status(metadata: Metadata) -> None:
    """Raises if the pod's annotations leave no room for `resource-status`.

    A Binding can take a pod past the limit on annotations, and then nobody can update the pod.
    """
    size = sum(len(key) + len(text.encode()) for key, text in metadata.annotations.items() if key != RESOURCE_STATUS)
    if size > _ANNOTATION_BYTES - _STATUS_BYTES:
        raise InvalidValueError(
            f"its annotations take {size} of the {_ANNOTATION_BYTES} bytes that a pod may have,"
            f" and {_STATUS_BYTES} must stay free for {RESOURCE_STATUS}"
        )


def resource_status(allocation: Allocation) -> str:
    charges = [
        _ZoneResources(charge.zone, {name: format_amount(name, n) for name, n in charge.resources.items()})
        for charge in allocation.charges
    ]
    return _dump(_ResourceStatus(allocation.cpus or None, charges or None))


def binding_annotations(placement: Placement, resource_spec: str) -> dict[str, str]:
    """The annotations that the Binding sets.

    `resource-status` is written even when it is empty, to replace one that the pod came with.
    """
    annotations = {RESOURCE_STATUS: resource_status(placement.allocation)}
    annotations |= allocated_annotation(placement.allocation.reservation)
    if placement.bind_policy:
        spec = (msgspec.json.decode(resource_spec) if resource_spec.strip() else None) or {}
        key = _REQUIRED_BIND if placement.bind_required else _PREFERRED_BIND
        open_fields = {name for name in (_PREFERRED_BIND, _REQUIRED_BIND) if spec.get(name) == "Default"}
        open_fields |= set() if spec.get(key) == placement.bind_policy else {key}
        if open_fields:
            annotations[RESOURCE_SPEC] = _dump(spec | dict.fromkeys(sorted(open_fields), placement.bind_policy))
    return annotations


def _is_prod(metadata: Metadata, priority: int) -> bool:
    labelled = _choose(_IS_PROD, f"label {PRIORITY_CLASS}", metadata.labels.get(PRIORITY_CLASS))
    return not any(priority in band for band in _PRIORITIES_BELOW_PROD) if labelled is None else labelled


def _choose(choices: dict[str, T], where: str, value: object) -> T | None:
    if value is None or value == "":
        return None
    if isinstance(value, str) and value in choices:
        return choices[value]
    raise InvalidValueError(f"{where} is {quote(value)}; allowed values: {', '.join(choices)}")


def _dump(value: object) -> str:
    return msgspec.json.encode(value).decode()
