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


def planner_of(pool: str) -> str:
    """Its name as a writer. Each has its own Lease and epochs."""
    return PLANNER if pool == DEFAULT_POOL else f"{PLANNER}-{pool}"


def is_planner(writer: str) -> bool:
    return writer.partition("-")[0] == PLANNER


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
