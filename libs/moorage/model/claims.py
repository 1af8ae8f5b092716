"""ResourceClaims: what they ask for, and what they were given."""

from moorage.model.pods import Toleration
from moorage.model.quantities import parse_exact
from moorage.model.selectors import NodeTerm
from moorage.model.values import Value

MOST_DEVICES = 32
MOST_USERS = 256
"""The API's limits for one claim."""


class Option(Value, frozen=True):
    """One way of meeting a request."""

    name: str
    """As results name it: `request`, or `request/alternative`."""
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int = 1
    """Zero stands for every device that matches."""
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
"""Best first."""


class Constraint(Value, frozen=True):
    attribute: str
    distinct: bool = False
    """No two devices may share a value. Otherwise all must share one. A list attribute has each of its elements."""
    requests: tuple[str, ...] = ()

    def covers(self, option: Option) -> bool:
        return not self.requests or option.name in self.requests or option.request in self.requests


class ClaimSpec(Value, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()


class Result(Value, frozen=True):
    """One device, or one share of one, given to one request."""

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
    results: tuple[Result, ...] = ()
    node_terms: tuple[NodeTerm, ...] = ()
    """If there are any, a node must match one to use the devices."""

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
    ref: ClaimRef
    version: str = ""
    """Empty for one that Moorage has yet to create."""
    owner: str = ""
    """The uid of its controller."""
    spec: ClaimSpec = ClaimSpec()
    configured: bool = False
    """It has parameters for the driver. They may be secret, so they stay off the log."""
    allocation: DeviceAllocation | None = None
    reserved_for: tuple[str, ...] = ()
    conditions: dict[str, tuple[str, ...]] = {}
    """The ones that its drivers report as true, by the key of the result."""
    protected: bool = False
    """It has the finalizer that schedulers put on what they allocate."""
    stamp: str = ""
    """Names the decision by which Moorage has allocated it, or is about to."""
    terminating: bool = False
    problem: str = ""

    @property
    def half_allocated(self) -> bool:
        """The first of an allocation's two writes has landed. The second may be in flight."""
        return self.allocation is None and bool(self.stamp) and self.protected
