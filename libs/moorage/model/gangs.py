"""Gangs: pods that are of use only together."""

from enum import StrEnum

from moorage.model.values import Value
from moorage.model.waivers import Reliance


class GroupApi(StrEnum):
    """The API groups that have a PodGroup."""

    VOLCANO = "scheduling.volcano.sh"
    PLUGINS = "scheduling.x-k8s.io"
    KOORDINATOR = "scheduling.sigs.k8s.io"
    KUBERNETES = "scheduling.k8s.io"


SCHEDULED = "Scheduled"
"""Kubernetes' PodGroup has a condition in place of a phase. This phase stands for that condition being true."""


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
    """Zero for a group whose pods are placed one by one."""
    min_per_task: dict[str, int] = {}
    timeout_ms: int = 0
    queue: str = ""
    linked: tuple[str, ...] = ()
    status: GroupStatus = GroupStatus()
    reliances: tuple[Reliance, ...] = ()
    problem: str = ""
    api_version: str = ""
    """The version of its API that the cluster serves. Only Kubernetes' own PodGroup has several."""
    priority: int | None = None
    preempts: bool | None = None
    """If the group states these two, its pods must agree with it."""
    evicted_whole: bool = False
    """No member may be preempted without all the others."""

    @property
    def gang(self) -> str:
        return f"{self.namespace}/{self.name}"
