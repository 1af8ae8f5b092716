"""A pod, reduced to what scheduling reads. Environment, arguments and other annotations never get here."""

import re

from msgspec import field
from msgspec.structs import replace

from moorage._compat import keep_old_members
from moorage.model._network_topology import TopologyRule
from moorage.model.cpusets import parse_cpus
from moorage.model.gangs import Membership
from moorage.model.neighbours import CONTROLLER, PodTerm, Spread
from moorage.model.network import PodNetwork
from moorage.model.nodes import Taint
from moorage.model.placements import Allocation, Condition
from moorage.model.policies import NumaSpec
from moorage.model.quantities import CPU, MEMORY, MILLICORES_PER_CPU, Resources
from moorage.model.selectors import NodeTerm, Selector, selects
from moorage.model.storage import Disk, PodVolume
from moorage.model.values import Value
from moorage.model.waivers import Reliance

ANY_ADDRESS = "0.0.0.0"
HIGHEST_USER_PRIORITY = 1_000_000_000
"""Only the system's own priority classes lie above."""
MOST_RECORDED_NODES = 8

_DECIMAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def _int64(text: str) -> int | None:
    """Parses an integer as tolerations compare it: within 64 bits, with no plus sign and no leading zero."""
    return int(text) if _DECIMAL_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    seconds: int | None = field(default=None, name="tolerationSeconds")

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            value, bound = _int64(taint.value), _int64(self.value)
            if value is None or bound is None:
                return False
            return value > bound if self.operator == "Gt" else value < bound
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def collides_with(self, other: "HostPort") -> bool:
        if (self.port, self.protocol) != (other.port, other.protocol):
            return False
        return self.address == other.address or ANY_ADDRESS in (self.address, other.address)


class Preference(Value, frozen=True):
    """A preferred node affinity term, with its weight."""

    weight: int
    term: NodeTerm


class ReservationAffinity(Value, frozen=True):
    """The Reservations of which a pod must use one."""

    name: str = ""
    """If it is given, nothing else counts."""
    selector: Selector = ()
    terms: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    problem: str = ""


class Constraints(Value, frozen=True):
    """A pod's scheduling constraints, which matter only until it is bound."""

    node_selector: Selector = ()
    node_terms: tuple[NodeTerm, ...] = ()
    """The required node affinity. If it has terms, one must match."""
    preferences: tuple[Preference, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    spreads: tuple[Spread, ...] = ()
    images: tuple[str, ...] = ()
    preempts: bool = True
    gates: tuple[str, ...] = ()
    reliances: tuple[Reliance, ...] = ()
    """The pod's rules that Moorage does not evaluate."""
    node_features: tuple[str, ...] = ()
    """The features that the node must declare."""
    reservation: ReservationAffinity | None = None

    def allow(self, node: str, labels: dict[str, str]) -> bool:
        by_terms = not self.node_terms or any(term.matches(node, labels) for term in self.node_terms)
        return by_terms and selects(self.node_selector, labels)

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


class PodClaim(Value, frozen=True):
    """One entry of a pod's `resourceClaims`."""

    name: str
    """The entry's name within the pod."""
    claim: str = ""
    """The ResourceClaim's name. Empty until the claim has been made from its template."""
    generated: bool = False


class ExtendedRequest(Value, frozen=True):
    """One container's request for an extended resource, which a DeviceClass may provide."""

    container: str
    resource: str
    count: int
    init: bool = False
    """Whether the container is an init container that ends before the next one starts, so not a sidecar."""


class PodTemplate(Value, frozen=True):
    """What the fact about a bound pod leaves out, and its controller's next pod will ask for. Only hard rules."""

    constraints: Constraints = Constraints()
    claims: tuple[PodClaim, ...] = ()
    extended: tuple[ExtendedRequest, ...] = ()
    movable: bool = False
    """Whether the pod itself opts in to being moved. Its queue may do that for it."""


class PodRef(Value, frozen=True):
    uid: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@keep_old_members
class Pod(Value, frozen=True):
    ref: PodRef
    version: str = ""
    """The resourceVersion, while the pod is unbound or resized. Versions are only ever compared for equality."""
    scheduler: str = ""
    node: str = ""
    created: str = ""
    priority: int = 0
    labels: dict[str, str] = {}
    requests: Resources = {}
    host_ports: tuple[HostPort, ...] = ()
    terms: tuple[PodTerm, ...] = ()
    """The pod's affinity and anti-affinity terms. They also constrain later pods, whoever schedules those."""
    controller: str = ""
    controller_kind: str = ""
    volumes: tuple[PodVolume, ...] = ()
    disks: tuple[Disk, ...] = ()
    constraints: Constraints = Constraints()
    claims: tuple[PodClaim, ...] = ()
    extended: tuple[ExtendedRequest, ...] = ()
    extended_claim: str = ""
    """The claim that the pod's status names for its extended resources.

    This field, `claims` and `extended` are filled only while the pod is unbound.
    """
    gang: Membership | None = None
    numa: NumaSpec = NumaSpec()
    resource_spec: str = ""
    """The `resource-spec` annotation as written, since the Binding writes it back with the resolved bind policy."""
    allocation: Allocation = Allocation()
    """The pod's CPUs and zones. Always empty on an unbound pod: anyone can write the annotation that they come from."""
    kubernetes_qos: str = "Burstable"
    network: PodNetwork = PodNetwork()
    """The pod's traffic class, addresses and limits.

    This field and `kubernetes_qos` are filled only once the pod is bound.
    """
    condition: Condition | None = None
    nominated: str = ""
    terminating: bool = False
    finished: bool = False
    problem: str = ""
    """Which field cannot be understood, and why."""
    preemptible: bool = True
    """Whether a pod of higher priority may have this pod evicted."""
    grace_seconds: int = 30
    """The pod's `terminationGracePeriodSeconds`."""
    deleted_ms: int = 0
    """The `deletionTimestamp` of a terminating pod: the end of its grace period. Like all times, since the epoch."""
    deadline_seconds: int = 0
    """The pod's `activeDeadlineSeconds`. Zero if it has none."""
    started_ms: int = 0
    """The pod's `status.startTime`. Filled only if it has a deadline, which spares other pods a fact."""
    bound_ms: int = 0
    """When the pod was bound, as its `PodScheduled` condition says. Zero if that is not known."""
    recorded_nodes: tuple[str, ...] = ()
    """While the pod is unbound, the nodes that its status names as targets of a Binding by uid."""
    queue: str = ""
    """The Volcano queue that the pod's annotation names. Its PodGroup, labels or namespace may put it in another."""
    protected: bool = False
    """Whether the jobs of queues must never evict the pod."""
    cooldown_ms: int = 0
    """The pod's own minimum run time, which counts if its queue has none."""
    topology: TopologyRule | None = None
    rank: int | None = None
    """The pod's index in its job. Filled only if it has a gang or a topology rule."""
    template: PodTemplate | None = None
    """Filled only for a bound pod that could be moved: one in no gang, whose controller would replace it anywhere."""
    controller_name: str = ""
    """Filled only while the pod is unbound."""

    @property
    def gang_name(self) -> str:
        """The pod's gang, as `namespace/name`. Empty if the pod is in none."""
        return f"{self.ref.namespace}/{self.gang.name}" if self.gang else ""

    @property
    def declared_ms(self) -> int:
        """The longest that the pod can hold its room once it starts: its deadline and grace period. Zero if unknown."""
        return (self.deadline_seconds + max(self.grace_seconds, 0)) * 1000 if self.deadline_seconds > 0 else 0

    @property
    def is_replica(self) -> bool:
        return self.controller_kind in ("ReplicaSet", "StatefulSet", "ReplicationController")

    @property
    def selectable(self) -> dict[str, str]:
        """The labels that selectors see: the pod's own, and for a replica the `CONTROLLER` pseudo-label."""
        return self.labels | {CONTROLLER: self.controller} if self.is_replica else self.labels

    @property
    def has_inter_pod_constraints(self) -> bool:
        """Whether the pod has required affinity or spread rules, so that a pod on any node can affect where it fits."""
        if not (self.terms or self.constraints.spreads):
            return False
        return any(not t.weight for t in self.terms) or any(s.required for s in self.constraints.spreads)

    @property
    def is_unbound(self) -> bool:
        """Whether the pod has no node and can still be bound."""
        return not (self.node or self.terminating or self.finished)

    @property
    def is_resized(self) -> bool:
        """Whether the pod is pinned and its requests no longer match its allocation."""
        if self.terminating or self.finished or self.problem or not self.allocation.cpus:
            return False
        memory = sum(charge.resources.get(MEMORY, 0) for charge in self.allocation.charges)
        pinned = parse_cpus(self.allocation.cpus).bit_count() * MILLICORES_PER_CPU
        return pinned != self.requests.get(CPU) or (
            self.numa.policy.is_strict and memory not in (0, self.requests.get(MEMORY))
        )

    def has_same_needs(self, before: "Pod") -> bool:
        """Whether the pod differs from `before` only in its version and in the status fields that Moorage writes."""
        return self == replace(
            before,
            version=self.version,
            condition=self.condition,
            extended_claim=self.extended_claim,
            nominated=self.nominated,
            recorded_nodes=self.recorded_nodes,
        )

    def has_same_needs_but_labels(self, before: "Pod") -> bool:
        """As `has_same_needs`, but labels count only where they are parsed into a field, as a gang's name is."""
        return self.has_same_needs(replace(before, labels=self.labels))
