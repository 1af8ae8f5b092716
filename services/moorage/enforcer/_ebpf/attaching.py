"""Keeps Moorage's programs first on their tcx hooks, and finds those that an earlier enforcer left.

The kernel tells only the ids of an interface's programs. So before a program is attached to an uplink, its id becomes
an alternative name of that uplink: a record that lasts exactly as long as the attachment can.
"""

from collections.abc import Collection

from moorage.enforcer._ebpf.syscalls import Program, attached, detach
from moorage.enforcer.tc.kernel import Kernel
from moorage.enforcer.tc.routing import Routing
from moorage.model.network import Direction
from moorage.netqos.links import Link


async def put_first(route: Routing, kernel: Kernel, uplink: Link, direction: Direction, program: Program) -> bool:
    """Has the program run before all others. Returns whether another had got ahead of it."""
    if program.id not in (link := kernel.links[uplink.id]).programs:
        await route.record_program(link, program.id)
        kernel.links[link.id] = link._replace(programs=(*link.programs, program.id))
    order = attached(link.id, direction)
    if order[:1] == [program.id]:
        return False
    detach(program.id, link.id, direction)
    program.attach(link.id, direction)
    return program.id in order


def put_alone(program: Program, end: int) -> bool:
    """Makes it the only program of an end of Moorage's veth. Returns whether that changed anything."""
    found = [(each, direction) for direction in Direction for each in attached(end, direction)]
    if (own := (program.id, Direction.INGRESS)) not in found:
        program.attach(end, Direction.INGRESS)
    for other, direction in set(found) - {own}:
        detach(other, end, direction)
    return found != [own]


async def detach_the_rest(route: Routing, kernel: Kernel, wanted: Collection[tuple[int, int]]) -> None:
    """Takes Moorage's programs off the uplinks, but for the `wanted` pairs of an uplink's index and a program's id."""
    for link in list(kernel.links.values()):
        for stale in (each for each in link.programs if (link.id, each) not in wanted):
            for direction in Direction:
                detach(stale, link.id, direction)
            await route.forget_program(link, stale)
            left = tuple(each for each in kernel.links[link.id].programs if each != stale)
            kernel.links[link.id] = link._replace(programs=left)
