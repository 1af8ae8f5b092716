"""Gangs: groups of pods that must be placed together or not at all."""

from enum import StrEnum

from moorage.model._network_topology import SubGroupPolicy, TopologyRule
from moorage.model.quantities import Resources
from moorage.model.values import Value
from moorage.model.waivers import Reliance


class GroupApi(StrEnum):
    """The API groups that have a PodGroup."""

    VOLCANO = "scheduling.volcano.sh"
    PLUGINS = "scheduling.x-k8s.io"
    KOORDINATOR = "scheduling.sigs.k8s.io"
    KUBERNETES = "scheduling.k8s.io"


class OwnerApi(StrEnum):
    """The API groups of the jobs whose operators create no pods until a Volcano PodGroup is admitted."""

    VOLCANO = "batch.volcano.sh"
    KUBEFLOW = "kubeflow.org"

    @property
    def kind(self) -> str:
        return "Job" if self is OwnerApi.VOLCANO else "PyTorchJob"

    @property
    def resource(self) -> str:
        return f"{self.kind.lower()}s"

    @property
    def version(self) -> str:
        return "v1alpha1" if self is OwnerApi.VOLCANO else "v1"


class MatchPolicy(StrEnum):
    """Koordinator's choice of which pods count toward a gang's minimum."""

    ONLY_WAITING = "only-waiting"
    """Only pending pods, so each batch must reach the minimum by itself."""
    WAITING_AND_RUNNING = "waiting-and-running"
    ONCE_SATISFIED = "once-satisfied"
    """Pending and bound pods, until the gang has been whole once. After that its pods are placed one by one."""


SCHEDULED = "Scheduled"
"""The phase given to a Kubernetes PodGroup whose scheduled condition is true. That API has no phases."""


class Membership(Value, frozen=True):
    """What a pod says about its gang."""

    name: str
    api: GroupApi
    min_members: int = 0
    """The gang's minimum size. Zero, here or in `timeout_ms`, leaves the value to the PodGroup."""
    timeout_ms: int = 0
    task: str = ""
    linked: tuple[str, ...] = ()
    """Other gangs, as `namespace/name`, that must be placed in the same statement."""
    phase: str = ""
    provisional: bool = False
    """Whether the pod was bound and its gang has yet to be seen with all required members bound."""
    match_policy: MatchPolicy | None = None
    inherits_priority: bool = False
    """Whether the pod has no priority of its own, and so takes that of its Volcano PodGroup."""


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
    """The gang's minimum size. Zero for a group whose pods are placed one by one."""
    min_per_task: dict[str, int] = {}
    timeout_ms: int = 0
    queue: str = ""
    linked: tuple[str, ...] = ()
    status: GroupStatus = GroupStatus()
    reliances: tuple[Reliance, ...] = ()
    problem: str = ""
    api_version: str = ""
    """The version of the PodGroup API that the cluster serves. Only Kubernetes' own PodGroup has several."""
    priority: int | None = None
    preempts: bool | None = None
    """Whether the group may preempt. If the group sets this or `priority`, its pods must agree with it."""
    evicted_whole: bool = False
    """Whether a member may be preempted only together with all the others."""
    match_policy: MatchPolicy | None = None
    priority_class: str = ""
    """The PriorityClass of the members that name none, in Volcano's PodGroup."""
    min_resources: Resources = {}
    """What a Volcano group's queue must be able to promise it before its pods are placed."""
    created: str = ""
    """Filled only for Volcano's groups, which are admitted oldest first."""
    topology: TopologyRule | None = None
    sub_groups: tuple[SubGroupPolicy, ...] = ()
    owner: str = ""
    """The job that made the group, as `API/name`, if it is of an `OwnerApi`."""
    uid: str = ""

    @property
    def gang(self) -> str:
        return f"{self.namespace}/{self.name}"
