"""A device pool's ResourceSlices, laid out for searching."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from moorage.dra.cel import SelectorError, matches
from moorage.dra.locating import Location, locate
from moorage.model.devices import COMPATIBILITY_GROUPS, Device, Reach, Slice, elements
from moorage.model.hardware import PciDevice
from moorage.model.quantities import Billionths, parse_exact
from moorage.model.values import quote

ANY_ZONE = -1

PoolId = tuple[str, str]
"""A pool's driver and name."""
CounterId = tuple[str, str, str]
"""A shared counter within a pool: its slice, counter set and name."""

_VERDICTS_KEPT = 64


class Unit:
    """One device as the search sees it: the published device, with its pool, zone, taints and shared counters."""

    __slots__ = (
        "_verdicts",
        "capacity",
        "device",
        "draws",
        "hardware",
        "pool",
        "reach",
        "taints",
        "unsupported",
        "zone",
    )

    def __init__(self, pool: "Pool", device: Device, reach: Reach, draws: dict[CounterId, Billionths]) -> None:
        self.pool = pool
        self.device = device
        self.reach = reach
        self.draws = draws
        self.capacity = tuple(parse_exact(capacity.value) for capacity in device.capacity.values())
        self.taints = device.taints
        self.unsupported = next(iter(device.unsupported), "")
        """A field that Moorage cannot obey, which keeps the device from being allocated."""
        self.zone: int | None = None
        """The device's zone. None if it is not known, and `ANY_ZONE` if the device suits all."""
        self.hardware: PciDevice | None = None
        """What the device's node reports about it."""
        self._verdicts: dict[str, bool | str] = {}

    def __str__(self) -> str:
        return "/".join((*self.pool.id, self.device.name))

    def selected_by(self, selectors: Iterable[str]) -> bool:
        """Whether every selector matches the device. Stops at the first that does not. Raises `SelectorError`."""
        for expression in selectors:
            verdict = self._verdicts.get(expression)
            if verdict is None:
                verdict = self._evaluate(expression)
            if isinstance(verdict, str):
                raise SelectorError(f"the selector {quote(expression)} fails on {self}: {verdict}")
            if not verdict:
                return False
        return True

    def is_selected_by(self, selectors: Iterable[str], *, on_error: bool) -> bool:
        with suppress(SelectorError):
            return self.selected_by(selectors)
        return on_error

    def _evaluate(self, expression: str) -> bool | str:
        if len(self._verdicts) >= _VERDICTS_KEPT:
            del self._verdicts[next(iter(self._verdicts))]
        try:
            self._verdicts[expression] = matches(expression, self.pool.id[0], self.device)
        except SelectorError as error:
            self._verdicts[expression] = str(error)
        return self._verdicts[expression]


class Pool:
    """A device pool, built from the slices of its newest generation.

    A pool that is incomplete or contradicts itself has a `problem`.
    """

    def __init__(
        self,
        slices: Iterable[Slice],
        zone_attributes: Sequence[str],
        reported: Mapping[str, Sequence[PciDevice]],
        any_zone_drivers: Sequence[str] = (),
    ) -> None:
        slices = sorted(slices, key=lambda each: each.name)
        newest = max(each.generation for each in slices)
        slices = [each for each in slices if each.generation == newest]
        self.id: PoolId = slices[0].driver, slices[0].pool
        self.counters = {
            (each.name, group, name): parse_exact(text)
            for each in slices
            for group, amounts in each.counters.items()
            for name, text in amounts.items()
        }
        self.units = list(self._lay_out(slices))
        self.by_name = {unit.device.name: unit for unit in self.units}
        for unit in self.units:
            location = locate(unit.device, reported[unit.reach.node]) if unit.reach.node in reported else Location()
            own = _zone_of(unit, zone_attributes)
            unit.zone, unit.hardware = location.zone if own is None else own, location.found
            if unit.zone is None and self.id[0] in any_zone_drivers:
                unit.zone = ANY_ZONE
        self._spread_compatibility_groups()
        self.reaches = {each.reach for each in slices if each.reach} | {unit.reach for unit in self.units}
        self.nodes = {reach.node for reach in self.reaches if reach.node}
        self.roams = any(not reach.node for reach in self.reaches)
        """Whether some of the pool is attached over the network, and not to a node that it names."""
        self.attaches = any(unit.device.binding_conditions for unit in self.units)
        self.problem = next(self._problems(slices), "")
        self._wholes: dict[str, dict[str, str]] = {}
        self.likenesses: dict[Hashable, bytes | None] = {}
        """The cache of `likeness`: a digest of the pool's devices for each `Viewpoint`."""

    def __str__(self) -> str:
        return "/".join(self.id)

    def whole_devices(self, node: str) -> dict[str, str]:
        """For each of the node's own devices, a name that all partitions of one device share: their set of counters."""
        if node not in self._wholes:
            own = ((name, unit.device) for name, unit in self.by_name.items() if unit.reach.node == node)
            self._wholes[node] = {name: min(device.consumes, default=name) for name, device in own}
        return self._wholes[node]

    def is_reached_from(self, node: str, labels: dict[str, str]) -> bool:
        return any(reach.includes(node, labels) for reach in self.reaches)

    def _lay_out(self, slices: list[Slice]) -> Iterator[Unit]:
        homes = {group: each.name for each in slices for group in each.counters}
        for each in slices:
            for device in each.devices:
                draws = {
                    (each.name if group in each.counters else homes.get(group, ""), group, name): parse_exact(text)
                    for group, amounts in device.consumes.items()
                    for name, text in amounts.items()
                }
                if reach := each.reach or device.reach:
                    yield Unit(self, device, reach, draws)

    def _spread_compatibility_groups(self) -> None:
        """Marks as unsupported every device that shares a counter set with one that has compatibility groups.

        A device without groups must not be allocated beside one that has some.
        """
        devices = (unit.device for unit in self.units)
        grouped = {name for each in devices if COMPATIBILITY_GROUPS in each.unsupported for name in each.consumes}
        for unit in self.units if grouped else ():
            if not (unit.unsupported or grouped.isdisjoint(unit.device.consumes)):
                unit.unsupported = COMPATIBILITY_GROUPS

    def _problems(self, slices: list[Slice]) -> Iterator[str]:
        yield from (f"its slice {each.name} cannot be read: {each.problem}" for each in slices if each.problem)
        if len(slices) != slices[0].slices_in_pool:
            yield f"it has {len(slices)} slices in generation {slices[0].generation}, not {slices[0].slices_in_pool}"
        names = Counter(device.name for each in slices for device in each.devices)
        yield from (f"it lists the device {name} twice" for name, count in names.items() if count > 1)
        for unit in self.units:
            for _, group, name in sorted(unit.draws.keys() - self.counters.keys()):
                yield f"its device {unit.device.name} consumes the counter {group}/{name}, which it lacks"


def _zone_of(unit: Unit, names: Sequence[str]) -> int | None:
    if not unit.reach.node:
        return ANY_ZONE
    for name in names:
        value = unit.device.attributes.get(name if "/" in name else f"{unit.pool.id[0]}/{name}")
        # A list attribute begins with the device's own zone. The rest are zones that lie near it.
        if value is not None and re.fullmatch(r"-1|[0-9]{1,9}", text := str(elements(value)[0])):
            return int(text)
    return None
