"""What the operators have in common: PodGroups, the sum of a job's requests, and exclusive placement."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import field

from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.workloads import Template
from moorage.kube.wire.meta import Wire
from moorage.model.gangs import GroupApi
from moorage.model.quantities import format_amount, parse_amount

VOLCANO = "volcano"
QUEUE = "scheduling.volcano.sh/queue-name"
TASK = "volcano.sh/task-spec"


class Setup(NamedTuple):
    """What a job's pods depend on beside the job."""

    scheduler_names: Sequence[str]
    """The names that Moorage answers to. Each operator is taken to be pointed at one of them."""
    objects: Sequence[Manifest]
    """All objects of the files, among which a job's runtime is looked for."""

    @property
    def group_api(self) -> GroupApi:
        """The PodGroups of an operator that names its scheduler after them."""
        return GroupApi.VOLCANO if VOLCANO in self.scheduler_names else GroupApi.PLUGINS

    @property
    def scheduler(self) -> str:
        return VOLCANO if VOLCANO in self.scheduler_names else self.scheduler_names[0]


class Gang(NamedTuple):
    """A PodGroup that an operator makes. Only Volcano's has a queue, a priority, resources or a topology."""

    api: GroupApi
    name: str
    min_member: int
    min_resources: Json | None = None
    queue: str = ""
    priority_class: str = ""
    network_topology: Json | None = None
    timeout_seconds: int | None = None

    def pod_group(self, job: Manifest) -> Json:
        version, fields = "v1alpha1", dict[str, Any](scheduleTimeoutSeconds=self.timeout_seconds)
        if self.api is GroupApi.VOLCANO:
            version, fields = "v1beta1", {"queue": self.queue or "default", "minResources": self.min_resources}
            fields |= {"priorityClassName": self.priority_class, "networkTopology": self.network_topology}
        spec = {"minMember": self.min_member} | {name: value for name, value in fields.items() if value}
        return Template(spec).make(f"{self.api}/{version}", "PodGroup", self.name, job.namespace)

    def join(self, pod: Json, task: str = "") -> Json:
        if self.api is GroupApi.VOLCANO:
            pod["metadata"]["annotations"] |= {"scheduling.k8s.io/group-name": self.name} | (
                {TASK: task} if task else {}
            )
        else:
            pod["metadata"]["labels"][f"{self.api}/pod-group"] = self.name
        return pod


class _Resources(Wire):
    requests: dict[str, str | float] = {}
    limits: dict[str, str | float] = {}


class _Container(Wire):
    resources: _Resources = field(default_factory=_Resources)


def annotations_of(job: Manifest) -> dict[str, str]:
    return msgspec.convert(job.meta.get("annotations") or {}, dict[str, str])


def total_requests(pods: Iterable[tuple[Template, int]], most: int | None = None) -> Json:
    """The sum of the containers' requests over so many pods of each template, and over at `most` that many in all."""
    total = Counter[str]()
    for template, wanted in pods:
        count = wanted if most is None else min(wanted, most)
        most = None if most is None else most - count
        for container in msgspec.convert(template.spec.get("containers", []), list[_Container]):
            for name, amount in (container.resources.limits | container.resources.requests).items():
                total[name] += count * parse_amount(name, str(amount))
    return {name: format_amount(name, amount) for name, amount in total.items() if amount}


def make_exclusive(pod: Json, topology_key: str, label: str) -> None:
    """Keeps the pods that share the pod's value of `label` in one domain, and those with another value out of it."""
    same = {"key": label, "operator": "In", "values": [pod["metadata"]["labels"][label]]}
    others = [{"key": label, "operator": "Exists"}, same | {"operator": "NotIn"}]
    affinity = msgspec.convert(pod["spec"].get("affinity") or {}, dict[str, dict[str, Any]])
    for kind, expressions in (("podAffinity", [same]), ("podAntiAffinity", others)):
        rules, required = affinity.setdefault(kind, {}), "requiredDuringSchedulingIgnoredDuringExecution"
        term = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology_key}
        rules[required] = [*msgspec.convert(rules.get(required) or [], list[Any]), term]
    pod["spec"]["affinity"] = affinity


def merged(base: Any, patch: Any) -> Any:
    """Lays a patch over an object. A list is replaced, unless all its items have names, which are then matched."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: merged(base.get(key), value) for key, value in patch.items()}
    if isinstance(base, list) and isinstance(patch, list) and all(map(_has_a_name, base + patch)):
        return list(merged(*({each["name"]: each for each in items} for items in (base, patch))).values())
    return copy.deepcopy(patch)


def _has_a_name(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("name"), str)
