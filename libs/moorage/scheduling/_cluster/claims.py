"""The ledger's ResourceClaims, and the devices that each holds: by a fact, a write in flight or an open statement."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage._compat import keep_old_members
from moorage.dra.inventory import Inventory
from moorage.dra.pools import Pool
from moorage.events import facts
from moorage.events.base import Event
from moorage.events.decisions import ClaimAssigned
from moorage.model.claims import Claim, DeviceAllocation, Result
from moorage.model.pods import ExtendedRequest, PodRef
from moorage.scheduling._cluster.holds import ClaimHold, ClaimHolds

FOR_EXTENDED = "-extended-resources-"
"""Part of the name of each claim that Moorage or kube-scheduler makes for a pod's extended resources."""


def made_stem(pod: PodRef) -> str:
    """The prefix of the claims that Moorage makes for the pod's extended resources. A digest of the spec follows."""
    return f"{pod.name[:200].rstrip('.-')}{FOR_EXTENDED}{hashlib.blake2b(pod.uid.encode(), digest_size=3).hexdigest()}"


class User(NamedTuple):
    """A pod that a statement has placed with a claim."""

    pod: PodRef
    node: str
    zones: frozenset[int] | None
    """The NUMA zones in which the pod's policy needs the devices. None for any."""


class Draft(NamedTuple):
    """A claim's tentative allocation and new users in an open statement. Nothing of it has been written yet."""

    claim: Claim
    allocation: DeviceAllocation
    users: tuple[User, ...]
    extended: dict[str, ExtendedRequest]
    """By request, the extended resource that it stands for, if Moorage makes the claim."""


@keep_old_members
class ClaimCache:
    """The claims, by `namespace/name`. Most changes return the DRA pools in which they may have freed devices."""

    def __init__(self, zone_attributes: Sequence[str], changed: Callable[[list[Pool]], None]) -> None:
        self.inventory = Inventory(zone_attributes)
        self.unavailable = ""
        """Why the cluster has no DRA, if it has none."""
        self.stored: dict[str, Claim] = {}
        self.holds: ClaimHolds = ClaimHolds()
        self.drafts: dict[str, Draft] = {}
        self.reserved: dict[str, set[str]] = {}
        """By pod uid, the claims that are reserved for the pod."""
        self.last_requests: tuple[object, object] | None = None
        """The last pod and result of `device_requests_of`, which is called many times in a row. Changes clear it."""
        self.last_gpus: tuple[object, object, int] | None = None
        """The last pod, device requests and result of `gpus_asked`."""
        self.changed_claims: set[str] | None = None
        """The keys of the claims that have changed, also in a trial, if anyone follows that."""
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

    def has_but_for_version(self, claim: Claim) -> bool:
        """Whether the stored claim differs from this one in nothing that a rule reads."""
        stored = self.stored.get(str(claim.ref))
        return stored is not None and replace(stored, version=claim.version) == claim

    def allocation(self, key: str) -> DeviceAllocation | None:
        """The claim's allocation: from its draft, or else the stored claim, or else a write in flight."""
        if draft := self.drafts.get(key):
            return draft.allocation
        if (claim := self.stored.get(key)) and claim.allocation:
            is_left = claim.protected and claim.reserved_for and self._leaving.issuperset(claim.reserved_for)
            return None if is_left else claim.allocation
        hold = self.holds.get(key)
        return hold.decision.allocation if hold and isinstance(hold.decision, ClaimAssigned) else None

    def made_for(self, pod: PodRef) -> list[str]:
        """The keys of the claims for the pod's extended resources that exist or are being created."""
        return sorted(self._made.get(f"{pod.namespace}/{made_stem(pod)}", ())) if self._made else []

    def holders_for(self, uid: str) -> list[str]:
        """The keys under which the inventory may hold devices that the pod's going would free."""
        return [*self.reserved.get(uid, ()), f"promised to {uid}"]

    def set_draft(self, key: str, draft: Draft | None) -> Draft | None:
        """Sets or removes a claim's draft, and returns the previous one."""
        before = self.drafts.pop(key, None)
        self.drafts |= {key: draft} if draft else {}
        self._count(key)
        return before

    def set_leaving(self, uid: str, leaving: bool) -> None:
        """Notes that a statement evicts the pod, or no longer does.

        A claim whose users all leave counts as free, since Kubernetes' claim controller will deallocate it.
        """
        (self._leaving.add if leaving else self._leaving.discard)(uid)
        for key in sorted(self.reserved.get(uid, ())):
            self._count(key)
        if uid in self._promised:
            self._count_promise(uid)

    def promise(self, uid: str, results: Sequence[Result]) -> list[Pool]:
        """Reserves devices for a nominated pod, which waits for the pods that hold them to go."""
        self._promised.pop(uid, None)
        self._promised |= {uid: results} if results else {}
        return self._count_promise(uid)

    def promised_to(self, uid: str) -> Sequence[Result]:
        return self._promised.get(uid, ())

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
        """Updates the inventory with the devices that the claim holds now."""
        self.last_requests = None
        if self.changed_claims is not None:
            self.changed_claims.add(key)
        if FOR_EXTENDED in key:
            keys = self._made.pop(stem := key.rpartition("-")[0], set()) - {key}
            keys |= {key} if key in self.stored or self.holds.get(key) else set()
            self._made |= {stem: keys} if keys else {}
        held, allocation = self.inventory.held_by(key), self.allocation(key)
        self._changed(pools := self.inventory.set_held(key, allocation.results if allocation else ()))
        return pools if held else []
