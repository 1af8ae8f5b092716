"""Spaces out a gang's costly attempts, so that a large gang takes only a small share of the planner's time."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

from msgspec.structs import replace

from moorage.model.pods import Pod
from moorage.model.values import Value
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._limits import LARGE_GANG, STEP_WORK
from moorage.scheduling._queueing.nominator import Nomination, Nominator
from moorage.scheduling._queueing.queue import QueuedPodInfo, SchedulingQueue, Stage
from moorage.scheduling._results import node_topic
from moorage.scheduling._timers import Timers
from moorage.scheduling.state import Progress

_WORK_PER_MS = 12
"""The backoff is a millisecond for so much work, which is several times as long as the work takes."""
_KEPT_MS = 30_000
"""How long an attempt is remembered after its backoff, and so how long a large nomination goes unchecked."""
_POLL_MS = 500


class GangBackoff(Value, frozen=True, tag="GangBackoff"):
    """What is kept of a gang's last attempt, if that was costly and placed nothing."""

    key: str
    not_before_ms: int
    resume_at: tuple[int, ...]
    """Where the search for free room goes on, if it was cut short."""
    in_flight: ClassVar[bool] = False

    @property
    def due_ms(self) -> int:
        return self.not_before_ms + _KEPT_MS


class GangBackoffs:
    def __init__(self, progress: Progress, ledger: Ledger, queue: SchedulingQueue, nominator: Nominator) -> None:
        self.timers: Timers[GangBackoff] = Timers()
        self._progress, self._ledger, self._queue, self._nominator = progress, ledger, queue, nominator

    def resume_at(self, pod: Pod) -> tuple[int, ...]:
        backoff = self.timers.get(pod.gang_name)
        return backoff.resume_at if backoff else ()

    def note_attempt(self, pods: list[Pod], work: int, resume_at: tuple[int, ...], *, has_placed: bool) -> None:
        """Starts or ends the backoff of the gangs of a job's pods."""
        is_costly = len(pods) > LARGE_GANG and work > STEP_WORK // 4
        for gang in _gangs_of(pods):
            if resume_at or (is_costly and not has_placed):
                self.timers.put(GangBackoff(gang, self._progress.now_ms + work // _WORK_PER_MS, resume_at))
            else:
                self.timers.end(gang)

    def defer(self, pod: Pod, entry: QueuedPodInfo) -> bool:
        """Puts the pod in backoff if its gang's next attempt is not due. Its timer then brings that attempt."""
        now_ms = self._progress.now_ms
        if (backoff := self.timers.get(pod.gang_name)) is None or entry.urgent:
            return False
        nomination = self._nominator.of(pod.ref.uid)
        if now_ms < backoff.not_before_ms:
            waiting = entry.at(Stage.BACKOFF, backoff.not_before_ms)
        elif nomination and (node := self._awaited_node(nomination)):
            due_ms = min(backoff.due_ms, nomination.resend_ms or backoff.due_ms)
            if due_ms <= now_ms:
                return False
            waiting = replace(entry.at(Stage.BACKOFF, due_ms), awaits=(node_topic(node),))
        elif nomination and not self._ledger.claims.reserved.keys().isdisjoint(nomination.awaited):
            waiting = entry.at(Stage.BACKOFF, now_ms + _POLL_MS)
        else:
            return False
        self._queue.put(pod, waiting)
        self._queue.awake.discard(entry.shape)
        return True

    def work(self) -> Iterator[None]:
        while backoff := self.timers.next_due(self._progress.now_ms):
            self.timers.end(backoff.key)
            yield None

    def _awaited_node(self, nomination: Nomination) -> str:
        """The node of one pod that is still in the job's way."""
        return next((info.node for uid in nomination.awaited if (info := self._ledger.pods.get(uid))), "")


def _gangs_of(pods: Iterable[Pod]) -> list[str]:
    return sorted({pod.gang_name for pod in pods if pod.gang})
