"""The view: the cluster as the log's facts describe it, and whether that description is complete."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Raw

from moorage.events.base import WATCHER, Event, Family
from moorage.events.checkpoints import CheckpointWritten
from moorage.events.control import EpochStarted
from moorage.events.decisions import PodPlaced, ReservationStatusChanged
from moorage.events.facts import (
    ADDED_COLLECTIONS,
    COLLECTIONS,
    FOR_SCHEDULING,
    PODS,
    RESERVATIONS,
    Deleted,
    Identity,
    ListEnded,
    ListStarted,
    PodDeleted,
    PodSeen,
    Seen,
)
from moorage.events.numbering import Numbering, Verdict
from moorage.events.records import Origin, Record, Undecodable, Unknown, decode_event
from moorage.events.subjects import is_in
from moorage.model.pods import Pod
from moorage.model.values import quote, shorten

_IGNORED = Verdict.VOID, Verdict.REPEAT


class Checkpoint(NamedTuple):
    """A checkpoint whose chunks have been gathered and match the manifest's hash."""

    origin: Origin
    manifest: CheckpointWritten
    items: Sequence[Raw]


class LiveFacts:
    """The latest fact about every object that exists."""

    def __init__(self, collections: Sequence[str] = COLLECTIONS) -> None:
        self._facts: dict[str, dict[str, Seen]] = {collection: {} for collection in collections}
        self._unmentioned: dict[str, set[str]] = {}
        self.listed = 0
        """How many objects all lists have brought so far. While it rises, a list is making progress."""
        self.unlisted = set(collections).difference(ADDED_COLLECTIONS)

    def __iter__(self) -> Iterator[Seen]:
        for facts in self._facts.values():
            yield from facts.values()

    def __len__(self) -> int:
        return sum(map(len, self._facts.values()))

    def copy(self) -> "LiveFacts":
        twin = copy.copy(self)
        twin._facts = {collection: dict(facts) for collection, facts in self._facts.items()}
        twin._unmentioned, twin.unlisted = copy.deepcopy(self._unmentioned), set(self.unlisted)
        return twin

    def get(self, identity: Identity) -> Seen | None:
        return self._facts.get(identity[0], {}).get(identity[1])

    def pod(self, uid: str) -> Pod | None:
        fact = self._facts[PODS].get(uid)
        return fact.pod if isinstance(fact, PodSeen) else None

    def has_pod_at(self, uid: str, version: str) -> bool:
        pod = self.pod(uid) if PODS in self._facts else None
        return pod is not None and pod.version == version

    def expect_relist(self) -> None:
        self.unlisted = set(self._facts).difference(ADDED_COLLECTIONS)
        self._unmentioned.clear()

    def apply(self, event: Event) -> list[Event]:
        """Records a fact, and returns what is new: nothing for a known fact, and deletions for `ListEnded`."""
        if isinstance(event, Seen):
            collection, key = event.identity()
            if (facts := self._facts.get(collection)) is None:
                return []
            if collection in self._unmentioned:
                self._unmentioned[collection].discard(key)
                self.listed += 1
            if facts.get(key) == event:
                return []
            facts[key] = event
        elif isinstance(event, Deleted):
            collection, key = event.identity()
            return [event] if self._facts.get(collection, {}).pop(key, None) else []
        elif isinstance(event, ListStarted) and event.collection in self._facts:
            self.unlisted.add(event.collection)
            self._unmentioned[event.collection] = set(self._facts[event.collection])
        elif isinstance(event, ListEnded) and event.collection in self._unmentioned:
            self.unlisted.discard(event.collection)
            facts = self._facts[event.collection]
            return [facts.pop(key).deletion() for key in sorted(self._unmentioned.pop(event.collection) & facts.keys())]
        return [event]


class View:
    """The live facts as of one sequence of the log, with the checks that tell whether any were lost."""

    def __init__(
        self, log: str, checkpoint: Checkpoint | None = None, collections: Sequence[str] = FOR_SCHEDULING
    ) -> None:
        self.facts = LiveFacts(collections)
        self.numbering = Numbering(log)
        self.sequence = 0
        self.undecodable = 0
        self.fault = ""
        """Why the view cannot be trusted.

        It stays set until the watcher starts a new epoch and lists everything again.
        """
        self.too_new = ""
        """Why the view cannot be complete, if the watcher writes facts that this version does not know.

        Listing again cannot help.
        """
        self._placed: dict[str, dict[str, int]] = {}
        """By uid, the node of each `PodPlaced` since the pod's latest fact, with its last sequence."""
        self._reserved: dict[str, tuple[ReservationStatusChanged, int]] = {}
        """By name, the last write that gives a Reservation a node since its latest fact, with its sequence."""
        if checkpoint:
            self._load(checkpoint)

    @property
    def complete(self) -> bool:
        return not (self.fault or self.too_new or self.facts.unlisted)

    def apply(self, record: Record) -> list[Event]:
        """Takes in a record, and returns its events, less those that are void, repeated or already known."""
        self.sequence = record.sequence
        origin, event = record.origin, record.event
        verdict = self.numbering.judge(origin) if origin else Verdict.NEXT
        if isinstance(event, PodPlaced) and self.facts.has_pod_at(event.pod.uid, event.version):
            self._placed.setdefault(event.pod.uid, {})[event.placement.node] = record.sequence
        elif isinstance(event, ReservationStatusChanged) and event.status.node:
            self._reserved[event.name] = event, record.sequence
        if verdict in _IGNORED:
            return []
        if origin and origin.writer == WATCHER:
            if verdict is Verdict.AFTER_GAP:
                self.fault = self.fault or f"messages of the watcher are missing before sequence {record.sequence}"
            elif isinstance(event, EpochStarted):
                self.fault = self.too_new = ""
                self.facts.expect_relist()
        if isinstance(event, ListEnded) and (self.fault or self.too_new):
            return []  # an object that the list seems to omit may have been lost, and deleting it would end its hold
        if isinstance(event, Event):
            news = self.facts.apply(event)
            for each in news if self._placed else ():
                if isinstance(each, (PodSeen, PodDeleted)):
                    self._placed.pop(each.identity()[1], None)
            for each in news if self._reserved else ():
                if isinstance(each, Seen | Deleted) and each.identity()[0] == RESERVATIONS:
                    self._reserved.pop(each.identity()[1], None)
            return news
        self._cannot_read(event, f"message {record.sequence}", is_in(Family.FACT, record.subject))
        return []

    def copy(self) -> "View":
        """A view that can read on by itself. It shares the facts, which never change."""
        twin = copy.copy(self)
        twin.facts, twin.numbering = self.facts.copy(), copy.deepcopy(self.numbering)
        twin._placed, twin._reserved = copy.deepcopy(self._placed), dict(self._reserved)
        return twin

    def placed_after(self, sequence: int) -> Iterator[tuple[str, str]]:
        """The uid and node of each Binding that was asked for after that point, and can still land."""
        return ((uid, node) for uid, nodes in self._placed.items() for node, at in nodes.items() if at > sequence)

    def reserved_after(self, sequence: int) -> list[ReservationStatusChanged]:
        """The writes after that point that name a node for a Reservation, and that no fact has followed."""
        return [write for _, (write, at) in sorted(self._reserved.items()) if at > sequence]

    def _load(self, checkpoint: Checkpoint) -> None:
        self.sequence = checkpoint.manifest.sequence
        self.numbering.judge(checkpoint.origin._replace(number=checkpoint.manifest.number))
        self.facts.unlisted.clear()
        for item in checkpoint.items:
            event = decode_event(item, affects_ledger=True)
            if isinstance(event, Event):
                self.facts.apply(event)
            else:
                self._cannot_read(event, f"the checkpoint at {self.sequence}", is_fact=True)

    def _cannot_read(self, event: Unknown | Undecodable, where: str, is_fact: bool) -> None:
        if isinstance(event, Undecodable):
            self.undecodable += 1
            if is_fact:
                self.fault = self.fault or f"{where} cannot be decoded: {shorten(event.error, 200)}"
        elif event.affects_ledger:
            self.too_new = f"{where} is a {quote(event.kind)}, which this version does not know; upgrade it"
