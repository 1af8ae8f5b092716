"""Checks each placement from the manifests alone, with a count of its own that shares no code with the planner."""

import json
from collections import Counter

from loadtests.packing.manifests import CAPACITY, Manifest
from loadtests.packing.mixes import WHOLE_GPU, Job, Machine

_STATUS = "scheduling.koordinator.sh/resource-status"


class Audit:
    def __init__(self, machines: list[Machine]) -> None:
        self._machines = {machine.name: machine for machine in machines}
        self._used: Counter[tuple[str, str]] = Counter()

    def check(self, job: Job, pod: Manifest, claim: Manifest | None) -> None:
        machine = self._machines[pod["spec"]["nodeName"]]
        self._take(machine, "CPU", job.millicores, machine.millicores)
        self._take(machine, "memory", job.mib, machine.mib)
        if claim:
            self._check_gpus(job, machine, pod, claim["status"])
        if machine.zones:
            self._check_zone(job, machine, json.loads(pod["metadata"]["annotations"][_STATUS]))

    def _check_gpus(self, job: Job, machine: Machine, pod: Manifest, status: Manifest) -> None:
        results = status["allocation"]["devices"]["results"]
        assert [user["uid"] for user in status["reservedFor"]] == [pod["metadata"]["uid"]], "a claim is another's"
        assert len(results) == job.gpus, "a claim has the wrong number of GPUs"
        assert machine.model in job.models or not job.models, "a GPU is of the wrong model"
        for result in results:
            assert result["pool"] == machine.name, "a GPU is on another node"
            assert int(result["device"].removeprefix("gpu-")) < machine.gpus, "a GPU does not exist"
            assert int(result["consumedCapacity"][CAPACITY].replace("k", "000")) == job.share, "a share is wrong"
            self._take(machine, result["device"], job.share, WHOLE_GPU)

    def _check_zone(self, job: Job, machine: Machine, status: Manifest) -> None:
        ranges = [part.split("-") for part in status["cpuset"].split(",")]
        cpus = {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}
        zones = {cpu * 1000 * machine.zones // machine.millicores for cpu in cpus}
        assert len(cpus) * 1000 == job.millicores, "a pod has the wrong number of CPUs"
        assert [each["node"] for each in status["numaNodeResources"]] == list(zones), "a pod's memory is elsewhere"
        assert len(zones) == 1, "a pod spans zones"
        self._take(machine, f"the memory of zone {min(zones)}", job.mib, machine.mib // machine.zones)
        for cpu in cpus:
            self._take(machine, f"CPU {cpu}", 1, 1)

    def _take(self, machine: Machine, what: str, amount: int, most: int) -> None:
        self._used[machine.name, what] += amount
        assert self._used[machine.name, what] <= most, f"{machine.name} has given out too much of {what}"
