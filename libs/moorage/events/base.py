"""What all events share."""

from enum import StrEnum
from typing import ClassVar, NamedTuple

from moorage.model.pods import PodRef
from moorage.model.pools import DEFAULT_POOL
from moorage.model.values import Value

WATCHER = "watcher"
PLANNER = "planner"
ALLOCATOR = "allocator"
BINDER = "binder"
REGISTRAR = "registrar"
ENFORCER = "enforcer"
AUDITOR = "auditor"
SHADOW = "shadow"


def planner_of(pool: str) -> str:
    """The writer name of a pool's planner. Each pool's planner has its own Lease and epochs."""
    return PLANNER if pool == DEFAULT_POOL else f"{PLANNER}-{pool}"


def is_planner(writer: str) -> bool:
    return writer.partition("-")[0] == PLANNER


class Family(StrEnum):
    """The broad kind of an event, which is the third token of its subject."""

    FACT = "fact"
    DECISION = "decision"
    OUTCOME = "outcome"
    REPORT = "report"
    DESIRED = "desired"
    """The one family that is kept in the stream of desired states, and not in the log."""
    CONTROL = "control"
    CHECKPOINT = "checkpoint"


class About(NamedTuple):
    """The node and object that an event concerns, as its subject names them."""

    node: str = ""
    namespace: str = ""
    name: str = ""

    @classmethod
    def pod(cls, pod: PodRef, node: str = "") -> "About":
        return cls(node, pod.namespace, pod.name)


class Event(Value, frozen=True, tag_field="kind", tag=True):
    family: ClassVar[Family]

    def about(self) -> About | None:
        """What the event concerns. None if it concerns only its writer."""
        return None
