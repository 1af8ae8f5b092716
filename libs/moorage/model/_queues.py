"""Queues: the one model into which Volcano's Queue and both kinds of ElasticQuota are read."""

from enum import StrEnum

from moorage.model.pools import DEFAULT_POOL
from moorage.model.quantities import Billionths, Resources
from moorage.model.selectors import Selector
from moorage.model.values import Value

QUOTA_LABEL = "quota.scheduling.koordinator.sh/name"
DEFAULT_QUOTA = "koordinator-default-quota"
SYSTEM_QUOTA = "koordinator-system-quota"
ROOT_NAMES = ("", "root", "koordinator-root-quota")
"""The names that stand for the root of the tree."""
DEVICE_CLASS = "deviceclass/"
"""`deviceclass/CLASS` is the resource that counts a class's devices, and `NAME.deviceclass/CLASS` their capacity."""


class QueueApi(StrEnum):
    """The API groups whose objects are queues."""

    VOLCANO = "scheduling.volcano.sh"
    KOORDINATOR = "scheduling.sigs.k8s.io"
    PLUGINS = "scheduling.x-k8s.io"

    @property
    def kind(self) -> str:
        return "Queue" if self is QueueApi.VOLCANO else "ElasticQuota"

    @property
    def resource(self) -> str:
        return f"{self.kind.lower()}s"

    @property
    def version(self) -> str:
        return "v1beta1" if self is QueueApi.VOLCANO else "v1alpha1"


class History(Value, frozen=True):
    """The decayed average of a queue's standing, and when it was taken, in milliseconds since 1970."""

    standing: Billionths = 0
    at_ms: int = 0


class Queue(Value, frozen=True):
    """One queue object as it is written. The amounts in force also depend on the rest of the tree."""

    api: QueueApi
    name: str
    namespace: str = ""
    version: str = ""
    created: str = ""
    parent: str = ""
    """Empty for a child of the root."""
    is_parent: bool = False
    """Whether the queue says that it is no leaf, even while it has no children."""
    guarantee: Resources = {}
    deserved: Resources = {}
    limit: Resources = {}
    weight: int = 1
    shared_weight: Resources = {}
    """Koordinator's weight, by resource. It stands for capacity times weight."""
    priority: int = 0
    reclaimable: bool = True
    closed: str = ""
    """The state in which the queue admits nothing, such as `Closing`. Empty while it is open."""
    fifo: bool = False
    required_nodes: Selector = ()
    preferred_nodes: Selector = ()
    """Each of these that a node meets raises its score."""
    namespaces: tuple[str, ...] = ()
    """The namespaces whose pods are in this queue unless they name another."""
    min_run_ms: int | None = None
    pool: str = DEFAULT_POOL
    history: History = History()
    used: Resources = {}
    """What the object's status shows. It is only compared with the real use, to tell whether to write."""
    problem: str = ""
    """Which field cannot be understood, and why."""
    movable: bool = False
    """Whether all its pods opt in to being moved."""

    @property
    def key(self) -> str:
        """The queue's name in the tree. Only scheduler-plugins' names are not global."""
        return f"{self.namespace}/{self.name}" if self.api is QueueApi.PLUGINS else self.name

    @property
    def has_amounts(self) -> bool:
        return bool(self.guarantee or self.deserved or self.limit)
