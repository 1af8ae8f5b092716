"""Koordinator's Reservations: room on a node that is held for the pods which its owners match."""

from enum import StrEnum

from msgspec.structs import replace

from moorage.model.nodes import Taint
from moorage.model.placements import ReservationRef
from moorage.model.pods import HostPort, Pod, PodRef
from moorage.model.quantities import Resources
from moorage.model.selectors import Selector, selects
from moorage.model.values import Value

KIND = "Reservation"
GROUP = "scheduling.koordinator.sh"
VERSION = "v1alpha1"


class Phase(StrEnum):
    PENDING = "Pending"
    WAITING = "Waiting"
    """It holds room on its node, which no owner may use yet."""
    AVAILABLE = "Available"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Owner(Value, frozen=True):
    """One entry of a Reservation's `owners`. A pod must match every field that is set."""

    selector: Selector = ()
    namespaces: tuple[str, ...] = ()
    name: str = ""
    uid: str = ""
    controller: str = ""
    controller_kind: str = ""
    controller_name: str = ""
    needs_controller: bool = False

    def matches(self, pod: Pod) -> bool:
        pairs = (
            *((each, pod.ref.namespace) for each in self.namespaces),
            (self.name, pod.ref.name),
            (self.uid, pod.ref.uid),
            (self.controller, pod.controller),
            (self.controller_kind, pod.controller_kind),
            (self.controller_name, pod.controller_name),
        )
        is_named = all(wanted in ("", actual) for wanted, actual in pairs)
        return is_named and bool(pod.controller or not self.needs_controller) and selects(self.selector, pod.labels)


class ReservationStatus(Value, frozen=True):
    phase: str = ""
    node: str = ""
    allocatable: Resources = {}
    allocated: Resources = {}
    owners: tuple[PodRef, ...] = ()
    reason: str = ""
    """The reason of its last condition."""
    message: str = ""


class Reservation(Value, frozen=True):
    ref: ReservationRef
    version: str = ""
    scheduler: str = ""
    labels: dict[str, str] = {}
    owners: tuple[Owner, ...] = ()
    allocate_once: bool = True
    restricted: tuple[str, ...] | None = None
    """The resources of which an owner may take no more than is reserved. Empty stands for all, and None for none."""
    taints: tuple[Taint, ...] = ()
    order: int = 0
    """Of the Reservations that a pod may use, that with the lowest order above zero is preferred."""
    expires_ms: int = 0
    """Zero if it never expires."""
    host_ports: tuple[HostPort, ...] = ()
    pod: Pod | None = None
    """While it has no node, the pod of its template, which stands for it in the search for one."""
    status: ReservationStatus = ReservationStatus()
    problem: str = ""
    """Which field cannot be understood. It then has no owners, and keeps any room that its status shows."""
    wanted_node: str = ""
    """The template's `nodeName`."""

    @property
    def is_over(self) -> bool:
        return self.status.phase in (Phase.SUCCEEDED, Phase.FAILED)

    def has_expired(self, stamp_ms: int) -> bool:
        return 0 < self.expires_ms <= stamp_ms

    def waiting_on(self, node: str) -> "Reservation":
        """As it counts while the write that gives it this node is in flight."""
        assert self.pod is not None
        return replace(self, status=ReservationStatus(Phase.WAITING.value, node, self.pod.requests))
