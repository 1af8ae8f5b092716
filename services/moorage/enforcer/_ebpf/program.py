"""The enforcer's side of shaper.bpf.c: it loads the programs, fills their maps and reads their counters."""

import struct
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from moorage.enforcer._ebpf.loading import Loaded
from moorage.model.network import BitsPerSecond, Direction, Level
from moorage.netqos._unqueued import UnqueuedRates
from moorage.netqos.htb import HANDLE, SHARED_LEAVES, Membership

OBJECT = Path(__file__).with_name("shaper.bpf.o")

_HOOKS = {Direction.EGRESS: 0, Direction.INGRESS: 1}
_DEQUEUED = 2
_PLAN = struct.Struct("8I6Q")
_STATE = struct.Struct("3Q2q128x")
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


class Plan(NamedTuple):
    """How one direction of one uplink is shaped. The interfaces are given by index."""

    uplink: int
    direction: Direction
    queue: int
    """The end of the veth that has the HTB tree."""
    far_end: int
    rates: UnqueuedRates


class Counters(NamedTuple):
    """What the programs have noted about one plan."""

    sent_bytes: dict[Level, int]
    stalled_at_ns: int
    """When a packet last went straight on because the veth let nothing out. Zero if it has let some out since."""


class Programs(Loaded):
    def __init__(self) -> None:
        super().__init__(OBJECT)

    @contextmanager
    def changing_to(self, plans: Collection[Plan], membership: Membership, ports: Collection[int]) -> Iterator[None]:
        """Adds the new entries to the maps, and removes the stale ones after the block. `ports` are VXLAN's."""
        leaves = {key: _u32(HANDLE | leaf) for key, leaf in membership.leaf_of.items()}
        cgroups = {struct.pack("Q", key): leaf for key, leaf in leaves.items() if isinstance(key, int)}
        levels = {leaf: level for level, leaf in SHARED_LEAVES.items()}
        levels |= {leaf: each.level for leaf, each in membership.own_leaves.items()}
        wanted: dict[str, Mapping[bytes, bytes]] = {  # each entry comes before those that lead to it
            "levels": {_u32(HANDLE | leaf): _u32(level) for leaf, level in levels.items()},
            "addresses": {(_IPV4_IN_IPV6 + key)[-16:]: leaf for key, leaf in leaves.items() if isinstance(key, bytes)},
            "cgroups": cgroups,
            "vxlan_ports": {port.to_bytes(2): _u32(1) for port in ports},
            "states": {_u32(plan.queue): bytes(_STATE.size) for plan in plans},
            "plans": {
                struct.pack("2I", *hook): _packed(plan, has_cgroups=bool(cgroups))
                for plan in plans
                for hook in ((plan.far_end, _DEQUEUED), (plan.uplink, _HOOKS[plan.direction]))
            },
        }
        for name, entries in wanted.items():
            self.maps[name].update(entries)
        yield
        for name, entries in reversed(wanted.items()):
            self.maps[name].keep_only(entries)

    def counters(self, queue: int) -> Counters:
        *sent_bytes, dequeued_at, skipped_at = _STATE.unpack(self.maps["states"][_u32(queue)])
        return Counters(dict(zip(Level, sent_bytes, strict=True)), skipped_at if skipped_at > dequeued_at else 0)


def _packed(plan: Plan, *, has_cgroups: bool) -> bytes:
    leaves, rates = (HANDLE | SHARED_LEAVES[level] for level in Level), plan.rates
    costs = (_cost(each.get(level)) for each in (rates.ceilings, rates.shares) for level in Level)
    return _PLAN.pack(plan.uplink, _HOOKS[plan.direction], plan.queue, has_cgroups, *leaves, rates.most_debt, *costs)


def _cost(rate: BitsPerSecond | None) -> int:
    return 8 * 2**16 * 10**9 // rate if rate else 0


def _u32(number: int) -> bytes:
    return struct.pack("I", number)
