"""Koordinator's Reservation, as the API server sends it, and the patch for its status."""

from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

from moorage.kube.wire._queues import amounts
from moorage.kube.wire.meta import Metadata, Object, Quantities, Wire, annotation, epoch_ms, metadata_of
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.pods import parse_pod
from moorage.kube.wire.podspec import LabelSelector, PodObject, PodSpec
from moorage.model._reservations import KIND, Owner, Phase, Reservation, ReservationStatus
from moorage.model.durations import parse_go_milliseconds
from moorage.model.nodes import Taint
from moorage.model.placements import MESSAGE_LENGTH, ReservationRef
from moorage.model.pods import Pod, PodRef
from moorage.model.policies import NumaSpec
from moorage.model.quantities import Resources, format_amount
from moorage.model.selectors import NodeTerm, equalities
from moorage.model.values import InvalidValueError, quote, shorten

_ORDER = "scheduling.koordinator.sh/reservation-order"
_RESTRICTED_OPTIONS = "scheduling.koordinator.sh/reservation-restricted-options"
_UNSCHEDULABLE = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_DEFAULT_SCHEDULER = "default-scheduler"


class _Reference(Wire):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Owner(Wire):
    object: _Reference = field(default_factory=_Reference)
    controller: _Reference | None = None
    label_selector: LabelSelector = field(default_factory=LabelSelector)


class _Template(Wire):
    spec: PodSpec
    metadata: Metadata = field(default_factory=Metadata)


class _Spec(Wire):
    template: _Template
    owners: list[_Owner] = []
    ttl: str = "24h"
    expires: str | None = None
    pre_allocation: bool = False
    allocate_once: bool = True
    allocate_policy: Literal["", "Aligned", "Restricted"] = ""
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Condition(Wire):
    reason: str = ""
    message: str = ""


class _Status(Wire):
    phase: str = ""
    node_name: str = ""
    allocatable: Quantities | None = None
    allocated: Quantities | None = None
    current_owners: list[_Reference] | None = None
    conditions: list[_Condition] | None = None


class _WithStatus(Object):
    status: _Status = field(default_factory=_Status)


class _WithSpec(Wire):
    spec: _Spec


class _RestrictedOptions(Wire):
    resources: tuple[str, ...] = ()


_decode_status, _decode_spec = decoder(_WithStatus), decoder(_WithSpec)
_decode_any = decoder(dict[str, Any])


def parse_reservation(raw: Raw) -> Reservation:
    wire, spec = _decode_status(raw), _decode_spec(raw).spec
    meta, status, pod = wire.metadata, _status(wire.status), _reserve_pod(wire.metadata, spec)
    options = annotation(meta, _RESTRICTED_OPTIONS, _RestrictedOptions) or _RestrictedOptions()
    order = meta.labels.get(_ORDER, "")
    return Reservation(
        ReservationRef(meta.name, meta.uid),
        meta.resource_version,
        pod.scheduler,
        meta.labels,
        tuple(map(_owner, spec.owners)),
        spec.allocate_once,
        options.resources if spec.allocate_policy == "Restricted" else None,
        (*spec.taints, *[_UNSCHEDULABLE] * spec.unschedulable),
        int(order) if order.isdecimal() and len(order) < 19 else 0,
        _expires_ms(meta, spec),
        pod.host_ports,
        None if status.node else pod,
        status,
        wanted_node=spec.template.spec.node_name,
    )


def unread_reservation(raw: Raw, problem: str) -> Reservation:
    """A Reservation whose spec cannot be read. The room that its status shows stays held, and else it stays Pending."""
    meta, status, scheduler = metadata_of(raw), ReservationStatus(), ""
    with suppress(msgspec.ValidationError, InvalidValueError):
        status = _status(_decode_status(raw).status)
    with suppress(LookupError, TypeError):
        scheduler = str(_decode_any(raw)["spec"]["template"]["spec"]["schedulerName"])
    pod = Pod(PodRef(meta.uid, "", meta.name), scheduler=scheduler, controller_kind=KIND, problem=problem)
    ref, own = ReservationRef(meta.name, meta.uid), None if status.node else pod
    return Reservation(ref, meta.resource_version, scheduler, pod=own, status=status, problem=problem)


def status_patch(version: str, status: ReservationStatus, now: str) -> list[dict[str, Any]]:
    """A JSON patch that replaces the status, if the Reservation is still at that version."""
    is_placed, is_ready = bool(status.node), status.phase == Phase.AVAILABLE
    times = {"lastProbeTime": now, "lastTransitionTime": now}
    scheduled = [{"type": "Scheduled", "status": "True", "reason": "Scheduled", **times}] * is_placed
    last = {"type": "Scheduled" if status.phase == Phase.PENDING else "Ready", "status": str(is_ready)}
    value = {
        "phase": status.phase,
        "nodeName": status.node,
        "allocatable": _formatted(status.allocatable),
        "allocated": _formatted(status.allocated),
        "currentOwners": [{"namespace": each.namespace, "name": each.name, "uid": each.uid} for each in status.owners],
        "conditions": [*scheduled, {**last, "reason": status.reason, "message": status.message, **times}],
    }
    return [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": "/status", "value": value},
    ]


def _formatted(resources: Resources) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in resources.items()}


def _status(wire: _Status) -> ReservationStatus:
    last = wire.conditions[-1] if wire.conditions else _Condition()
    return ReservationStatus(
        wire.phase,
        wire.node_name,
        amounts(wire.allocatable, "status.allocatable"),
        amounts(wire.allocated, "status.allocated"),
        tuple(PodRef(each.uid, each.namespace, each.name) for each in wire.current_owners or ()),
        last.reason,
        shorten(last.message, MESSAGE_LENGTH),
    )


def _owner(wire: _Owner) -> Owner:
    pod, controller = wire.object, wire.controller or _Reference()
    namespaces = tuple(filter(None, (pod.namespace, controller.namespace)))
    of_controller = controller.uid, controller.kind, controller.name, wire.controller is not None
    return Owner(wire.label_selector.selector, namespaces, pod.name, pod.uid, *of_controller)


def _expires_ms(meta: Metadata, spec: _Spec) -> int:
    if (ttl_ms := parse_go_milliseconds(spec.ttl)) is None:
        raise InvalidValueError(f"spec.ttl is {quote(spec.ttl)}, which is not a duration such as 30m or 24h")
    if spec.expires and not epoch_ms(spec.expires):
        raise InvalidValueError(f"spec.expires is {quote(spec.expires)}, which is not a time")
    created_ms = epoch_ms(meta.creation_timestamp)
    return ttl_ms and (epoch_ms(spec.expires) or (created_ms and created_ms + ttl_ms))


def _reserve_pod(meta: Metadata, spec: _Spec) -> Pod:
    """The template as a pod that asks for amounts alone: a Reservation holds no particular CPUs or devices."""
    template = spec.template
    named = replace(template.metadata, name=meta.name, uid=meta.uid, namespace=template.metadata.namespace or "default")
    pod = parse_pod(PodObject(named, replace(template.spec, node_name="")))
    constraints = pod.constraints
    if node := template.spec.node_name:
        there, terms = equalities({"metadata.name": node}), constraints.node_terms or (NodeTerm(),)
        constraints = replace(constraints, node_terms=tuple(NodeTerm(e.labels, e.fields + there) for e in terms))
    unsupported = {
        "spec.preAllocation": spec.pre_allocation,
        "resourceClaims in its template": pod.claims,
        "a required podAntiAffinity in its template": any(each.repels and not each.weight for each in pod.terms),
        "a DoNotSchedule spread constraint in its template": any(each.required for each in constraints.spreads),
    }
    problems = [f"Moorage does not place a Reservation with {key}" for key, is_set in unsupported.items() if is_set]
    return replace(
        pod,
        scheduler=pod.scheduler or _DEFAULT_SCHEDULER,
        controller_kind=KIND,
        constraints=replace(constraints, reservation=None),
        problem=next(iter(problems), pod.problem),
        numa=NumaSpec(),
        claims=(),
        extended=(),
        volumes=(),
        gang=None,
        topology=None,
    )
