"""A trace: a cluster, and the jobs that are submitted to it over time."""

from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.events.facts import Deleted, Seen
from moorage.history.moments import format_time
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod

GPU = "nvidia.com/gpu"
NO_QUEUE = ""


class Task(NamedTuple):
    """One pod of a job. If it is evicted, a pod like it takes its place."""

    pod: Pod
    """The pod as it is submitted. One with a node is running when the trace begins."""
    submit_ms: int
    duration_ms: int | None
    """How long it must run. None if that is not known: it then runs until it is withdrawn, or the trace ends."""
    withdrawn_ms: int | None = None
    """When its owner deletes it, whether it has started or not."""


class Job(NamedTuple):
    name: str
    queue: str
    """The name under which the job is reported."""
    tasks: tuple[Task, ...]
    amount: int
    """What its pods ask for together, of the trace's resource."""


@dataclass
class Trace:
    objects: list[Seen]
    """The cluster at the start: nodes, queues, and all else but the pods of the jobs."""
    jobs: list[Job]
    config: PlannerConfig
    start_ms: int
    end_ms: int | None = None
    """When a recording ends. None: the trace runs until its last job is done."""
    changes: list[tuple[int, Seen | Deleted]] = field(default_factory=list)
    """What happens to the cluster later, each with its time."""
    resource: str = GPU
    """The resource that the figures count."""
    deserved: dict[str, int] = field(default_factory=dict)
    """What each queue deserves of that resource."""
    zero_ms: int | None = None
    """The time from which a job's own times are counted, if that is not the start."""
    rack_label: str = ""
    """The node label that names a rack, if the figures are to count racks."""


def creation_time(time_ms: int) -> str:
    """A time as Kubernetes writes it, in whole seconds."""
    return format_time(time_ms)[:19] + "Z"
