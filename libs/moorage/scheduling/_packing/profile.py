"""The workload profile: how often each shape of pod has come. It goes into checkpoints, so it is small and integral."""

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
"""What one pod adds to a count, so that counts can decay in whole numbers."""
_RECALLED = 2048
"""How many running pods a new profile starts from."""

ShapeWeights = tuple[tuple[Shape, int], ...]
"""The commonest shapes, each with at most one request for devices, and their weights."""


class SavedProfile(Value, frozen=True, tag="SavedMix"):
    """A `WorkloadProfile` in a checkpoint. `forecast` is its shape weights, and `forecast_at` their next refresh."""

    seen: int
    forecast_at: int
    counts: ShapeWeights
    forecast: ShapeWeights


@keep_old_members
class WorkloadProfile:
    """Counts the shapes of the pods seen, as an estimate of the pods to come."""

    def __init__(self, claims: ClaimCache) -> None:
        self.shape_weights: ShapeWeights = ()
        """The counts as of the last refresh. Every change voids all cached scores, so refreshes are rare."""
        self._claims = claims
        self._seen = 0
        self._refresh_at = 0
        """At how many pods seen the weights are next refreshed. Zero until `begin`."""
        self._counts: dict[Shape, int] = {}

    def begin(self, bound: Iterable[Pod]) -> None:
        """Starts the profile from the newest of the running pods. Only the first call in an epoch does anything."""
        if not self._refresh_at:
            for pod in reversed(heapq.nlargest(_RECALLED, bound, key=lambda pod: (pod.created, pod.ref.uid))):
                self._count(pod, sorted(self._claims.reserved.get(pod.ref.uid, ())))
            self._refresh()

    def learn(self, pod: Pod) -> None:
        """Counts a pod that is not bound yet."""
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
        """Takes new weights from the counts, which then decay by an eighth.

        The next refresh is when the pods seen have doubled, or after `_LONGEST_INTERVAL` more.
        """
        self._refresh_at = self._seen + min(max(self._seen, 1), _LONGEST_INTERVAL)
        commonest, selectors = [], set[tuple[str, ...] | None]()
        for shape, count in sorted(self._counts.items(), key=lambda each: -each[1]):
            if len(wider := selectors | {want.selectors for want in shape.wants}) <= _MOST_SELECTORS:
                commonest.append((shape, count))
                selectors = wider
        self.shape_weights = tuple(commonest[:MOST_WEIGHTED])
        self._counts = {shape: faded for shape, count in self._counts.items() if (faded := count * 7 // 8)}
