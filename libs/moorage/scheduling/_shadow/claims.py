"""Hides a claim's allocation until its pod is seen bound, since a scheduler writes the one before the other."""

from collections.abc import Container, Iterator, Mapping

from msgspec.structs import replace

from moorage.events.facts import ClaimSeen
from moorage.model.claims import Claim, Result

_LONGEST_MS = 10_000
"""A pod that waits longer for its devices to attach holds them like any other."""


class EarlyAllocations:
    def __init__(self) -> None:
        self._hidden: dict[str, tuple[Claim, int]] = {}
        """By key and oldest first, each claim as it really is, and since when it has been hidden."""
        self._of_pod: dict[str, set[str]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._hidden

    def shown(self, fact: ClaimSeen, stored: Mapping[str, Claim], unbound: Container[str], time_ms: int) -> ClaimSeen:
        """The fact as the planner is to see it: without the allocation, if that is new and only for `unbound` pods."""
        claim, key = fact.claim, str(fact.claim.ref)
        was_open = not (key in stored and stored[key].allocation)
        if not (claim.allocation and was_open and claim.reserved_for and all(u in unbound for u in claim.reserved_for)):
            self.forget(key)
            return fact
        self._hidden[key] = claim, self._hidden.get(key, (claim, time_ms))[1]
        for uid in claim.reserved_for:
            self._of_pod.setdefault(uid, set()).add(key)
        return ClaimSeen(replace(claim, allocation=None, reserved_for=(), conditions={}))

    @property
    def devices(self) -> list[Result]:
        allocations = (claim.allocation for claim, _ in self._hidden.values())
        return [result for each in allocations if each for result in each.results]

    def forget(self, key: str) -> None:
        self._hidden.pop(key, None)

    def reveal_for(self, uid: str) -> list[ClaimSeen]:
        keys = sorted(self._of_pod.pop(uid, set()) & self._hidden.keys())
        return [ClaimSeen(self._hidden.pop(key)[0]) for key in keys]

    def reveal_overdue(self, time_ms: int) -> Iterator[ClaimSeen]:
        while (key := next(iter(self._hidden), None)) and self._hidden[key][1] + _LONGEST_MS <= time_ms:
            yield ClaimSeen(self._hidden.pop(key)[0])
