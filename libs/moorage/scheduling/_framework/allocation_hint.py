"""The allocation hint: which zones and devices the packing strategy prefers for a pod, on the chosen node."""

from collections.abc import Mapping
from typing import NamedTuple

from moorage.dra.inventory import Shelf
from moorage.dra.pools import Unit


class AllocationHint(NamedTuple):
    """An order of preference among zones and devices. It excludes none, so it cannot change whether the pod fits."""

    zones: tuple[int, ...]
    """A rank for each of the machine's zones, lowest first. Empty for no preference."""
    devices: Mapping[Unit, int]
    """A negative rank for each preferred device, lowest first. The other devices follow."""

    def arrange(self, shelf: Shelf) -> Shelf:
        """The node's devices in the preferred order. Those that take time to attach still come last."""
        units = sorted(shelf.units, key=lambda unit: (unit.pool.attaches, self.devices.get(unit, 0)))
        return shelf._replace(units=units)
