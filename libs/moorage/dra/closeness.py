"""Which devices lie close together."""

from collections.abc import Iterator, Sequence

from moorage.dra.locating import PCIE_ROOT
from moorage.dra.pools import ANY_ZONE, Unit
from moorage.model.devices import Attribute, Scalar, elements


def neighbourhoods(units: Sequence[Unit]) -> Iterator[set[Unit]]:
    """Groups of devices that lie close together, closest first, ending with all of them.

    NVLink counts most, then a shared PCIe root, then a shared zone.
    """
    for groups in (_linked(units), [units]):
        for level in (_roots, _zones):
            for group in groups:
                for place in dict.fromkeys(each for unit in group if unit.zone != ANY_ZONE for each in level(unit)):
                    yield {unit for unit in group if place in level(unit) or unit.zone == ANY_ZONE}
        yield from map(set, groups)


def root_of(unit: Unit) -> Attribute | None:
    """The device's PCIe root. A list for a device, such as a group of CPUs, that is near several."""
    return unit.device.attributes.get(PCIE_ROOT) or (unit.hardware and unit.hardware.root) or None


def _roots(unit: Unit) -> tuple[Scalar, ...]:
    return elements(root_of(unit))


def _zones(unit: Unit) -> tuple[Scalar, ...]:
    return elements(unit.zone)


def _linked(units: Sequence[Unit]) -> list[Sequence[Unit]]:
    """Groups of GPUs that all reach each other by NVLink. Each group also holds every device that is not a GPU."""
    peers = {each.address: each.peers for unit in units if (each := unit.hardware) and each.kind == "gpu"}
    cliques: dict[frozenset[str], None] = {}
    for first in peers:
        clique = {first}
        for other in peers[first]:
            clique |= {other} if clique <= set(peers.get(other, ())) else set()
        cliques |= {frozenset(clique): None} if len(clique) > 1 else {}
    return [
        [
            unit
            for unit in units
            if not unit.hardware or unit.hardware.address in clique or unit.hardware.address not in peers
        ]
        for clique in cliques
    ]
