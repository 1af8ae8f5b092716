"""The interface of a scheduling plugin: one rule that filters nodes, scores them, or both.

A plugin sets `name` and overrides the hooks that it needs. `filter` and `score` run only if `key` is overridden too.

Every hook must be pure: its result may depend only on its arguments, `self.config` and `self.ledger`. It must not use a
clock, random numbers, I/O or the order of a set, and must not change the pod, the node or the ledger. Results are
cached and decisions are replayed from the log, so a hook may be called any number of times, or not at all. The few
hooks that may change state say so.

Only the hooks that work on arrays need two more words. A *row* is a node's index in `ledger.rows`. A *mark* is a
verdict as an integer: the score, or a negative number that stands for a refusal.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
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
"""The highest score that a plugin may give a node."""

UNLIMITED = 2**20
"""What `Plugin.slots` returns if it knows of no limit."""

SAME_FOR_ALL_PODS: Hashable = ()
"""What `Plugin.key` returns if the plugin's verdict on a node does not depend on the pod."""


class Plugin:
    """The base class of every scheduling rule. Each hook's default does nothing."""

    name: ClassVar[str]
    """The plugin's unique name, as it appears in the configuration's `weights` and in recorded scores."""
    reads_usage: ClassVar[bool] = False
    """Set it if `filter` or `score` reads the node's pods or what they use.

    Otherwise a verdict stays cached until the Node or its topology changes.
    """
    weight: int = 0
    """What the plugin's score is multiplied by. The configuration can override it. A plugin that only filters has 0."""
    relative: ClassVar[bool] = False
    """Set it to have the scores scaled so that the best feasible node gets `TOP_SCORE`. Not with `reads_usage`."""
    in_bulk: ClassVar[bool] = False
    """Set it if `score` for one node costs about as much as `mark` for dozens. Ranking then prefers `mark`."""
    by_node_class: ClassVar[bool] = False
    """Whether a built-in plugin's verdict, or a costly one's ceiling, reads no more of a node than its `class_of`."""
    events: ClassVar[tuple[type[ClusterEvent], ...]] = NODE_EVENTS
    """The cluster events after which `filter` may pass a pod that it has refused. By default, all."""

    def __init__(self, ledger: Ledger, config: PlannerConfig) -> None:
        self.ledger = ledger
        self.config = config
        self.weight = config.weights.get(self.name, self.weight)
        self.lean: Callable[[Pod, NodeInfo], AllocationHint | None] = lambda pod, node: None
        """Returns the zones and devices that the packing strategy prefers for a pod on a node, for `on_allocate`."""
        self._marks: dict[str, int] = {}
        self._refusals: dict[int, Refusal] = {}

    @classmethod
    def has_hard_rule(cls) -> bool:
        """Whether the plugin can refuse a pod or a node. If so, a weight of 0 does not switch it off."""
        return any(map(cls.has, ("pre_filter", "filter", "verdict")))

    @classmethod
    def has(cls, hook: str) -> bool:
        """Whether the plugin overrides the hook of that name."""
        return getattr(cls, hook) is not getattr(Plugin, hook)

    def pre_filter(self, pod: Pod) -> Unplaced | None:
        """Returns why the pod must stay Pending whatever the node, or None to go on to the nodes.

        It may read the whole ledger, and is not cached. The pod is tried again when it changes, after a backoff, or
        when one of the topics in the result's `awaits` changes.
        """
        return None

    def key(self, pod: Pod) -> Hashable | None:
        """Returns a hashable value of all that `filter` and `score` read besides the node, or None to skip both.

        Pods with equal keys share cached verdicts, so a key that leaves something out gives wrong placements. Whatever
        is read from the ledger about other objects belongs in it too. It is called often and must be cheap.

        Waiting pods are woken by signature, which covers their namespace, labels, requests, constraints, NUMA settings,
        ports, volumes, claims and gang. A filter that reads more, such as the priority, may leave a pod to its timer.
        """
        return None

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        """Returns why the pod cannot run on the node, or None if it can.

        It may read the configuration, what `key` covers, `node.node` and `node.topology`; with `reads_usage`, also the
        node's pods and usage. Nodes are counted by the refusal's `reason`, so keep that a fixed phrase, and put names
        and numbers in its `detail`.
        """
        return None

    def score(self, pod: Pod, node: NodeInfo) -> int:
        """Returns an integer from 0 to `TOP_SCORE` for a node that passed `filter`. Higher is better.

        It may read what `filter` may, and counts only if `weight` is above 0.
        """
        return 0

    def verdict(self, pod: Pod, node: NodeInfo) -> Refusal | int:
        """Returns the refusal of `filter`, or else the score. Override it if the two would do the same work twice.

        Some callers use `filter` alone, so both must refuse the same nodes.
        """
        if refusal := _checked(self.filter(pod, node)):
            return refusal
        if (score := self.score(pod, node)) < 0:
            raise ValueError(f"score returned {score}, which is below zero")
        return score

    def slots(self, pod: Pod, node: NodeInfo, leaving: Collection[str] | None) -> int:
        """Returns at most how many pods with this one's `key` the node could take, one after another.

        The pods whose uids are in `leaving` count as gone, and with None all do. It may read what `filter` may. A gang
        is refused without a trial if its slots fall short, so too low a number keeps it waiting; too high costs time.
        """
        return UNLIMITED

    def queueing_hint(self, pod: Pod, change: ClusterEvent) -> bool:
        """Returns whether `change`, one of `events`, may help a pod that this plugin refused on some node.

        It may read the whole ledger, which already shows the change. True costs only a run of the filters on the
        changed nodes. A wrong False leaves the pod waiting for minutes. All events of one kind since the last step come
        as one, with all their nodes.
        """
        return True

    def awaits(self, pod: Pod) -> Iterable[str]:
        """Returns the topics of the objects that the pod depends on, such as its claims.

        A topic is a string that names an object, as in `ClusterEvent.topics`. When one changes, a refused pod is
        activated without a run of the filters.
        """
        return ()

    def before_attempt(self) -> None:
        """Called before each scheduling attempt. It may change state, as `after_first_attempt` may."""

    def after_first_attempt(self, pod: Pod) -> None:
        """Called once for each pod, when the filters have first run for it, whether or not a node fits.

        It may change state in `ledger.plugin_state`, which `key` must then cover. Checkpoints save only the state of
        the built-in plugins, so a replay that starts from one does not see any other.
        """

    def on_allocate(self, pod: Pod, node: NodeInfo, placement: Placement) -> Placement:
        """Returns the placement with what this plugin assigns on the chosen node added, such as CPUs or volumes.

        The ledger does not hold the pod yet. The placement may be only a trial, so `on_undo` must be able to revert any
        change of state.
        """
        return placement

    def on_undo(self, pod: Pod, placement: Placement) -> None:
        """Reverts what `on_allocate` changed outside the placement. Called when a trial placement is undone."""

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        """Returns a mark for each of the rows: the node's score, or `mark_for` its refusal.

        Override it only to compute on arrays. It must agree with `verdict`.
        """
        verdicts = (self.judge(pod, self.ledger.rows[row]) for row in rows.tolist())
        marks = [self.mark_for(v) if isinstance(v, Refusal) else v for v in verdicts]
        return np.array(marks, dtype=np.int64)

    def judge(self, pod: Pod, node: NodeInfo, *, in_detail: bool = False) -> Refusal | int:
        """Calls `verdict`, and turns an exception into a refusal, so that it costs the pod only that node.

        This is not a hook. `in_detail` asks `filter` first, whose refusal has the right detail to show to a user.
        """
        try:
            return (in_detail and _checked(self.filter(pod, node))) or self.verdict(pod, node)
        except Exception as error:
            return Refusal(f"the rule {self.name} failed", f"{type(error).__name__}: {error}", unsure=True)

    def mark_for(self, refusal: Refusal) -> int:
        """The negative mark that stands for the refusal's reason."""
        if refusal.reason not in self._marks:
            self._marks[refusal.reason] = mark = -1 - len(self._marks)
            self._refusals[mark] = replace(refusal, detail="")
        return self._marks[refusal.reason]

    def refusal_for(self, mark: int) -> Refusal:
        """The refusal that a negative mark stands for, without the detail, which differs from node to node."""
        return self._refusals[mark]


class CostlyPlugin(Plugin):
    """A plugin whose verdict is slow. Ranking asks it only about nodes that could win if it gave them its `ceiling`."""

    reads_usage = True

    def ceiling(self, pod: Pod, node: NodeInfo) -> int:
        """Returns a cheap upper bound on the node's score. The tighter it is, the fewer nodes need a verdict."""
        return TOP_SCORE

    def ceilings(self, pod: Pod, rows: Rows) -> Numbers:
        """Returns the `ceiling` of each of the rows. Override both or neither."""
        return np.full(len(rows), TOP_SCORE)


Mask = NDArray[np.bool_]
Exclusion = tuple[Mask, Refusal]
"""A mask that is true for the rows of the refused nodes, and the refusal that they share."""


class ClusterPlugin(Plugin):
    """A plugin whose verdict on a node depends on the pods of other nodes, as with topology spread.

    It works on all nodes at once and may read the whole ledger. Nothing is cached: `key` only says whether it applies.
    """

    reads_usage = True

    def exclusions(self, pod: Pod) -> Iterator[Exclusion]:
        """Yields the nodes that each of its constraints refuses. A node is counted under the first that refuses it."""
        raise NotImplementedError

    def rank(self, pod: Pod, rows: Rows) -> Numbers:
        """Returns a score from 0 to `TOP_SCORE` for each of the rows, which are feasible. There is at least one."""
        raise NotImplementedError

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        return next((refusal for out, refusal in self.exclusions(pod) if out[node.row]), None)

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        marks = np.zeros(len(rows), dtype=np.int64)
        for out, refusal in reversed(list(self.exclusions(pod))):
            marks[out[rows]] = self.mark_for(refusal)
        return marks


def _checked(refusal: Refusal | None) -> Refusal | None:
    """What a filter returned. A user's plugin may have no types, and a bad refusal would be unreadable in the log."""
    if refusal and not (
        isinstance(refusal, Refusal) and isinstance(refusal.reason, str) and isinstance(refusal.detail, str)
    ):
        raise TypeError(f"filter returned {refusal!r}, and must return None or a Refusal of texts")
    return refusal


def is_built_in(plugin: Plugin) -> bool:
    return type(plugin).__module__.startswith("moorage.scheduling.plugins.")
