"""Gangs: pods that are of use only together."""

from enum import StrEnum

from moorage.model.values import Value
from moorage.model.waivers import Reliance


class GroupApi(StrEnum):
    """The API groups that have a PodGroup."""

    VOLCANO = "scheduling.volcano.sh"
    PLUGINS = "scheduling.x-k8s.io"
    KOORDINATOR = "scheduling.sigs.k8s.io"


class Membership(Value, frozen=True):
    """What a pod says about its gang."""

    name: str
    api: GroupApi
    min_members: int = 0
    """Zero leaves it to the PodGroup. So does a timeout of zero."""
    timeout_ms: int = 0
    task: str = ""
    linked: tuple[str, ...] = ()
    """Other gangs, as `namespace/name`, that must be placed in the same statement."""
    phase: str = ""
    provisional: bool = False
    """It is bound, and its gang has yet to be seen whole."""


class GroupStatus(Value, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class PodGroup(Value, frozen=True):
    api: GroupApi
    namespace: str
    name: str
    version: str = ""
    min_members: int = 1
    min_per_task: dict[str, int] = {}
    timeout_ms: int = 0
    queue: str = ""
    linked: tuple[str, ...] = ()
    status: GroupStatus = GroupStatus()
    reliances: tuple[Reliance, ...] = ()
    problem: str = ""

    @property
    def gang(self) -> str:
        return f"{self.namespace}/{self.name}"
