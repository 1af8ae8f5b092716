"""Reads Volcano's HyperNode, Koordinator's ClusterNetworkTopology and Kueue's Topology."""

from msgspec import Raw, field

from moorage.kube.wire.meta import Metadata, Object, Wire
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.podspec import LabelSelector
from moorage.model._network_topology import (
    CLUSTER_LAYER,
    MOST_LEVELS,
    NODE_LAYER,
    HierarchyApi,
    HierarchyObject,
    HyperNodeMember,
    LabelLevel,
)
from moorage.model.values import InvalidValueError, quote


class _Name(Wire):
    name: str = ""


class _Pattern(Wire):
    pattern: str = ""


class _Selector(Wire):
    exact_match: _Name | None = None
    regex_match: _Pattern | None = None
    label_match: LabelSelector | None = None


class _Member(Wire):
    type: str = ""
    selector: _Selector = field(default_factory=_Selector)


class _Layer(Wire):
    topology_layer: str = ""
    parent_topology_layer: str = ""
    label_key: list[str] | None = None


class _Level(Wire):
    node_label: str


class _Spec(Wire):
    """The fields of all three kinds."""

    tier: int = 0
    tier_name: str = ""
    members: list[_Member] | None = None
    network_topology_spec: list[_Layer] | None = None
    levels: list[_Level] | None = None


class _HierarchyObject(Object):
    spec: _Spec = field(default_factory=_Spec)


_decode = decoder(_HierarchyObject)


def parse_hierarchy_object(api: HierarchyApi, raw: Raw) -> HierarchyObject:
    wire = _decode(raw)
    meta, spec = wire.metadata, wire.spec
    if api is HierarchyApi.VOLCANO:
        members = tuple(_member(each, f"spec.members[{at}]") for at, each in enumerate(spec.members or ()))
        return HierarchyObject(api, meta.name, meta.uid, (), spec.tier, spec.tier_name, members, meta.labels)
    if max(len(spec.levels or ()), len(spec.network_topology_spec or ())) > MOST_LEVELS:
        raise InvalidValueError(f"it has more than {MOST_LEVELS} levels")
    if api is HierarchyApi.KUEUE:
        levels = tuple(LabelLevel(each.node_label, (each.node_label,)) for each in spec.levels or ())
        return HierarchyObject(api, meta.name, meta.uid, levels)
    return HierarchyObject(api, meta.name, meta.uid, _layers(spec.network_topology_spec or []))


def blank_hierarchy_object(api: HierarchyApi, meta: Metadata, problem: str) -> HierarchyObject:
    return HierarchyObject(api, meta.name, meta.uid, problem=problem)


def _member(wire: _Member, where: str) -> HyperNodeMember:
    if wire.type not in ("Node", "HyperNode"):
        raise InvalidValueError(f"{where}.type is {quote(wire.type)}, but must be Node or HyperNode")
    by = wire.selector
    name, pattern = by.exact_match.name if by.exact_match else "", by.regex_match.pattern if by.regex_match else ""
    if bool(name) + bool(pattern) + bool(by.label_match) != 1:
        raise InvalidValueError(f"{where}.selector must have one of exactMatch, regexMatch and labelMatch")
    return HyperNodeMember(wire.type == "Node", name, pattern, by.label_match.selector if by.label_match else None)


def _layers(listed: list[_Layer]) -> tuple[LabelLevel, ...]:
    """The layers between the cluster and the node, each followed by its child."""
    left = [each for each in listed if each.topology_layer not in (CLUSTER_LAYER, NODE_LAYER)]
    levels: list[LabelLevel] = []
    while left:
        parents = (levels[-1].name,) if levels else ("", CLUSTER_LAYER)
        children = [each for each in left if each.parent_topology_layer in parents]
        if len(children) != 1:
            name = quote((children or left)[-1].topology_layer)
            raise InvalidValueError(f"its layers do not form one chain: see the parentTopologyLayer of {name}")
        left.remove(children[0])
        levels.append(LabelLevel(children[0].topology_layer, tuple(children[0].label_key or ())))
    return tuple(levels)
