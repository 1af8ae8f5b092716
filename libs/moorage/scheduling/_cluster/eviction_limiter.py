"""The operator's controls: pausing all decisions, pausing evictions, and limiting the rate of evictions."""

from collections.abc import Iterable

from moorage._compat import keep_old_members
from moorage.events.base import Event
from moorage.events.objects import NamespaceSeen
from moorage.scheduling._cluster.pod_counts import PodCounts
from moorage.scheduling.state import Progress

PAUSE_NAMESPACE = "kube-system"
PAUSE_LABEL = "scheduling.moorage.io/paused"

_MINUTE_MS = 60_000
_GO_ON = ("false", "evictions")


def pauses_all(facts: Iterable[Event]) -> bool:
    """Whether these facts pause all decisions: `EvictionLimiter.is_paused` for callers without a planner."""
    switches = (each for each in facts if isinstance(each, NamespaceSeen) and each.name == PAUSE_NAMESPACE)
    return any(each.labels.get(PAUSE_LABEL, "false") not in _GO_ON for each in switches)


@keep_old_members
class EvictionLimiter:
    """Reads the pause label of the namespace kube-system, and keeps count against `evictions_per_minute`."""

    def __init__(self, progress: Progress, pod_counts: PodCounts) -> None:
        self._progress, self._pod_counts = progress, pod_counts

    @property
    def is_paused(self) -> bool:
        """Whether all decisions are paused. An unknown value pauses too: whoever wrote it wanted something stopped."""
        return self._switch not in _GO_ON

    @property
    def are_evictions_paused(self) -> bool:
        return self._switch != "false"

    @property
    def why_not_evict(self) -> str:
        """Why no pod may be evicted now. Empty if one may."""
        if self.are_evictions_paused:
            return "evictions are paused"
        is_spent = self._progress.evictions_paid_ms - self._progress.now_ms >= _MINUTE_MS
        return "the limit on the rate of evictions has been reached" if is_spent else ""

    def count_evictions(self, count: int) -> None:
        """Charges evictions to the rate limit, which allows a burst of one minute's worth.

        The victims of one decision go together even beyond that, and later evictions wait the longer.
        """
        progress = self._progress
        cost_ms = -(-count * _MINUTE_MS // progress.started.config.evictions_per_minute)
        progress.evictions_paid_ms = max(progress.evictions_paid_ms, progress.now_ms) + cost_ms

    @property
    def _switch(self) -> str:
        return self._pod_counts.namespaces.get(PAUSE_NAMESPACE, {}).get(PAUSE_LABEL, "false")
