"""What DRA drivers and administrators publish: devices in slices, classes and taint rules.

Quantities stay as they were written, since the API server has checked them and a result must repeat them exactly.
"""

from moorage.model.nodes import Taint
from moorage.model.quantities import parse_exact
from moorage.model.selectors import NodeTerm
from moorage.model.values import Value

Counters = dict[str, dict[str, str]]
"""Quantities, by counter set and counter."""


class Version(Value, frozen=True):
    """A device attribute whose type is a semantic version."""

    version: str


Scalar = bool | int | str | Version
Attribute = Scalar | tuple[Scalar, ...]

NODE_ALLOCATABLE_FIELDS = ("nodeAllocatableResources", "nodeAllocatableResourceMappings")
"""The names in Kubernetes 1.37 and 1.36 of the field by which a device takes some of its node's CPUs or memory."""
COMPATIBILITY_GROUPS = "consumesCounters.compatibilityGroups"


def elements(attribute: Attribute | None) -> tuple[Scalar, ...]:
    """The attribute's values. A scalar counts as a list of one, and a missing attribute as an empty list."""
    return attribute if isinstance(attribute, tuple) else () if attribute is None else (attribute,)


class Capacity(Value, frozen=True):
    """One capacity of a device. The fields after `value` are its `requestPolicy`, which governs shares of it."""

    value: str
    default: str = ""
    valid_values: tuple[str, ...] = ()
    least: str = ""
    most: str = ""
    step: str = ""

    def __post_init__(self) -> None:
        for text in (self.value, *self.valid_values, *filter(None, (self.default, self.least, self.most, self.step))):
            parse_exact(text)


class Reach(Value, frozen=True):
    """The nodes that can use a device: one by name, those that match a term, or with neither, all."""

    node: str = ""
    term: NodeTerm | None = None

    def includes(self, node: str, labels: dict[str, str]) -> bool:
        return node == self.node if self.node else self.term is None or self.term.matches(node, labels)


class Device(Value, frozen=True):
    name: str
    attributes: dict[str, Attribute] = {}
    """The attributes by `domain/id`. A name that was published bare has been given the driver's domain."""
    capacity: dict[str, Capacity] = {}
    """The capacities by their names as published, which is how requests and results refer to them."""
    consumes: Counters = {}
    taints: tuple[Taint, ...] = ()
    shareable: bool = False
    reach: Reach | None = None
    """The nodes that can use the device. Set only if its slice does not say."""
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    failure_conditions: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()
    """The fields of the device or its slice that are set but that Moorage cannot obey.

    A device with any is never allocated.
    """

    def __post_init__(self) -> None:
        _check(self.consumes)


class Slice(Value, frozen=True):
    """A ResourceSlice."""

    name: str
    driver: str = ""
    pool: str = ""
    generation: int = 0
    slices_in_pool: int = 1
    reach: Reach | None = None
    devices: tuple[Device, ...] = ()
    counters: Counters = {}
    problem: str = ""
    """Why the slice cannot be parsed. Its pool then gives no devices."""

    def __post_init__(self) -> None:
        _check(self.counters)


class DeviceClass(Value, frozen=True):
    name: str
    version: str = ""
    created: str = ""
    selectors: tuple[str, ...] = ()
    extended_resource: str = ""
    configured: bool = False
    """Whether the class has driver parameters. They may be secret, so they stay off the log."""
    problem: str = ""


class TaintRule(Value, frozen=True):
    """A DeviceTaintRule. It taints the devices that match every field that is set."""

    name: str
    taint: Taint | None = None
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class: str = ""
    selectors: tuple[str, ...] = ()


def _check(counters: Counters) -> None:
    for amounts in counters.values():
        for text in amounts.values():
            parse_exact(text)
