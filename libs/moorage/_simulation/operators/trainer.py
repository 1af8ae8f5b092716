"""TrainJob, of Kubeflow Trainer 2, which fills in the JobSet of a training runtime."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.operators.making import QUEUE, Gang, Setup, merged, total_requests
from moorage._simulation.operators.sets import JobSetSpec, ReplicatedJob, pods_of_job_set
from moorage._simulation.workloads import Count, TemplateMeta
from moorage.kube.wire.meta import Wire
from moorage.model.gangs import GroupApi
from moorage.model.values import InvalidValueError

GROUP = "trainer.kubeflow.org"
RUNTIME_KINDS = "ClusterTrainingRuntime", "TrainingRuntime"

_NODE = "node"
"""The name of the trainer's container, and under MPI of the workers' Job."""
_OLDER_FIELDS = "podSpecOverrides", "podTemplateOverrides", "labels", "annotations"


class _Reference(Wire):
    name: str
    kind: str = RUNTIME_KINDS[0]


class _Trainer(Wire):
    num_nodes: Count | None = None
    resources_per_node: Json | None = None


class _Patch(Wire):
    training_runtime_spec: Json = {}


class _JobSpec(Wire):
    runtime_ref: _Reference
    trainer: _Trainer = field(default_factory=_Trainer)
    runtime_patches: list[_Patch] = []
    suspend: bool = False


class _TrainJob(Wire):
    spec: _JobSpec


class _Mpi(Wire):
    run_launcher_as_node: bool = False


class _MlPolicy(Wire):
    num_nodes: Count = 1
    mpi: _Mpi | None = None


class _GroupOptions(Wire):
    network_topology: Json | None = None
    schedule_timeout_seconds: int = 60


class _PodGroupPolicy(Wire):
    coscheduling: _GroupOptions | None = None
    volcano: _GroupOptions | None = None


class _JobSetTemplate(Wire):
    spec: JobSetSpec
    metadata: TemplateMeta = field(default_factory=TemplateMeta)


class _RuntimeSpec(Wire):
    template: _JobSetTemplate
    ml_policy: _MlPolicy = field(default_factory=_MlPolicy)
    pod_group_policy: _PodGroupPolicy = field(default_factory=_PodGroupPolicy)


def train_job(job: Manifest, setup: Setup) -> Iterator[Json]:
    spec = msgspec.convert(job.body, _TrainJob).spec
    if older := [name for name in _OLDER_FIELDS if job.body["spec"].get(name)]:
        raise InvalidValueError(f"spec.{older[0]} is not planned; give it as spec.runtimePatches")
    runtime = _runtime(job, spec, setup)
    jobs = [_sized(each, spec.trainer, runtime.ml_policy) for each in runtime.template.spec.replicated_jobs]
    annotations = runtime.template.metadata.annotations
    gang = None if spec.suspend else _gang(job, runtime.pod_group_policy, jobs, annotations.get(QUEUE, ""))
    yield from [gang.pod_group(job)] if gang else ()
    for pod in pods_of_job_set(job, JobSetSpec(jobs, spec.suspend), annotations):
        yield gang.join(pod) if gang else pod


def _runtime(job: Manifest, spec: _JobSpec, setup: Setup) -> _RuntimeSpec:
    """The job's runtime, with its patches applied."""
    wanted = spec.runtime_ref
    for each in reversed(setup.objects):
        is_near = wanted.kind == RUNTIME_KINDS[0] or each.namespace in ("", job.namespace)
        if (each.group, each.kind, each.name) == (GROUP, wanted.kind, wanted.name) and is_near:
            body = each.body.get("spec")
            for patch in spec.runtime_patches:
                body = merged(body, patch.training_runtime_spec)
            with each.blamed():
                return msgspec.convert(body, _RuntimeSpec)
    raise InvalidValueError(f"spec.runtimeRef names the {wanted.kind} {wanted.name}; give that with -f too")


def _sized(job: ReplicatedJob, trainer: _Trainer, policy: _MlPolicy) -> ReplicatedJob:
    """The Job with the trainer's number of nodes and its resources, as far as they apply to it."""
    spec, nodes = job.template.spec, policy.num_nodes if trainer.num_nodes is None else trainer.num_nodes
    is_trainer = job.template.metadata.labels.get(f"{GROUP}/trainjob-ancestor-step") == "trainer"
    is_mpi_worker, launcher_is_a_node = policy.mpi and job.name == _NODE, policy.mpi and policy.mpi.run_launcher_as_node
    if is_mpi_worker or (is_trainer and not policy.mpi):
        count = max(nodes - 1, 1) if launcher_is_a_node else nodes
        spec, job = replace(spec, parallelism=count, completions=count), replace(job, replicas=1)
    containers = msgspec.convert(spec.template.spec.get("containers", []), list[dict[str, Any]])
    if trainer.resources_per_node and (is_trainer or (is_mpi_worker and launcher_is_a_node)):
        sized = {"resources": trainer.resources_per_node}
        containers = [merged(each, sized) if each.get("name") == _NODE else each for each in containers]
        spec = replace(spec, template=replace(spec.template, spec=spec.template.spec | {"containers": containers}))
    return replace(job, template=replace(job.template, spec=spec))


def _gang(job: Manifest, policy: _PodGroupPolicy, jobs: list[ReplicatedJob], queue: str) -> Gang | None:
    pods = [(each.template.spec.template, each.template.spec.parallelism) for each in jobs]
    least = sum(count for _, count in pods)
    if policy.volcano:
        classes = [str(name) for template, _ in pods if (name := template.spec.get("priorityClassName"))]
        named = queue, classes[-1] if classes else ""
        return Gang(GroupApi.VOLCANO, job.name, least, total_requests(pods), *named, policy.volcano.network_topology)
    if policy.coscheduling:
        return Gang(GroupApi.PLUGINS, job.name, least, timeout_seconds=policy.coscheduling.schedule_timeout_seconds)
    return None
