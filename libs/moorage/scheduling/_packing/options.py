"""The ways in which a pod could be placed on one node, and what each would leave. The filters have the last word."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from moorage.scheduling._packing.shapes import Reach, Shape
from moorage.scheduling._packing.stock import NEVER, NO_ZONE, Slot, Stock

_MOST_PER_ZONE = 16

DeviceShares = tuple[int, Sequence[int]]
"""One request for devices: how many, and by kind of device, the share that it takes of each."""


class PlacementOption(NamedTuple):
    """One way to place a pod on a node: its zone, the devices that it takes, and the stock that is left."""

    zone: int
    taken: tuple[Slot, ...]
    """The devices, as they were before the pod took its share."""
    left: Stock


def placement_options(shape: Shape, requests: Sequence[DeviceShares], stock: Stock) -> list[PlacementOption]:
    """The options for a pod of that shape. They are within one zone if the pod would be aligned and a zone has room."""
    millicores, memory = stock.millicores - shape.millicores, stock.memory - shape.memory
    if millicores < 0 or memory < 0:
        return []
    # Requests that no slot can serve may be met by devices that are not the node's own.
    requests = [request for request in requests if any(request[1][slot.kind] < NEVER for slot in stock.slots)]
    found = []
    for zone, free in enumerate(stock.zones) if stock.aligns or shape.reach is not Reach.NODE else ():
        if min(rest := (free[0] - shape.millicores, free[1] - shape.memory)) >= 0:
            zones = (*stock.zones[:zone], rest, *stock.zones[zone + 1 :])
            for taken, slots in islice(_takings(requests, stock.slots, zone), _MOST_PER_ZONE):
                found.append(PlacementOption(zone, taken, Stock(millicores, memory, zones, slots, stock.aligns)))
    return found or [
        PlacementOption(NO_ZONE, taken, Stock(millicores, memory, stock.zones, slots, stock.aligns))
        for taken, slots in islice(_takings(requests, stock.slots, NO_ZONE), _MOST_PER_ZONE)
    ]


def _takings(
    requests: Sequence[DeviceShares], slots: tuple[Slot, ...], zone: int
) -> Iterator[tuple[tuple[Slot, ...], tuple[Slot, ...]]]:
    """The choices of devices, each as the slots taken and all slots afterwards.

    If the first request is for one device, each distinct device is tried for it. All others take the fullest that fits.
    """
    if not requests:
        yield (), slots
        return
    near = [at for at, slot in enumerate(slots) if zone == NO_ZONE or slot.zone in (zone, NO_ZONE)]
    count, shares = requests[0]
    fitting = {slots[at]: at for at in reversed(near) if slots[at].free >= shares[slots[at].kind]}
    for first in sorted(fitting.values())[: None if count == 1 else 1]:
        left, taken = list(slots), list[Slot]()
        for _, shares in (request for request in requests for _ in range(request[0])):
            at = next((at for at in near if left[at].free >= shares[left[at].kind]), None) if taken else first
            if at is None:
                break
            free, home, kind = left[at]
            left[at] = Slot(free - shares[kind], home, kind)
            taken.append(slots[at])
        else:
            yield tuple(taken), tuple(left)
