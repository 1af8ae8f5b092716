"""Upper bounds on how many equal pods a node's zones and devices can take. See `Plugin.slots`."""

from collections import Counter
from collections.abc import Collection

from moorage.dra.pools import Unit
from moorage.model.claims import Option
from moorage.model.pods import Pod
from moorage.model.policies import Policy
from moorage.model.quantities import CPU, MEMORY, MILLICORES_PER_CPU
from moorage.numa.demand import Demand
from moorage.scheduling._alignment.locality import demand_of
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling._cluster.device_requests import device_requests_of, extended_claim
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import UNLIMITED


def slots_in_zones(pod: Pod, node: NodeInfo, leaving: Collection[str] | None) -> int:
    """By the CPUs and memory of each zone, for a pod that must lie in one."""
    demand, machine = demand_of(pod, node), node.machine
    if not (machine and isinstance(demand, Demand) and demand.policy is Policy.SINGLE_ZONE):
        return UNLIMITED
    amounts = {CPU: demand.cpus * MILLICORES_PER_CPU or pod.requests.get(CPU), MEMORY: pod.requests.get(MEMORY)}
    needs = [(at, amount) for at, name in enumerate(machine.resources) if (amount := amounts.get(name))]
    is_as_now = leaving is not None and not leaving
    room = [use.free for use in node.occupancy.zones] if is_as_now else [zone.capacity for zone in machine.zones]
    return min(sum(min((free[at] // amount for at, amount in needs), default=UNLIMITED) for free in room), UNLIMITED)


def slots_in_devices(pod: Pod, node: NodeInfo, claims: ClaimCache, leaving: Collection[str] | None) -> int:
    """By the free devices that match each request, if every pod has claims of its own."""
    if (requests := device_requests_of(pod, claims)) is None:
        return UNLIMITED
    inventory, made = claims.inventory, extended_claim(pod, requests, node, claims)
    units = inventory.shelf(node.name, node.node.labels).units
    taken = _taken(units, claims, leaving)

    def free_for(selectors: tuple[str, ...]) -> int | None:
        """None if counting says nothing: a device can be shared, or be freed by a pod of another node."""
        matching = [unit for unit in units if unit.is_selected_by(selectors, on_error=True)]
        if any(unit.device.shareable or (leaving and not unit.reach.node) for unit in matching):
            return None
        return sum(unit not in taken for unit in matching)

    def selectors_of(option: Option) -> tuple[str, ...]:
        return inventory.classes[option.device_class].selectors + option.selectors

    most, wanted = UNLIMITED, Counter[tuple[str, ...]]()
    for claim in (*requests.open, *([made[0]] if made and not made[0].allocation else ())):
        for options in (each for each in claim.spec.requests if not any(option.admin for option in each)):
            if len(options) == 1:
                wanted[selectors_of(options[0])] += options[0].count or 1
            else:
                free = [(free_for(selectors_of(each)), each.count or 1) for each in options]
                most = min(most, sum(UNLIMITED if count is None else count // size for count, size in free))
    counts = ((free_for(selectors), size) for selectors, size in wanted.items())
    return min([most, *(count // size for count, size in counts if count is not None)])


def _taken(units: list[Unit], claims: ClaimCache, leaving: Collection[str] | None) -> set[Unit]:
    """Those of the devices that stay held when these pods have gone."""
    if leaving is None:
        return set()
    freed = {holder for uid in leaving for holder in claims.holders_for(uid)}
    return {
        unit
        for pool in {unit.pool for unit in units}
        for holder, results in claims.inventory.usage.get(pool.id, {}).items()
        if holder not in freed
        for result in results
        if (unit := pool.by_name.get(result.device))
    }
