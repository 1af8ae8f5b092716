"""The smallest changes that would make a Pending pod fit. Each has been tried with the placer, and then undone."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from moorage.model.placements import Placement
from moorage.model.pods import Pod, PodRef
from moorage.model.quantities import CPU, MEMORY
from moorage.model.values import Value
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._gangs.index import Gang, counts_toward_minimum
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._gangs.trial import Effort
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._queueing.jobs import job_with, shortfall
from moorage.scheduling._results import Placed, Unplaced
from moorage.scheduling._topology.jobs import job_around, with_pod_set
from moorage.scheduling._topology.search import TopologySearch
from moorage.scheduling.planner import Planner
from moorage.scheduling.plugins.devices import MOST_LOOKS
from moorage.scheduling.whatif.knobs import RULE_SIZE, Knob, Level, Wish, knobs_for, wish_of

_REMEDIES = 3
_KNOBS = 48
_NODES_CLEARED = 8
_PODS_NAMED = 5


class Remedy(Value, frozen=True, omit_defaults=False):
    """A set of changes with which the pod fits."""

    changes: tuple[str, ...]
    """The changes in words. All of them are needed. With none, the pod fits as it is."""
    placement: Placement
    """Where the pod would then go."""
    removed: tuple[PodRef, ...] = ()


_Found = tuple[int, Remedy]


def remedies_for(planner: Planner, pod: Pod) -> list[Remedy]:
    """The remedies for a pod: the smallest first, and last the one that removes other pods.

    In a gang, a change is made to each member that has this pod's requests and NUMA settings.
    """
    with planner.ledger.without_nominees_below(pod.priority):
        return _remedies(planner, pod)


def _remedies(planner: Planner, pod: Pod) -> list[Remedy]:
    trials = _Trials(planner, pod)
    if placement := trials.place(()):
        return [Remedy((), placement)]
    knobs = knobs_for(wish_of(pod, planner.ledger), planner.ledger)[:_KNOBS]
    found = [
        *filter(None, (trials.least(knob, ()) for knob in knobs)),
        *trials.smaller_gang(),
        *trials.without_topology(),
    ]
    found = found or list(trials.combined(knobs))
    found = sorted(found, key=lambda each: each[0])[:_REMEDIES]
    return [*(remedy for _, remedy in found), *filter(None, [trials.clearing()])]


class _Trials:
    """Tries changes to one pod and its gang in statements that are undone."""

    def __init__(self, planner: Planner, pod: Pod) -> None:
        handle = planner.handle
        self._config, self._ledger, self._placer, self._pod = handle.config, handle.ledger, handle.placer, pod
        self._placers = {planner.config.pool: self._placer}
        gang_group = (handle.gangs.mismatch(pod) or handle.gangs.gang_group(pod.gang_name)) if pod.gang else []
        self._gang_group: list[Gang] | None = gang_group if isinstance(gang_group, list) else None
        members = [member for gang in self._gang_group or () for member in gang.members]
        self._bound_members = list(filter(counts_toward_minimum, members))
        self._siblings = [each for each in members if handle.ownership.owns_pending(each) and each.ref != pod.ref]
        pod_set = handle.topology.pod_set(pod)
        self._is_invalid = isinstance(pod_set, Unplaced)
        self._pod_set = pod_set if isinstance(pod_set, PodSet) and pod_set.has_hard_rules else None
        self._placed = 0
        """How many pods the latest trial placed."""

    def place(self, levels: Sequence[Level]) -> Placement | None:
        """Where the pod goes after these changes, if its gang is then satisfied too."""
        self._placed = 0
        if self._gang_group is None or self._is_invalid:
            return None
        if self._pod_set:
            return self._place_by_rules(self._gang_group, self._pod_set, levels)
        wishes = [self._changed(pod, levels) for pod in (self._pod, *self._siblings)]
        placed: list[Pod] = []
        own = None
        placer = self._placer_for(wishes[0].pod)
        with self._claims_as_in(wishes), placer.statement() as statement:
            for pod, _ in wishes:
                placer.budget.left = MOST_LOOKS
                verdict = placer.add_pod(statement, pod, 0)
                if isinstance(verdict, Placed):
                    own = own or verdict.placement
                    placed.append(pod)
                    self._placed += 1
                if own is None or not any(gang.shortfall(self._bound_members + placed) for gang in self._gang_group):
                    return own
        return None

    def without_topology(self) -> Iterator[_Found]:
        pod_set, self._pod_set = self._pod_set, None
        placement, self._pod_set = self.place(()) if pod_set else None, pod_set
        if placement:
            yield RULE_SIZE, Remedy(("drop its required network topology and sub-groups",), placement)

    def least(self, knob: Knob, beside: Sequence[Level]) -> _Found | None:
        """The remedy from the knob's lowest level that fits, together with the changes `beside` it."""
        level = self._lowest(knob, beside)
        return self._remedy([*beside, level]) if level else None

    def combined(self, knobs: Sequence[Knob]) -> Iterator[_Found]:
        """A remedy from several knobs: it relaxes them all, then takes back all that it can.

        A second start, from each knob's last level but one, suits a pod that needs whole cores.
        """
        for start in ({at: knob[-1] for at, knob in enumerate(knobs)}, {at: k[-2:][0] for at, k in enumerate(knobs)}):
            if len(start) > 1 and self.place(list(start.values())):
                for at in sorted(start, key=lambda at: -start[at].size):
                    others = [level for key, level in start.items() if key != at]
                    if self.place(others):
                        del start[at]
                for at in start:
                    others = [level for key, level in start.items() if key != at]
                    start[at] = self._lowest(knobs[at], others) or start[at]
                yield from filter(None, [self._remedy(list(start.values()))])
                return

    def smaller_gang(self) -> Iterator[_Found]:
        if self._gang_group is None or len(self._gang_group) != 1 or self._gang_group[0].least_per_task:
            return
        (gang,) = gang_group = self._gang_group
        self.place(())
        if self._placed and (least := len(self._bound_members) + self._placed) < gang.least:
            self._gang_group = [gang._replace(least=least)]
            placement, self._gang_group = self.place(()), gang_group
            words = f"lower the gang's minimum from {gang.least} to {least}"
            yield from [(RULE_SIZE, Remedy((words,), placement))] if placement else []

    def clearing(self) -> Remedy | None:
        """The remedy that removes the fewest pods, from one of the nodes that came closest."""
        if self._placer.run_pre_filter(self._pod):
            return None
        result = self._placer.evaluator.filter_nodes(self._pod)
        closest = (
            self._ledger.rows[row]
            for plugin, rows, _ in reversed(result.refused)
            for row in (rows[self._ledger.by_name(rows).argsort()].tolist() if plugin.reads_usage else ())
        )
        # A gang's first pod may fit where its last does not.
        nodes = [*closest, *(self._ledger.rows[row] for row in result.feasible.tolist())]
        large_enough = [node for node in nodes if node.pods and self._could_hold(node)]
        best: Remedy | None = None
        for node in large_enough[:_NODES_CLEARED]:
            if (remedy := self._clear(node)) and (best is None or len(remedy.removed) < len(best.removed)):
                best = remedy
            if best and len(best.removed) == 1:
                break
        return best

    def _place_by_rules(self, gangs: list[Gang], pod_set: PodSet, levels: Sequence[Level]) -> Placement | None:
        """As `place`, by the search that the planner runs for a job with network topology rules."""
        wishes = [self._changed(pod, levels) for pod in pod_set.pending]
        pod_set = pod_set.with_changed(pods := {pod.ref.uid: pod for pod, _ in wishes})
        if (own := pods.get(self._pod.ref.uid)) is None:
            return None
        if shortfall(gangs, self._bound_members):
            job = with_pod_set(job_with(gangs, self._bound_members, pod_set.pending), pod_set)
        else:
            job = job_around(own, pod_set)
        placer = self._placer_for(own)
        with self._claims_as_in(wishes), placer.dry_run():
            placer.budget.left = MOST_LOOKS
            search = TopologySearch(job, self._ledger, placer, Effort(), 0)
            verdicts = (search.place() if job.is_enough(job.pods) else None) or {}
        self._placed = len(verdicts) or search.shortage.most_held()
        verdict = verdicts.get(own.ref.uid) or next(iter(verdicts.values()), None)
        return verdict.placement if isinstance(verdict, Placed) else None

    def _placer_for(self, pod: Pod) -> Placer:
        """The placer of the pod's node pool, which can change when a node selector or affinity is dropped."""
        config = self._config.for_pod(pod)
        if config.pool not in self._placers:
            self._placers[config.pool] = Placer(self._ledger, config)
        return self._placers[config.pool]

    def _could_hold(self, node: NodeInfo) -> bool:
        return all(self._pod.requests.get(name, 0) <= node.node.allocatable.get(name, 0) for name in (CPU, MEMORY))

    def _clear(self, node: NodeInfo) -> Remedy | None:
        """Finds pods to remove from the node. It reprieves high priorities first, then small pods, so that few go."""
        members = {pod.ref.uid for pod in self._bound_members}
        pods = [self._ledger.bound[uid] for uid in node.pods if uid in self._ledger.bound and uid not in members]
        leaving = sorted(
            pods, key=lambda p: (-p.priority, p.requests.get(CPU, 0), p.requests.get(MEMORY, 0), p.ref.name)
        )
        if not (placement := self._place_without(leaving)):
            return None
        unjudged = [list(leaving)]
        while unjudged:
            some = unjudged.pop()
            rest = [pod for pod in leaving if pod not in some]
            if rest and (found := self._place_without(rest)):
                leaving, placement = rest, found
            elif len(some) > 1:
                unjudged += [some[len(some) // 2 :], some[: len(some) // 2]]
        names = ", ".join(str(pod.ref) for pod in leaving[:_PODS_NAMED])
        more = f" and {len(leaving) - _PODS_NAMED} more" * (len(leaving) > _PODS_NAMED)
        return Remedy((f"remove {names}{more} from {node.name}",), placement, tuple(pod.ref for pod in leaving))

    def _place_without(self, pods: Sequence[Pod]) -> Placement | None:
        with self._placer.statement() as statement:
            for pod in pods:
                statement.evict(pod.ref.uid)
            return self.place(())

    def _lowest(self, knob: Knob, beside: Sequence[Level]) -> Level | None:
        """The knob's lowest level that fits, by bisection.

        An odd number of CPUs may fail where the even one above it fits, so levels are tried in pairs.
        """

        @cache
        def fits(at: int) -> bool:
            return at >= 0 and self.place([*beside, knob[at]]) is not None

        def fits_by(at: int) -> bool:
            return fits(at) or fits(at - 1)

        if len(knob) > 4 and not fits_by(len(knob) - 1):
            return None
        start = bisect_left(range(len(knob)), True, key=fits_by) if len(knob) > 4 else 0
        return next((knob[at] for at in range(max(start - 1, 0), len(knob)) if fits(at)), None)

    def _remedy(self, levels: Sequence[Level]) -> _Found | None:
        placement = self.place(levels)
        if placement is None:
            return None
        return sum(level.size for level in levels), Remedy(tuple(level.words for level in levels), placement)

    def _changed(self, pod: Pod, levels: Sequence[Level]) -> Wish:
        wish = wish_of(pod, self._ledger)
        for level in levels if (pod.requests, pod.numa) == (self._pod.requests, self._pod.numa) else ():
            wish = level.turn(wish)
        return wish

    @contextmanager
    def _claims_as_in(self, wishes: Sequence[Wish]) -> Iterator[None]:
        """Swaps the changed claims into the ledger for a while. They are unallocated, so no device changes hands."""
        claims = self._ledger.claims
        changed = {str(claim.ref): claim for wish in wishes for claim in wish.claims.values()}
        before = {key: claims.stored[key] for key in changed}
        claims.stored |= changed
        claims.last_requests = None
        try:
            yield
        finally:
            claims.stored |= before
            claims.last_requests = None
