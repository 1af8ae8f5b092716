"""A ResourceClaim, as the API server sends it, made into the model's claim."""

from msgspec import Raw, field
from msgspec.structs import replace

from moorage.kube.wire.devices import DeviceSelector, expressions
from moorage.kube.wire.meta import Object, Wire
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.podspec import NodeSelector
from moorage.model.claims import Claim, ClaimRef, ClaimSpec, Constraint, DeviceAllocation, Option, Request, Result
from moorage.model.pods import Toleration
from moorage.model.values import InvalidValueError, quote

PROTECTION = "resource.kubernetes.io/delete-protection"
STAMP = "scheduling.moorage.io/allocation"
FENCED = "scheduling.moorage.io/fenced"
"""The stamp and the fence are labels: a claim can always take one more label, while its annotations may be full."""


class _Capacity(Wire):
    requests: dict[str, str] = {}


class _Option(Wire):
    name: str = ""
    device_class_name: str = ""
    selectors: list[DeviceSelector] = []
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool | None = None
    tolerations: tuple[Toleration, ...] = ()
    capacity: _Capacity = field(default_factory=_Capacity)
    derived_attributes: list[Raw] = []


class _Request(Wire):
    name: str = ""
    exactly: _Option | None = None
    first_available: list[_Option] = []


class _Constraint(Wire):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class _Devices(Wire):
    requests: list[_Request] | None = None
    constraints: list[_Constraint] = []
    config: list[Raw] = []


class _Spec(Wire):
    devices: _Devices = field(default_factory=_Devices)


class _Condition(Wire):
    type: str = ""
    status: str = ""


class _Result(Wire):
    """An allocation result. Also an entry of `status.devices`, which names a result and gives its conditions."""

    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    share: str = field(default="", name="shareID")
    consumed_capacity: dict[str, str] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    conditions: list[_Condition] | None = None

    @property
    def result(self) -> Result:
        named = self.request, self.driver, self.pool, self.device
        gates = self.binding_conditions, self.binding_failure_conditions
        return Result(*named, bool(self.admin_access), self.share, self.consumed_capacity, *gates)


class _Results(Wire):
    results: list[_Result] = []


class _Allocation(Wire):
    devices: _Results = field(default_factory=_Results)
    node_selector: NodeSelector | None = None


class _Consumer(Wire):
    uid: str = ""


class _Status(Wire):
    allocation: _Allocation | None = None
    reserved_for: list[_Consumer] = []
    devices: list[_Result] = []


class _ClaimObject(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode_claim = decoder(_ClaimObject)


def parse_claim(raw: Raw | bytes) -> Claim:
    """Parses a ResourceClaim. Its allocation is kept even if its requests cannot be understood."""
    wire = _decode_claim(raw)
    meta, status, asked = wire.metadata, wire.status, wire.spec.devices
    claim = Claim(
        ClaimRef(meta.namespace, meta.name),
        meta.resource_version,
        meta.controller,
        configured=bool(asked.config),
        allocation=_allocation(status.allocation) if status.allocation else None,
        reserved_for=tuple(consumer.uid for consumer in status.reserved_for),
        conditions={
            device.result.key: true
            for device in status.devices
            if (true := tuple(each.type for each in device.conditions or () if each.status == "True"))
        },
        protected=PROTECTION in meta.finalizers,
        stamp=meta.labels.get(STAMP, ""),
        terminating=meta.deletion_timestamp is not None,
    )
    try:
        requests = tuple(map(_request, asked.requests or ()))
        return replace(claim, spec=ClaimSpec(requests, tuple(map(_constraint, asked.constraints))))
    except InvalidValueError as error:
        return replace(claim, problem=str(error))


def _allocation(wire: _Allocation) -> DeviceAllocation:
    terms = wire.node_selector.terms if wire.node_selector else ()
    return DeviceAllocation(tuple(each.result for each in wire.devices.results), terms)


def _request(wire: _Request) -> Request:
    if wire.exactly:
        return (_option(wire.name, wire.exactly),)
    if not wire.first_available:
        raise InvalidValueError(f"its request {quote(wire.name)} has neither exactly nor firstAvailable")
    return tuple(_option(f"{wire.name}/{each.name}", each) for each in wire.first_available)


def _option(name: str, wire: _Option) -> Option:
    if wire.allocation_mode not in ("ExactCount", "All"):
        raise InvalidValueError(f"its request {quote(name)} has the unknown mode {quote(wire.allocation_mode)}")
    if wire.derived_attributes:
        raise InvalidValueError(
            f"its request {quote(name)} has derivedAttributes, which this version of Moorage cannot evaluate"
        )
    return Option(
        name,
        wire.device_class_name,
        expressions(wire.selectors),
        count=0 if wire.allocation_mode == "All" else wire.count,
        admin=bool(wire.admin_access),
        tolerations=wire.tolerations,
        capacity=wire.capacity.requests,
    )


def _constraint(wire: _Constraint) -> Constraint:
    if not (wire.match_attribute or wire.distinct_attribute):
        raise InvalidValueError("it has a constraint with neither matchAttribute nor distinctAttribute")
    return Constraint(wire.match_attribute or wire.distinct_attribute, not wire.match_attribute, wire.requests)
