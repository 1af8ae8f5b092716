"""Adds up what shadow mode has logged into a report."""

from collections import deque
from itertools import islice
from typing import Generic, TypeVar

from msgspec import Struct

from moorage.events import subjects
from moorage.events._shadow import Choice, GangShadowed, PodShadowed, RuleShadowed
from moorage.events.base import Family
from moorage.events.records import Record
from moorage.history.moments import format_time
from moorage.history.sources import Source

T = TypeVar("T")
_MOST_LISTED = 1000
_HOLDERS_LISTED = 5


class PodFinding(Struct):
    pod: str
    scheduler: str
    time: str
    actual: Choice
    moorage: Choice


class RuleFinding(Struct):
    message: str
    count: int
    holders: list[str]
    """The first few of the pods or nodes that have it."""


class Findings(Struct, Generic[T]):
    total: int
    items: list[T]
    """The latest first. Of rules, the commonest."""


class UnderEach(Struct):
    """A figure for the pods that both would place."""

    actual: int = 0
    moorage: int = 0


class ShadowReport(Struct):
    since: str
    pods: int
    agreed: int
    """For how many of the pods both say the same about whether they fit."""
    straddling_pods: UnderEach
    stranded_gpus: UnderEach
    fragmented_gpus: UnderEach
    would_start: Findings[PodFinding]
    would_wait: Findings[PodFinding]
    straddling: Findings[PodFinding]
    stranding: Findings[PodFinding]
    wide_gangs: Findings[GangShadowed]
    rules: Findings[RuleFinding]


class _Latest(Generic[T]):
    def __init__(self) -> None:
        self.total, self._items = 0, deque[T](maxlen=_MOST_LISTED)

    def add(self, item: T) -> None:
        self.total += 1
        self._items.appendleft(item)

    def findings(self, rows: int) -> Findings[T]:
        return Findings(self.total, list(islice(self._items, rows)))


class ShadowTally:
    """Reads on from where it stopped, so a dashboard can keep one."""

    def __init__(self, log: str) -> None:
        self.log, self._sequence, self._since_ms = log, 0, 0
        self._pods = self._disagreed = 0
        self._waiting: dict[str, bool] = {}
        """By uid, whether Moorage has ever had room for the waiting pod."""
        self._holders: dict[str, dict[str, None]] = {}
        self._straddling_pods, self._stranded, self._fragmented = UnderEach(), UnderEach(), UnderEach()
        self._would_start, self._would_wait = _Latest[PodFinding](), _Latest[PodFinding]()
        self._straddling, self._stranding = _Latest[PodFinding](), _Latest[PodFinding]()
        self._wide_gangs = dict[str, GangShadowed]()

    async def read(self, source: Source) -> None:
        async for record in source.read(subjects.pattern(Family.REPORT), after=self._sequence):
            self.add(record)

    def add(self, record: Record) -> None:
        self._sequence = record.sequence
        if isinstance(event := record.event, PodShadowed | GangShadowed | RuleShadowed):
            self._since_ms = self._since_ms or record.time_ms
            if isinstance(event, RuleShadowed):
                self._holders.setdefault(event.message, {})[event.holder] = None
            elif isinstance(event, GangShadowed):
                self._wide_gangs[event.gang] = event
            else:
                self._add_pod(event, record.time_ms)

    def report(self, rows: int) -> ShadowReport | None:
        """None if shadow mode has logged nothing."""
        if not self._since_ms:
            return None
        commonest = sorted(self._holders.items(), key=lambda each: (-len(each[1]), each[0]))[:rows]
        rules = [RuleFinding(message, len(of), list(islice(of, _HOLDERS_LISTED))) for message, of in commonest]
        return ShadowReport(
            format_time(self._since_ms),
            self._pods,
            self._pods - self._disagreed,
            self._straddling_pods,
            self._stranded,
            self._fragmented,
            self._would_start.findings(rows),
            self._would_wait.findings(rows),
            self._straddling.findings(rows),
            self._stranding.findings(rows),
            Findings(len(self._wide_gangs), list(islice(reversed(self._wide_gangs.values()), rows))),
            Findings(len(self._holders), rules),
        )

    def _add_pod(self, event: PodShadowed, time_ms: int) -> None:
        uid, actual, moorage = event.pod.uid, event.actual, event.moorage
        finding = PodFinding(str(event.pod), event.scheduler, format_time(time_ms), actual, moorage)
        self._pods += uid not in self._waiting
        had_room = self._waiting.pop(uid, False)
        self._disagreed += bool(actual.node) != bool(moorage.node) and not had_room
        if not actual.node:
            self._waiting[uid] = had_room or bool(moorage.node)
            if moorage.node and not had_room:
                self._would_start.add(finding)
            return
        if actual.straddles:
            self._straddling.add(finding)
        if actual.stranded_gpus > 0:
            self._stranding.add(finding)
        if not moorage.node:
            self._would_wait.add(finding)
            return
        _add(self._straddling_pods, actual.straddles, moorage.straddles)
        _add(self._stranded, actual.stranded_gpus, moorage.stranded_gpus)
        _add(self._fragmented, actual.fragmented_gpus, moorage.fragmented_gpus)


def _add(figure: UnderEach, actual: int, moorage: int) -> None:
    figure.actual, figure.moorage = figure.actual + actual, figure.moorage + moorage
