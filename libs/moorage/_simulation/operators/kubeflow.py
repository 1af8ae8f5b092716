"""PyTorchJob, of Kubeflow's Training Operator 1.9, and MPIJob, of its MPI Operator."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import field

from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.operators.making import QUEUE, Gang, Setup, annotations_of, total_requests
from moorage._simulation.workloads import Count, Template, make_pod
from moorage.kube.wire.meta import Wire

_LABEL = "training.kubeflow.org"


class _Replicas(Wire):
    template: Template
    replicas: Count | None = None


class _SchedulingPolicy(Wire):
    min_available: Count | None = None
    queue: str = ""
    min_resources: Json | None = None
    priority_class: str = ""
    schedule_timeout_seconds: int | None = None


class _RunPolicy(Wire):
    scheduling_policy: _SchedulingPolicy = field(default_factory=_SchedulingPolicy)
    suspend: bool = False


class _PyTorchSpec(Wire):
    pytorch_replica_specs: dict[str, _Replicas]
    run_policy: _RunPolicy = field(default_factory=_RunPolicy)


class _PyTorchJob(Wire):
    spec: _PyTorchSpec


class _MpiSpec(Wire):
    mpi_replica_specs: dict[Literal["Launcher", "Worker"], _Replicas]
    run_policy: _RunPolicy = field(default_factory=_RunPolicy)


class _MpiJob(Wire):
    spec: _MpiSpec


def pytorch_job(job: Manifest, setup: Setup) -> Iterator[Json]:
    spec = msgspec.convert(job.body, _PyTorchJob).spec
    if spec.run_policy.suspend:
        return
    roles = {role.lower(): _counted(each, 1) for role, each in sorted(spec.pytorch_replica_specs.items())}
    gang = _gang(job, setup, spec.run_policy.scheduling_policy, roles)
    yield gang.pod_group(job)
    for role, (template, count) in roles.items():
        for index in range(count):
            labels = _labels(job, index, "pytorchjob-controller") | {f"{_LABEL}/replica-type": role}
            is_master = role == "master" or ("master" not in roles and index == 0)
            labels |= {f"{_LABEL}/job-role": "master"} if is_master else {}
            pod = gang.join(make_pod(job, template, f"{job.name}-{role}-{index}", labels), role)
            pod["spec"]["schedulerName"] = pod["spec"].get("schedulerName") or setup.scheduler
            yield pod


def mpi_job(job: Manifest, setup: Setup) -> Iterator[Json]:
    spec = msgspec.convert(job.body, _MpiJob).spec
    if spec.run_policy.suspend:
        return
    roles = {role.lower(): _counted(each, role == "Launcher") for role, each in sorted(spec.mpi_replica_specs.items())}
    gang = _gang(job, setup, spec.run_policy.scheduling_policy, roles)
    classes = (gang.priority_class, *(str(each.spec.get("priorityClassName", "")) for each, _ in roles.values()))
    queue = gang.queue or annotations_of(job).get(QUEUE, "")
    gang = gang._replace(queue=queue, priority_class=next(filter(None, classes), ""))
    yield gang.pod_group(job)
    for role, (template, count) in roles.items():
        for index in range(count):
            labels = _labels(job, index, "mpi-operator") | {f"{_LABEL}/job-role": role}
            pod = gang.join(make_pod(job, template, f"{job.name}-{role}-{index}", labels))
            pod["spec"]["schedulerName"] = setup.scheduler
            yield pod


def _counted(replicas: _Replicas, default: int) -> tuple[Template, int]:
    return replicas.template, int(default) if replicas.replicas is None else replicas.replicas


def _labels(job: Manifest, index: int, operator: str) -> dict[str, str]:
    return {f"{_LABEL}/operator-name": operator, f"{_LABEL}/job-name": job.name, f"{_LABEL}/replica-index": str(index)}


def _gang(job: Manifest, setup: Setup, policy: _SchedulingPolicy, roles: dict[str, tuple[Template, int]]) -> Gang:
    least = sum(count for _, count in roles.values()) if policy.min_available is None else policy.min_available
    resources = policy.min_resources or total_requests(roles.values(), least)
    timeout = policy.schedule_timeout_seconds
    return Gang(setup.group_api, job.name, least, resources, policy.queue, policy.priority_class, None, timeout)
