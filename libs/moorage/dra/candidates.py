"""The devices that could serve one option of one request, before any is chosen."""

from collections.abc import Hashable
from typing import NamedTuple

from moorage.dra.cel import SelectorError
from moorage.dra.inventory import Inventory, Shelf
from moorage.dra.pools import Pool, Unit
from moorage.dra.shares import Share, share_of
from moorage.dra.tally import Tally
from moorage.model.claims import ClaimSpec, Option
from moorage.model.nodes import Taint


class Part(NamedTuple):
    """One claim's part in a search: the claim, with the devices that it may choose from."""

    claim: str
    spec: ClaimSpec
    shelf: Shelf
    zones: frozenset[int | None] | None = None
    """The zones that the claim's devices must lie in.

    It overrides the `limit` of `Search.run`, which None leaves in force.
    """


class Candidates:
    """The devices that match one option of a request (`matching`), and those of them that can be taken (`free`)."""

    def __init__(self, part: Part, option: Option, inventory: Inventory, tally: Tally) -> None:
        self.part = part
        self.option = option
        self.constraints = [(i, c) for i, c in enumerate(part.spec.constraints) if c.covers(option)]
        self.selectors = inventory.classes[option.device_class].selectors + option.selectors
        self.error = ""
        """The first error that a selector raised. It counts only if the search reaches this option."""
        self.matching: dict[Unit, Share] = {}
        for unit in part.shelf.units:
            if (share := self._match(unit, tally)) is not None:
                self.matching[unit] = share
        self.count = option.count or max(len(self.matching), 1)
        self.free = [unit for unit, share in self.matching.items() if self._usable(unit, share, tally)]
        if not option.count and (part.shelf.broken or len(self.free) < len(self.matching)):
            self.free = []

    def __str__(self) -> str:
        return f"claim {self.part.claim}, request {self.option.name}"

    def repeats(self, unit: Unit) -> bool:
        """Whether the device can be given to this option more than once."""
        return unit.device.shareable and self.option.count > 0

    def untolerated(self, unit: Unit) -> Taint | None:
        hard = (taint for taint in unit.taints if taint.effect in ("NoSchedule", "NoExecute"))
        return next((taint for taint in hard if not any(t.tolerates(taint) for t in self.option.tolerations)), None)

    def lacking(self, unit: Unit) -> str | None:
        """An attribute that one of the option's constraints needs and the device lacks, if any."""
        return next((c.attribute for _, c in self.constraints if c.attribute not in unit.device.attributes), None)

    def broken_pool(self) -> Pool | None:
        """An incomplete or inconsistent pool that may hold devices for this option, if any."""
        for pool in self.part.shelf.broken:
            if not (self.option.count and pool.units) or any(
                u.is_selected_by(self.selectors, on_error=True) for u in pool.units
            ):
                return pool
        return None

    def _match(self, unit: Unit, tally: Tally) -> Share | None:
        try:
            if not unit.selected_by(self.selectors):
                return None
        except SelectorError as error:
            if self.option.admin or not (self.option.count and tally.is_taken(unit)):
                self.error = self.error or f"{self}: {error}"
            return None
        share = share_of(unit.device, self.option.capacity)
        # With `allocationMode: All`, capacity is a filter: a shared device that is too full is left out, not waited
        # for.
        return share if share is None or self.option.count or tally.has_capacity(unit, share) else None

    def _usable(self, unit: Unit, share: Share, tally: Tally) -> bool:
        if unit.unsupported or (unit.taints and self.untolerated(unit)) or (self.constraints and self.lacking(unit)):
            return False
        return tally.can_take(unit, share, admin=self.option.admin)


def value_of(unit: Unit, attribute: str) -> frozenset[Hashable]:
    """The attribute as constraints compare it: a set of elements, in which True and 1 differ."""
    value = unit.device.attributes.get(attribute)
    if isinstance(value, tuple):
        return frozenset((isinstance(each, bool), each) for each in value)
    return frozenset(((isinstance(value, bool), value),))
