"""How much of a device's capacity a request takes."""

from collections.abc import Mapping

from moorage.model.devices import Capacity, Device
from moorage.model.quantities import Billionths, parse_exact

Share = tuple[Billionths, ...]
"""One amount for each capacity of the device, in its order."""


def share_of(device: Device, asked: Mapping[str, str]) -> Share | None:
    """The share of the device that a request takes, or None if even the idle device could not give it.

    On a device that is not shareable, the request only filters, and the share is empty.
    """
    if not (asked or device.shareable):
        return ()
    if not asked.keys() <= device.capacity.keys():
        return None
    if not device.shareable:
        large_enough = all(parse_exact(n) <= parse_exact(device.capacity[name].value) for name, n in asked.items())
        return () if large_enough else None
    share = []
    for name, capacity in device.capacity.items():
        amount = _rounded(parse_exact(asked[name]), capacity) if name in asked else _unasked(capacity)
        if amount is None or amount > parse_exact(capacity.value):
            return None
        share.append(amount)
    return tuple(share)


def _unasked(capacity: Capacity) -> Billionths:
    return parse_exact(capacity.default or capacity.value)


def _rounded(amount: Billionths, capacity: Capacity) -> Billionths | None:
    if capacity.valid_values:
        return min((value for value in map(parse_exact, capacity.valid_values) if value >= amount), default=None)
    least, step = parse_exact(capacity.least or "0"), parse_exact(capacity.step or "0")
    amount = max(amount, least)
    if step > 0:
        amount += (least - amount) % step
    return None if capacity.most and amount > parse_exact(capacity.most) else amount
