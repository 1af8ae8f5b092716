"""What all events share."""

from enum import StrEnum
from typing import ClassVar, NamedTuple

from moorage.model.pods import PodRef
from moorage.model.values import Value

WATCHER = "watcher"
PLANNER = "planner"
ALLOCATOR = "allocator"
BINDER = "binder"
REGISTRAR = "registrar"
ENFORCER = "enforcer"


class Family(StrEnum):
    FACT = "fact"
    DECISION = "decision"
    OUTCOME = "outcome"
    REPORT = "report"
    DESIRED = "desired"
    """The one family that is kept in the second stream."""
    CONTROL = "control"
    CHECKPOINT = "checkpoint"


class About(NamedTuple):
    """What an event concerns, as far as its subject tells."""

    node: str = ""
    namespace: str = ""
    name: str = ""

    @classmethod
    def pod(cls, pod: PodRef, node: str = "") -> "About":
        return cls(node, pod.namespace, pod.name)


class Event(Value, frozen=True, tag_field="kind", tag=True):
    family: ClassVar[Family]

    def about(self) -> About | None:
        """None for an event that concerns only its writer."""
        return None
