"""One run: pods arrive one at a time, none leaves, and what counts is how much is allocated at the end."""

from msgspec.structs import replace

from loadtests.packing import manifests
from loadtests.packing.audit import Audit
from loadtests.packing.cluster import Cluster
from loadtests.packing.mixes import Mix
from moorage.lab import devices
from moorage.model._scoring import GPU, ResourceScoring
from moorage.model.config import PlannerConfig
from moorage.model.policies import Strategy


def percent_allocated(mix: Mix, strategy: Strategy | None, seed: int) -> float:
    """The usual strategies are measured as kube-scheduler has them: by CPU and memory, without regard to GPUs.

    None stands for Moorage's defaults.
    """
    config = PlannerConfig()
    if strategy:
        blind = {"weights": {"scarce-resource-avoidance": 0}, "resource_scoring": {GPU: ResourceScoring(weight=0)}}
        config = replace(config, node_strategy=strategy, numa_strategy=strategy, **blind)
    objects = [manifest for machine in mix.machines for manifest in manifests.of_machine(machine)]
    cluster, audit = Cluster(config, [devices.device_class(devices.GPUS), *objects]), Audit(mix.machines)
    allocated = 0
    for index, job in enumerate(mix.arrivals(seed)):
        pod = manifests.pod(f"pod-{index}", job, pinned=mix.is_of_zones)
        claim = manifests.claim(f"pod-{index}", job) if job.gpus else None
        if cluster.submit(pod, claim):
            audit.check(job, pod, claim)
            allocated += mix.size_of(job)
    return 100 * allocated / mix.capacity
