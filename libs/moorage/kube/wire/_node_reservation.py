"""Koordinator's node reservation: the resources and CPUs that a Node's annotation sets aside for other processes."""

from msgspec import field
from msgspec.structs import replace

from moorage.kube.wire.meta import Metadata, Quantities, Wire, annotation
from moorage.model.cpusets import format_cpus, parse_cpus
from moorage.model.nodes import Node
from moorage.model.quantities import CPU, MILLICORES_PER_CPU, parse_resources
from moorage.model.values import InvalidValueError, quote

_KEY = "node.koordinator.sh/reservation"
_DEFAULT, _CPUS_ONLY = "Default", "ReservedCPUsOnly"
_ALREADY_REDUCED = ("kubernetes.io/batch-cpu", "kubernetes.io/batch-memory")
"""The resources that koord-manager has already taken the reservation off when it publishes them."""


class _Reservation(Wire):
    resources: Quantities | None = None
    reserved_cpus: str = field(default="", name="reservedCPUs")
    apply_policy: str = ""


def with_reservation(node: Node, metadata: Metadata) -> Node:
    """The node with its reserved CPUs, and with only what the reservation leaves as allocatable."""
    wire: _Reservation | None = annotation(metadata, _KEY, _Reservation)
    if wire is None:
        return node
    if wire.apply_policy not in ("", _DEFAULT, _CPUS_ONLY):
        raise InvalidValueError(
            f"applyPolicy in annotation {_KEY} is {quote(wire.apply_policy)}; allowed values: {_DEFAULT}, {_CPUS_ONLY}"
        )
    try:
        cpus, reserved = parse_cpus(wire.reserved_cpus), parse_resources(wire.resources or {})
    except InvalidValueError as error:
        raise InvalidValueError(f"annotation {_KEY}: {error}") from None
    node = replace(node, reserved_cpus=format_cpus(cpus))
    if wire.apply_policy == _CPUS_ONLY:
        return node
    if cpus:
        reserved[CPU] = cpus.bit_count() * MILLICORES_PER_CPU
    left = {
        name: amount if name in _ALREADY_REDUCED else max(amount - reserved.get(name, 0), 0)
        for name, amount in node.allocatable.items()
    }
    return replace(node, allocatable=left)
