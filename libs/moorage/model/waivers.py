"""Other schedulers' rules that Moorage does not evaluate, and that its configuration can waive."""

from enum import StrEnum

from moorage.model.values import Value

DEFAULT_QUEUE = "default"
"""The queue that Volcano gives every job that names none, so being in it is no rule to obey."""


class Waiver(StrEnum):
    """A kind of unsupported rule that the configuration can tell the planner to ignore."""

    VOLCANO_QUEUES = "volcano-queues"
    ELASTIC_QUOTAS = "elastic-quotas"
    RESERVATIONS = "reservations"
    DEVICE_SHARING = "device-sharing"
    DEVICE_HINTS = "device-hints"
    NETWORK_TOPOLOGY = "network-topology"
    SUB_GROUPS = "sub-groups"
    GROUP_CLAIMS = "group-claims"
    WORKLOADS = "workloads"
    USAGE_THRESHOLDS = "usage-thresholds"
    REVOCABLE_ZONES = "revocable-zones"


class Reliance(Value, frozen=True):
    """A rule of a pod, PodGroup or node that Moorage does not evaluate."""

    waiver: str
    """The `Waiver` that covers the rule. It is text, so that a planner can read one that only a newer watcher knows."""
    what: str
    queue: str = ""
    parsed: bool = False
    """Whether the fact also holds the rule itself. The reliance is then only for planners of earlier releases."""
