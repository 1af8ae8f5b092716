"""What the API server fills in on a new pod, and what it refuses, as far as that bears on where the pod goes."""

import difflib
from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import Any

import msgspec
from msgspec import field

from moorage._simulation.manifests import Json
from moorage.kube.wire.meta import Quantities, Wire
from moorage.kube.wire.podspec import Affinity, Container, PodObject, PodSpec
from moorage.model.quantities import CPU, MEMORY, add, format_amount, parse_resources
from moorage.model.values import InvalidValueError, quote

_MIN_SIMILARITY = 0.88
_MERGED_KEYS = {"matchLabelKeys": "In", "mismatchLabelKeys": "NotIn"}


class Bounds(Wire):
    requests: Quantities = {}
    limits: Quantities = {}
    claims: list[Any] = []


class _Bounded(Wire):
    resources: Bounds = field(default_factory=Bounds)


class _BoundedSpec(_Bounded):
    containers: list[_Bounded] = []
    init_containers: list[_Bounded] = []


class _BoundedPod(Wire):
    spec: _BoundedSpec


def check_form(pod: Json) -> None:
    """Checks a pod's field types and spelling, so that the other functions here can trust them."""
    msgspec.convert(pod, PodObject)
    msgspec.convert(pod, _BoundedPod)
    spec = pod["spec"]
    _check_spelling(spec, PodSpec)
    _check_spelling(spec.get("affinity", {}), Affinity)
    if not spec.get("containers"):
        raise InvalidValueError("it has no containers")
    for container in containers(spec):
        _check_spelling(container, Container)
        _check_spelling(container.get("resources", {}), Bounds, closed=True)


def containers(spec: Json) -> list[Json]:
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def bounds_of(holder: Json) -> tuple[Json, Json]:
    """The requests and limits of a container or a pod, to be changed in place."""
    resources = holder.setdefault("resources", {})
    return resources.setdefault("requests", {}), resources.setdefault("limits", {})


def default_containers(spec: Json) -> None:
    for container in containers(spec):
        requests, limits = bounds_of(container)
        requests |= limits | requests
        for port in container.get("ports", ()) if spec.get("hostNetwork") else ():
            port["hostPort"] = port.get("hostPort") or port.get("containerPort", 0)


def finish(pod: Json) -> None:
    """Does what the API server does to a pod after admission: validation, the last defaults, and the QoS class."""
    spec = pod["spec"]
    for container in containers(spec):
        _check_bounds(container)
    _default_pod_requests(spec)
    for term in _affinity_terms(spec):
        _merge_label_keys(term, pod["metadata"].get("labels", {}))
    for name in ("not-ready", "unreachable"):
        toleration = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": "NoExecute"}
        spec["tolerations"] = [*spec.get("tolerations", ()), toleration]
    pod["status"] = {"phase": "Pending", "qosClass": _qos_class(spec)}


def _check_spelling(written: Json, known: type[Wire], *, closed: bool = False) -> None:
    """Refuses a key that resembles a known field, or with `closed` any unknown key.

    Ignoring `resource:` would plan a pod that requests nothing.
    """
    for key in written:
        meant = _nearest(key, known.__struct_encode_fields__)
        if meant != key and (meant or closed):
            raise InvalidValueError(f"it has the unknown field {quote(key)}" + f"; did you mean {meant}?" * bool(meant))


@lru_cache(maxsize=1024)
def _nearest(key: str, names: tuple[str, ...]) -> str:
    return next(iter(difflib.get_close_matches(key[:100], names, 1, _MIN_SIMILARITY if len(key) > 7 else 0.8)), "")


def _check_bounds(container: Json) -> None:
    requests, limits = map(parse_resources, bounds_of(container))
    for name, limit in limits.items():
        if requests[name] > limit:
            asked = f"{format_amount(name, requests[name])} {name}, which is above its limit of"
            raise InvalidValueError(
                f"the container {container.get('name')} requests {asked} {format_amount(name, limit)}"
            )


def _default_pod_requests(spec: Json) -> None:
    """Defaults the pod-level requests: to those of the containers, or else to the pod-level limits."""
    requests, limits = bounds_of(spec)
    lasting = [each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
    total = reduce(add, (parse_resources(bounds_of(each)[0]) for each in lasting + spec["containers"]))
    for name in (CPU, MEMORY) if limits else ():
        peak = max(total.get(name, 0), *(parse_resources(bounds_of(c)[0]).get(name, 0) for c in containers(spec)))
        if peak:
            requests.setdefault(name, format_amount(name, peak))
    requests |= limits | requests


def _qos_class(spec: Json) -> str:
    holders = [spec] if any(bounds_of(spec)) else containers(spec)
    amounts = [
        [parse_resources(side).get(name, 0) for side in bounds_of(holder)]
        for holder in holders
        for name in (CPU, MEMORY)
    ]
    if not any(map(any, amounts)):
        return "BestEffort"
    return "Guaranteed" if all(limit and request == limit for request, limit in amounts) else "Burstable"


def _affinity_terms(spec: Json) -> Iterator[Json]:
    for kind in ("podAffinity", "podAntiAffinity"):
        rules = spec.get("affinity", {}).get(kind, {})
        yield from rules.get("requiredDuringSchedulingIgnoredDuringExecution", ())
        for weighted in rules.get("preferredDuringSchedulingIgnoredDuringExecution", ()):
            yield weighted["podAffinityTerm"]


def _merge_label_keys(term: Json, labels: dict[str, str]) -> None:
    for name, operator in _MERGED_KEYS.items() if "labelSelector" in term else ():
        keys = [key for key in msgspec.convert(term.get(name, []), list[str]) if key in labels]
        expressions = term["labelSelector"].setdefault("matchExpressions", [])
        expressions += [{"key": key, "operator": operator, "values": [labels[key]]} for key in keys]
