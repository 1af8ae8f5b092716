"""What is left of devices and counters, as a search takes them and gives them back."""

from collections.abc import Container, Iterable
from itertools import zip_longest
from typing import NamedTuple

from moorage.dra.inventory import Inventory, Usage
from moorage.dra.pools import CounterId, Pool, Unit
from moorage.dra.shares import Share
from moorage.model.claims import Result
from moorage.model.quantities import Billionths, parse_exact


class Load(NamedTuple):
    """How much of one device is in use: all of it, or a number of shares and the capacity that they consume."""

    whole: bool = False
    shares: int = 0
    consumed: Share = ()

    @property
    def idle(self) -> bool:
        return not (self.whole or self.shares)

    def plus(self, share: Share | None) -> "Load":
        """This load with one more share. A share of None takes the whole device."""
        if share is None:
            return self._replace(whole=True)
        return Load(self.whole, self.shares + 1, tuple(map(sum, zip_longest(share, self.consumed, fillvalue=0))))


_IDLE = Load()


class Tally:
    """The running count of what is in use of each device and shared counter, with undo for a search that backtracks."""

    def __init__(self, usage: Usage, ignoring: Container[str] = ()) -> None:
        """The claims in `ignoring` count as holding nothing."""
        self.unlisted: dict[Pool, str] = {}
        """For each pool read so far whose counters count as used up, a device in use that it no longer lists."""
        self._usage = usage
        self._ignoring = ignoring
        self._loads: dict[Unit, Load] = {}
        self._left: dict[Pool, dict[CounterId, Billionths]] = {}
        self._history: list[tuple[Unit, Load, bool]] = []

    def load(self, unit: Unit) -> Load:
        if unit.pool not in self._left:
            self._read(unit.pool)
        return self._loads.get(unit, _IDLE)

    def is_taken(self, unit: Unit) -> bool:
        load = self.load(unit)
        return load.whole or (load.shares > 0 and not unit.device.shareable)

    def has_capacity(self, unit: Unit, share: Share) -> bool:
        used = self.load(unit).consumed
        return not (share and used) or all(a + b <= c for a, b, c in zip(share, used, unit.capacity, strict=True))

    def has_counters(self, unit: Unit) -> bool:
        if not (unit.draws and self._draws(unit)):
            return True
        left = self._left[unit.pool]
        return all(amount <= left.get(counter, 0) for counter, amount in unit.draws.items())

    def can_take(self, unit: Unit, share: Share, *, admin: bool = False) -> bool:
        if (load := self.load(unit)) is _IDLE and not unit.draws:
            return True
        if load.whole and not admin:
            return False
        return (admin or not self.is_taken(unit)) and self.has_capacity(unit, share) and self.has_counters(unit)

    def take(self, unit: Unit, share: Share) -> None:
        before, draws = self.load(unit), self._draws(unit)
        self._history.append((unit, before, draws))
        self._loads[unit] = before.plus(share if unit.device.shareable else None)
        if draws:
            self._draw(unit, +1)

    def give_back(self) -> None:
        """Undoes the latest `take`."""
        unit, before, drew = self._history.pop()
        self._loads[unit] = before
        if drew:
            self._draw(unit, -1)

    def _draws(self, unit: Unit) -> bool:
        """Whether taking the device would consume its counters. A shared device does so once, however many share it."""
        return self.load(unit).idle or not unit.device.shareable

    def _draw(self, unit: Unit, sign: int) -> None:
        left = self._left[unit.pool]
        for counter, amount in unit.draws.items():
            left[counter] = left.get(counter, 0) - sign * amount

    def _read(self, pool: Pool) -> None:
        self._left[pool] = dict(pool.counters)
        for claim, results in self._usage.get(pool.id, {}).items():
            for result in () if claim in self._ignoring else results:
                if unit := pool.by_name.get(result.device):
                    before = self._loads.get(unit, _IDLE)
                    self._loads[unit] = before.plus(_share_in(result, unit) if result.share else None)
                    if before.idle:
                        self._draw(unit, +1)
                elif pool.counters:
                    # Nothing says any more what this device draws, so it may be all that is left.
                    self._left[pool] = dict.fromkeys(pool.counters, 0)
                    self.unlisted[pool] = result.device


def objection(inventory: Inventory, results: Iterable[Result]) -> str:
    """Why these devices cannot be allocated on top of what is held. Empty if they can."""
    tally = Tally(inventory.usage)
    for result in results:
        unit = inventory.unit(result)
        if unit is None:
            return f"the device {result} is no longer published"
        if not result.admin:
            share = _share_in(result, unit) if result.share else ()
            if bool(result.share) != unit.device.shareable or not tally.can_take(unit, share):
                return f"the device {result} is no longer free"
            tally.take(unit, share)
    return ""


def _share_in(result: Result, unit: Unit) -> Share:
    return tuple(parse_exact(result.consumed.get(name, "0")) for name in unit.device.capacity)
