"""The results of a scheduling attempt, and topics: strings that name the objects whose change a pod can await."""

from typing import NamedTuple

from moorage.model.placements import Condition, NodeScore, PendingReason, Placement, RefusalGroup

# Topics that stand for all objects of a kind
DEVICES = "devices"
STORAGE = "storage"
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


class Placed(NamedTuple):
    """The verdict that a pod has a node, with the count of candidate nodes and the best scores."""

    placement: Placement
    candidates: int
    scores: tuple[NodeScore, ...]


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

    @classmethod
    def because(cls, reason: PendingReason, message: str, *awaits: str, passing: bool = False) -> "Unplaced":
        """A verdict that refuses no node in particular. `awaits` are topics."""
        return cls(Condition.of(reason, message), (), awaits, passing)


Verdicts = dict[str, Placed | Unplaced]
"""The verdict on each pod of an attempt, by uid."""
