"""What the dashboard, `moorage top` and the demo show. Encoded as JSON, these are the API's answers."""

from msgspec import Struct

from moorage.model.desired import Flow
from moorage.scheduling._network_book import NetworkDomain


class Use(Struct, frozen=True):
    """How much of a resource is used, and how much there is."""

    used: int = 0
    total: int = 0


class Load(Struct, frozen=True):
    """The resource use of one node, or of the whole cluster."""

    millicores: Use = Use()
    """The CPU that is requested, out of what is allocatable."""
    memory: Use = Use()
    pinned_cpus: Use = Use()
    """The CPUs that are pinned, out of those that can be."""
    devices: Use = Use()
    """DRA's devices, and the GPUs of device plugins."""


class Traffic(Struct, frozen=True):
    egress: Flow
    ingress: Flow
    nodes: int = 1
    """How many nodes report traffic."""


class Tenant(Struct, frozen=True):
    """A pod that is bound to the node."""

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
    gpus: int = 0
    """How many GPUs a device plugin has given it."""


class Device(Struct, frozen=True):
    name: str
    driver: str
    zone: int | None
    holders: list[str]
    """The uids of the pods that hold the device."""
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
    """The devices that are attached to this node."""
    pods: list[Tenant]
    traffic: Traffic | None
    domains: list[NetworkDomain] = []
    """The network domains that the node is in, widest first."""
    gpus: Use = Use()
    """The GPUs of its device plugins. Which pod has which is not known."""
    taints: list[str] = []
    not_ready: bool = False


class Waiting(Struct, frozen=True):
    """A Pending pod."""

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
    """How many nodes match the search, on all pages."""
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
