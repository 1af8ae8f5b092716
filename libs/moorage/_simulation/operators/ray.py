"""KubeRay's RayCluster and RayJob."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import field

from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.operators.making import VOLCANO, Gang, Setup, total_requests
from moorage._simulation.workloads import MOST_PODS, Count, Template, make_pod
from moorage.kube.wire.meta import Wire
from moorage.model.gangs import GroupApi
from moorage.model.values import InvalidValueError

_SCHEDULER_PLUGINS = "scheduler-plugins-scheduler"
"""The name that KubeRay gives the scheduler of its scheduler-plugins PodGroups."""
_TOPOLOGY = "volcano.sh/network-topology"
_AUTOSCALER = {kind: {"cpu": "500m", "memory": "512Mi"} for kind in ("requests", "limits")}
_SUBMITTER = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}


class _Head(Wire):
    template: Template


class _Workers(Wire):
    group_name: str
    template: Template
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: int = MOST_PODS
    num_of_hosts: Count = 1
    suspend: bool = False

    def pods(self, *, least: bool = False) -> int:
        replicas = self.min_replicas if least else max(min(self.replicas, self.max_replicas), self.min_replicas)
        return 0 if self.suspend else replicas * self.num_of_hosts


class _AutoscalerOptions(Wire):
    resources: Json | None = None


class _ClusterSpec(Wire):
    head_group_spec: _Head
    worker_group_specs: list[_Workers] = []
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _AutoscalerOptions = field(default_factory=_AutoscalerOptions)
    suspend: bool = False


class _Cluster(Wire):
    spec: _ClusterSpec


class _JobSpec(Wire):
    ray_cluster_spec: _ClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: Template | None = None
    suspend: bool = False


class _Job(Wire):
    spec: _JobSpec


def ray_cluster(job: Manifest, setup: Setup) -> Iterator[Json]:
    if not (spec := msgspec.convert(job.body, _Cluster).spec).suspend:
        yield from _made(job, setup, spec, [], None)


def ray_job(job: Manifest, setup: Setup) -> Iterator[Json]:
    spec = msgspec.convert(job.body, _Job).spec
    if not (spec.ray_cluster_spec or spec.cluster_selector):
        raise InvalidValueError("it has neither spec.rayClusterSpec nor spec.clusterSelector")
    container = {"name": "ray-job-submitter", "resources": _SUBMITTER}
    submitter = spec.submitter_pod_template or Template({"containers": [container]})
    has_a_pod, sidecars = spec.submission_mode == "K8sJobMode", [container] * (spec.submission_mode == "SidecarMode")
    if spec.ray_cluster_spec and not spec.suspend:
        yield from _made(job, setup, spec.ray_cluster_spec, sidecars, submitter if has_a_pod else None)
    elif has_a_pod and not spec.suspend:
        yield make_pod(job, submitter, f"{job.name}-submitter", {})


def _made(
    job: Manifest, setup: Setup, spec: _ClusterSpec, sidecars: list[dict[str, Any]], submitter: Template | None
) -> Iterator[Json]:
    head, scales = spec.head_group_spec.template, spec.enable_in_tree_autoscaling
    gang, scheduler = _gang(job, setup, spec, [submitter] if submitter else [Template({"containers": sidecars})])
    added = [{"name": "autoscaler", "resources": spec.autoscaler_options.resources or _AUTOSCALER}] * scales + sidecars
    containers = msgspec.convert(head.spec.get("containers", []), list[Any])
    head = msgspec.structs.replace(head, spec=head.spec | {"containers": [*containers, *added]})

    def pod(template: Template, name: str, kind: str, group: str) -> Json:
        labels = {"ray.io/cluster": job.name, "ray.io/node-type": kind, "ray.io/group": group} if kind else {}
        made = make_pod(job, template, f"{job.name}-{name}", labels)
        made["spec"] |= {"schedulerName": scheduler} if scheduler else {}
        return gang.join(made, group) if gang else made

    yield from [gang.pod_group(job)] if gang else ()
    yield pod(head, "head", "head", "headgroup")
    for each in spec.worker_group_specs:
        for index in range(each.pods()):
            yield pod(each.template, f"{each.group_name.lower()}-worker-{index}", "worker", each.group_name)
    yield from [pod(submitter, "submitter", "", "submittergroup")] if submitter else ()


def _gang(job: Manifest, setup: Setup, spec: _ClusterSpec, others: list[Template]) -> tuple[Gang | None, str]:
    """The PodGroup, and the scheduler that KubeRay names in place of the templates'. `others` are not members."""
    labels = msgspec.convert(job.meta.get("labels") or {}, dict[str, str])
    if VOLCANO in setup.scheduler_names:
        workers = [(e.template, e.pods(least=spec.enable_in_tree_autoscaling)) for e in spec.worker_group_specs]
        resources = total_requests([(spec.head_group_spec.template, 1), *workers, *((each, 1) for each in others)])
        topology: Json = {"mode": mode} if (mode := labels.get(f"{_TOPOLOGY}-mode")) else {}
        if topology and (tier := labels.get(f"{_TOPOLOGY}-highest-tier-allowed")):
            if not tier.isdecimal():
                raise InvalidValueError(f"the label {_TOPOLOGY}-highest-tier-allowed is not a number")
            topology["highestTierAllowed"] = int(tier[:9])
        named = labels.get("volcano.sh/queue-name", ""), labels.get("ray.io/priority-class-name", "")
        least = 1 + sum(count for _, count in workers)
        return Gang(GroupApi.VOLCANO, f"ray-{job.name}-pg", least, resources, *named, topology), VOLCANO
    if _SCHEDULER_PLUGINS in setup.scheduler_names:
        gang = Gang(GroupApi.PLUGINS, job.name, 1 + sum(each.pods() for each in spec.worker_group_specs))
        return gang if "ray.io/gang-scheduling-enabled" in labels else None, _SCHEDULER_PLUGINS
    return None, ""
