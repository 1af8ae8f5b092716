"""A node's stock: its free CPU, memory and devices, in a form that is equal for nodes that would pack alike."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from moorage.dra.pools import Unit
from moorage.dra.shares import Share, share_of
from moorage.dra.tally import Tally
from moorage.model.policies import Policy
from moorage.model.quantities import CPU, MEMORY
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import NodeFigures, Numbers
from moorage.scheduling._packing.shapes import LARGEST_AMOUNT, Want

WHOLE = 1_000_000
"""One whole device. Shares of a device, and what is free of it, are in millionths."""
NEVER = WHOLE + 1
"""The share that a want takes of a device that cannot serve it: more than is ever free."""
NO_ZONE = -1

_MOST_SLOTS = 64
_EXTRA_ENTRIES = 50_000


class Lens(NamedTuple):
    """The selectors and extended resources of a set of wants: all that tells devices apart for them."""

    selectors: tuple[tuple[str, ...], ...]
    resources: tuple[str, ...]


@lru_cache(maxsize=64)
def lens_for(wants: frozenset[Want]) -> Lens:
    selectors = {want.selectors for want in wants if want.selectors is not None}
    return Lens(tuple(sorted(selectors)), tuple(sorted({want.resource for want in wants if want.resource})))


class Slot(NamedTuple):
    """One device in a stock, with how much of it is free."""

    free: int
    zone: int
    """An index into the machine's zones."""
    kind: int
    """An index into `Stocktaker.kinds`. It depends on history, so no result may depend on it."""


class Stock(NamedTuple):
    """What one node has free."""

    millicores: int
    memory: int
    zones: tuple[tuple[int, int], ...]
    """The free millicores and memory of each NUMA zone."""
    slots: tuple[Slot, ...]
    """The devices, fullest first."""
    aligns: bool
    """The node imposes a NUMA policy on every pod."""


class _Kind(NamedTuple):
    """Devices that look the same through a lens: those of one device plugin, or the DRA devices like `example`."""

    resource: str = ""
    """The extended resource, if a device plugin serves it."""
    example: Unit | None = None


class Stocktaker:
    """Keeps each node's stock as seen through one lens. It is a cache, and can be replaced at any time."""

    def __init__(self, ledger: Ledger, lens: Lens) -> None:
        self.stocks: list[Stock] = []
        self.kinds = [_Kind(resource) for resource in lens.resources]
        self._ledger, self._lens = ledger, lens
        self._figures = NodeFigures(ledger.rows, ledger.table, ledger.all_changes)
        self._stock_numbers: dict[Stock, int] = {}
        self._kind_numbers: dict[bytes, int] = {}
        self._kind_of: dict[Unit, int | None] = {}
        self._shares: dict[Want, list[int]] = {}

    @property
    def is_bloated(self) -> bool:
        """Whether it has gathered so many outdated entries that it should be replaced."""
        live = len(self._ledger.rows) + self._ledger.claims.inventory.local_units
        return len(self.stocks) + len(self._kind_of) + len(self._shares) > 2 * live + _EXTRA_ENTRIES

    def numbers(self) -> Numbers:
        """By row, the index of the node's stock in `stocks`."""
        return self._figures.of((), self._number)

    def shares(self, want: Want) -> list[int]:
        """By kind, how much of one device the want takes."""
        known = self._shares.setdefault(want, [])
        known += (_share(want, kind) for kind in self.kinds[len(known) :])
        return known

    def slots(self, node: NodeInfo) -> Iterator[tuple[Unit, Slot]]:
        """The node's own DRA devices that the lens selects, each with its slot."""
        inventory = self._ledger.claims.inventory
        tally = Tally(inventory.usage)
        indices = {zone.id: index for index, zone in enumerate(node.machine.zones)} if node.machine else {}
        for unit in inventory.shelf(node.name, node.node.labels).units if self._lens.selectors else ():
            if unit.reach.node and (kind := self._kind(unit)) is not None:
                zone = NO_ZONE if unit.zone is None else indices.get(unit.zone, NO_ZONE)
                yield unit, Slot(_free(unit, tally), zone, kind)

    def _number(self, node: NodeInfo) -> int:
        slots = [slot for _, slot in self.slots(node)]
        for kind, resource in enumerate(self._lens.resources):
            if (total := node.node.allocatable.get(resource, 0)) <= _MOST_SLOTS:
                slots += (Slot(WHOLE * (index < node.free(resource)), NO_ZONE, kind) for index in range(total))
        stock = Stock(
            min(node.free(CPU), LARGEST_AMOUNT),
            min(node.free(MEMORY), LARGEST_AMOUNT),
            tuple(_zones(node)),
            tuple(sorted(slots[:_MOST_SLOTS], key=lambda slot: (slot.free, slot.zone))),
            node.rules.policy is not Policy.NONE,
        )
        number = self._stock_numbers.setdefault(stock, len(self.stocks))
        if number == len(self.stocks):
            self.stocks.append(stock)
        return number

    def _kind(self, unit: Unit) -> int | None:
        if unit not in self._kind_of:
            selected = [unit.is_selected_by(each, on_error=False) for each in self._lens.selectors]
            traits = msgspec.json.encode((selected, unit.device.shareable, unit.device.capacity))
            if any(selected) and traits not in self._kind_numbers:
                self._kind_numbers[traits] = len(self.kinds)
                self.kinds.append(_Kind(example=unit))
            self._kind_of[unit] = self._kind_numbers.get(traits)
        return self._kind_of[unit]


def _zones(node: NodeInfo) -> Iterator[tuple[int, int]]:
    """The free millicores and memory of each zone. A resource that the topology omits is bounded only by the node."""
    if node.machine:
        for use in node.occupancy.zones:
            free = dict(zip(node.machine.resources, use.free, strict=True))
            yield free.get(CPU, LARGEST_AMOUNT), free.get(MEMORY, LARGEST_AMOUNT)


def _free(unit: Unit, tally: Tally) -> int:
    tainted = any(taint.effect in ("NoSchedule", "NoExecute") for taint in unit.taints)
    if tainted or tally.is_taken(unit) or not tally.has_counters(unit):
        return 0
    return max(WHOLE - _largest_part(tally.load(unit).consumed, unit), 0)


def _share(want: Want, kind: _Kind) -> int:
    if (unit := kind.example) is None:
        return WHOLE if kind.resource == want.resource else NEVER
    selected = want.selectors is not None and unit.is_selected_by(want.selectors, on_error=False)
    if not selected or (share := share_of(unit.device, dict(want.capacity))) is None:
        return NEVER
    return max(_largest_part(share, unit), 1) if unit.device.shareable else WHOLE


def _largest_part(share: Share, unit: Unit) -> int:
    """The largest fraction of `WHOLE` that the share takes of any of the device's capacities.

    It is rounded down, so that whatever fits a device with one capacity is also seen to fit.
    """
    return max(
        (amount * WHOLE // total for amount, total in zip(share, unit.capacity, strict=False) if total), default=0
    )
