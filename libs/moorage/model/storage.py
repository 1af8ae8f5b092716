"""Volumes, their claims and what provisions and attaches them."""

from moorage.model.selectors import NodeTerm, Selector, selects
from moorage.model.values import Value


class PodVolume(Value, frozen=True):
    claim: str
    ephemeral: bool = False
    """The claim must have been made for this pod."""


class Disk(Value, frozen=True):
    """What is attached to a node."""

    driver: str
    handle: str
    shareable: bool = True
    """For a disk that a pod names itself: whether another pod of the node may name it too, if it says the same."""


class Shape(Value, frozen=True):
    """What a claim asks for, or a volume has."""

    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = ()
    mode: str = "Filesystem"
    attributes_class: str = ""

    def suits(self, asked: "Shape") -> bool:
        return self.size >= asked.size and (self.mode, self.attributes_class) == (asked.mode, asked.attributes_class)


class VolumeClaim(Value, frozen=True):
    namespace: str
    name: str
    uid: str = ""
    version: str = ""
    """Only until it is bound."""
    owner: str = ""
    shape: Shape = Shape()
    selector: Selector = ()
    volume: str = ""
    bound: bool = False
    selected_node: str = ""
    obstacle: str = ""
    """Why no pod can use it."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Volume(Value, frozen=True):
    name: str
    version: str = ""
    labels: dict[str, str] = {}
    shape: Shape = Shape()
    node_terms: tuple[NodeTerm, ...] = ()
    """If there are any, a node must match one."""
    claim: str = ""
    claim_uid: str = ""
    available: bool = False
    terminating: bool = False
    disk: Disk | None = None

    def reaches(self, labels: dict[str, str]) -> bool:
        """As in Kubernetes, by labels alone: `matchFields` rules out no node."""
        terms = (term for term in self.node_terms if term.labels or term.fields)
        return not self.node_terms or any(selects(term.labels, labels) for term in terms)


class StorageClass(Value, frozen=True):
    name: str
    provisioner: str = ""
    """Empty if it has only volumes that exist already."""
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
    """For a claim that is not bound yet."""

    claim: str
    volume: str = ""
    """Empty if one is to be provisioned on the pod's node."""
