"""Volumes, their claims and what provisions and attaches them."""

from moorage.model.selectors import NodeTerm, Selector, selects
from moorage.model.values import Value


class PodVolume(Value, frozen=True):
    """A pod's volume that is backed by a PersistentVolumeClaim."""

    claim: str
    ephemeral: bool = False
    """Whether this is a generic ephemeral volume, whose claim must have been made for this pod."""


class Disk(Value, frozen=True):
    """A volume that is attached to a node, identified by its driver and handle."""

    driver: str
    handle: str
    shareable: bool = True
    """For a disk that a pod names inline: whether another pod on the node may use it too. Both pods must allow that."""


class Shape(Value, frozen=True):
    """The class, size and modes that a volume claim asks for, or that a volume has."""

    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = ()
    mode: str = "Filesystem"
    attributes_class: str = ""

    def suits(self, asked: "Shape") -> bool:
        return self.size >= asked.size and (self.mode, self.attributes_class) == (asked.mode, asked.attributes_class)


class VolumeClaim(Value, frozen=True):
    """A PersistentVolumeClaim."""

    namespace: str
    name: str
    uid: str = ""
    version: str = ""
    """The resourceVersion, kept only until the claim is bound."""
    owner: str = ""
    shape: Shape = Shape()
    selector: Selector = ()
    volume: str = ""
    bound: bool = False
    selected_node: str = ""
    obstacle: str = ""
    """Why no pod can use the claim, if none can."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Volume(Value, frozen=True):
    """A PersistentVolume."""

    name: str
    version: str = ""
    labels: dict[str, str] = {}
    shape: Shape = Shape()
    node_terms: tuple[NodeTerm, ...] = ()
    """The volume's node affinity. If it has terms, a node must match one."""
    claim: str = ""
    claim_uid: str = ""
    available: bool = False
    terminating: bool = False
    disk: Disk | None = None

    def reaches(self, labels: dict[str, str]) -> bool:
        """Whether a node with these labels can use the volume. As in Kubernetes, `matchFields` rules out no node."""
        terms = (term for term in self.node_terms if term.labels or term.fields)
        return not self.node_terms or any(selects(term.labels, labels) for term in terms)


class StorageClass(Value, frozen=True):
    name: str
    provisioner: str = ""
    """The provisioner's name. Empty if the class has only volumes that exist already."""
    waits_for_pod: bool = False
    node_terms: tuple[NodeTerm, ...] = ()


class Capacity(Value, frozen=True):
    """A CSIStorageCapacity."""

    namespace: str
    name: str
    storage_class: str = ""
    nodes: Selector | None = None
    largest: int = 0


class VolumeChoice(Value, frozen=True):
    """The volume that a placement chooses for a claim that is not bound yet."""

    claim: str
    volume: str = ""
    """The volume's name. Empty if a volume is to be provisioned on the pod's node."""
