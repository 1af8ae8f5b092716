"""Counts the charges of Volcano queues, as docs/queues.md defines them. Like `rules`, it uses none of Moorage's code.

It knows the queues that this run creates: their amounts are whole CPUs and GPUs, and never change.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

CPU = "cpu"
GPUS = "deviceclass/gpu.example.com"
POOL = "scheduling.moorage.io/pool"
ROOT = "root"


class Queue(NamedTuple):
    parent: str | None
    pool: str
    guarantee: Mapping[str, int]
    limit: Mapping[str, int]


Queues = Mapping[str, Queue]
Use = Mapping[str, Counter[str]]
"""What the pods of each leaf hold."""

NONE: Queues = {}


def queues_of(manifests: list[dict[str, Any]]) -> Queues:
    by_name = {each["metadata"]["name"]: each for each in manifests}

    def pool_of(manifest: dict[str, Any]) -> str:
        if parent := by_name.get(manifest["spec"].get("parent")):
            return pool_of(parent)
        return manifest["metadata"].get("annotations", {}).get(POOL, "")

    return {
        name: Queue(
            each["spec"].get("parent", ROOT),
            pool_of(each),
            {key: int(value) for key, value in each["spec"].get("guarantee", {}).get("resource", {}).items()},
            {key: int(value) for key, value in each["spec"].get("capability", {}).items()},
        )
        for name, each in by_name.items()
    }


def charge(queues: Queues, name: str, resource: str, use: Use) -> int:
    """The larger of the queue's guarantee and its use, which for a parent is the sum of its children's charges."""
    children = [child for child, queue in queues.items() if queue.parent == name]
    used = sum(charge(queues, child, resource, use) for child in children) + use.get(name, Counter())[resource]
    return max(queues[name].guarantee.get(resource, 0), used)


def excesses(queues: Queues, leaf: str, before: Use, after: Use) -> Iterator[str]:
    """Each charge, from the leaf upwards, that rises and ends above its limit."""
    name: str | None = leaf
    while name in queues:
        for resource, limit in queues[name].limit.items():
            if (now := charge(queues, name, resource, after)) > max(limit, charge(queues, name, resource, before)):
                yield f"the {resource} of the queue {name} to {now}, above its limit of {limit}"
        name = queues[name].parent
