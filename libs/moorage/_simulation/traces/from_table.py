"""Makes jobs from the rows of a CSV file. Their pods are written as manifests, and read by the watcher's parsers."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from moorage._simulation.applying import stored_facts
from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.traces.site import MOST_GPUS, TENANT_ALIASES
from moorage._simulation.traces.tables import Row, read_table
from moorage._simulation.traces.trace import NO_QUEUE, Job, Task, creation_time
from moorage._simulation.workloads import MOST_PODS
from moorage.events.facts import PodSeen
from moorage.model.pods import Pod, PodRef
from moorage.model.quantities import Resources, format_amount

EPOCH_MS = 946_684_800_000
"""The virtual time at which `submit_s` is zero. A pod's times are counted from 1970, and zero means unknown."""
MOST_TASKS = 2_000_000

_REQUIRED = ("submit_s", "duration_s", "gpus")
_ALIASES = TENANT_ALIASES | {"job": "name"}
_LATEST_SECONDS = 10**10
_LONGEST_SECONDS = 10**9


class Address(NamedTuple):
    """What a pod must bear to be in one queue."""

    namespace: str = "default"
    labels: tuple[tuple[str, str], ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()


class PodShape(NamedTuple):
    """What the pods of all jobs have in common."""

    scheduler: str
    most_gpus: int
    """A job of more GPUs is a gang."""
    per_gpu: Resources
    """What a pod asks for with each GPU."""
    grace_seconds: int


class _Kind(NamedTuple):
    """All in which one pod's manifest differs from another's, but for its name."""

    address: Address
    gpus: int
    gang_size: int
    priority: int
    deadline_seconds: int


def read_jobs(path: Path, shape: PodShape, address_of: Callable[[Row], Address]) -> list[Job]:
    """The jobs of a table, by the time of their submission, and then as they are written."""
    template = cache(lambda kind: _parsed(kind, shape))
    jobs, count = [], 0
    for number, row in enumerate(read_table(path, _REQUIRED, _ALIASES), 1):
        gpus = row.whole("gpus", 1, MOST_GPUS)
        if (size := math.ceil(gpus / shape.most_gpus)) > MOST_PODS or (count := count + size) > MOST_TASKS:
            raise row.refusal(f"a job may have {MOST_PODS:,} pods, and a trace {MOST_TASKS:,}")
        submit_ms = EPOCH_MS + _milliseconds(row.number("submit_s", 0, _LATEST_SECONDS))
        duration_ms = _milliseconds(row.number("duration_s", 0, _LONGEST_SECONDS))
        deadline = row.whole("deadline_s", 1, _LONGEST_SECONDS, 0)
        kind = _Kind(address_of(row), gpus, size, row.whole("priority", -(10**9), 10**9, 0), deadline)
        pods = _pods(f"job-{number:07}", kind, shape.most_gpus, template, creation_time(submit_ms))
        tasks = tuple(Task(pod, submit_ms, min(duration_ms, deadline * 1000 or duration_ms)) for pod in pods)
        jobs.append(Job(row.text("name", str(number)), row.text("tenant", NO_QUEUE), tasks, gpus))
    return sorted(jobs, key=lambda job: job.tasks[0].submit_ms)


def _milliseconds(seconds: Decimal) -> int:
    return round(seconds * 1000)


def _pods(job: str, whole: _Kind, most_gpus: int, template: Callable[[_Kind], Pod], created: str) -> Iterator[Pod]:
    for index, taken in enumerate(range(0, whole.gpus, most_gpus)):
        pod, name = template(whole._replace(gpus=min(most_gpus, whole.gpus - taken))), f"{job}-{index}"
        gang = replace(pod.gang, name=job) if pod.gang else None
        yield replace(pod, ref=PodRef(name, pod.ref.namespace, name), created=created, gang=gang)


def _parsed(kind: _Kind, shape: PodShape) -> Pod:
    annotations = dict(kind.address.annotations)
    if kind.gang_size > 1:
        annotations["gang.scheduling.koordinator.sh/name"] = "job"
        annotations["gang.scheduling.koordinator.sh/min-available"] = str(kind.gang_size)
    requests = {name: format_amount(name, amount * kind.gpus) for name, amount in shape.per_gpu.items()}
    spec: Json = {
        "schedulerName": shape.scheduler,
        "priority": kind.priority,
        "terminationGracePeriodSeconds": shape.grace_seconds,
        "containers": [{"name": "main", "image": "job", "resources": {"requests": requests}}],
        "tolerations": [{"key": name, "operator": "Exists"} for name in requests if "/" in name],
    } | ({"activeDeadlineSeconds": kind.deadline_seconds} if kind.deadline_seconds else {})
    meta = {"name": "job", "namespace": kind.address.namespace, "labels": dict(kind.address.labels)}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": meta | {"annotations": annotations}, "spec": spec}
    (fact,) = stored_facts([Manifest(body, "a job")])
    assert isinstance(fact, PodSeen)
    return fact.pod
