"""Turns the devices that a search picked for one claim into its allocation."""

import hashlib

from moorage.dra._node_terms import only_on
from moorage.dra.search import Pick, Solution
from moorage.model.claims import DeviceAllocation, Result
from moorage.model.quantities import format_exact
from moorage.model.selectors import NodeTerm


def allocation_of(claim: str, solution: Solution, node: str) -> DeviceAllocation:
    picks = [pick for pick in solution.picks if pick.of.part.claim == claim]
    results = tuple(_result(pick, f"{claim}#{number}") for number, pick in enumerate(picks))
    if any(unit.reach.node or unit.device.binds_to_node for _, unit in picks):
        return DeviceAllocation(results, only_on(node))
    terms = [unit.reach.term for _, unit in picks if unit.reach.term]
    labels = dict.fromkeys(requirement for term in terms for requirement in term.labels)
    fields = dict.fromkeys(requirement for term in terms for requirement in term.fields)
    return DeviceAllocation(results, (NodeTerm(tuple(labels), tuple(fields)),) if terms else ())


def _result(pick: Pick, place: str) -> Result:
    each, unit = pick
    device = unit.device
    return Result(
        each.option.name,
        *unit.pool.id,
        device.name,
        admin=each.option.admin,
        share=_share_id(place) if device.shareable else "",
        consumed=dict(zip(device.capacity, map(format_exact, each.matching[unit]), strict=False)),
        binding_conditions=device.binding_conditions,
        failure_conditions=device.failure_conditions,
    )


def _share_id(place: str) -> str:
    """A share id that no other live share has. It is not random, so that the decision can be replayed."""
    digits = hashlib.blake2b(place.encode(), digest_size=15).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-8{digits[12:15]}-8{digits[15:18]}-{digits[18:]}"
