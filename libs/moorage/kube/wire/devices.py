"""ResourceSlices, DeviceClasses and DeviceTaintRules, made into the model's values."""

from collections.abc import Sequence

from msgspec import Raw, field

from moorage.kube.wire.meta import Object, Wire
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.podspec import NodeSelector
from moorage.model.devices import (
    COMPATIBILITY_GROUPS,
    NODE_ALLOCATABLE_FIELDS,
    Attribute,
    Capacity,
    Device,
    DeviceClass,
    Reach,
    Slice,
    TaintRule,
    Version,
)
from moorage.model.nodes import Taint
from moorage.model.values import InvalidValueError

DRA_GROUP = "resource.k8s.io"
DRA = f"/apis/{DRA_GROUP}/v1"


class _Cel(Wire):
    expression: str


class DeviceSelector(Wire):
    cel: _Cel | None = None


def expressions(selectors: Sequence[DeviceSelector]) -> tuple[str, ...]:
    if any(selector.cel is None for selector in selectors):
        raise InvalidValueError("it has a selector that is not CEL, which this version of Moorage cannot evaluate")
    return tuple(selector.cel.expression for selector in selectors if selector.cel)


class _Located(Wire):
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False

    @property
    def reach(self) -> Reach | None:
        if self.node_selector:
            return Reach(term=self.node_selector.terms[0])
        return Reach(self.node_name) if self.node_name or self.all_nodes else None


class _Attribute(Wire):
    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] = ()
    bools: tuple[bool, ...] = ()
    strings: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()

    @property
    def value(self) -> Attribute | None:
        if self.version is not None:
            return Version(self.version)
        if listed := self.ints or self.bools or self.strings or tuple(map(Version, self.versions)):
            return listed
        return next((value for value in (self.number, self.flag, self.string) if value is not None), None)


class _Range(Wire):
    min: str = ""
    max: str = ""
    step: str = ""


class _Policy(Wire):
    default: str | None = None
    valid_values: tuple[str, ...] = ()
    valid_range: _Range = field(default_factory=_Range)


class _Amount(Wire):
    value: str
    request_policy: _Policy = field(default_factory=_Policy)

    @property
    def capacity(self) -> Capacity:
        policy, limits = self.request_policy, self.request_policy.valid_range
        return Capacity(self.value, policy.default or "", policy.valid_values, limits.min, limits.max, limits.step)


class _CounterSet(Wire):
    name: str = ""
    counter_set: str = ""
    counters: dict[str, _Amount] = {}
    compatibility_groups: tuple[str, ...] = ()


class _Device(_Located):
    name: str = ""
    attributes: dict[str, _Attribute] = {}
    capacity: dict[str, _Amount] = {}
    consumes_counters: list[_CounterSet] = []
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    node_allocatable_resources: dict[str, Raw] = {}
    node_allocatable_resource_mappings: dict[str, Raw] = {}


class _Pool(Wire):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class _SliceHead(_Located):
    driver: str = ""
    pool: _Pool = field(default_factory=_Pool)


class _SliceSpec(_SliceHead):
    devices: list[_Device] = []
    shared_counters: list[_CounterSet] = []
    skip_node_operations: tuple[str, ...] = ()


class _SliceObject(Object):
    spec: _SliceSpec


class _BareSlice(Object):
    spec: _SliceHead


class _ClassSpec(Wire):
    selectors: list[DeviceSelector] = []
    config: list[Raw] = []
    extended_resource_name: str = ""


class _ClassObject(Object):
    spec: _ClassSpec = field(default_factory=_ClassSpec)


class _RuleSelector(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: list[DeviceSelector] = []


class _RuleSpec(Wire):
    taint: Taint
    device_selector: _RuleSelector | None = None


class _RuleObject(Object):
    spec: _RuleSpec


def parse_slice(raw: Raw) -> Slice:
    wire = _decode_slice(raw)
    spec, pool = wire.spec, wire.spec.pool
    devices = tuple(_device(device, spec) for device in spec.devices)
    head = wire.metadata.name, spec.driver, pool.name, pool.generation, pool.resource_slice_count, spec.reach
    return Slice(*head, devices, _counters(spec.shared_counters))


def unread_slice(raw: Raw, problem: str) -> Slice:
    wire = _decode_bare_slice(raw)
    spec, pool = wire.spec, wire.spec.pool
    return Slice(wire.metadata.name, spec.driver, pool.name, pool.generation, reach=spec.reach, problem=problem)


def parse_class(raw: Raw) -> DeviceClass:
    wire = _decode_class(raw)
    meta, spec = wire.metadata, wire.spec
    return DeviceClass(
        meta.name,
        meta.resource_version,
        meta.creation_timestamp or "",
        expressions(spec.selectors),
        spec.extended_resource_name,
        configured=bool(spec.config),
    )


def parse_taint_rule(raw: Raw) -> TaintRule:
    wire = _decode_rule(raw)
    name, which = wire.metadata.name, wire.spec.device_selector
    if which is None:
        return TaintRule(name)
    named = which.driver, which.pool, which.device, which.device_class_name
    return TaintRule(name, wire.spec.taint, *named, expressions(which.selectors))


def _device(wire: _Device, spec: _SliceSpec) -> Device:
    driver = spec.driver
    values = {name if "/" in name else f"{driver}/{name}": each.value for name, each in wire.attributes.items()}
    return Device(
        wire.name,
        attributes={name: value for name, value in values.items() if value is not None},
        capacity={name: amount.capacity for name, amount in wire.capacity.items()},
        consumes=_counters(wire.consumes_counters),
        taints=wire.taints,
        shareable=wire.allow_multiple_allocations,
        reach=wire.reach,
        binds_to_node=wire.binds_to_node,
        binding_conditions=wire.binding_conditions,
        failure_conditions=wire.binding_failure_conditions,
        unsupported=_unsupported(wire, spec),
    )


def _unsupported(wire: _Device, spec: _SliceSpec) -> tuple[str, ...]:
    node_allocatable = wire.node_allocatable_resources, wire.node_allocatable_resource_mappings
    fields: dict[str, object] = dict(zip(NODE_ALLOCATABLE_FIELDS, node_allocatable, strict=True))
    fields[COMPATIBILITY_GROUPS] = any(each.compatibility_groups for each in wire.consumes_counters)
    fields["skipNodeOperations"] = spec.skip_node_operations
    return tuple(name for name, value in fields.items() if value)


def _counters(sets: list[_CounterSet]) -> dict[str, dict[str, str]]:
    return {each.name or each.counter_set: {k: v.value for k, v in each.counters.items()} for each in sets}


_decode_slice = decoder(_SliceObject)
_decode_bare_slice = decoder(_BareSlice)
_decode_class = decoder(_ClassObject)
_decode_rule = decoder(_RuleObject)
