"""Filters nodes by attachments: a missing CSI driver or its limit, a disk that is in use, and ReadWriteOncePod."""

from collections import Counter
from collections.abc import Hashable

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodeChanged, PodRemoved, StorageChanged
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import Plugin
from moorage.scheduling._results import STORAGE


class Attachments(Plugin):
    name = "attachments"
    events = (NodeChanged, PodRemoved, StorageChanged)
    reads_usage = True

    def key(self, pod: Pod) -> Hashable | None:
        volumes = self.ledger.volumes
        if not (pod.disks or (pod.volumes and (volumes.limits or volumes.required_on_node or self._in_sole_use(pod)))):
            return None
        return pod.ref.namespace, pod.volumes, pod.disks, self._in_sole_use(pod), volumes.version

    def awaits(self, pod: Pod) -> list[str]:
        return [STORAGE] if pod.disks else []

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        volumes, pods = self.ledger.volumes, node.pods.values()
        if claim := self._in_sole_use(pod):
            return Refusal("a ReadWriteOncePod claim is in use", claim)
        if absent := volumes.required_on_node.difference(volumes.registered.get(node.name, ())):
            drivers = {driver for driver, _ in volumes.disks(self._claims(pod), pod.disks)}
            if missing := sorted(drivers & absent):
                return Refusal("CSI driver not installed", ", ".join(missing))
        for own in pod.disks:
            alike = (
                disk for each in pods for disk in each.disks if (disk.driver, disk.handle) == (own.driver, own.handle)
            )
            if any(not (own.shareable and disk.shareable) for disk in alike):
                return Refusal("a disk is in use", own.handle)
        if limits := volumes.limits.get(node.name):
            present = volumes.attached(node.name).union(
                *(volumes.disks(each.volume_claims, each.disks) for each in pods)
            )
            new = volumes.disks(self._claims(pod), pod.disks) - present
            for driver, count in sorted(Counter(driver for driver, _ in new).items()):
                if driver in limits and (used := sum(driver == each for each, _ in present)) + count > limits[driver]:
                    return Refusal(
                        "too many volumes", f"{driver} has {used} of {limits[driver]}; the pod needs {count} more"
                    )
        return None

    def _claims(self, pod: Pod) -> list[str]:
        return [f"{pod.ref.namespace}/{each.claim}" for each in pod.volumes]

    def _in_sole_use(self, pod: Pod) -> str:
        """The name of one of the pod's ReadWriteOncePod claims that another pod uses, if any."""
        volumes = self.ledger.volumes
        used = (volumes.claims[key] for key in self._claims(pod) if key in volumes.users and key in volumes.claims)
        return next((claim.name for claim in used if "ReadWriteOncePod" in claim.shape.access_modes), "")
