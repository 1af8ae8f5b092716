"""Batches: the parts of a pod set that are alike, and so can be handed out to domains in the order of their ranks."""

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._hierarchies.levels import Required


class Batch(NamedTuple):
    """Single pods of one shape, or child sets that each have as many pods of one shape and require one level."""

    left: deque[Pod | PodSet]
    """Those that have no place yet."""
    pods: list[Pod]
    """All their pods of that shape."""
    size: int = 1
    """How many such pods each has."""
    required: Required | None = None


def batches_of(pod_set: PodSet, structure: JobStructure) -> list[Batch]:
    """Largest first. A child with survivors is in none, since it has its domain already."""
    batches: dict[Hashable, Batch] = {}
    for child in (each for each in pod_set.children if each.pending and not each.survivors):
        pods = by_shape(child.pending, structure)[0]
        key = structure.shape_numbers[pods[0].ref.uid], len(pods), child.required and id(child.required.level)
        batch = batches.setdefault(key, Batch(deque(), [], len(pods), child.required))
        batch.left.append(child)
        batch.pods.extend(pods)
    singles = [Batch(deque(pods), pods) for pods in by_shape(pod_set.loose, structure)]
    return sorted([*batches.values(), *singles], key=lambda each: (size_of(each.pods[0]), each.size), reverse=True)


def by_shape(pods: list[Pod], structure: JobStructure) -> list[list[Pod]]:
    """The pods by shape, largest shape first."""
    alike: dict[int, list[Pod]] = {}
    for pod in pods:
        alike.setdefault(structure.shape_numbers[pod.ref.uid], []).append(pod)
    return sorted(alike.values(), key=lambda each: size_of(each[0]), reverse=True)


def size_of(pod: Pod) -> tuple[int, int, int]:
    """What pods are compared by: their devices and claims, then their CPUs, then their memory."""
    devices = sum(amount for name, amount in pod.requests.items() if "/" in name)
    return devices + len((pod.template or pod).claims), pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)
