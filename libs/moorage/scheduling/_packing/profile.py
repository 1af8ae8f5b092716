"""How often each shape of pod has come. It is part of the planner's state, so it is small, and all integers."""

import heapq
from collections.abc import Iterable

from moorage._compat import keep_old_members
from moorage.model.pods import Pod
from moorage.model.values import Value
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling._packing.shapes import Shape, shape_of

MOST_COUNTED = 256
MOST_WEIGHTED = 64
_MOST_SELECTORS = 16
_LONGEST_INTERVAL = 512
_POD = 16
"""What one pod adds to a count, so that counts can fade in whole numbers."""
_RECALLED = 2048

ShapeWeights = tuple[tuple[Shape, int], ...]
"""The commonest shapes, each with one want at most, and their weights."""


class SavedProfile(Value, frozen=True, tag="SavedMix"):
    seen: int
    forecast_at: int
    counts: ShapeWeights
    forecast: ShapeWeights


@keep_old_members
class WorkloadProfile:
    def __init__(self, claims: ClaimCache) -> None:
        self.shape_weights: ShapeWeights = ()
        """Scores rest on it, and are worked out anew when it changes. So it follows the counts only now and then."""
        self._claims = claims
        self._seen = 0
        self._refresh_at = 0
        """Zero until `begin`."""
        self._counts: dict[Shape, int] = {}

    def begin(self, bound: Iterable[Pod]) -> None:
        """Once in each epoch, from the newest of the pods that are running."""
        if not self._refresh_at:
            for pod in reversed(heapq.nlargest(_RECALLED, bound, key=lambda pod: (pod.created, pod.ref.uid))):
                self._count(pod, sorted(self._claims.reserved.get(pod.ref.uid, ())))
            self._refresh()

    def learn(self, pod: Pod) -> None:
        """Of a pod that is not bound yet."""
        self._count(pod, dict.fromkeys(f"{pod.ref.namespace}/{each.claim}" for each in pod.claims))
        if self._seen >= self._refresh_at:
            self._refresh()

    def save(self) -> list[SavedProfile]:
        saved = SavedProfile(self._seen, self._refresh_at, tuple(self._counts.items()), self.shape_weights)
        return [saved] if self._refresh_at else []

    def restore(self, saved: SavedProfile) -> None:
        self._seen, self._refresh_at = saved.seen, saved.forecast_at
        self._counts, self.shape_weights = dict(saved.counts), saved.forecast

    def _count(self, pod: Pod, keys: Iterable[str]) -> None:
        made = self._claims.made_for(pod.ref)  # these repeat the pod's extended resources
        claims = [self._claims.stored[key] for key in keys if key in self._claims.stored and key not in made]
        self._seen += 1
        for shape in shape_of(pod, claims, self._claims.inventory).simplified():
            if shape not in self._counts and len(self._counts) >= MOST_COUNTED:
                del self._counts[min(self._counts, key=self._counts.__getitem__)]
            self._counts[shape] = self._counts.get(shape, 0) + _POD

    def _refresh(self) -> None:
        """Next when the pods have doubled, or after the longest interval. Each time the past fades by an eighth."""
        self._refresh_at = self._seen + min(max(self._seen, 1), _LONGEST_INTERVAL)
        commonest, selectors = [], set[tuple[str, ...] | None]()
        for shape, count in sorted(self._counts.items(), key=lambda each: -each[1]):
            if len(wider := selectors | {want.selectors for want in shape.wants}) <= _MOST_SELECTORS:
                commonest.append((shape, count))
                selectors = wider
        self.shape_weights = tuple(commonest[:MOST_WEIGHTED])
        self._counts = {shape: faded for shape, count in self._counts.items() if (faded := count * 7 // 8)}
