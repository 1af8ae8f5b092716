"""Tells pending pods why they wait, without flooding the log or the API server.

Only a pod's latest reason is kept, and one write of it is in flight. A reason that has changed only in its numbers
waits, ever longer. The members of a large gang are told a few at a time, as the writes before theirs land.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace
from sortedcontainers import SortedList

from moorage.events.decisions import PodRefused, Step
from moorage.events.facts import PodDeleted, PodSeen
from moorage.events.outcomes import StatusWriteFailed
from moorage.model.placements import Condition, PendingReason, RefusalGroup
from moorage.model.pods import Pod
from moorage.model.values import Value
from moorage.scheduling._limits import RETRY_MS, STEP_BUDGET
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._results import Unplaced
from moorage.scheduling._timers import backoff
from moorage.scheduling.state import Progress

MOST_IN_FLIGHT = 128
"""While so many refusals are in flight, those that had to wait go on waiting."""
REFRESH_MS = 10_000
"""The first delay before a Pending reason is brought up to date. It doubles each time."""
LONGEST_REFRESH_MS = 300_000
_PROMPT_REWORDINGS = 3
"""After so many updates, even a reason in other words waits `REFRESH_MS`, since it may be going back and forth."""

_PARTICULARS = re.compile(r"\([^()]*\)|(?<!\S)[^\s\d]*\d\S*( nodes?\b)?")
"""What changes in a message as other pods come and go: examples in brackets, numbers, and names with numbers."""


class Report(Value, frozen=True, tag="Report"):
    """A pod's latest Pending reason, and how far it has come on its way to the pod."""

    uid: str
    condition: Condition
    groups: tuple[RefusalGroup, ...] = ()
    """The refused nodes. They are dropped once the pod shows the condition."""
    nominated: str = ""
    sent: Condition | None = None
    """The last condition that went into the log."""
    sent_ms: int = 0
    version: str = ""
    """The version of the pod that the write in flight names. Empty if there is none."""
    due_ms: int | None = None
    """When the write in flight counts as lost, or else when to send. None if nothing is left to do."""
    tries: int = 0
    """Writes in a row that the pod has not been seen to show."""
    updates: int = 0
    """How often a new message has followed the first one with this reason."""


class Reporter:
    reads = (PodSeen, PodDeleted, StatusWriteFailed)

    def __init__(self, progress: Progress, queue: SchedulingQueue) -> None:
        self._progress, self._queue = progress, queue
        self._reports: dict[str, Report] = {}
        self._in_flight: SortedList[tuple[int, str]] = SortedList()
        self._waiting: SortedList[tuple[int, str]] = SortedList()

    def __iter__(self) -> Iterator[Report]:
        return (self._reports[uid] for uid in sorted(self._reports))

    @property
    def due_ms(self) -> int | None:
        waiting = self._waiting[:1] if len(self._in_flight) < MOST_IN_FLIGHT else []
        return min((due_ms for due_ms, _ in (*self._in_flight[:1], *waiting)), default=None)

    def is_telling(self, uid: str) -> bool:
        """Whether a reason is on its way to the pod, or waits to be sent."""
        report = self._reports.get(uid)
        return report is not None and report.due_ms is not None

    def put(self, report: Report) -> None:
        before = self._reports.get(report.uid)
        if not before or (before.due_ms, before.version) != (report.due_ms, report.version):
            self.forget(report.uid)
            if report.due_ms is not None:
                (self._in_flight if report.version else self._waiting).add((report.due_ms, report.uid))
        self._reports[report.uid] = report

    def forget(self, uid: str) -> None:
        """Drops what was to be said to a pod that has been placed, or has left the queue."""
        if (report := self._reports.pop(uid, None)) and report.due_ms is not None:
            (self._in_flight if report.version else self._waiting).remove((report.due_ms, uid))

    def tell(self, step: Step, pod: Pod, unplaced: Unplaced, *, at_once: bool = True) -> PodRefused | None:
        """Takes the pod's latest reason. Returns the decision if it can go now; `work` sends it otherwise."""
        uid, condition, groups, nominated = pod.ref.uid, unplaced.condition, unplaced.groups, unplaced.nominated
        if before := self._reports.get(uid):
            report = replace(before, condition=condition, groups=groups, nominated=nominated)
        else:
            report = Report(uid, condition, groups, nominated)
        if report.version:
            self.put(report)
            return None
        return self._advance(step, pod, report, at_once)

    def on_fact(self, event: PodSeen | PodDeleted | StatusWriteFailed) -> None:
        """Ends the write in flight. It must see a fact after the queue has."""
        uid = event.pod.ref.uid if isinstance(event, PodSeen) else event.pod.uid
        if (report := self._reports.get(uid)) is None:
            return
        if not self._queue.get(uid):
            self.forget(uid)
        elif isinstance(event, StatusWriteFailed) and event.version == report.version:
            self._retry(report, self._progress.started.config.reissue_ms)
        elif isinstance(event, PodSeen) and report.due_ms is not None and event.pod.version != report.version:
            if event.pod.condition == report.sent and report.tries:
                self._schedule(event.pod, replace(report, version="", due_ms=None, tries=0))
            elif report.version:  # another write came first
                self._retry(report, RETRY_MS)

    def work(self, step: Step) -> Iterator[PodRefused | None]:
        now_ms = self._progress.now_ms
        while self._in_flight and self._in_flight[0][0] <= now_ms:
            self.put(replace(self._reports[self._in_flight[0][1]], version="", due_ms=now_ms))
            yield None
        for _ in range(STEP_BUDGET):
            if not self._waiting or self._waiting[0][0] > now_ms or len(self._in_flight) >= MOST_IN_FLIGHT:
                return
            report = self._reports[self._waiting[0][1]]
            if queued := self._queue.get(report.uid):
                yield self._advance(step, queued[0], report, at_once=True)
            else:
                self.forget(report.uid)
                yield None

    def _advance(self, step: Step, pod: Pod, report: Report, at_once: bool) -> PodRefused | None:
        if at_once and not _is_done(pod, report) and self._earliest(pod, report) <= self._progress.now_ms:
            return self._send(step, pod, report)
        self._schedule(pod, report)
        return None

    def _schedule(self, pod: Pod, report: Report) -> None:
        """Sets when a report is sent. One that is due already keeps its place in the line."""
        if _is_done(pod, report):
            self.put(replace(report, groups=(), due_ms=None, tries=0))
            return
        now_ms = self._progress.now_ms
        due_ms = max(self._earliest(pod, report), now_ms if report.due_ms is None else min(report.due_ms, now_ms))
        self.put(report if due_ms == report.due_ms else replace(report, due_ms=due_ms))

    def _retry(self, report: Report, first_ms: int) -> None:
        due_ms = self._progress.now_ms + backoff(first_ms, LONGEST_REFRESH_MS, report.tries - 1)
        self.put(replace(report, version="", due_ms=due_ms))

    def _earliest(self, pod: Pod, report: Report) -> int:
        """When the report may follow the one that was last sent."""
        if report.sent is None or report.sent.reason != report.condition.reason:
            return 0
        is_reworded = _wording(report.sent.message) != _wording(report.condition.message)
        if report.tries and not is_reworded:
            return report.due_ms or 0
        if pod.condition != report.sent or pod.nominated != report.nominated:
            return 0
        if is_reworded:
            return report.sent_ms + REFRESH_MS * (report.updates >= _PROMPT_REWORDINGS)
        return report.sent_ms + backoff(REFRESH_MS, LONGEST_REFRESH_MS, report.updates)

    def _send(self, step: Step, pod: Pod, report: Report) -> PodRefused:
        now_ms, condition, is_shown = self._progress.now_ms, report.condition, _shows(pod, report)
        is_same_reason = report.sent is not None and report.sent.reason == condition.reason
        updates = report.updates + (report.sent != condition) if is_same_reason else 0
        sent = replace(report, sent=condition, sent_ms=now_ms, updates=updates)
        if is_shown:
            self._schedule(pod, sent)
        else:
            due_ms = now_ms + backoff(self._progress.started.config.reissue_ms, LONGEST_REFRESH_MS, report.tries)
            self.put(replace(sent, version=pod.version, due_ms=due_ms, tries=report.tries + 1))
        nominated = None if report.nominated == pod.nominated else report.nominated
        return PodRefused(step, pod.ref, pod.version, condition, report.groups, is_shown, nominated)


def _shows(pod: Pod, report: Report) -> bool:
    """Whether there is nothing to write. The API server keeps the condition of a gated pod itself."""
    is_written = pod.condition == report.condition and pod.nominated == report.nominated
    return is_written or report.condition.reason == PendingReason.GATED


def _is_done(pod: Pod, report: Report) -> bool:
    """Whether both the log and the pod have the latest reason."""
    return report.sent == report.condition and _shows(pod, report)


@lru_cache(maxsize=256)
def _wording(message: str) -> str:
    return _PARTICULARS.sub("", message)
