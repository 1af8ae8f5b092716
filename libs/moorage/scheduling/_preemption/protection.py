"""Which pods of a queue the jobs of queues may not evict: protected ones, and those within their minimum run time."""

from moorage.model.pods import Pod
from moorage.scheduling._handle import Handle
from moorage.scheduling._quota.tree import QueueInfo


class Protection:
    """It lasts for one search."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self._progress = handle, handle.progress
        self._gang_starts: dict[str, int] = {}
        self._first_end_ms: int | None = None

    def covers(self, pod: Pod, leaf: QueueInfo | None) -> bool:
        run_ms = pod.cooldown_ms if leaf is None or leaf.min_run_ms is None else leaf.min_run_ms
        if pod.protected or not run_ms or self._handle.nominator.of(pod.ref.uid):
            return pod.protected
        if (end_ms := self.start_ms(pod) + run_ms) <= self._progress.stamp_ms:
            return False
        self.note_end(end_ms)
        return True

    def note_end(self, end_ms: int) -> None:
        """Notes when, since the epoch, a pod that is spared now no longer will be."""
        self._first_end_ms = min(end_ms, self._first_end_ms or end_ms)

    def start_ms(self, pod: Pod) -> int:
        """When the pod, or the first of its gang, was bound. One that is still being bound starts now."""
        if not pod.gang:
            return self._bound_ms(pod)
        if pod.gang_name not in self._gang_starts:
            members = (each for each in self._handle.gangs.members(pod.gang_name) if each.node and not each.finished)
            self._gang_starts[pod.gang_name] = min(map(self._bound_ms, members), default=self._progress.stamp_ms)
        return self._gang_starts[pod.gang_name]

    def wake_at_first_end(self) -> None:
        """Has the waiting jobs tried again when the first minimum run time ends that this search has met."""
        if self._first_end_ms is not None:
            progress, timers = self._progress, self._progress.queues
            due_ms = progress.now_ms + self._first_end_ms - progress.stamp_ms
            timers.protection_ms = min(due_ms, timers.protection_ms or due_ms)

    def _bound_ms(self, pod: Pod) -> int:
        return pod.bound_ms or pod.started_ms if pod.node else self._progress.stamp_ms
