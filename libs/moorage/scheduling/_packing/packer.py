"""Judges a pod's placement options by the worth that they lose: as a score among nodes, and as a hint on the winner."""

from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from moorage._compat import keep_old_members
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows, look_up
from moorage.scheduling._framework.allocation_hint import AllocationHint
from moorage.scheduling._packing.options import PlacementOption, placement_options
from moorage.scheduling._packing.profile import ShapeWeights, WorkloadProfile
from moorage.scheduling._packing.shapes import Shape, Want
from moorage.scheduling._packing.stock import NO_ZONE, WHOLE, Lens, Slot, Stock, Stocktaker, lens_for
from moorage.scheduling._packing.worth import PER_MILLICORE, Appraiser

_LENSES_KEPT = 8
_COSTS_KEPT = 200_000
_TIE_BREAK = 1000
"""A node's free room, divided by this, is added to the loss: of two nodes that lose alike, the fuller wins."""


@keep_old_members
class Packer:
    """Scores nodes for the strategy LeastFragmented. All of its state is a cache."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._profile = ledger.plugin_state(WorkloadProfile)
        self._appraisers: LRUCache[Lens, Appraiser] = LRUCache(_LENSES_KEPT)
        self._shape_weights: ShapeWeights = ()
        self._wants: frozenset[Want] = frozenset()
        self._edition = 0
        self._costs: dict[Shape, dict[int, int | None]] = {}
        """By shape and index of a stock, the least loss of placing the shape there. None if it has no option."""
        self._costs_kept = 0

    @property
    def edition(self) -> int:
        """A number that changes when the profile's shape weights do, and with them the scores."""
        self._follow_profile()
        return self._edition

    def score(self, shape: Shape, node: NodeInfo, top: int) -> int:
        """The node's score: `top` if it loses no worth, and half that if it loses as much as the pod requests."""
        appraiser = self._appraiser(shape)
        return self._scored(shape, [int(appraiser.stocktaker.numbers()[node.row])], appraiser, top)[0]

    def scores(self, shape: Shape, rows: Rows, top: int) -> Numbers:
        appraiser = self._appraiser(shape)
        numbers, positions = np.unique(appraiser.stocktaker.numbers()[rows], return_inverse=True)
        return np.array(self._scored(shape, numbers.tolist(), appraiser, top), dtype=np.int64)[positions]

    def allocation_hint(self, shape: Shape, node: NodeInfo) -> AllocationHint:
        """Ranks the node's zones and devices by the worth that is lost if the pod takes them."""
        appraiser = self._appraiser(shape)
        stocktaker = appraiser.stocktaker
        number = int(stocktaker.numbers()[node.row])
        [weighed] = _losses(shape, [stocktaker.stocks[number]], appraiser)
        zones: dict[int, int] = {}
        slots: dict[Slot, int] = {}
        for loss, option in sorted(weighed, key=lambda each: each[0]):
            zones.setdefault(option.zone, loss)
            for slot in option.taken:
                slots.setdefault(slot, len(slots))
        ranks = sorted(set(zones.values()))
        indices = range(len(node.machine.zones)) if node.machine and NO_ZONE not in zones else ()
        return AllocationHint(
            tuple(ranks.index(zones[index]) if index in zones else len(ranks) for index in indices),
            {unit: slots[slot] - len(slots) for unit, slot in stocktaker.slots(node) if slot in slots},
        )

    def _scored(self, shape: Shape, numbers: list[int], appraiser: Appraiser, top: int) -> list[int]:
        if self._costs_kept > _COSTS_KEPT:
            self._costs, self._costs_kept = {}, 0
        costs = self._costs.setdefault(shape, {})
        if new := [number for number in numbers if number not in costs]:
            stocks = [appraiser.stocktaker.stocks[number] for number in new]
            for number, stock, weighed in zip(new, stocks, _losses(shape, stocks, appraiser), strict=True):
                costs[number] = min(loss for loss, _ in weighed) + _free(stock) // _TIE_BREAK if weighed else None
        self._costs_kept += len(new) or not costs
        size = max(shape.millicores * PER_MILLICORE, WHOLE * sum(want.count for want in shape.wants), 1)
        return [0 if (cost := costs[number]) is None else top * size // (size + cost) for number in numbers]

    def _follow_profile(self) -> None:
        if self._shape_weights is not self._profile.shape_weights:
            self._shape_weights = self._profile.shape_weights
            self._wants = frozenset(want for shape, _ in self._shape_weights for want in shape.wants)
            self._edition += 1
            self._costs = {}

    def _appraiser(self, shape: Shape) -> Appraiser:
        self._follow_profile()
        lens = lens_for(self._wants.union(shape.wants))
        appraiser = look_up(self._appraisers, lens)
        if appraiser is None or appraiser.stocktaker.is_bloated:
            self._appraisers[lens] = appraiser = Appraiser(self._shape_weights, Stocktaker(self._ledger, lens))
            self._costs = {}
        elif appraiser.shape_weights is not self._shape_weights:
            self._appraisers[lens] = appraiser = Appraiser(self._shape_weights, appraiser.stocktaker)
        return appraiser


def _losses(shape: Shape, stocks: Sequence[Stock], appraiser: Appraiser) -> list[list[tuple[int, PlacementOption]]]:
    """For each stock, the shape's placement options, each with the worth that it loses."""
    requests = [(want.count, appraiser.stocktaker.shares(want)) for want in shape.wants]
    options = [placement_options(shape, requests, stock) for stock in stocks]
    before = iter(appraiser.worths([stock for stock, each in zip(stocks, options, strict=True) if each]))
    after = iter(appraiser.worths([option.left for each in options for option in each]))
    worths = [next(before) if each else 0 for each in options]
    return [
        [(max(worth - next(after), 0), option) for option in each] for worth, each in zip(worths, options, strict=True)
    ]


def _free(stock: Stock) -> int:
    return sum(slot.free for slot in stock.slots) + stock.millicores * PER_MILLICORE
