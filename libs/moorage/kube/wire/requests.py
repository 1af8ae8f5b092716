"""Sums a pod's requests, as kubelet does when it admits the pod."""

from collections.abc import Iterator

from moorage.kube.wire.meta import Quantities
from moorage.kube.wire.podspec import Container, PodObject, PodSpec, PodStatus, ResourceRequirements
from moorage.model.pods import ExtendedRequest
from moorage.model.quantities import (
    CPU,
    HUGEPAGES_PREFIX,
    LARGEST,
    MEMORY,
    MILLICORES_PER_CPU,
    Resources,
    add,
    larger,
    parse_amount,
    parse_resources,
)


def total_requests(pod: PodObject) -> Resources:
    """The most that the pod needs at any one time: while an init container runs, or afterwards."""
    running: Resources = {}
    peak: Resources = {}
    for container in pod.spec.init_containers:
        with_sidecars = add(running, _of_container(pod, container))
        peak = larger(peak, with_sidecars)
        if container.is_sidecar:
            running = with_sidecars
    for container in pod.spec.containers:
        running = add(running, _of_container(pod, container))
    total = larger(running, peak)
    for name, amount in _through_claims(pod.status):
        total[name] = total.get(name, 0) + amount
    total = add(total | _pod_level(pod), parse_resources(pod.spec.overhead))
    return {name: min(amount, LARGEST) for name, amount in sorted(total.items()) if amount}


def extended_requests(spec: PodSpec) -> Iterator[ExtendedRequest]:
    """Each container's requests for extended resources, in the order in which the containers start."""
    for index, container in enumerate(spec.init_containers + spec.containers):
        init = index < len(spec.init_containers) and not container.is_sidecar
        for resource, count in _requests(container.resources).items():
            if "/" in resource and count:
                yield ExtendedRequest(container.name, resource, count, init)


def asks_for_whole_cpus(spec: PodSpec) -> bool:
    """Whether each container that keeps running requests whole CPUs.

    False for a pod with pod-level resources, since kubelet pins no such pod.
    """
    running = [each for each in spec.init_containers if each.is_sidecar] + spec.containers
    asked = (_requests(each.resources).get(CPU, 0) for each in running)
    return not _requests(spec.resources) and all(n and n % MILLICORES_PER_CPU == 0 for n in asked)


def in_whole_cpus(requests: Resources) -> Resources:
    """The requests with CPU rounded up to whole CPUs."""
    return requests | {CPU: -(-requests.get(CPU, 0) // MILLICORES_PER_CPU) * MILLICORES_PER_CPU}


def _of_container(pod: PodObject, container: Container) -> Resources:
    asked = _requests(container.resources)
    for status in pod.status.container_statuses + pod.status.init_container_statuses:
        if status.name == container.name and (status.resources is not None or status.allocated_resources):
            return _held(pod, asked, status.resources, status.allocated_resources)
    return asked


def _pod_level(pod: PodObject) -> Resources:
    """The pod-level requests, which stand in place of the containers' sum."""
    asked = _requests(pod.spec.resources)
    if not asked or pod.status.resources is None:
        return asked
    held = _held(pod, asked, pod.status.resources, pod.status.allocated_resources)
    return {name: n for name, n in held.items() if name in (CPU, MEMORY) or name.startswith(HUGEPAGES_PREFIX)}


def _held(pod: PodObject, asked: Resources, actual: ResourceRequirements | None, allocated: Quantities) -> Resources:
    """What is held during an in-place resize: the largest of the requested, actual and allocated amounts.

    An infeasible request does not count.
    """
    held = larger(_requests(actual), parse_resources(allocated))
    resize = pod.status.condition("PodResizePending")
    return held if resize and resize.reason == "Infeasible" else larger(asked, held)


def _through_claims(status: PodStatus) -> Iterator[tuple[str, int]]:
    """The amounts that the pod's devices take from the node's allocatable resources. A name may come repeatedly."""
    for claim in status.node_allocatable_resource_claim_statuses:
        yield from parse_resources(claim.resources).items()
        for mapped in claim.mapping:
            yield mapped.name, parse_amount(mapped.name, str(mapped.quantity or 0))
        for each in claim.overhead:
            yield each.name, parse_amount(each.name, str(each.per_pod or 0))
            yield each.name, parse_amount(each.name, str(each.per_container or 0)) * len(claim.containers)


def _requests(resources: ResourceRequirements | None) -> Resources:
    return parse_resources(resources.requests) if resources else {}
