"""The results of a scheduling attempt, and topics: strings that name the objects whose change a pod can await."""

from typing import NamedTuple

from moorage.model.placements import Condition, NodeScore, PendingReason, Placement, RefusalGroup
from moorage.model.quantities import Resources
from moorage.model.values import Value

# Topics that stand for all objects of a kind
DEVICES = "devices"
STORAGE = "storage"
QUEUES = "queues"
HIERARCHIES = "hierarchies"
CLASSES = "classes"
"""The topic of all DeviceClasses, and of whether the cluster has DRA at all."""


def claim_topic(key: str) -> str:
    return f"claim {key}"


def volume_claim_topic(key: str) -> str:
    return f"volume claim {key}"


def volume_topic(name: str) -> str:
    return f"volume {name}"


def storage_class_topic(name: str) -> str:
    return f"storage class {name}"


def node_topic(node: str) -> str:
    return f"node {node}"


def gang_topic(gang: str) -> str:
    return f"gang {gang}"


def siblings_topic(group: str) -> str:
    """The topic of the pods that network topology rules bind together, by the name of their gang or controller."""
    return f"siblings {group}"


class Placed(NamedTuple):
    """The verdict that a pod has a node, with the count of candidate nodes and the best scores."""

    placement: Placement
    candidates: int
    scores: tuple[NodeScore, ...]


class NeededSlots(Value, frozen=True):
    """A condition that a gang cannot start without, and that is cheap to check: room for `count` pods like one."""

    uid: str
    """The member that stands for those pods."""
    count: int
    ignored: tuple[str, ...] = ()
    """The plugins that do not treat them alike, and so are not asked."""
    shared_claims: tuple[str, ...] = ()
    """The member's claims that its siblings use too, and that therefore do not count for each pod."""
    together: str = ""
    """The topology key of which they must share one domain, by their affinity to each other."""
    apart: str = ""
    """The topology key of which each needs a domain to itself, by their anti-affinity."""


class Unplaced(NamedTuple):
    """The verdict that a pod stays Pending, with the condition to show and the refused nodes by reason."""

    condition: Condition
    groups: tuple[RefusalGroup, ...] = ()
    awaits: tuple[str, ...] = ()
    """The topics whose change is a reason to try the pod again."""
    passing: bool = False
    """The cause usually passes in a moment, so the pod's condition is written only if it lasts."""
    nominated: str = ""
    """The node that is reserved for the pod, if any."""
    retry_ms: int | None = None
    """When to try again because time alone may have changed the answer."""
    plugins: tuple[str, ...] = ()
    """The plugins that refused the nodes. Only these are asked for queueing hints; if it is empty, all are."""
    signature: str = ""
    """The signature under which all members of a large gang wait, in place of their own."""
    needed_slots: NeededSlots | None = None
    """What the pod's gang lacks. Free room does not wake the pod until there is that much."""
    over_limit: bool = False
    """A queue's limit is in the way, under which evictions can make room as they can on a node."""
    demand: Resources | None = None
    """The least that the pod's gang would add to its queue."""

    @property
    def wants_room(self) -> bool:
        """Whether the pod is valid, and only lacks room on a node or under a limit."""
        return self.over_limit or self.condition.lacks_room

    @classmethod
    def because(cls, reason: PendingReason, message: str, *awaits: str, passing: bool = False) -> "Unplaced":
        """A verdict that refuses no node in particular. `awaits` are topics."""
        return cls(Condition.of(reason, message), (), awaits, passing)


Verdicts = dict[str, Placed | Unplaced]
"""The verdict on each pod of an attempt, by uid."""
