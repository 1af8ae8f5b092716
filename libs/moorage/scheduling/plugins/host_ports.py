"""A host port goes to one pod on each node."""

from collections.abc import Hashable

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling.nodes import NodeState
from moorage.scheduling.plugins.base import Plugin


class HostPorts(Plugin):
    name = "host-ports"
    reads_usage = True

    def key(self, pod: Pod) -> Hashable | None:
        return pod.host_ports or None

    def filter(self, pod: Pod, node: NodeState) -> Refusal | None:
        taken = [port for tenant in node.tenants.values() for port in tenant.host_ports]
        for wanted in pod.host_ports:
            if any(wanted.collides_with(port) for port in taken):
                return Refusal("host port in use", f"{wanted.port}/{wanted.protocol}")
        return None
