"""JobSet and LeaderWorkerSet."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta, field

from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.operators.making import (
    QUEUE,
    Gang,
    Setup,
    annotations_of,
    make_exclusive,
    total_requests,
)
from moorage._simulation.workloads import (
    MOST_PODS,
    Count,
    Template,
    TemplateMeta,
    claims_from,
    job_labels,
    make_pod,
    pods_at_once,
    with_volumes,
)
from moorage.kube.wire.meta import Wire
from moorage.model.gangs import GroupApi
from moorage.model.values import InvalidValueError

_JOB_SET, _LWS = "jobset.sigs.k8s.io", "leaderworkerset.sigs.k8s.io"
_EXCLUSIVE_JOB = f"alpha.{_JOB_SET}/exclusive-topology"
_Size = Annotated[int, Meta(ge=1, le=MOST_PODS)]


class JobSpec(Wire):
    template: Template
    parallelism: Count = 1
    completions: int | None = None
    completion_mode: str = "Indexed"

    @property
    def pods(self) -> int:
        return pods_at_once(self.parallelism, self.completions)


class _JobTemplate(Wire):
    spec: JobSpec
    metadata: TemplateMeta = field(default_factory=TemplateMeta)


class ReplicatedJob(Wire):
    name: str
    template: _JobTemplate
    replicas: Count = 1


class _ClaimPolicy(Wire):
    templates: list[Template] = []


class JobSetSpec(Wire):
    replicated_jobs: list[ReplicatedJob]
    suspend: bool = False
    volume_claim_policies: list[_ClaimPolicy] = []


class _Mount(Wire):
    name: str = ""


class _Container(Wire):
    volume_mounts: list[_Mount] = []


class _PodSpec(Wire):
    containers: list[_Container] = []
    init_containers: list[_Container] = []


class _JobSet(Wire):
    spec: JobSetSpec


class _SubGroupPolicy(Wire):
    sub_group_size: _Size
    sub_group_policy_type: str = "LeaderWorker"


class _Group(Wire):
    worker_template: Template
    leader_template: Template | None = None
    size: _Size = 1
    sub_group_policy: _SubGroupPolicy | None = None
    volume_claim_templates: list[Template] = []


class _LwsSpec(Wire):
    leader_worker_template: _Group
    replicas: Count = 1
    startup_policy: str = "LeaderCreated"


class _Lws(Wire):
    spec: _LwsSpec


def job_set(job: Manifest, _: Setup) -> Iterator[Json]:
    return pods_of_job_set(job, msgspec.convert(job.body, _JobSet).spec, annotations_of(job))


def pods_of_job_set(job: Manifest, spec: JobSetSpec, annotations: dict[str, str]) -> Iterator[Json]:
    claims = [template for policy in spec.volume_claim_policies for template in policy.templates]
    yield from claims_from(claims, job.name, job.namespace)
    for each in () if spec.suspend else spec.replicated_jobs:
        own, template = annotations | each.template.metadata.annotations, each.template.spec
        if _EXCLUSIVE_JOB in own and (strategy := f"alpha.{_JOB_SET}/node-selector") in own:
            raise InvalidValueError(f"the annotation {strategy} needs nodes labelled for the job, and is not planned")
        for number in range(each.replicas if template.pods else 0):
            name = f"{job.name}-{each.name}-{number}"
            labels = {f"{_JOB_SET}/jobset-name": job.name, f"{_JOB_SET}/replicatedjob-name": each.name}
            labels |= {
                f"{_JOB_SET}/job-index": str(number),
                f"{_JOB_SET}/job-key": f"{job.meta['uid']}-{name}"[-63:].lstrip("-."),
            }
            for index in range(template.pods):
                of_job = job_labels(name, job.meta["uid"], index if template.completion_mode == "Indexed" else None)
                pod = make_pod(job, template.template, f"{name}-{index}", labels | of_job)
                if domain := own.get(_EXCLUSIVE_JOB):
                    make_exclusive(pod, domain, f"{_JOB_SET}/job-key")
                yield with_volumes(pod, (e for e in claims if e.metadata.name in _mounts(pod)), job.name)


def leader_worker_set(job: Manifest, _: Setup) -> Iterator[Json]:
    spec, annotations = msgspec.convert(job.body, _Lws).spec, annotations_of(job)
    group = spec.leader_worker_template
    leader = group.leader_template or group.worker_template
    resources = total_requests([(leader, 1), (group.worker_template, group.size - 1)])
    least = 1 if spec.startup_policy == "LeaderReady" else group.size
    for number in range(spec.replicas):
        name, key = f"{job.name}-{number}", f"{job.meta['uid']}-{number}"
        yield (gang := Gang(GroupApi.VOLCANO, name, least, resources, annotations.get(QUEUE, ""))).pod_group(job)
        for index in range(group.size):
            labels = {"name": job.name, "group-index": str(number), "worker-index": str(index), "group-key": key}
            if (sub_group := _sub_group(group, index)) is not None:
                labels |= {"subgroup-index": str(sub_group), "subgroup-key": f"{key}-{sub_group}"}
            template, pod_name = (group.worker_template, f"{name}-{index}") if index else (leader, name)
            pod = make_pod(job, template, pod_name, {f"{_LWS}/{label}": value for label, value in labels.items()})
            for annotation, label in (
                ("exclusive-topology", "group-key"),
                ("subgroup-exclusive-topology", "subgroup-key"),
            ):
                if (domain := annotations.get(f"{_LWS}/{annotation}")) and label in labels:
                    make_exclusive(pod, domain, f"{_LWS}/{label}")
            yield from claims_from(group.volume_claim_templates, pod_name, job.namespace)
            yield gang.join(with_volumes(pod, group.volume_claim_templates, pod_name))


def _mounts(pod: Json) -> set[str]:
    spec = msgspec.convert(pod["spec"], _PodSpec)
    return {mount.name for each in (*spec.containers, *spec.init_containers) for mount in each.volume_mounts}


def _sub_group(group: _Group, index: int) -> int | None:
    """Where the workers alone fill the sub-groups, the leader joins the first, unless it is excluded."""
    if (policy := group.sub_group_policy) is None or (index == 0 and policy.sub_group_policy_type == "LeaderExcluded"):
        return None
    leader_is_extra = (group.size - 1) % policy.sub_group_size == 0 and group.size % policy.sub_group_size != 0
    return max(index - leader_is_extra, 0) // policy.sub_group_size
