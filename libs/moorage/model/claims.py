"""ResourceClaims: what they ask for, and what they were given."""

from moorage.model.pods import Toleration
from moorage.model.quantities import parse_exact
from moorage.model.selectors import NodeTerm
from moorage.model.values import Value

MOST_DEVICES = 32
MOST_USERS = 256
"""The API's limits for one claim: how many devices it can hold, and how many pods it can be reserved for."""


class Option(Value, frozen=True):
    """One way to meet a device request: its `exactly`, or one entry of its `firstAvailable`."""

    name: str
    """The name that allocation results refer to: `request`, or `request/alternative`."""
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int = 1
    """How many devices are asked for. Zero stands for every device that matches."""
    admin: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: dict[str, str] = {}

    def __post_init__(self) -> None:
        for text in self.capacity.values():
            parse_exact(text)

    @property
    def request(self) -> str:
        return self.name.partition("/")[0]


Request = tuple[Option, ...]
"""A device request, as its options in order of preference."""


class Constraint(Value, frozen=True):
    """A claim's `matchAttribute` or `distinctAttribute` constraint."""

    attribute: str
    distinct: bool = False
    """If true, no two devices may share a value of the attribute; if false, all must share one.

    Each element of a list attribute counts as a value.
    """
    requests: tuple[str, ...] = ()

    def covers(self, option: Option) -> bool:
        return not self.requests or option.name in self.requests or option.request in self.requests


class ClaimSpec(Value, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()


class Result(Value, frozen=True):
    """One entry of a claim's allocation: a device, or a share of one, given to one request."""

    request: str
    driver: str
    pool: str
    device: str
    admin: bool = False
    share: str = ""
    consumed: dict[str, str] = {}
    binding_conditions: tuple[str, ...] = ()
    failure_conditions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.driver}/{self.pool}/{self.device}"

    @property
    def key(self) -> str:
        return f"{self}#{self.share}"


class DeviceAllocation(Value, frozen=True):
    """A claim's `status.allocation`."""

    results: tuple[Result, ...] = ()
    node_terms: tuple[NodeTerm, ...] = ()
    """The allocation's node selector. If it has terms, a node must match one to use the devices."""

    def reaches(self, node: str, labels: dict[str, str]) -> bool:
        return not self.node_terms or any(term.matches(node, labels) for term in self.node_terms)

    def same_devices(self, other: "DeviceAllocation") -> bool:
        return [(r.request, r.key) for r in self.results] == [(r.request, r.key) for r in other.results]


class ClaimRef(Value, frozen=True):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Claim(Value, frozen=True):
    """A ResourceClaim."""

    ref: ClaimRef
    version: str = ""
    """The resourceVersion. Empty for a claim that Moorage has yet to create."""
    owner: str = ""
    """The uid of the claim's controller."""
    spec: ClaimSpec = ClaimSpec()
    configured: bool = False
    """Whether the claim has driver parameters. They may be secret, so they stay off the log."""
    allocation: DeviceAllocation | None = None
    reserved_for: tuple[str, ...] = ()
    conditions: dict[str, tuple[str, ...]] = {}
    """The device conditions that drivers report as true, by `Result.key`."""
    protected: bool = False
    """Whether the claim has the finalizer that schedulers put on the claims that they allocate."""
    stamp: str = ""
    """The id of the decision by which Moorage has allocated the claim, or is about to."""
    terminating: bool = False
    problem: str = ""

    @property
    def half_allocated(self) -> bool:
        """Whether the claim is stamped but not yet allocated.

        An allocation takes two writes: the first has landed, and the second may be in flight.
        """
        return self.allocation is None and bool(self.stamp) and self.protected
