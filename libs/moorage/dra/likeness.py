"""A node's likeness: a cache key that is equal for nodes on which a device search would give the same result."""

from collections.abc import Hashable
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from moorage.dra.cel import SelectorError
from moorage.dra.closeness import root_of
from moorage.dra.inventory import Inventory
from moorage.dra.pools import Pool, Unit

_KEPT_PER_POOL = 16


class Viewpoint(NamedTuple):
    """The selectors and constraint attributes by which some claims tell devices apart."""

    selectors: tuple[tuple[str, ...], ...]
    attributes: tuple[str, ...]


def likeness(inventory: Inventory, node: str, viewpoint: Viewpoint) -> Hashable | None:
    """A key that is equal only for nodes whose devices, and the use of them, are the same to these claims.

    None for a node that must be searched by itself.
    """
    if inventory.roaming:
        return None
    found = []
    for pool in inventory.local_pools(node):
        if (devices := pool.likenesses.get(viewpoint, b"")) == b"":
            if len(pool.likenesses) >= _KEPT_PER_POOL:
                pool.likenesses.clear()
            devices = pool.likenesses[viewpoint] = _of_pool(pool, viewpoint)
        if devices is None:
            return None
        held = [
            (each.device, bool(each.share), *sorted(each.consumed.items()))
            for results in inventory.usage.get(pool.id, {}).values()
            for each in results
        ]
        found.append((devices, *sorted(held)))
    return tuple(found)


def _of_pool(pool: Pool, viewpoint: Viewpoint) -> bytes | None:
    if pool.problem or pool.counters or len(pool.nodes) > 1:
        return None
    try:
        return blake2b(msgspec.json.encode([_of_unit(unit, viewpoint) for unit in pool.units]), digest_size=16).digest()
    except SelectorError:
        return None


def _of_unit(unit: Unit, viewpoint: Viewpoint) -> object:
    device, hardware = unit.device, unit.hardware
    selected = [unit.selected_by(each) for each in viewpoint.selectors]
    place = unit.zone, root_of(unit), hardware and (hardware.kind, hardware.address, hardware.peers)
    values = [device.attributes.get(name) for name in viewpoint.attributes]
    conditions = device.binding_conditions, device.failure_conditions
    return (
        unit.pool.id[0],
        device.name,
        conditions,
        selected,
        device.shareable,
        device.capacity,
        unit.taints,
        unit.unsupported,
        place,
        values,
    )
