"""The fields of a Pod that are read. Environment, commands and arguments are not among them."""

from typing import Any

from msgspec import field

from moorage.kube.wire.meta import Object, Quantities, Wire
from moorage.model.pods import Toleration
from moorage.model.selectors import NodeTerm, Selector, equalities


class ResourceRequirements(Wire):
    requests: Quantities = {}


class Port(Wire):
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class RestartRule(Wire):
    action: str = ""


class VolumeMount(Wire):
    bind_mount_options: tuple[str, ...] = ()


class Container(Wire):
    name: str = ""
    image: str = ""
    resources: ResourceRequirements | None = None
    ports: list[Port] = []
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether an init container keeps running beside the others. Meaningless for other containers."""
        return self.restart_policy == "Always"


class NodeSelectorTerm(Wire):
    match_expressions: Selector = ()
    match_fields: Selector = ()

    @property
    def term(self) -> NodeTerm:
        return NodeTerm(self.match_expressions, self.match_fields)


class NodeSelector(Wire):
    node_selector_terms: list[NodeSelectorTerm] | None = None

    @property
    def terms(self) -> tuple[NodeTerm, ...]:
        """The selector's terms. A selector without any matches no node, so it becomes one empty term."""
        return tuple(each.term for each in self.node_selector_terms or [NodeSelectorTerm()])


class PreferredTerm(Wire):
    weight: int
    preference: NodeSelectorTerm


class NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[PreferredTerm] = field(default=[], name="preferredDuringSchedulingIgnoredDuringExecution")


class LabelSelector(Wire):
    match_labels: dict[str, str] = {}
    match_expressions: Selector = ()

    @property
    def selector(self) -> Selector:
        return equalities(self.match_labels) + self.match_expressions


class PodAffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None


class WeightedTerm(Wire):
    weight: int
    pod_affinity_term: PodAffinityTerm


class SpreadConstraint(Wire):
    topology_key: str
    max_skew: int
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: list[str] = []


class PodAffinity(Wire):
    required: list[PodAffinityTerm] = field(default=[], name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[WeightedTerm] = field(default=[], name="preferredDuringSchedulingIgnoredDuringExecution")


class Affinity(Wire):
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)
    pod_affinity: PodAffinity = field(default_factory=PodAffinity)
    pod_anti_affinity: PodAffinity = field(default_factory=PodAffinity)


class Gate(Wire):
    name: str


class ClaimName(Wire):
    name: str = ""
    resource_claim_name: str | None = None


class SchedulingGroup(Wire):
    pod_group_name: str = ""


class WorkloadReference(Wire):
    name: str = ""


class PodSpec(Wire):
    scheduler_name: str = "default-scheduler"
    node_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str | None = None
    host_network: bool = False
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: ResourceRequirements | None = None
    overhead: Quantities = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity = field(default_factory=Affinity)
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: list[Gate] = []
    topology_spread_constraints: list[SpreadConstraint] = []
    resource_claims: list[ClaimName] = []
    volumes: list[dict[str, Any]] = []
    host_users: bool | None = None
    ephemeral_containers: list[Container] = []
    scheduling_group: SchedulingGroup = field(default_factory=SchedulingGroup)
    workload_ref: WorkloadReference | None = None
    termination_grace_period_seconds: int | None = None
    active_deadline_seconds: int | None = None


class PodCondition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class ContainerStatus(Wire):
    name: str = ""
    allocated_resources: Quantities = {}
    resources: ResourceRequirements | None = None


class PodAddress(Wire):
    ip: str = ""


class MappedResource(Wire):
    name: str
    quantity: str | int | float | None = None


class OverheadResource(Wire):
    name: str
    per_pod: str | int | float | None = None
    per_container: str | int | float | None = None


class NodeAllocatableClaimStatus(Wire):
    """What the devices of one claim take from the node's allocatable resources."""

    containers: list[str] = []
    mapping: list[MappedResource] = []
    overhead: list[OverheadResource] = []
    resources: Quantities = {}
    """Kubernetes 1.36 has this in place of `mapping` and `overhead`."""


class PodStatus(Wire):
    phase: str = ""
    addresses: list[PodAddress] = field(default=[], name="podIPs")
    qos_class: str = ""
    nominated_node_name: str = ""
    conditions: list[PodCondition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: list[ClaimName] = []
    extended_resource_claim_status: ClaimName | None = None
    resources: ResourceRequirements | None = None
    allocated_resources: Quantities = {}
    node_allocatable_resource_claim_statuses: list[NodeAllocatableClaimStatus] = []
    start_time: str | None = None

    def condition(self, kind: str) -> PodCondition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)


class PodObject(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)
