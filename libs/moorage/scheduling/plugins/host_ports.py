"""A host port goes to one pod on each node."""

from collections.abc import Collection, Hashable

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodeChanged, PodRemoved
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import Plugin


class HostPorts(Plugin):
    name = "host-ports"
    events = (NodeChanged, PodRemoved)
    reads_usage = True

    def key(self, pod: Pod) -> Hashable | None:
        return pod.host_ports or None

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        taken = [port for info in node.pods.values() for port in info.host_ports]
        for wanted in pod.host_ports:
            if any(wanted.collides_with(port) for port in taken):
                return Refusal("host port in use", f"{wanted.port}/{wanted.protocol}")
        return None

    def slots(self, pod: Pod, node: NodeInfo, leaving: Collection[str] | None) -> int:
        return 1
