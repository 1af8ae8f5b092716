"""A Pod, as the API server sends it, made into the model's pod."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.kube.wire._features import required_features
from moorage.kube.wire._queues import cooldown_ms, is_movable, is_protected, named_queue
from moorage.kube.wire._reservation_keys import parse_affinity, parse_allocated
from moorage.kube.wire._topology_rules import pod_rule, rank_of
from moorage.kube.wire.gangs import parse_membership
from moorage.kube.wire.koordinator import (
    DISABLE_PREEMPTIBLE,
    PREEMPTION_POLICY,
    RESOURCE_SPEC,
    RESOURCE_STATUS,
    check_room_for_status,
    parse_numa_spec,
    parse_resource_status,
)
from moorage.kube.wire.meta import epoch_ms
from moorage.kube.wire.neighbours import pod_terms, spreads
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.network import parse_pod_network
from moorage.kube.wire.podspec import PodObject, PodSpec
from moorage.kube.wire.reliances import pod_reliances, workload_reliance
from moorage.kube.wire.requests import asks_for_whole_cpus, extended_requests, in_whole_cpus, total_requests
from moorage.kube.wire.storage import pod_disks, pod_volumes
from moorage.model.gangs import GroupApi
from moorage.model.placements import MESSAGE_LENGTH, Condition
from moorage.model.pods import (
    ANY_ADDRESS,
    MOST_RECORDED_NODES,
    Constraints,
    HostPort,
    Pod,
    PodClaim,
    PodRef,
    PodTemplate,
    Preference,
)
from moorage.model.selectors import equalities
from moorage.model.values import InvalidValueError, shorten

PLACED = "scheduling.moorage.io/Placed"
"""The pod condition whose message lists the nodes on which a Binding by uid may land."""

_NEVER_MOVED = ("", "DaemonSet", "Node")
"""The kinds of controller whose pods would not come back on another node."""

decode_pod = decoder(PodObject)


def parse_pod(wire: PodObject) -> Pod:
    """Parses a pod. A field that cannot be understood becomes the pod's `problem`, and the other fields still count."""
    meta, spec, grace = wire.metadata, wire.spec, wire.spec.termination_grace_period_seconds
    pod = Pod(
        ref=PodRef(meta.uid, meta.namespace, meta.name),
        scheduler=spec.scheduler_name,
        node=spec.node_name,
        created=meta.creation_timestamp or "",
        priority=spec.priority or 0,
        labels=meta.labels,
        host_ports=tuple(_host_ports(spec)),
        terms=tuple(pod_terms(wire)),
        controller=meta.controller,
        controller_kind=meta.controller_kind,
        volumes=tuple(pod_volumes(wire)),
        disks=tuple(pod_disks(wire)),
        terminating=meta.deletion_timestamp is not None,
        finished=wire.status.phase in ("Succeeded", "Failed"),
        preemptible=meta.labels.get(DISABLE_PREEMPTIBLE) != "true",
        queue=named_queue(meta),
        protected=is_protected(meta),
        cooldown_ms=cooldown_ms(meta),
        grace_seconds=30 if grace is None else grace,
        deleted_ms=epoch_ms(meta.deletion_timestamp),
        deadline_seconds=spec.active_deadline_seconds or 0,
        started_ms=epoch_ms(wire.status.start_time) if spec.active_deadline_seconds else 0,
    )
    try:
        pod = replace(pod, requests=total_requests(wire), extended=() if pod.node else tuple(extended_requests(spec)))
    except InvalidValueError as error:
        pod = replace(pod, problem=f"a request for {error}")
    try:
        # A pinned pod that is resized to a fraction of a CPU is still a pinned pod.
        asked = in_whole_cpus(pod.requests) if pod.node and RESOURCE_STATUS in meta.annotations else pod.requests
        numa = parse_numa_spec(meta, asked, wire.status.qos_class, pod.priority)
        guaranteed, many = wire.status.qos_class == "Guaranteed", len(spec.containers + spec.init_containers) > 1
        whole_cpus = guaranteed and asks_for_whole_cpus(spec)
        pod = replace(pod, numa=replace(numa, guaranteed=guaranteed, whole_cpus=whole_cpus, many_containers=many))
        check_room_for_status(meta)
    except InvalidValueError as error:
        # A bound pod's NUMA spec no longer matters, whoever bound it. What it holds is in its `resource-status`.
        pod = pod if pod.node else replace(pod, problem=pod.problem or str(error))
    native = spec.scheduling_group.pod_group_name
    gang, problem = parse_membership(meta, wire.status.phase, bound=bool(pod.node), native=native)
    if gang:
        inherits = gang.api is GroupApi.VOLCANO and not (spec.priority_class_name or spec.priority)
        pod = replace(pod, gang=replace(gang, inherits_priority=inherits))
    if (rule := pod_rule(meta)) or gang:
        pod = replace(pod, topology=rule, rank=rank_of(meta))
    if not pod.node:
        if spec.priority_class_name and spec.priority is None:  # possible only without the Priority admission plugin
            problem = f"the PriorityClass {spec.priority_class_name} has given the pod no priority; does it exist?"
        reliances = (*pod_reliances(meta, pod.requests), *workload_reliance(spec))
        named = wire.status.extended_resource_claim_status
        return replace(
            pod,
            version=meta.resource_version,
            problem=pod.problem or problem,
            constraints=replace(_constraints(wire), reliances=reliances),
            claims=tuple(_claims(wire)),
            extended_claim=(named and named.resource_claim_name) or "",
            resource_spec="" if pod.problem else meta.annotations.get(RESOURCE_SPEC, ""),
            condition=_condition(wire),
            nominated=wire.status.nominated_node_name,
            recorded_nodes=_recorded_nodes(wire),
            controller_name=meta.controller_name,
        )
    allocation, problem = parse_resource_status(meta)
    if reservation := parse_allocated(meta):
        allocation = replace(allocation, reservation=reservation)
    scheduled = wire.status.condition("PodScheduled")
    pod = replace(
        pod,
        allocation=allocation,
        kubernetes_qos=wire.status.qos_class,
        network=parse_pod_network(
            meta, wire.status.qos_class, (each.ip for each in wire.status.addresses), spec.host_network
        ),
        problem=problem or pod.problem,
        bound_ms=epoch_ms(scheduled.last_transition_time) if scheduled and scheduled.status == "True" else 0,
        template=None if gang or rule or pod.controller_kind in _NEVER_MOVED else _template(wire, pod),
    )
    return replace(pod, version=meta.resource_version) if pod.is_resized else pod


def _template(wire: PodObject, pod: Pod) -> PodTemplate:
    """Most running pods have one, so it leaves out all that cannot keep a pod off a node, and is usually empty."""
    spec, required = wire.spec, wire.spec.affinity.node_affinity.required
    constraints = Constraints(
        node_selector=equalities(spec.node_selector),
        node_terms=required.terms if required else (),
        tolerations=tuple(each for each in spec.tolerations if each.seconds is None),
        spreads=tuple(each for each in spreads(wire) if each.required),
        reliances=tuple(each for each in pod_reliances(wire.metadata, pod.requests) if not each.queue),
        node_features=tuple(required_features(spec)),
        reservation=parse_affinity(wire.metadata),
    )
    extended = () if pod.problem else tuple(extended_requests(spec))
    return PodTemplate(constraints, tuple(_claims(wire)), extended, is_movable(wire.metadata))


def _constraints(wire: PodObject) -> Constraints:
    spec, affinity = wire.spec, wire.spec.affinity.node_affinity
    return Constraints(
        node_selector=equalities(spec.node_selector),
        node_terms=affinity.required.terms if affinity.required else (),
        preferences=tuple(Preference(term.weight, term.preference.term) for term in affinity.preferred),
        tolerations=spec.tolerations,
        spreads=tuple(spreads(wire)),
        images=tuple(_image(each.image) for each in spec.init_containers + spec.containers),
        preempts="Never" not in (spec.preemption_policy, wire.metadata.labels.get(PREEMPTION_POLICY)),
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        node_features=tuple(required_features(spec)),
        reservation=parse_affinity(wire.metadata),
    )


def _claims(wire: PodObject) -> Iterator[PodClaim]:
    generated = {entry.name: entry.resource_claim_name for entry in wire.status.resource_claim_statuses}
    for entry in wire.spec.resource_claims:
        if entry.resource_claim_name:
            yield PodClaim(entry.name, entry.resource_claim_name)
        # An entry without a name says that no claim is needed.
        elif (name := generated.get(entry.name, "")) is not None:
            yield PodClaim(entry.name, name, generated=True)


def _host_ports(spec: PodSpec) -> Iterator[HostPort]:
    for container in [c for c in spec.init_containers if c.is_sidecar] + spec.containers:
        for port in container.ports:
            if port.host_port > 0:
                yield HostPort(port.host_port, port.protocol, port.host_ip or ANY_ADDRESS)


def _image(name: str) -> str:
    """The image's name as a node lists it, with `:latest` if it has no tag."""
    return name if name.rfind(":") > name.rfind("/") else f"{name}:latest"


def _condition(wire: PodObject) -> Condition | None:
    condition = wire.status.condition("PodScheduled")
    if condition is None or condition.status != "False":
        return None
    return Condition(shorten(condition.reason, 128), shorten(condition.message, MESSAGE_LENGTH))


def recorded(nodes: tuple[str, ...]) -> dict[str, str]:
    """The condition that records these nodes."""
    return {"type": PLACED, "status": str(bool(nodes)), "message": " ".join(nodes)}


def _recorded_nodes(wire: PodObject) -> tuple[str, ...]:
    condition = wire.status.condition(PLACED)
    return tuple(shorten(condition.message, 4096).split()[:MOST_RECORDED_NODES]) if condition else ()
