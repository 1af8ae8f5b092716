"""Draws each node's zones, and who holds which CPU and device."""

import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from moorage.cli.terminal import plain
from moorage.dra.inventory import Inventory
from moorage.dra.pools import Unit
from moorage.events.facts import ClaimSeen, PodSeen, TopologySeen
from moorage.events.view import LiveFacts
from moorage.model.config import ZONE_ATTRIBUTES
from moorage.model.cpusets import CpuSet, format_cpus, members, parse_cpus
from moorage.model.pods import Pod
from moorage.model.policies import Policy
from moorage.model.quantities import MEMORY, describe_amount
from moorage.numa.machine import Machine
from moorage.numa.occupancy import occupancy_of

_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "red")
_SHARED, _RESERVED = Text("·", "dim"), Text("#", "dim")

KEY = "One mark per CPU, grouped by core: a letter is pinned, · shared, # reserved. Devices follow, with their holders."


class _Tenant(NamedTuple):
    pod: Pod
    mark: Text
    devices: list[Unit]


def draw_cluster(facts: LiveFacts) -> Iterator[RenderableType]:
    pods = sorted((f.pod for f in facts if isinstance(f, PodSeen) and not f.pod.finished), key=lambda pod: str(pod.ref))
    topologies = sorted((f.topology for f in facts if isinstance(f, TopologySeen)), key=lambda t: t.node)
    marks = (Text(letter, f"bold {colour}") for letter, colour in zip(cycle(string.ascii_uppercase), cycle(_COLOURS)))
    inventory, held = _devices(facts)
    for topology in topologies:
        here = [(pod, held.get(pod.ref.uid, [])) for pod in pods if pod.node == topology.node]
        tenants = [_Tenant(pod, next(marks) if pod.allocation.cpus or units else _SHARED, units) for pod, units in here]
        yield plain(topology.node, "bold")
        yield _zones(Machine.of(topology), inventory.shelf(topology.node, {}).units, tenants)
        yield _tenants(tenants)
        yield ""
    if pending := [pod for pod in pods if not pod.node]:
        yield Text("Pending", "bold")
        table = _grid()
        for pod in pending:
            table.add_row("", plain(str(pod.ref)), plain(pod.condition.message if pod.condition else ""))
        yield table


def _devices(facts: LiveFacts) -> tuple[Inventory, dict[str, list[Unit]]]:
    """With the devices that each uid holds."""
    inventory, held = Inventory(ZONE_ATTRIBUTES), defaultdict[str, list[Unit]](list)
    for fact in facts:
        inventory.record(fact)
    for claim in (fact.claim for fact in facts if isinstance(fact, ClaimSeen)):
        for uid in claim.reserved_for:
            held[uid] += filter(None, map(inventory.unit, claim.allocation.results if claim.allocation else ()))
    return inventory, held


def _zones(machine: Machine, devices: Sequence[Unit], tenants: Sequence[_Tenant]) -> Table:
    holders = {cpu: mark for pod, mark, _ in tenants for cpu in members(parse_cpus(pod.allocation.cpus))}
    holders |= dict.fromkeys(members(machine.reserved), _RESERVED)
    occupancy = occupancy_of(machine, ((pod.numa, pod.allocation) for pod, _, _ in tenants))

    def draw_core(core: CpuSet) -> Text:
        return Text.assemble(*(holders.get(cpu, _SHARED) for cpu in members(core)))

    def draw_device(unit: Unit) -> Text:
        marks = [tenant.mark for tenant in tenants if unit in tenant.devices]
        return Text.assemble(plain(f"{unit.device.name}:", "dim"), *(marks or [_SHARED]))

    table = _grid()
    for zone, use in zip(machine.zones, occupancy.zones, strict=True):
        memory = describe_amount(MEMORY, dict(zip(machine.resources, use.free, strict=True)).get(MEMORY, 0))
        cores = Text(" ").join(map(draw_core, zone.cores))
        table.add_row("", f"zone {zone.id}", cores, Text(format_cpus(zone.cpus), "dim"), Text(f"{memory} free", "dim"))
        if local := [draw_device(unit) for unit in devices if unit.zone == zone.id]:
            table.add_row("", "", Text("  ").join(local))
    return table


def _tenants(tenants: Sequence[_Tenant]) -> Table:
    table = _grid()
    for pod, mark, devices in tenants:
        zones = ",".join(str(charge.zone) for charge in pod.allocation.charges)
        details = [
            "" if pod.numa.policy is Policy.NONE else pod.numa.policy,
            f"zone {zones}" if zones else "",
            f"CPUs {pod.allocation.cpus}" if pod.allocation.cpus else "",
            " ".join(unit.device.name for unit in devices),
            f"gang {pod.gang.name}" if pod.gang else "",
        ]
        table.add_row("", mark, plain(str(pod.ref)), plain("  ".join(filter(None, details))))
    return table


def _grid() -> Table:
    return Table.grid(padding=(0, 2))
