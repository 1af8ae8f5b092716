"""What the dashboard, `moorage top` and the demo show. Encoded as JSON, these are the API's answers."""

from msgspec import Struct

from moorage.model.desired import Flow


class Use(Struct, frozen=True):
    used: int = 0
    total: int = 0


class Load(Struct, frozen=True):
    """Of one node, or of all."""

    millicores: Use = Use()
    """Requested, of what is allocatable."""
    memory: Use = Use()
    pinned_cpus: Use = Use()
    """Of those that can be pinned."""
    devices: Use = Use()


class Traffic(Struct, frozen=True):
    egress: Flow
    ingress: Flow
    nodes: int = 1
    """How many report any."""


class Tenant(Struct, frozen=True):
    uid: str
    namespace: str
    name: str
    created: str
    policy: str
    zones: list[int]
    cpus: str
    devices: list[str]
    gang: str
    network_class: str
    terminating: bool


class Device(Struct, frozen=True):
    name: str
    driver: str
    zone: int | None
    holders: list[str]
    """The uids of the pods."""
    claims: list[str]
    taints: list[str]


class Zone(Struct, frozen=True):
    id: int
    cpus: str
    cores: list[list[int]]
    memory: Use


class Node(Struct, frozen=True):
    name: str
    load: Load
    cordoned: bool
    problem: str
    zones: list[Zone]
    reserved_cpus: list[int]
    pinned: dict[int, str]
    """The uid of the pod that holds each pinned CPU."""
    devices: list[Device]
    """Those attached to this node."""
    pods: list[Tenant]
    traffic: Traffic | None


class Waiting(Struct, frozen=True):
    uid: str
    namespace: str
    name: str
    scheduler: str
    priority: int
    created: str
    gang: str
    reason: str
    message: str


class NodePage(Struct, frozen=True):
    total: int
    """How many match."""
    offset: int
    items: list[Node]


class WaitingPage(Struct, frozen=True):
    total: int
    offset: int
    items: list[Waiting]


class Summary(Struct, frozen=True):
    nodes: int
    bound_pods: int
    pending_pods: int
    load: Load
    pods_by_class: dict[str, int]
    pending_by_reason: dict[str, int]
    traffic: Traffic | None
