"""The pure step of the tc back end: from a desired state and the node's interfaces to all that should be installed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.model.desired import DesiredState, ShapedUplink
from moorage.model.network import TC, BitsPerSecond, Direction, Level, describe_rate
from moorage.netqos.bands import Band, class_bands
from moorage.netqos.htb import HANDLE, SHARED_LEAVES, Key, Membership, Tree, assign, tree_of
from moorage.netqos.links import Link, opaque_tunnels, tunnels, uplinks

NO_UPLINK = "no uplink was found; name one with --interface"
EBPF_PERCENTS = 97, 91
"""The defaults for egress and ingress. Ethernet's preamble, checksum and gap, which no qdisc counts, take 1.6%."""


class Tuning(NamedTuple):
    """The operator's settings for shaping.

    A queue can be managed only where it forms, so the shaper runs at a percentage of the link's speed.
    """

    interfaces: tuple[str, ...] = ()
    replace_qdisc: bool = False
    egress_percent: int = 95
    ingress_percent: int = 85
    """Lower than for egress, since traffic that arrives has passed the bottleneck already."""
    ebpf: bool = True
    """Whether the eBPF back end may serve."""
    given: tuple[Direction, ...] = ()
    """The directions whose percentage the operator has given. Otherwise a default yields to the eBPF back end's."""


class Shaper(NamedTuple):
    """The HTB tree for one direction of one uplink."""

    link: Link
    direction: Direction
    total: BitsPerSecond
    bands: dict[Level, Band]
    tree: Tree

    def __str__(self) -> str:
        return f"{self.direction} of {self.link.name}"

    @property
    def summary(self) -> ShapedUplink:
        return ShapedUplink(self.link.name, self.direction, self.total, self.bands[Level.SYSTEM].ceiling)


@dataclass
class Shaping:
    """All the shaping that should be installed on a node."""

    shapers: list[Shaper] = field(default_factory=list)
    membership: Membership = field(default_factory=lambda: Membership({}, {}, []))
    tunnels: dict[Link, Link] = field(default_factory=dict)
    bridged: bool = False
    """Whether an uplink is the port of a bridge, so that pods can reach it without being routed."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_classes: bool = True
    """Otherwise only pod limits are enforced."""

    def describe(self) -> Iterator[str]:
        for shaper in self.shapers:
            rate, total = describe_rate(shaper.summary.rate), describe_rate(shaper.total)
            yield f"{shaper}: {rate} of {total}"
            for level, band in shaper.bands.items():
                yield f"  {level.name}: {describe_rate(band.guarantee)} guaranteed, up to {describe_rate(band.ceiling)}"
                for minor, leaf in self.membership.own_leaves.items():
                    if leaf.level is level and leaf.pod.limits.of(shaper.direction):
                        yield f"    {leaf.pod.ref}: up to {describe_rate(8 * shaper.tree[minor].bytes_allowed)}"


def unknown_total(link: Link) -> str:
    return f"the speed of {link.name} is not known; set totalNetworkBandwidth or node.koordinator.sh/network-bandwidth"


def shaping_for(
    desired: DesiredState,
    links: Mapping[int, Link],
    tuning: Tuning,
    cgroups: Mapping[str, int],
    installed: Mapping[Key, int],
) -> Shaping:
    """The shaping that the node should have.

    `cgroups` has each pod's cgroup id by uid, and `installed` the leaves that the kernel has now.
    """
    if desired.qos.policy != TC or not desired.shapes():
        return Shaping()
    membership = assign(desired, cgroups, installed)
    shaping = Shaping(membership=membership, problems=list(membership.problems), has_classes=desired.qos.enabled)
    carriers = [
        link for link in uplinks(links, tuning.interfaces) if link.up or link.root_handle == HANDLE or link.programs
    ]
    if not carriers:
        shaping.problems.append(
            f"no interface that is up matches {', '.join(tuning.interfaces)}" if tuning.interfaces else NO_UPLINK
        )
    for link in carriers:
        _shape(link, desired, tuning, shaping)
    shaping.tunnels = tunnels(links, carriers)
    shaping.bridged = any(link.master in links and links[link.master].kind == "bridge" for link in carriers)
    shaping.problems += [
        f"traffic through the {link.kind} tunnel {link.name} may count as SYSTEM"
        for link in opaque_tunnels(links)
        if link not in carriers
    ]
    return shaping


def ebpf_shaping_for(
    desired: DesiredState,
    links: Mapping[int, Link],
    tuning: Tuning,
    cgroups: Mapping[str, int],
    installed: Mapping[Key, int],
) -> Shaping:
    """As `shaping_for`, for the eBPF back end.

    That minds no root qdisc, looks into every VXLAN packet, gives each leaf a queue of its own, and needs less margin.
    """
    egress, ingress = (
        ebpf if own == usual and direction not in tuning.given else own
        for direction, own, usual, ebpf in zip(
            Direction, _percents(tuning), _percents(Tuning()), EBPF_PERCENTS, strict=True
        )
    )
    tuning = tuning._replace(replace_qdisc=True, egress_percent=egress, ingress_percent=ingress)
    links = {index: link._replace(vxlan_port=link.udp_port) for index, link in links.items()}
    shaping = shaping_for(desired, links, tuning, cgroups, installed)
    for shaper in shaping.shapers:
        shaper.tree.update({leaf: shaper.tree[leaf]._replace(own_queue=True) for leaf in SHARED_LEAVES.values()})
    return shaping


def _percents(tuning: Tuning) -> tuple[int, int]:
    return tuning.egress_percent, tuning.ingress_percent


def _shape(link: Link, desired: DesiredState, tuning: Tuning, shaping: Shaping) -> None:
    if not (total := desired.total or link.speed):
        shaping.problems.append(unknown_total(link))
        return
    for direction, percent in zip(Direction, _percents(tuning), strict=True):
        if not desired.shapes(direction):
            continue
        if direction is Direction.EGRESS and not tuning.replace_qdisc and (why := _left_alone(link)):
            shaping.problems.append(f"egress of {link.name} is not shaped: {why}; --replace-qdisc replaces it")
            continue
        # Pod limits alone are no reason to slow the whole node.
        root = total * percent // 100 if desired.qos.enabled else total
        bands, notes = class_bands(desired.qos, direction, total, root)
        shaping.shapers.append(
            Shaper(link, direction, total, bands, tree_of(bands, shaping.membership.own_leaves, direction))
        )
        shaping.notes += [note for note in notes if note not in shaping.notes]


def _left_alone(link: Link) -> str:
    if link.root_kind == "mq":
        return "its root qdisc is mq, and HTB would put all of its queues behind one lock"
    if link.root_handle not in (0, HANDLE):
        return f"someone else installed its root qdisc, {link.root_kind} {link.root_handle >> 16:x}:"
    return ""
