"""Finds where a pod, PodGroup or node relies on another scheduler's rule that Moorage does not evaluate."""

from collections.abc import Iterable, Iterator

from moorage.kube.wire._reservation_keys import AFFINITY
from moorage.kube.wire._topology_rules import (
    ASSIGNED_BY_KUEUE,
    KOORDINATOR_SPEC,
    KUEUE_REQUIRED,
    KUEUE_SLICE_LEVEL,
    VOLCANO_MODE,
)
from moorage.kube.wire.meta import Metadata
from moorage.kube.wire.podspec import PodSpec
from moorage.model.values import quote, shorten
from moorage.model.waivers import DEFAULT_QUEUE, Reliance, Waiver

_QUEUES = ("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")
_QUOTA = "quota.scheduling.koordinator.sh/name"
_DEFAULT_QUOTA = "koordinator-default-quota"
_KUEUE_LAYERS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
_ANNOTATIONS = {
    "scheduling.koordinator.sh/exact-match-reservation": (Waiver.RESERVATIONS, "an exact match with a reservation"),
    "scheduling.koordinator.sh/device-allocate-hint": (Waiver.DEVICE_HINTS, "device hints"),
    "scheduling.koordinator.sh/device-joint-allocate": (Waiver.DEVICE_HINTS, "joint allocation"),
    "scheduling.koordinator.sh/gpu-partition-spec": (Waiver.DEVICE_HINTS, "GPU partitions"),
}
_PICKED_BY_THEIR_SCHEDULER = {
    *(f"koordinator.sh/{name}" for name in ("gpu", "gpu.shared", "gpu-core", "gpu-memory", "gpu-memory-ratio")),
    *(f"koordinator.sh/{name}" for name in ("rdma", "fpga")),
    *(f"volcano.sh/{name}" for name in ("gpu-memory", "gpu-number", "vgpu-number", "vgpu-memory", "vgpu-cores")),
    "volcano.sh/vgpu-memory-percentage",
}
"""Resources whose node agent learns which device to hand over from an annotation by their own scheduler."""
_LONGEST_NAME = 253


def pod_reliances(meta: Metadata, resources: Iterable[str]) -> Iterator[Reliance]:
    if key := next((key for key in _QUEUES if meta.annotations.get(key)), None):
        yield from queue_reliance(meta.annotations[key], key)
    if (quota := meta.labels.get(_QUOTA)) and quota != _DEFAULT_QUOTA:
        yield Reliance(Waiver.ELASTIC_QUOTAS, f"the limits of the ElasticQuota {quote(quota)} ({_QUOTA})")
    if meta.annotations.get(AFFINITY):
        yield Reliance(Waiver.RESERVATIONS, f"reservations ({AFFINITY})", parsed=True)
    for key, (waiver, what) in _ANNOTATIONS.items():
        if meta.annotations.get(key):
            yield Reliance(waiver, f"{what} ({key})")
    if shared := sorted(_PICKED_BY_THEIR_SCHEDULER.intersection(resources)):
        yield Reliance(Waiver.DEVICE_SHARING, f"which device serves {', '.join(shared)}")
    yield from topology_reliances(meta)
    if ASSIGNED_BY_KUEUE not in meta.labels:
        for key in filter(meta.annotations.get, (KUEUE_REQUIRED, KUEUE_SLICE_LEVEL, _KUEUE_LAYERS)):
            yield Reliance(Waiver.NETWORK_TOPOLOGY, f"network topology ({key})", parsed=key != _KUEUE_LAYERS)


def node_reliances(meta: Metadata) -> Iterator[Reliance]:
    if meta.annotations.get(key := "scheduling.koordinator.sh/usage-thresholds"):
        yield Reliance(Waiver.USAGE_THRESHOLDS, f"usage thresholds ({key})")
    if meta.labels.get(key := "volcano.sh/revocable-zone"):
        yield Reliance(Waiver.REVOCABLE_ZONES, f"the hours of a revocable zone ({key})")


def workload_reliance(spec: PodSpec) -> Iterator[Reliance]:
    """Finds use of Kubernetes 1.35's Workload API, which the PodGroup replaced in 1.36."""
    if spec.workload_ref:
        yield Reliance(Waiver.WORKLOADS, f"the gang of the Workload {quote(spec.workload_ref.name)} (spec.workloadRef)")


def queue_reliance(queue: str, where: str) -> Iterator[Reliance]:
    if queue not in ("", DEFAULT_QUEUE):
        what = f"the limits of the Volcano queue {quote(queue)} ({where})"
        yield Reliance(Waiver.VOLCANO_QUEUES, what, shorten(queue, _LONGEST_NAME))


def topology_reliances(meta: Metadata) -> Iterator[Reliance]:
    """Finds hard network topology rules. A planner that knows none must not ignore them, as it may the soft ones."""
    if "MustGather" in meta.annotations.get(KOORDINATOR_SPEC, ""):
        yield Reliance(Waiver.NETWORK_TOPOLOGY, f"network topology ({KOORDINATOR_SPEC})", parsed=True)
    if meta.annotations.get(VOLCANO_MODE, "").lower() == "hard":
        yield Reliance(Waiver.NETWORK_TOPOLOGY, f"network topology ({VOLCANO_MODE})", parsed=True)
