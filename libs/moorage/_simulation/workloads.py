"""The objects that Kubernetes' and Volcano's controllers would make of a workload."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, field

from moorage._simulation.manifests import Json, Manifest
from moorage.kube.wire.meta import Wire
from moorage.model.gangs import GroupApi
from moorage.model.nodes import Node, Taint
from moorage.model.pods import Toleration

MOST_PODS = 50_000

Count = Annotated[int, Meta(ge=0, le=MOST_PODS)]
_DAEMON_SET = "apps", "DaemonSet"
_DAEMONS_TOLERATE = ("not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")


class TemplateMeta(Wire):
    name: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Template(Wire):
    """A template for pods or claims, from which `make` builds an object."""

    spec: dict[str, Any]
    metadata: TemplateMeta = field(default_factory=TemplateMeta)

    def make(self, api_version: str, kind: str, name: str, namespace: str, **meta: Any) -> Json:
        own = {"labels": self.metadata.labels | meta.pop("labels", {})}
        own["annotations"] = self.metadata.annotations | meta.pop("annotations", {})
        metadata = {"name": name, "namespace": namespace, **own, **meta}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": copy.deepcopy(self.spec)}


class _Ordinals(Wire):
    start: int = 0


class _Spec(Wire):
    """The spec of any workload that has a single pod template."""

    template: Template
    replicas: Count = 1
    parallelism: Count = 1
    completions: int | None = None
    completion_mode: str = ""
    suspend: bool = False
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    volume_claim_templates: list[Template] = []


class _Workload(Wire):
    spec: _Spec


class _CronSpec(Wire):
    job_template: _Workload


class _CronJob(Wire):
    spec: _CronSpec


class _Task(Wire):
    template: Template
    name: str = ""
    replicas: Count = 0
    min_available: int | None = None


class _VolcanoSpec(Wire):
    tasks: list[_Task]
    min_available: int = 0
    scheduler_name: str = "volcano"
    queue: str = "default"
    priority_class_name: str = ""
    network_topology: dict[str, Any] | None = None


class _VolcanoJob(Wire):
    spec: _VolcanoSpec


class _VolcanoCronSpec(Wire):
    job_template: _VolcanoJob


class _VolcanoCronJob(Wire):
    spec: _VolcanoCronSpec


def is_workload(manifest: Manifest) -> bool:
    return (manifest.group, manifest.kind) in _CONTROLLERS


def is_daemon_set(manifest: Manifest) -> bool:
    return (manifest.group, manifest.kind) == _DAEMON_SET


def made_from(workload: Manifest) -> Iterator[Manifest]:
    """The pods, claims and PodGroups that a workload's controller would create, with numbers for random suffixes."""
    with workload.blamed():
        for body in _CONTROLLERS[workload.group, workload.kind](workload):
            yield Manifest(body, workload.place)


def daemon_template(workload: Manifest) -> Manifest:
    with workload.blamed():
        pod = make_pod(workload, _spec(workload).template, workload.name, {})
        tolerations = msgspec.convert(pod["spec"].get("tolerations", []), list[Any])
    always = [{"key": f"node.kubernetes.io/{name}", "operator": "Exists"} for name in _DAEMONS_TOLERATE]
    pod["spec"]["tolerations"] = tolerations + always
    return Manifest(pod, workload.place)


def daemons(template: Manifest, nodes: Sequence[Node]) -> Iterator[Manifest]:
    """A DaemonSet's pods: one for each node whose taints the validated template tolerates, tied to that node."""
    tolerations = msgspec.convert(template.body["spec"]["tolerations"], list[Toleration])

    def keeps_off(taint: Taint) -> bool:
        return taint.effect != "PreferNoSchedule" and not any(each.tolerates(taint) for each in tolerations)

    for node in (node for node in nodes if not any(map(keeps_off, node.taints))):
        pod = copy.deepcopy(template.body)
        pod["metadata"]["name"] += f"-{node.name}"
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
        affinity = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [term]}
        yield Manifest(pod, template.place)


def owned_by(kind: str, uid: str) -> list[Json]:
    return [{"kind": kind, "uid": uid, "controller": True}]


def job_labels(name: str, uid: str, index: int | None) -> dict[str, str]:
    """The labels of a Job's pod."""
    known_by = {"job-name": name, "controller-uid": uid}
    labels = known_by | {f"batch.kubernetes.io/{key}": value for key, value in known_by.items()}
    return labels | ({} if index is None else {"batch.kubernetes.io/job-completion-index": str(index)})


def claims_from(templates: Iterable[Template], suffix: str, namespace: str) -> Iterator[Json]:
    """A PersistentVolumeClaim from each template, named as a StatefulSet's are."""
    return (each.make("v1", "PersistentVolumeClaim", f"{each.metadata.name}-{suffix}", namespace) for each in templates)


def with_volumes(pod: Json, templates: Iterable[Template], suffix: str) -> Json:
    """Gives the pod a volume for each claim of `claims_from`, in place of any of the same name."""
    own = msgspec.convert(pod["spec"].get("volumes", []), list[dict[str, Any]])
    volumes = {str(volume.get("name")): volume for volume in own}
    for name in (each.metadata.name for each in templates):
        volumes[name] = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{suffix}"}}
    pod["spec"]["volumes"] = list(volumes.values())
    return pod


def pods_at_once(parallelism: int, completions: int | None) -> int:
    """How many pods a Job runs at the same time."""
    return parallelism if completions is None else min(parallelism, completions)


def _spec(workload: Manifest) -> _Spec:
    return msgspec.convert(workload.body, _Workload).spec


def make_pod(workload: Manifest, template: Template, name: str, labels: dict[str, str], **meta: Any) -> Json:
    kind = {"Deployment": "ReplicaSet", "CronJob": "Job"}.get(workload.kind, workload.kind)
    owners = owned_by(kind, workload.meta["uid"])
    return template.make("v1", "Pod", name, workload.namespace, labels=labels, ownerReferences=owners, **meta)


def _revision(template: Template) -> str:
    return hashlib.blake2b(msgspec.json.encode(template, order="sorted"), digest_size=5).hexdigest()


def _replicas(workload: Manifest) -> Iterator[Json]:
    spec = _spec(workload)
    labels = {"pod-template-hash": _revision(spec.template)} if workload.kind == "Deployment" else {}
    for number in range(spec.replicas):
        yield make_pod(workload, spec.template, f"{workload.name}-{number}", labels)


def _stateful_set(workload: Manifest) -> Iterator[Json]:
    spec = _spec(workload)
    revision = {"controller-revision-hash": f"{workload.name}-{_revision(spec.template)}"}
    for number in range(spec.ordinals.start, spec.ordinals.start + spec.replicas):
        name = f"{workload.name}-{number}"
        labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(number)}
        yield from claims_from(spec.volume_claim_templates, name, workload.namespace)
        yield with_volumes(
            make_pod(workload, spec.template, name, labels | revision), spec.volume_claim_templates, name
        )


def _job(workload: Manifest) -> Iterator[Json]:
    """The pods of a Job that run at the same time. For a CronJob, those of one run."""
    is_cron = workload.kind == "CronJob"
    spec = msgspec.convert(workload.body, _CronJob).spec.job_template.spec if is_cron else _spec(workload)
    for number in range(0 if spec.suspend else pods_at_once(spec.parallelism, spec.completions)):
        labels = job_labels(workload.name, workload.meta["uid"], number if spec.completion_mode == "Indexed" else None)
        yield make_pod(workload, spec.template, f"{workload.name}-{number}", labels)


def _volcano_job(workload: Manifest) -> Iterator[Json]:
    """A Job's pods and PodGroup. For a CronJob, those of one run."""
    is_cron, gang = workload.kind == "CronJob", workload.name
    job = (
        msgspec.convert(workload.body, _VolcanoCronJob).spec.job_template
        if is_cron
        else msgspec.convert(workload.body, _VolcanoJob)
    )
    spec = job.spec
    tasks = {task.name or f"default{at}": task for at, task in enumerate(spec.tasks)}
    least = {name: task.replicas if task.min_available is None else task.min_available for name, task in tasks.items()}
    group = {"minMember": spec.min_available or sum(least.values()), "minTaskMember": least, "queue": spec.queue}
    group |= {"networkTopology": spec.network_topology} if spec.network_topology else {}
    yield Template(group).make(f"{GroupApi.VOLCANO}/v1beta1", "PodGroup", gang, workload.namespace)
    inherited = {"schedulerName": spec.scheduler_name, "priorityClassName": spec.priority_class_name}
    for name, task in tasks.items():
        labels = {"volcano.sh/job-name": workload.name, "volcano.sh/task-spec": name}
        for number in range(task.replicas):
            annotations = {"scheduling.k8s.io/group-name": gang}
            pod = make_pod(workload, task.template, f"{workload.name}-{name}-{number}", labels, annotations=annotations)
            yield pod | {"spec": inherited | pod["spec"]}


_CONTROLLERS: dict[tuple[str, str], Callable[[Manifest], Iterator[Json]]] = {
    ("apps", "Deployment"): _replicas,
    ("apps", "ReplicaSet"): _replicas,
    ("", "ReplicationController"): _replicas,
    ("apps", "StatefulSet"): _stateful_set,
    ("batch", "Job"): _job,
    ("batch", "CronJob"): _job,
    ("batch.volcano.sh", "Job"): _volcano_job,
    ("batch.volcano.sh", "CronJob"): _volcano_job,
}
WORKLOADS = frozenset([*_CONTROLLERS, _DAEMON_SET])
