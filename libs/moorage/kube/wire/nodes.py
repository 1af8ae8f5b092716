"""A Node, as the API server sends it, made into the model's node."""

from msgspec import field
from msgspec.structs import replace

from moorage.kube.wire._node_reservation import with_reservation
from moorage.kube.wire.koordinator import parse_node_rules
from moorage.kube.wire.meta import Object, Quantities, Wire
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.network import parse_node_bandwidth
from moorage.kube.wire.reliances import node_reliances
from moorage.model.nodes import Node, Taint
from moorage.model.quantities import parse_resources
from moorage.model.values import InvalidValueError

_LARGE_IMAGE_BYTES = 23 * 2**20


class _Spec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Image(Wire):
    names: list[str] | None = None
    size_bytes: int = 0


class _Condition(Wire):
    type: str = ""
    status: str = ""


class _Status(Wire):
    conditions: list[_Condition] = []
    images: list[_Image] = []
    allocatable: Quantities = {}
    declared_features: tuple[str, ...] = ()


class NodeObject(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


decode_node = decoder(NodeObject)


def parse_node(wire: NodeObject) -> Node:
    meta = wire.metadata
    node = Node(meta.name, meta.uid, meta.labels, taints=wire.spec.taints, cordoned=wire.spec.unschedulable)
    node = replace(node, declared_features=wire.status.declared_features, reliances=tuple(node_reliances(meta)))
    node = replace(node, not_ready=any(e.type == "Ready" and e.status != "True" for e in wire.status.conditions))
    large = (each for each in wire.status.images if each.size_bytes >= _LARGE_IMAGE_BYTES)
    node = replace(node, images={name: each.size_bytes >> 20 for each in large for name in each.names or ()})
    try:
        node = replace(node, bandwidth=parse_node_bandwidth(meta))
    except InvalidValueError as error:
        node = replace(node, bandwidth_problem=str(error))
    try:
        node = replace(node, allocatable=parse_resources(wire.status.allocatable))
        return replace(with_reservation(node, meta), rules=parse_node_rules(meta.labels))
    except InvalidValueError as error:
        return replace(node, problem=str(error))
