"""Builds the refusals that say, with numbers, why no set of zones fits."""

from collections.abc import Sequence

from moorage.model.placements import Refusal
from moorage.model.policies import Policy
from moorage.model.quantities import CPU, describe_amount
from moorage.numa.demand import Demand
from moorage.numa.machine import Machine
from moorage.numa.search import Offer, ZoneSet

EXCLUSIVITY = "zone exclusivity"
_ZONES_NAMED = 8


def lack_of_room(demand: Demand, machine: Machine, offers: Sequence[Offer], max_width: int) -> Refusal:
    asked = [index for index, amount in enumerate(demand.amounts) if amount]
    short = [
        index
        for index in asked
        if sum(sorted(offer.supply[index] for offer in offers)[-max_width:]) < demand.amounts[index]
    ]
    if max_width == 1 and (len(offers) > 1 or demand.policy is Policy.SINGLE_ZONE):
        reason, scope = "no single zone has room", " in one zone"
    elif max_width < len(offers):
        reason, scope = "no narrow enough set of zones has room", f" in at most {max_width} zones"
    else:
        reason, scope = "too little room in its zones", ""
    if demand.as_on_empty_machine and scope:
        scope += ", as on an empty machine"
    detail = "; ".join(_numbers(demand, machine, offers, index) for index in short or asked) + scope
    if demand.whole_cores_only and not short:
        detail += f", and whole cores that add up to exactly {demand.cpus}"
    return Refusal(reason, detail)


def exclusivity_conflict(machine: Machine, offers: Sequence[Offer], best: ZoneSet) -> Refusal:
    if best.width == 1:
        clash = f"zone {machine.zones[best.zones[0]].id} has room, but holds a pod that spans zones"
    else:
        zone = next(machine.zones[index].id for index in best.zones if offers[index].conflict_spanning)
        clash = f"the pod would span {best.width} zones, but zone {zone} holds a one-zone pod"
    return Refusal(EXCLUSIVITY, f"{clash}; singleNUMANodeExclusive: Preferred would allow that")


def _numbers(demand: Demand, machine: Machine, offers: Sequence[Offer], resource: int) -> str:
    name = machine.resources[resource]
    roomiest = sorted(sorted(offers, key=lambda offer: -offer.supply[resource])[:_ZONES_NAMED])
    parts = [f"zone {machine.zones[o.zone].id} has {describe_amount(name, o.supply[resource])}" for o in roomiest]
    parts[0] += f" free {_noun(demand, name)}"
    if len(offers) > _ZONES_NAMED:
        parts.append(f"{len(offers) - _ZONES_NAMED} more zones have no more")
    return f"{', '.join(parts)}; the pod needs {describe_amount(name, demand.amounts[resource])}"


def _noun(demand: Demand, resource: str) -> str:
    if resource != CPU:
        return resource
    if demand.whole_cores_only:
        return "CPUs in whole cores"
    return "CPUs on separate cores" if demand.one_thread_per_core else "CPUs"
