"""What a whole pod requests, by the sum that kubelet admits it on."""

from collections.abc import Iterator

from moorage.kube.wire.podspec import Container, PodObject, PodSpec, ResourceRequirements
from moorage.model.pods import ExtendedRequest
from moorage.model.quantities import CPU, LARGEST, MILLICORES_PER_CPU, Resources, add, larger, parse_resources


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
    total = add(larger(running, peak) | _requests(pod.spec.resources), parse_resources(pod.spec.overhead))
    return {name: min(amount, LARGEST) for name, amount in sorted(total.items()) if amount}


def extended_requests(spec: PodSpec) -> Iterator[ExtendedRequest]:
    """Each container's requests for extended resources, in the order in which the containers start."""
    for index, container in enumerate(spec.init_containers + spec.containers):
        init = index < len(spec.init_containers) and not container.is_sidecar
        for resource, count in _requests(container.resources).items():
            if "/" in resource and count:
                yield ExtendedRequest(container.name, resource, count, init)


def asks_for_whole_cpus(spec: PodSpec) -> bool:
    """In each container that keeps running. Kubelet pins no pod that has resources of its own."""
    running = [each for each in spec.init_containers if each.is_sidecar] + spec.containers
    asked = (_requests(each.resources).get(CPU, 0) for each in running)
    return not _requests(spec.resources) and all(n and n % MILLICORES_PER_CPU == 0 for n in asked)


def in_whole_cpus(requests: Resources) -> Resources:
    """Rounded up."""
    return requests | {CPU: -(-requests.get(CPU, 0) // MILLICORES_PER_CPU) * MILLICORES_PER_CPU}


def _of_container(pod: PodObject, container: Container) -> Resources:
    """During an in-place resize it holds the larger of old and new, unless the new has been found infeasible."""
    asked = _requests(container.resources)
    for status in pod.status.container_statuses + pod.status.init_container_statuses:
        if status.name == container.name and status.resources is not None:
            actual = larger(_requests(status.resources), parse_resources(status.allocated_resources))
            resize = pod.status.condition("PodResizePending")
            return actual if resize and resize.reason == "Infeasible" else larger(asked, actual)
    return asked


def _requests(resources: ResourceRequirements | None) -> Resources:
    return parse_resources(resources.requests) if resources else {}
