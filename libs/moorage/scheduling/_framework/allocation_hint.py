"""Which zones and devices a strategy would rather a pod took, on the node that it is going to."""

from collections.abc import Mapping
from typing import NamedTuple

from moorage.dra.inventory import Shelf
from moorage.dra.pools import Unit


class AllocationHint(NamedTuple):
    """It only orders the choices, so it cannot change whether the pod fits."""

    zones: tuple[int, ...]
    """A rank for each of the machine's zones, lowest first. Empty for no preference."""
    devices: Mapping[Unit, int]
    """Negative ranks, lowest first. The other devices follow."""

    def arrange(self, shelf: Shelf) -> Shelf:
        """Devices that take time to attach still come last."""
        units = sorted(shelf.units, key=lambda unit: (unit.pool.attaches, self.devices.get(unit, 0)))
        return shelf._replace(units=units)
