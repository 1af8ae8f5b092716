"""Worked examples with devices. They run against the planner alone and against the real API server and bus."""

from typing import NamedTuple

from moorage.lab.devices import GPUS
from tests.support.claims import device, given, is_untouched, option, pool
from tests.support.manifests import SNN


class Example(NamedTuple):
    """On two zones, CPUs 0-7 and 8-15, with one GPU in each."""

    cpus_asked: int
    gpus_asked: int
    policy: str
    cpus: str | None = None
    gpus: list | None = None

    def check(self, answer, claim):
        assert (answer.cpus, given(claim) or None) == (self.cpus, self.gpus), answer.message
        assert self.cpus or (answer.refused and is_untouched(claim))


EXAMPLES = {
    "one zone": Example(4, 1, SNN, "0-3", ["gpu-0"]),
    "the GPUs make it span": Example(4, 2, "Restricted", "0-1,8-9", ["gpu-0", "gpu-1"]),
    "the GPUs do not fit one zone": Example(4, 2, SNN),
    "the CPUs make it span": Example(10, 1, "Restricted", "0-4,8-12", ["gpu-0"]),
    "best effort spans too": Example(10, 1, "BestEffort", "0-4,8-12", ["gpu-0"]),
}


def _drawing(name, slots):
    draws = [{"counterSet": "gpu", "counters": {"slots": {"value": str(slots)}}}]
    return device(name, attributes={"slots": slots}, consumesCounters=draws)


def partitioned(sizes=(4, 1, 1, 1, 1), slots=4):
    """A GPU, and the partitions that it could be cut into instead."""
    devices = [_drawing(f"gpu-{number}", size) for number, size in enumerate(sizes)]
    return pool("n", devices, sharedCounters=[{"name": "gpu", "counters": {"slots": {"value": str(slots)}}}])


def sized(slots):
    return option(1, f"device.attributes['{GPUS}'].slots == {slots}")


def puzzle():
    """Thirty partitions that all differ, of which no fifteen fit. Returns the slice, and the requests."""
    sizes = range(1000, 1030)
    return partitioned(sizes, sum(sizes[:15]) - 1), {"gpu": option(15)}


WHOLE_OR_HALF = {
    "whole": option(capacity={"requests": {"memory": "80Gi"}}),
    "half": option(capacity={"requests": {"memory": "40Gi"}}),
}


def halvable():
    return pool("n", [device("gpu-0", allowMultipleAllocations=True, capacity={"memory": {"value": "80Gi"}})])
