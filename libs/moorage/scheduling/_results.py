"""What an attempt to place a pod comes to."""

from typing import NamedTuple

from moorage.model.placements import Condition, NodeScore, PendingReason, Placement, RefusalGroup

# Topics that stand for all objects of a kind
DEVICES = "devices"
STORAGE = "storage"
CLASSES = "classes"
"""Also whether there is DRA at all."""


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
    placement: Placement
    candidates: int
    scores: tuple[NodeScore, ...]


class Unplaced(NamedTuple):
    condition: Condition
    groups: tuple[RefusalGroup, ...] = ()
    awaits: tuple[str, ...] = ()
    """The topics on which news is a reason to try again."""
    passing: bool = False
    """This is how things usually stand for a moment, so the pod is told only if it lasts."""
    nominated: str = ""
    retry_ms: int | None = None
    """When time alone may have changed the answer."""
    plugins: tuple[str, ...] = ()
    """The plugins that refused the nodes. Only these are asked for queueing hints; if it is empty, all are."""

    @classmethod
    def because(cls, reason: PendingReason, message: str, *awaits: str, passing: bool = False) -> "Unplaced":
        return cls(Condition.of(reason, message), (), awaits, passing)


Verdicts = dict[str, Placed | Unplaced]
"""By uid."""
