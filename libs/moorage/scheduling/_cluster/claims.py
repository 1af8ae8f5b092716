"""The ledger's page for claims: what each holds as a fact, by a write in flight, or in the open statement."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from moorage._compat import keep_old_members
from moorage.dra.inventory import Inventory
from moorage.dra.pools import Pool
from moorage.events import facts
from moorage.events.base import Event
from moorage.events.decisions import ClaimAssigned
from moorage.model.claims import Claim, DeviceAllocation, Result
from moorage.model.pods import ExtendedRequest, PodRef
from moorage.scheduling._cluster.holds import ClaimHold
from moorage.scheduling._timers import Timers

_MADE = "-extended-resources-"


def made_stem(pod: PodRef) -> str:
    """The claims that Moorage makes for the pod are named this, a dash, and a digest of their spec."""
    return f"{pod.name[:200].rstrip('.-')}{_MADE}{hashlib.blake2b(pod.uid.encode(), digest_size=3).hexdigest()}"


class User(NamedTuple):
    pod: PodRef
    node: str
    zones: frozenset[int] | None
    """Where its policy needs the devices to lie."""


class Draft(NamedTuple):
    """What a statement wants of one claim."""

    claim: Claim
    allocation: DeviceAllocation
    users: tuple[User, ...]
    extended: dict[str, ExtendedRequest]
    """What each request stands for, if the claim is one that Moorage makes."""


@keep_old_members
class ClaimCache:
    """Claims are keyed by `namespace/name`. A change returns the pools in which it may have freed something."""

    def __init__(self, zone_attributes: Sequence[str], changed: Callable[[list[Pool]], None]) -> None:
        self.inventory = Inventory(zone_attributes)
        self.unavailable = ""
        """Why the cluster has no DRA, if it has none."""
        self.stored: dict[str, Claim] = {}
        self.holds: Timers[ClaimHold] = Timers()
        self.drafts: dict[str, Draft] = {}
        self.reserved: dict[str, set[str]] = {}
        """For each uid, the claims that are reserved for it."""
        self.last_requests: tuple[object, object] | None = None
        """For `ask_of`, which is asked about one pod many times in a row. Every change drops it."""
        self._leaving: set[str] = set()
        self._promised: dict[str, Sequence[Result]] = {}
        self._made: dict[str, set[str]] = {}
        self._changed = changed

    def record(self, fact: Event) -> list[Pool]:
        self.last_requests = None
        match fact:
            case facts.ClaimSeen(claim):
                return self._store(str(claim.ref), claim)
            case facts.ClaimDeleted(ref):
                return self._store(str(ref), None)
            case facts.ApiMissing(facts.CLAIMS, why):
                self.unavailable = why
            case facts.ApiFound(facts.CLAIMS):
                self.unavailable = ""
        self._changed(pools := self.inventory.record(fact))
        return pools

    def allocation(self, key: str) -> DeviceAllocation | None:
        if draft := self.drafts.get(key):
            return draft.allocation
        if (claim := self.stored.get(key)) and claim.allocation:
            is_left = claim.protected and claim.reserved_for and self._leaving.issuperset(claim.reserved_for)
            return None if is_left else claim.allocation
        hold = self.holds.get(key)
        return hold.decision.allocation if hold and isinstance(hold.decision, ClaimAssigned) else None

    def made_for(self, pod: PodRef) -> list[str]:
        """Those that exist or are being created."""
        return sorted(self._made.get(f"{pod.namespace}/{made_stem(pod)}", ()))

    def set_draft(self, key: str, draft: Draft | None) -> Draft | None:
        """Returns the one that was there before."""
        before = self.drafts.pop(key, None)
        self.drafts |= {key: draft} if draft else {}
        self._count(key)
        return before

    def set_leaving(self, uid: str, leaving: bool) -> None:
        """Within a statement. The claim controller takes the devices back from a claim whose last user has gone."""
        (self._leaving.add if leaving else self._leaving.discard)(uid)
        for key in sorted(self.reserved.get(uid, ())):
            self._count(key)
        if uid in self._promised:
            self._count_promise(uid)

    def promise(self, uid: str, results: Sequence[Result]) -> list[Pool]:
        """Keeps devices for a pod that is waiting for their holders to go."""
        self._promised.pop(uid, None)
        self._promised |= {uid: results} if results else {}
        return self._count_promise(uid)

    def hold(self, hold: ClaimHold) -> None:
        self.holds.put(hold)
        self._count(hold.key)

    def end_hold(self, key: str) -> list[Pool]:
        self.holds.end(key)
        return self._count(key)

    def _store(self, key: str, claim: Claim | None) -> list[Pool]:
        for uid in set(before.reserved_for) if (before := self.stored.pop(key, None)) else ():
            self.reserved[uid].remove(key)
            if not self.reserved[uid]:
                del self.reserved[uid]
        if claim:
            self.stored[key] = claim
            for uid in claim.reserved_for:
                self.reserved.setdefault(uid, set()).add(key)
        hold = self.holds.get(key)
        return self._count(key) if hold and claim and hold.decision.is_open(claim) else self.end_hold(key)

    def _count_promise(self, uid: str) -> list[Pool]:
        results = () if uid in self._leaving else self._promised.get(uid, ())
        self._changed(pools := self.inventory.set_held(f"promised to {uid}", results))
        return pools

    def _count(self, key: str) -> list[Pool]:
        self.last_requests = None
        if _MADE in key:
            keys = self._made.pop(stem := key.rpartition("-")[0], set()) - {key}
            keys |= {key} if key in self.stored or self.holds.get(key) else set()
            self._made |= {stem: keys} if keys else {}
        held, allocation = self.inventory.held_by(key), self.allocation(key)
        self._changed(pools := self.inventory.set_held(key, allocation.results if allocation else ()))
        return pools if held else []
