"""The allocator's own account of the devices, and which write is due next. It reads the log and does no I/O.

An allocation takes two writes. The first puts a stamp, a label that names the decision, on the claim. The second names
the devices, and is sent only after the first has come back as a fact. So a new allocator finds every claim that its
predecessor may yet allocate, by the stamp, and fences just those.
"""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.dra.inventory import Inventory
from moorage.dra.tally import objection
from moorage.events import facts
from moorage.events.base import ALLOCATOR, Event, is_planner
from moorage.events.control import EpochStarted
from moorage.events.decisions import ClaimAssigned, ClaimDecision, ReleaseRequested
from moorage.events.outcomes import ClaimWriteFailed
from moorage.events.records import Record
from moorage.events.view import View
from moorage.model.claims import Claim
from moorage.model.devices import DeviceClass

COLLECTIONS = (facts.CLASSES, facts.SLICES, facts.CLAIMS)
"""The collections that the allocator's view has to keep."""


class Stamp(NamedTuple):
    """An allocation's first write: it adds the finalizer and the stamp, or creates the claim with them."""

    decision: ClaimAssigned


class Allocate(NamedTuple):
    """An allocation's second write: it names the devices, and reserves the claim for its pods."""

    decision: ClaimAssigned
    claim: Claim
    configured: tuple[DeviceClass, ...]
    """The claim's DeviceClasses that have driver parameters."""


class Reserve(NamedTuple):
    """A write that reserves an already allocated claim for more pods."""

    decision: ClaimAssigned


class Release(NamedTuple):
    """A write that takes back a claim's reservations, or its whole allocation."""

    decision: ReleaseRequested


class Fence(NamedTuple):
    """A write that takes the finalizer and the stamp off a claim whose allocation will not be completed."""

    claim: Claim


Write = Stamp | Allocate | Reserve | Release | Fence


class _Job(NamedTuple):
    """An allocation in progress. Its devices count as taken until a fact shows that it can no longer succeed."""

    decision: ClaimAssigned
    sent_at: str = ""
    """The resourceVersion that the second write carries. Empty until that write is sent."""
    failed: bool = False

    def is_open(self, claim: Claim) -> bool:
        return self.decision.is_open(claim) and self.sent_at in ("", claim.version)


class Ledger:
    def __init__(self, view: View, epoch: int) -> None:
        self.view = view
        self.suspects: dict[str, str] | None = None
        """The claims that a predecessor may be allocating, each with the resourceVersion that its write would carry."""
        self._epoch = epoch
        self._inventory = Inventory()
        self._claims: dict[str, Claim] = {}
        self._jobs: dict[str, _Job] = {}
        self._inbox: dict[str, tuple[str, ClaimDecision]] = {}
        """The latest unhandled decision on each claim, with the planner that made it."""
        self._due: dict[str, None] = {}
        for fact in view.facts:
            self._take_in(fact, "")

    @property
    def deposed(self) -> bool:
        return self.view.numbering.epoch_of(ALLOCATOR) > self._epoch

    def apply(self, record: Record) -> None:
        for event in self.view.apply(record):
            self._take_in(event, record.origin.writer if record.origin else "")

    def step(self) -> list[Write | ClaimWriteFailed]:
        if not self.view.complete or self.view.numbering.epoch_of(ALLOCATOR) != self._epoch:
            return []
        if self.suspects is None:
            self.suspects = {key: claim.version for key, claim in self._claims.items() if claim.half_allocated}
        keys = [key for key in self._due if not self.suspects or key in self.suspects]
        return [write for key in keys for write in self._attend(key)]

    def give_up(self, decision: ClaimDecision) -> None:
        """Abandons a decision, after one of its writes failed or went unanswered."""
        key = str(decision.claim)
        if (job := self._jobs.get(key)) and job.decision is decision:
            self._set_job(key, job._replace(failed=True) if job.sent_at else None)
            self._due[key] = None

    def _take_in(self, event: Event, writer: str) -> None:
        match event:
            case facts.ClaimSeen(claim):
                self._on_claim(str(claim.ref), claim)
            case facts.ClaimDeleted(ref):
                self._on_claim(str(ref), None)
            case ClaimDecision():
                self._inbox[str(event.claim)] = writer, event
                self._due[str(event.claim)] = None
            case ClaimWriteFailed():
                self._inbox.pop(str(event.claim), None)
            case EpochStarted() if is_planner(writer):
                self._inbox = {key: each for key, each in self._inbox.items() if each[0] != writer}
            case _:
                self._inventory.record(event)

    def _on_claim(self, key: str, claim: Claim | None) -> None:
        self._claims.pop(key, None)
        self._claims |= {key: claim} if claim else {}
        if self.suspects and not (claim and claim.version == self.suspects.get(key)):
            self.suspects.pop(key, None)
        job = self._jobs.get(key)
        if job and claim and not job.failed and job.decision.has_stamped(claim) and job.sent_at != claim.version:
            job = job._replace(sent_at="")  # someone else's change has voided the second write, so it is sent again
        self._set_job(key, job if job and claim and job.is_open(claim) else None)
        if claim and claim.half_allocated:
            self._due[key] = None

    def _attend(self, key: str) -> Iterator[Write | ClaimWriteFailed]:
        del self._due[key]
        claim, job, (_, decision) = self._claims.get(key), self._jobs.get(key), self._inbox.pop(key, ("", None))
        if claim and claim.half_allocated:
            if job is None or job.failed or claim.problem:
                yield Fence(claim)
            elif not job.sent_at:
                self._jobs[key] = job._replace(sent_at=claim.version)
                yield Allocate(job.decision, claim, self._configured(claim))
        elif isinstance(decision, ReleaseRequested) and decision.is_open(claim):
            yield Release(decision)
        elif isinstance(decision, ClaimAssigned) and decision.is_open(claim):
            yield self._accept(key, decision)

    def _accept(self, key: str, decision: ClaimAssigned) -> Write | ClaimWriteFailed:
        if decision.allocation is None:
            return Reserve(decision)
        self._set_job(key, None)  # an earlier job that has not stamped the claim has sent no devices
        if why := objection(self._inventory, decision.allocation.results):
            return ClaimWriteFailed(decision.claim, decision.version, why)
        self._set_job(key, _Job(decision))
        return Stamp(decision)

    def _set_job(self, key: str, job: _Job | None) -> None:
        self._jobs.pop(key, None)
        self._jobs |= {key: job} if job else {}
        claim = self._claims.get(key)
        allocation = (claim.allocation if claim else None) or (job.decision.allocation if job else None)
        self._inventory.set_held(key, allocation.results if allocation else ())

    def _configured(self, claim: Claim) -> tuple[DeviceClass, ...]:
        names = dict.fromkeys(option.device_class for request in claim.spec.requests for option in request)
        return tuple(found for name in names if (found := self._inventory.classes.get(name)) and found.configured)
