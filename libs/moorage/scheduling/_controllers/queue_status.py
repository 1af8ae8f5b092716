"""Has each queue's use and history written to its object."""

from collections.abc import Iterator

from moorage.events.base import Event
from moorage.events.decisions import QueueHistoryChanged, QueueStatusChanged, Step
from moorage.model._queues import History, QueueApi
from moorage.model.quantities import BILLION
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._quota.standing import ONE
from moorage.scheduling._quota.tree import QueueInfo
from moorage.scheduling.state import Progress

STATUS_MS = 2_000
"""How long changes are gathered before they are written."""
HISTORY_MS = 300_000
"""How often history is written. A half-life of under an hour shortens that in proportion, down to `STATUS_MS`."""
_SCHEDULERS = {QueueApi.VOLCANO: "volcano", QueueApi.KOORDINATOR: "koord-scheduler"}


class QueueStatus:
    def __init__(self, progress: Progress, quotas: Quotas) -> None:
        self._progress, self._quotas, self._config = progress, quotas, progress.started.config
        self._history_ms = max(min(HISTORY_MS, self._config.half_life_ms // 12), STATUS_MS)

    def look_soon(self) -> None:
        todo, now_ms = self._progress.queues, self._progress.now_ms
        todo.status_ms = min(todo.status_ms or now_ms + STATUS_MS, now_ms + STATUS_MS)
        if self._config.half_life_ms:
            todo.history_ms = todo.history_ms or now_ms + self._history_ms

    def work(self, step: Step) -> Iterator[Event | None]:
        todo, now_ms = self._progress.queues, self._progress.now_ms
        if 0 < todo.status_ms <= now_ms:
            writes = [write for queue in self._own() if (write := self._status(step, queue))]
            todo.status_ms = self._progress.reissue_due(0) if writes else 0
            yield from (None, *writes)
        if 0 < todo.history_ms <= now_ms:
            histories = [each for queue in self._own() if (each := self._history(step, queue))]
            todo.history_ms = now_ms + self._history_ms if histories else 0
            yield from (None, *histories)

    def _own(self) -> list[QueueInfo]:
        return [each for each in self._quotas.tree.root.subtree() if each.exists and each.pool == self._config.pool]

    def _status(self, step: Step, queue: QueueInfo) -> QueueStatusChanged | None:
        spec, tally = self._quotas.latest(queue), self._quotas.usage.tallies[queue]
        used = {resource: amount for resource, amount in sorted(tally.used.items()) if amount}
        written = self._progress.queues.written
        if used:
            written[queue.key] = True
        if not (queue.key in written or _SCHEDULERS.get(spec.api) in self._config.scheduler_names):
            return None  # the status may be another scheduler's
        if used == {resource: amount for resource, amount in spec.used.items() if amount}:
            if not used:
                written.pop(queue.key, None)
            return None
        unused = tuple(sorted(spec.used.keys() - used.keys()))
        return QueueStatusChanged(step, spec.api, spec.namespace, spec.name, spec.version, used, unused)

    def _history(self, step: Step, queue: QueueInfo) -> QueueHistoryChanged | None:
        """Moves the average toward the present standing. A queue that neither borrows nor has is not written to."""
        quotas, stamp_ms, spec = self._quotas, self._progress.stamp_ms, self._quotas.latest(queue)
        past, now = spec.history, quotas.standings.of(queue, quotas.usage.tallies[queue].staying) * BILLION // ONE
        elapsed_ms = max(stamp_ms - past.at_ms, 0) if past.standing else self._history_ms
        average = now + int((past.standing - now) * 0.5 ** (elapsed_ms / self._config.half_life_ms))
        if not (average or past.standing):
            return None
        return QueueHistoryChanged(step, spec.api, spec.namespace, spec.name, History(average, stamp_ms))
