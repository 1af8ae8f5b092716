"""Keeps a device search within a queue's limits, where only its result tells how many devices a claim takes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from moorage.dra.results import allocation_of
from moorage.dra.search import Solution
from moorage.model._queues import DEVICE_CLASS
from moorage.model.claims import Claim
from moorage.model.placements import Refusal
from moorage.model.quantities import Resources
from moorage.scheduling._quota.demand import allocated

OVER_LIMIT = "over its queue's limit"
"""The reason with which any plugin refuses a node for a queue's sake."""

Found = TypeVar("Found")


def within(
    headroom: Resources,
    claims: Sequence[Claim],
    search: Callable[[Sequence[Claim]], Found | Refusal],
    solution_of: Callable[[Found], Solution],
) -> Found | Refusal:
    """Searches again without each alternative of `firstAvailable` that would break a limit. The budget bounds that."""
    if isinstance(found := search(claims), Refusal):
        return found
    results = [allocation_of(str(each.ref), solution_of(found), "").results for each in claims]
    taken = sum((allocated([each.spec], given) for each, given in zip(claims, results, strict=True)), Counter[str]())
    if not (over := sorted(resource for resource, most in headroom.items() if taken[resource] > most)):
        return found
    device_class = over[0].partition(DEVICE_CLASS)[2]
    for at, claim in reversed(list(enumerate(claims))):
        for fewer in _without_an_alternative(claim, {each.request for each in results[at]}, device_class):
            other = within(headroom, [*claims[:at], fewer, *claims[at + 1 :]], search, solution_of)
            if not isinstance(other, Refusal) or other.unsure:
                return other
    return Refusal(OVER_LIMIT, f"it would take {taken[over[0]]} of {over[0]}, and {headroom[over[0]]} are left")


def _without_an_alternative(claim: Claim, chosen: set[str], device_class: str) -> Iterator[Claim]:
    requests = claim.spec.requests
    for at, request in reversed(list(enumerate(requests))):
        rest = tuple(each for each in request if not (each.name in chosen and each.device_class == device_class))
        if 0 < len(rest) < len(request):
            yield replace(claim, spec=replace(claim.spec, requests=(*requests[:at], rest, *requests[at + 1 :])))
