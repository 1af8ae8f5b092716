"""The HTB tree, and which of its leaves each pod's traffic goes to.

    root ─┬─ SYSTEM ─┬─ a leaf that its pods share
          ├─ LS      └─ a leaf for each pod with a limit
          └─ BE

A packet's priority names its leaf. Both directions have the same ids, so a reply finds the leaf of its request.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from moorage.model.desired import DesiredState, NodePod
from moorage.model.network import BitsPerSecond, Direction, Level
from moorage.netqos.bands import SLOWEST, Band

HANDLE = 0x4D6F_0000
"""The handle of Moorage's qdisc, which tells it from any other."""

# Other qdiscs choose a band by the lowest four bits of a priority, so those are zero in every id.
ROOT = 0x10
CLASSES = {Level.SYSTEM: 0x20, Level.LS: 0x30, Level.BE: 0x40}
SHARED_LEAVES = {level: 0x100 + minor for level, minor in CLASSES.items()}
DEFAULT_LEAF = SHARED_LEAVES[Level.SYSTEM]
_POD_LEAVES = {level: range(0x1000 + 0x5000 * level, 0x6000 + 0x5000 * level, 0x10) for level in Level}

Key = int | bytes
"""What tells a pod's packets apart: the id of its cgroup, or an address."""


class HtbClass(NamedTuple):
    parent: int
    bytes_guaranteed: int
    bytes_allowed: int
    """The class's ceiling. It and the guarantee are per second."""
    priority: int = 0
    own_queue: bool = False
    """Whether the leaf gets a qdisc of its own.

    A pod's limit can be far below the link's speed, where the default queue would hold seconds of traffic.
    """


Tree = dict[int, HtbClass]
"""The HTB classes by minor id."""


class Leaf(NamedTuple):
    """A leaf that belongs to one pod with a bandwidth limit."""

    level: Level
    pod: NodePod


class Membership(NamedTuple):
    """Which leaf each pod's traffic goes to."""

    leaf_of: dict[Key, int]
    """The leaf for each address or cgroup. All other traffic goes to the default leaf."""
    own_leaves: dict[int, Leaf]
    problems: list[str]


def assign(desired: DesiredState, cgroups: Mapping[str, int], installed: Mapping[Key, int]) -> Membership:
    """Assigns each pod a leaf.

    A pod keeps the leaf that `installed` shows it in. If two pods have one address, the newer gets it.
    """
    owners = {key: pod for pod in desired.pods for key in _keys(pod, cgroups)}
    keys: dict[str, tuple[NodePod, list[Key]]] = {}
    for key, pod in owners.items():
        keys.setdefault(pod.ref.uid, (pod, []))[1].append(key)
    taken = set(installed.values())
    free = {level: _without(minors, taken) for level, minors in _POD_LEAVES.items()}
    membership = Membership({}, {}, [])
    for pod, own in keys.values():
        level = pod.network.level if desired.qos.enabled else Level.SYSTEM
        leaf = SHARED_LEAVES[level]
        if pod.limits:
            kept = (m for key in own if (m := installed.get(key, 0)) in _POD_LEAVES[level])
            if minor := next(_without(kept, membership.own_leaves), 0) or next(free[level], 0):
                leaf, membership.own_leaves[minor] = minor, Leaf(level, pod)
            elif not membership.problems:
                membership.problems.append(f"only {len(_POD_LEAVES[level])} pods of a class can have limits")
        membership.leaf_of.update(dict.fromkeys(own if leaf != DEFAULT_LEAF else (), leaf))
    return membership


def tree_of(bands: Mapping[Level, Band], leaves: Mapping[int, Leaf], direction: Direction) -> Tree:
    """Builds the HTB tree for one direction.

    Leaves borrow all that they send, so a pod's limit is never a guarantee and never lifts its class's ceiling.
    """
    root = bands[Level.SYSTEM].ceiling
    tree = {ROOT: _class(0, root, root)}
    for level, band in bands.items():
        tree[CLASSES[level]] = _class(ROOT, *band)
        tree[SHARED_LEAVES[level]] = _class(CLASSES[level], SLOWEST, band.ceiling)._replace(priority=level)
    for minor, (level, pod) in leaves.items():
        ceiling = min(pod.limits.of(direction) or root, bands[level].ceiling)
        tree[minor] = _class(CLASSES[level], min(SLOWEST, ceiling), ceiling)._replace(priority=level, own_queue=True)
    return tree


def misplaced(installed: Tree, wanted: Tree) -> bool:
    """Whether the installed tree must be built anew, because a class is under the wrong parent.

    HTB cannot move a class, and one of Moorage's leaves with a foreign class below it is no longer a leaf.
    """
    return any(
        each.parent != wanted[minor].parent if minor in wanted else each.parent not in CLASSES.values()
        for minor, each in installed.items()
    )


def _class(parent: int, guarantee: BitsPerSecond, ceiling: BitsPerSecond) -> HtbClass:
    return HtbClass(parent, max(guarantee // 8, 1), max(ceiling // 8, 1))


def _keys(pod: NodePod, cgroups: Mapping[str, int]) -> Iterator[Key]:
    if pod.network.on_host and pod.ref.uid in cgroups:
        yield cgroups[pod.ref.uid]
    for address in pod.network.addresses:
        with suppress(ValueError):
            yield ip_address(address).packed


def _without(minors: Iterable[int], taken: set[int] | dict[int, Leaf]) -> Iterator[int]:
    return (minor for minor in minors if minor not in taken)
