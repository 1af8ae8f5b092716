"""Other schedulers' rules that Moorage does not evaluate, and that its configuration can waive."""

from enum import StrEnum

from moorage.model.values import Value

DEFAULT_QUEUE = "default"
"""Volcano puts every job that names no queue there, so being in it asks for nothing."""


class Waiver(StrEnum):
    VOLCANO_QUEUES = "volcano-queues"
    ELASTIC_QUOTAS = "elastic-quotas"
    RESERVATIONS = "reservations"
    DEVICE_SHARING = "device-sharing"
    DEVICE_HINTS = "device-hints"
    NETWORK_TOPOLOGY = "network-topology"
    SUB_GROUPS = "sub-groups"
    GROUP_CLAIMS = "group-claims"
    WORKLOADS = "workloads"


class Reliance(Value, frozen=True):
    """One such rule of a pod or PodGroup."""

    waiver: str
    """As text, so that a planner can read one that only a newer watcher knows."""
    what: str
    queue: str = ""
