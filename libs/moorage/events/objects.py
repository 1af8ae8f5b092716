"""Facts about namespaces, queues, hierarchies, jobs, Reservations, priorities, disruption budgets and storage."""

from typing import ClassVar

from moorage.events import facts
from moorage.events.base import About
from moorage.events.facts import Deleted, Identity, Seen
from moorage.model._network_topology import HierarchyObject
from moorage.model._queues import Queue
from moorage.model._reservations import Reservation
from moorage.model.gangs import OwnerApi
from moorage.model.neighbours import DisruptionBudget
from moorage.model.storage import Capacity, StorageClass, Volume, VolumeClaim


class ObjectDeleted(Deleted, frozen=True):
    collection: str
    name: str
    namespace: str = ""

    def identity(self) -> Identity:
        return self.collection, f"{self.namespace}/{self.name}".removeprefix("/")

    def about(self) -> About:
        return About("", self.namespace, self.name)


class NameSeen(Seen, frozen=True):
    """The base of the facts about cluster-scoped objects that have no struct in the model."""

    collection: ClassVar[str]

    name: str

    def deletion(self) -> Deleted:
        return ObjectDeleted(self.collection, self.name)


class NamespaceSeen(NameSeen, frozen=True):
    collection: ClassVar[str] = facts.NAMESPACES

    labels: dict[str, str] = {}
    queue: str = ""
    """The Volcano queue of the namespace's pods that name none."""


class PriorityClassSeen(NameSeen, frozen=True):
    collection: ClassVar[str] = facts.PRIORITY_CLASSES

    value: int = 0


class QueueSeen(Seen, frozen=True):
    queue: Queue

    def deletion(self) -> Deleted:
        return ObjectDeleted(facts.QUEUES[self.queue.api], self.queue.name, self.queue.namespace)


class HierarchySeen(Seen, frozen=True):
    hierarchy: HierarchyObject

    def deletion(self) -> Deleted:
        return ObjectDeleted(facts.HIERARCHIES[self.hierarchy.api], self.hierarchy.name)


class OwnerSeen(Seen, frozen=True):
    """A job that owns a PodGroup, with the scheduler names that its pods will have."""

    api: OwnerApi
    namespace: str
    name: str
    schedulers: tuple[str, ...] = ()

    def deletion(self) -> Deleted:
        return ObjectDeleted(facts.OWNERS[self.api], self.name, self.namespace)


class ReservationSeen(Seen, frozen=True):
    reservation: Reservation

    def deletion(self) -> Deleted:
        return ObjectDeleted(facts.RESERVATIONS, self.reservation.ref.name)


class CsiNodeSeen(NameSeen, frozen=True):
    collection: ClassVar[str] = facts.CSI_NODES

    limits: dict[str, int] = {}
    """How many volumes each driver can attach."""
    drivers: tuple[str, ...] = ()
    """The drivers that have registered on the node, with or without a limit."""


class CsiDriverSeen(NameSeen, frozen=True):
    collection: ClassVar[str] = facts.CSI_DRIVERS

    reports_capacity: bool = False
    required_on_node: bool = False
    """The driver's `preventPodSchedulingIfMissing`.

    A pod with one of the driver's volumes then goes only to a node where the driver has registered.
    """


class AttachmentSeen(NameSeen, frozen=True):
    collection: ClassVar[str] = facts.ATTACHMENTS

    node: str = ""
    volume: str = ""


class BudgetSeen(Seen, frozen=True):
    budget: DisruptionBudget

    def deletion(self) -> Deleted:
        return ObjectDeleted(facts.BUDGETS, self.budget.name, self.budget.namespace)


class VolumeClaimSeen(Seen, frozen=True):
    claim: VolumeClaim

    def deletion(self) -> Deleted:
        return ObjectDeleted(facts.VOLUME_CLAIMS, self.claim.name, self.claim.namespace)


class VolumeSeen(Seen, frozen=True):
    volume: Volume

    def deletion(self) -> Deleted:
        return ObjectDeleted(facts.VOLUMES, self.volume.name)


class StorageClassSeen(Seen, frozen=True):
    storage_class: StorageClass

    def deletion(self) -> Deleted:
        return ObjectDeleted(facts.STORAGE_CLASSES, self.storage_class.name)


class CapacitySeen(Seen, frozen=True):
    capacity: Capacity

    def deletion(self) -> Deleted:
        return ObjectDeleted(facts.CAPACITIES, self.capacity.name, self.capacity.namespace)
