"""The objects that admission and the controllers apply to a new pod, such as PriorityClasses. The log lacks them."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import field

from moorage._simulation.defaulting import bounds_of, containers
from moorage._simulation.kinds import check_version
from moorage._simulation.manifests import Json, Manifest, manifests_in
from moorage._simulation.workloads import Template
from moorage.kube.client import Client
from moorage.kube.errors import StatusError
from moorage.kube.wire.meta import Object, Quantities, Wire
from moorage.model.values import InvalidValueError, quote

T = TypeVar("T")

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


class _PriorityClass(Object):
    value: int
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class _Overhead(Wire):
    pod_fixed: Quantities = {}


class _Scheduling(Wire):
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []


class _RuntimeClass(Object):
    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


class _Limit(Wire):
    type: str = ""
    min: Quantities = {}
    max: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}


class _Limits(Wire):
    limits: list[_Limit] = []


class _LimitRange(Object):
    spec: _Limits


class _ClaimTemplate(Object):
    spec: Template


_KINDS: dict[tuple[str, str], tuple[type[Object], str]] = {
    ("scheduling.k8s.io", "PriorityClass"): (_PriorityClass, "priorityclasses"),
    ("node.k8s.io", "RuntimeClass"): (_RuntimeClass, "runtimeclasses"),
    ("", "LimitRange"): (_LimitRange, "limitranges"),
    ("resource.k8s.io", "ResourceClaimTemplate"): (_ClaimTemplate, "resourceclaimtemplates"),
    ("storage.k8s.io", "StorageClass"): (Object, "storageclasses"),
}
POLICIES = frozenset(_KINDS)
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


async def fetch_policies(client: Client) -> list[Manifest]:
    found: list[Manifest] = []
    for (group, _), (_, resource) in _KINDS.items():
        try:
            answer = await client.request("GET", f"/apis/{group}/v1/{resource}" if group else f"/api/v1/{resource}")
        except StatusError as error:
            if error.code != 404:
                raise
        else:
            found += manifests_in(answer, f"the cluster's {resource}")
    return found


class Policies:
    """A cluster's PriorityClasses, RuntimeClasses, LimitRanges, ResourceClaimTemplates and StorageClasses."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        """Of two objects with the same kind and name, the later one counts."""
        self._objects: dict[tuple[type, str, str], Object] = {}
        for manifest in (each for each in manifests if (each.group, each.kind) in _KINDS):
            kind = _KINDS[manifest.group, manifest.kind][0]
            with manifest.blamed():
                check_version(manifest)
                self._objects[kind, manifest.namespace, manifest.name] = msgspec.convert(manifest.body, kind)

    def admit(self, pod: Json) -> None:
        self._set_bounds(pod["spec"], pod["metadata"]["namespace"])
        self._set_priority(pod["spec"])
        self._set_runtime(pod["spec"])

    def claim_template(self, namespace: str, name: str) -> Template:
        return self._named(_ClaimTemplate, "ResourceClaimTemplate", name, namespace).spec

    def default_storage_class(self) -> str | None:
        """The name of the newest StorageClass that is marked as the default."""
        marked = [
            each.metadata for each in self._all(Object) if each.metadata.annotations.get(_DEFAULT_CLASS) == "true"
        ]
        return max(marked, key=lambda meta: meta.creation_timestamp or "").name if marked else None

    def _set_bounds(self, spec: Json, namespace: str) -> None:
        ranges = [each for found in self._all(_LimitRange, namespace) for each in found.spec.limits]
        for each in (each for each in ranges if each.type == "Container"):
            for requests, limits in map(bounds_of, containers(spec)):
                limits |= each.max | each.default | limits
                requests |= each.min | each.max | each.default | each.default_request | requests

    def _set_priority(self, spec: Json) -> None:
        name = spec.get("priorityClassName")
        if name in _SYSTEM_PRIORITIES:
            spec["priority"] = _SYSTEM_PRIORITIES[name]
            return
        defaults = (each for each in self._all(_PriorityClass) if each.global_default)
        found = self._named(_PriorityClass, "PriorityClass", name) if name else None
        if found := found or min(defaults, key=lambda each: each.value, default=None):
            spec |= {"priority": found.value, "preemptionPolicy": found.preemption_policy}

    def _set_runtime(self, spec: Json) -> None:
        if name := spec.get("runtimeClassName"):
            found = self._named(_RuntimeClass, "RuntimeClass", str(name))
            spec["overhead"] = found.overhead.pod_fixed
            spec["nodeSelector"] = spec.get("nodeSelector", {}) | found.scheduling.node_selector
            spec["tolerations"] = [*spec.get("tolerations", ()), *found.scheduling.tolerations]

    def _all(self, kind: type[T], namespace: str = "") -> Iterator[T]:
        alike = (each for key, each in self._objects.items() if key[:2] == (kind, namespace))
        return (each for each in alike if isinstance(each, kind))

    def _named(self, kind: type[T], label: str, name: str, namespace: str = "") -> T:
        found = self._objects.get((kind, namespace, name))
        if not isinstance(found, kind):
            advice = "add it to the files, or let --kubeconfig read it from the cluster"
            raise InvalidValueError(f"it names the {label} {quote(name)}, which is not known; {advice}")
        return found
