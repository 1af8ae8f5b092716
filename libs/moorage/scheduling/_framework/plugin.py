"""The hooks that a scheduling rule can have. A plugin overrides the ones that it needs."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import ClassVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from moorage.model.config import PlannerConfig
from moorage.model.placements import Placement, Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NODE_EVENTS, ClusterEvent
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.allocation_hint import AllocationHint
from moorage.scheduling._results import Unplaced

TOP_SCORE = 10_000

SAME_FOR_ALL_PODS: Hashable = ()


class Plugin:
    name: ClassVar[str]
    reads_usage: ClassVar[bool] = False
    """Its answer for a node depends on the pods there, not only on the Node and its topology."""
    weight: int = 0
    """The class gives the default, which the configuration can change. Zero there means that it has no score."""
    relative: ClassVar[bool] = False
    """Its scores are scaled so that the best feasible node gets the top score. It must not read usage."""
    in_bulk: ClassVar[bool] = False
    """Its `score` for one node costs about as much as its `mark` for dozens."""
    events: ClassVar[tuple[type[ClusterEvent], ...]] = NODE_EVENTS
    """The cluster events that may let a pod pass that its filter has refused. By default, all."""

    def __init__(self, ledger: Ledger, config: PlannerConfig) -> None:
        self.ledger = ledger
        self.config = config
        self.weight = config.weights.get(self.name, self.weight)
        self.lean: Callable[[Pod, NodeInfo], AllocationHint | None] = lambda pod, node: None
        """What the strategy would have `on_allocate` hand out."""
        self._marks: dict[str, int] = {}
        self._refusals: dict[int, Refusal] = {}

    @classmethod
    def has_hard_rule(cls) -> bool:
        """It can refuse a pod or a node, so it cannot be switched off."""
        return any(map(cls.has, ("pre_filter", "filter", "verdict")))

    @classmethod
    def has(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Plugin, hook)

    def pre_filter(self, pod: Pod) -> Unplaced | None:
        """A reason to leave the pod Pending that no node can change."""
        return None

    def key(self, pod: Pod) -> Hashable | None:
        """All that `filter` and `score` read beside the node itself. None skips both for this pod."""
        return None

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        return None

    def score(self, pod: Pod, node: NodeInfo) -> int:
        """From 0 to `TOP_SCORE`, for a node that `filter` lets pass."""
        return 0

    def verdict(self, pod: Pod, node: NodeInfo) -> Refusal | int:
        """Override it if `filter` and `score` would do the same work twice."""
        return self.filter(pod, node) or self.score(pod, node)

    def queueing_hint(self, pod: Pod, change: ClusterEvent) -> bool:
        """Whether one of its `events` may help a pod that this plugin refused on some node.

        True costs only a trial of the filters on the changed nodes. A wrong False leaves the pod waiting for minutes.
        The events of one kind since the last step come as one, with all their nodes.
        """
        return True

    def awaits(self, pod: Pod) -> Iterable[str]:
        """The topics of the pod's own objects, such as its claims. A change to one activates it without a trial."""
        return ()

    def before_attempt(self) -> None:
        """Called before each scheduling attempt."""

    def after_first_attempt(self, pod: Pod) -> None:
        """Called once for each pod, when the nodes have first been judged for it, whether or not one fits."""

    def on_allocate(self, pod: Pod, node: NodeInfo, placement: Placement) -> Placement:
        """Adds what this rule hands out. The ledger does not hold the pod yet."""
        return placement

    def on_undo(self, pod: Pod, placement: Placement) -> None:
        """Takes back whatever `on_allocate` kept outside the placement."""

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        """For each node its score, or the negative mark of its refusal. Override it to work on arrays."""
        verdicts = (self.judge(pod, self.ledger.rows[row]) for row in rows.tolist())
        marks = [self.mark_for(v) if isinstance(v, Refusal) else v for v in verdicts]
        return np.array(marks, dtype=np.int64)

    def judge(self, pod: Pod, node: NodeInfo, *, in_detail: bool = False) -> Refusal | int:
        """A failure on one node costs the pod only that node. A refusal that is shown needs `in_detail`."""
        try:
            return (in_detail and self.filter(pod, node)) or self.verdict(pod, node)
        except Exception as error:
            return Refusal(f"the rule {self.name} failed", f"{type(error).__name__}: {error}", unsure=True)

    def mark_for(self, refusal: Refusal) -> int:
        if refusal.reason not in self._marks:
            self._marks[refusal.reason] = mark = -1 - len(self._marks)
            self._refusals[mark] = replace(refusal, detail="")
        return self._marks[refusal.reason]

    def refusal_for(self, mark: int) -> Refusal:
        """Without the detail, which differs from node to node."""
        return self._refusals[mark]


class CostlyPlugin(Plugin):
    """It is asked only about the nodes that could win if it gave them its ceiling."""

    reads_usage = True

    def ceiling(self, pod: Pod, node: NodeInfo) -> int:
        """No lower than the score. The closer, the fewer nodes are asked about."""
        return TOP_SCORE

    def ceilings(self, pod: Pod, rows: Rows) -> Numbers:
        """The same, for many nodes."""
        return np.full(len(rows), TOP_SCORE)


Mask = NDArray[np.bool_]
Exclusion = tuple[Mask, Refusal]
"""By row, the nodes that one rule keeps the pod off."""


class ClusterPlugin(Plugin):
    """Its answer for a node depends on the pods of other nodes, so it works on all at once and none of it is kept."""

    reads_usage = True

    def exclusions(self, pod: Pod) -> Iterator[Exclusion]:
        raise NotImplementedError

    def rank(self, pod: Pod, rows: Rows) -> Numbers:
        """The scores of the feasible nodes, of which there is at least one."""
        raise NotImplementedError

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        return next((refusal for out, refusal in self.exclusions(pod) if out[node.row]), None)

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        marks = np.zeros(len(rows), dtype=np.int64)
        for out, refusal in reversed(list(self.exclusions(pod))):
            marks[out[rows]] = self.mark_for(refusal)
        return marks
