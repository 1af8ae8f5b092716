"""Joins a driver's devices to the node's own report, which knows their zones, their NVLink peers and their health."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from moorage.model.devices import Device, elements
from moorage.model.hardware import PciDevice

PCIE_ROOT = "resource.kubernetes.io/pcieRoot"

_UUIDS = ("uuid", "parentuuid")
_ADDRESSES = ("pcibusid", "pciebusid", "pciaddress", "pciaddr", "parentpciaddr")
_ADDRESS = re.compile(r"([0-9a-f]{1,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")


class Location(NamedTuple):
    """Where a device lies in its node."""

    zone: int | None = None
    found: PciDevice | None = None
    """The node's report on the device. None if only the device's PCIe root is known."""


def locate(device: Device, reported: Sequence[PciDevice]) -> Location:
    """Finds a device in its node's report: by UUID, or else by PCI address.

    Failing both, its PCIe roots give its zone, if all their devices lie in one.
    """
    named = [(name.rpartition("/")[2].lower(), str(value).lower()) for name, value in device.attributes.items()]
    uuids = {value for name, value in named if name in _UUIDS}
    written = (_ADDRESS.fullmatch(value) for name, value in named if name in _ADDRESSES)
    addresses = {f"{int(each[1], 16):04x}:{each[2]}" for each in written if each}
    found = next((each for each in reported if each.uuid and each.uuid.lower() in uuids), None)
    if found := found or next((each for each in reported if each.address in addresses), None):
        return Location(found.zone, found)
    roots = elements(device.attributes.get(PCIE_ROOT))
    zones = {each.zone for each in reported if each.root and each.root in roots}
    return Location(zones.pop() if len(zones) == 1 else None)
