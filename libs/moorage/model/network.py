"""Network QoS as users configure it. Every rate is in bits per second."""

from enum import IntEnum, StrEnum
from typing import Generic, TypeVar

from moorage.model.quantities import parse_amount
from moorage.model.selectors import Selector
from moorage.model.values import Value

T = TypeVar("T")

BitsPerSecond = int
Amount = int | str
"""A rate as a NodeSLO writes it: an integer is a percentage of the node's bandwidth, and a string is a quantity."""

CONFIG_NAMESPACE = "koordinator-system"
CONFIG_NAME = "slo-controller-config"
TC = "tc"
TERWAY = "terway-qos"


class Direction(StrEnum):
    EGRESS = "egress"
    INGRESS = "ingress"


class Level(IntEnum):
    """A traffic class: system, latency-sensitive or best-effort. Lower values are served first."""

    SYSTEM = 0
    LS = 1
    BE = 2


def bits_of(amount: Amount, total: BitsPerSecond) -> BitsPerSecond:
    return total * amount // 100 if isinstance(amount, int) else parse_amount("the rate", amount)


def describe_rate(rate: BitsPerSecond) -> str:
    prefix, unit = next((p, u) for p, u in (("G", 10**9), ("M", 10**6), ("k", 10**3), ("", 1)) if rate >= u or u == 1)
    return f"{round(rate / unit, 2):g} {prefix}bit/s"


class ClassQos(Value, frozen=True):
    """The guaranteed rate (request) and the ceiling (limit) of one traffic class."""

    enable: bool = False
    ingress_request: Amount = 0
    ingress_limit: Amount = 100
    egress_request: Amount = 0
    egress_limit: Amount = 100

    def __post_init__(self) -> None:
        for amount in (self.ingress_request, self.ingress_limit, self.egress_request, self.egress_limit):
            bits_of(amount, 0)

    def request_and_limit(self, direction: Direction, total: BitsPerSecond) -> tuple[BitsPerSecond, BitsPerSecond]:
        if direction is Direction.EGRESS:
            return bits_of(self.egress_request, total), bits_of(self.egress_limit, total)
        return bits_of(self.ingress_request, total), bits_of(self.ingress_limit, total)


class NetworkQos(Value, frozen=True):
    policy: str = TC
    """The back end that shapes traffic. Any value but `TC` and `TERWAY` turns shaping off."""
    ls: ClassQos = ClassQos()
    be: ClassQos = ClassQos()

    @property
    def enabled(self) -> bool:
        return self.ls.enable or self.be.enable


class NodeStrategy(Value, Generic[T], frozen=True):
    """A setting, and the nodes that it applies to."""

    selector: Selector
    value: T


class Strategies(Value, Generic[T], frozen=True):
    """The settings under one key of the SLO ConfigMap.

    The first entry that selects a node applies to it, and the last entry selects all nodes.
    """

    listed: tuple[NodeStrategy[T], ...] = ()
    """The entries, in order. Empty if the key cannot be parsed."""
    problems: tuple[str, ...] = ()


class SloConfig(Value, frozen=True):
    """Koordinator's `slo-controller-config` ConfigMap, reduced to its network settings."""

    namespace: str
    name: str
    uid: str
    qos: Strategies[NetworkQos]
    totals: Strategies[BitsPerSecond]


class NodeSlo(Value, frozen=True):
    """Koordinator's NodeSLO, reduced to its network settings."""

    node: str
    version: str = ""
    qos: NetworkQos = NetworkQos()
    total: BitsPerSecond = 0
    """The node's bandwidth. Zero leaves it to the speed of the NIC."""
    problem: str = ""


class Limits(Value, frozen=True):
    """A pod's bandwidth limits. Zero means no limit."""

    ingress: BitsPerSecond = 0
    egress: BitsPerSecond = 0

    def __bool__(self) -> bool:
        return bool(self.ingress or self.egress)

    def of(self, direction: Direction) -> BitsPerSecond:
        return self.egress if direction is Direction.EGRESS else self.ingress


class PodNetwork(Value, frozen=True):
    """What traffic shaping needs to know about a pod."""

    level: Level = Level.LS
    addresses: tuple[str, ...] = ()
    on_host: bool = False
    """Whether the pod uses the host's network.

    It then has no address of its own, so its cgroup identifies its traffic.
    """
    limits: Limits | None = Limits()
    """The pod's bandwidth limits. None if they cannot be parsed."""
    problem: str = ""
