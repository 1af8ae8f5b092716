"""What a node's free room is worth to the pods of the workload profile. Room that none can use is worth nothing.

For one shape it is the mean of two amounts: all that is free where one such pod fits, and what such pods alone could
fill. The first avoids fragments, the second keeps CPUs and memory in step with the devices. A shape that wants devices
counts devices, and any other counts CPUs.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from moorage._compat import keep_old_members
from moorage.scheduling._cluster.tables import Numbers
from moorage.scheduling._packing.profile import ShapeWeights
from moorage.scheduling._packing.shapes import Reach
from moorage.scheduling._packing.stock import NO_ZONE, WHOLE, Slot, Stock, Stocktaker

PER_MILLICORE = WHOLE // 100_000
"""The worth of a millicore: a device is worth a hundred CPUs."""

_MOST_MILLICORES = 10_000_000
_ALL_WEIGHTS = 2**16
"""What the weights are scaled to add up to. With this and `_MOST_MILLICORES`, every sum fits in 64 bits."""
_REGIONS_AT_ONCE = 2048
_REGIONS_KEPT = 200_000

_HALVES_IN_A_ZONE = {Reach.NODE: 0, Reach.FEW_ZONES: 1, Reach.ONE_ZONE: 2}
"""How many halves of a shape's weight count zone by zone. The rest counts on the whole node."""
_NODE, _ZONE, _ALIGNED_ZONE = range(3)


class Region(NamedTuple):
    """What is free on a whole node, or in one of its zones."""

    scope: int
    millicores: int
    memory: int
    slots: tuple[Slot, ...]


@keep_old_members
class Appraiser:
    """Computes the worth of stocks for one set of shape weights."""

    def __init__(self, shape_weights: ShapeWeights, stocktaker: Stocktaker) -> None:
        self.shape_weights, self.stocktaker = shape_weights, stocktaker
        shapes, total = [shape for shape, _ in shape_weights], sum(count for _, count in shape_weights)
        weights = _array([count * _ALL_WEIGHTS // total for _, count in shape_weights])
        in_zone = weights * _array([_HALVES_IN_A_ZONE[shape.reach] for shape in shapes]) // 2
        self._weights = np.array([weights - in_zone, in_zone, weights])
        self._has_zone_shapes = bool(in_zone.any())
        self._millicores = _array([shape.millicores for shape in shapes])
        self._memory = _array([shape.memory for shape in shapes])
        self._wants = list(dict.fromkeys(want for shape in shapes for want in shape.wants))
        self._counts = _array([want.count for want in self._wants])
        self._with_want = _array([at for at, shape in enumerate(shapes) if shape.wants])
        self._want_of = _array([self._wants.index(want) for shape in shapes for want in shape.wants])
        self._shares = np.empty((0, len(self._wants)), dtype=np.int64)
        self._known: dict[Region, int] = {}

    def worths(self, stocks: Sequence[Stock]) -> list[int]:
        if len(self._known) > _REGIONS_KEPT:
            self._known.clear()
        regions, known = [self._regions(stock) for stock in stocks], self._known
        new = list(dict.fromkeys(region for each in regions for region in each if region not in known))
        for start in range(0, len(new), _REGIONS_AT_ONCE):
            batch = new[start : start + _REGIONS_AT_ONCE]
            known.update(zip(batch, self._appraise(batch).tolist(), strict=True))
        return [sum(map(known.__getitem__, each)) for each in regions]

    def _regions(self, stock: Stock) -> list[Region]:
        regions = [Region(_NODE, stock.millicores, stock.memory, stock.slots)]
        scope = _ALIGNED_ZONE if stock.aligns else _ZONE
        for zone, (millicores, memory) in enumerate(stock.zones) if stock.aligns or self._has_zone_shapes else ():
            near = tuple(slot for slot in stock.slots if slot.zone in (zone, NO_ZONE))
            regions.append(Region(scope, min(millicores, stock.millicores), min(memory, stock.memory), near))
        return regions

    def _appraise(self, regions: Sequence[Region]) -> Numbers:
        """The worth of each region. The arrays have a row for each region, and a column for each shape."""
        scopes, millicores, memory, slots = zip(*regions, strict=True)
        cpus = np.minimum(_array(millicores), _MOST_MILLICORES)[:, None]
        copies = np.minimum(_copies(cpus, self._millicores), _copies(_array(memory)[:, None], self._memory))
        usable = ((copies > 0) * cpus + copies * self._millicores) * PER_MILLICORE
        if self._wants:
            at_hand, served, filled = (each[:, self._want_of] for each in self._devices(slots))
            copies = np.minimum(copies[:, self._with_want], served)
            usable[:, self._with_want] = (copies > 0) * at_hand + filled * copies // np.maximum(served, 1)
        worths: Numbers = (usable * self._weights[_array(scopes)]).sum(axis=1) // (2 * _ALL_WEIGHTS)
        return worths

    def _devices(self, slots: Sequence[tuple[Slot, ...]]) -> tuple[Numbers, Numbers, Numbers]:
        """By region and want: what is free on devices that can serve it, how often they can, and what that fills."""
        if len(self._shares) != len(self.stocktaker.kinds):
            self._shares = np.array([self.stocktaker.shares(want) for want in self._wants], dtype=np.int64).T
        flat = np.fromiter(chain.from_iterable(chain.from_iterable(slots)), dtype=np.int64).reshape(-1, 3)
        free, shares = flat[:, :1], self._shares[flat[:, 2]]
        times = free // shares
        ends = np.cumsum([0, *map(len, slots)])
        at_hand, pieces, filled = (_sums(each, ends) for each in ((times > 0) * free, times, times * shares))
        served = pieces // self._counts
        return at_hand, served, filled * served * self._counts // np.maximum(pieces, 1)


def _array(numbers: Sequence[int]) -> Numbers:
    return np.array(numbers, dtype=np.int64)


def _copies(free: Numbers, asked: Numbers) -> Numbers:
    return np.where(asked > 0, np.minimum(free // np.maximum(asked, 1), _MOST_MILLICORES), _MOST_MILLICORES)


def _sums(rows: Numbers, ends: Numbers) -> Numbers:
    """The sums of the rows between each end and the next. An empty range gives zeros."""
    running = np.zeros((len(rows) + 1, rows.shape[1]), dtype=np.int64)
    np.cumsum(rows, axis=0, out=running[1:])
    return running[ends[1:]] - running[ends[:-1]]
