"""Places one pod: finds its node, zones, CPUs and devices, or the reason why no node fits."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage._compat import keep_old_members
from moorage.dra.candidates import Part
from moorage.dra.pools import ANY_ZONE
from moorage.dra.results import allocation_of
from moorage.dra.search import SearchBudget
from moorage.model.config import PlannerConfig
from moorage.model.placements import NodeScore, PendingReason, Refusal
from moorage.model.pods import Pod
from moorage.model.quantities import add
from moorage.scheduling._cluster.device_requests import device_requests_of
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo, PodInfo
from moorage.scheduling._framework.plugin import ClusterPlugin, Mask, Plugin, is_built_in
from moorage.scheduling._framework.statement import Statement
from moorage.scheduling._placement.diagnosis import diagnose
from moorage.scheduling._placement.evaluation import Evaluator, FilterResult
from moorage.scheduling._placement.ranking import Ranker
from moorage.scheduling._placement.slots import SlotCounter
from moorage.scheduling._quota.demand import may_vary
from moorage.scheduling._results import Placed, Unplaced
from moorage.scheduling.plugins import standard_plugins
from moorage.scheduling.plugins.devices import MOST_LOOKS, OUT_OF_BUDGET, QUICK_LOOKS, Devices

_SCORES_RECORDED = 3
FEW_NODES = 16
"""Up to this many changed nodes are tried one by one. For more, the cached filter over all nodes is quicker."""
_STRIDE = 7919
"""A prime, so that successive attempts start at nodes that lie far apart."""


def failure(error: Exception) -> Unplaced:
    """The verdict for a pod whose attempt raised an exception."""
    return Unplaced.because(PendingReason.ERROR, f"Moorage failed on this pod: {type(error).__name__}: {error}")


def _is_told_by_key(plugin: Plugin) -> bool:
    """Whether the plugin's key and the node decide even the detail of a refusal, which otherwise may name a claim."""
    return is_built_in(plugin) and not isinstance(plugin, Devices | ClusterPlugin)


class _KnownRefusal(NamedTuple):
    """A refusal that holds for all pods with these keys until a node changes. The pods of a job come in a row."""

    position: int
    keys: list[Hashable]
    refusal: Unplaced


@keep_old_members
class Placer:
    """Runs the plugins to place pods on room that is free. It evicts nothing."""

    def __init__(self, ledger: Ledger, config: PlannerConfig) -> None:
        self.plugins = standard_plugins(ledger, config)
        self.budget = SearchBudget(MOST_LOOKS)
        """The budget that all pods share for device searches that are too long to run on every node."""
        self.failed_nodes: Callable[[str], Sequence[str]] = lambda _uid: ()
        """The nodes that a pod, given by uid, gets only if no other fits."""
        self._ledger, self._added_affinity = ledger, config.added_affinity
        self._dry_run: Statement | None = None
        self._last_refusal: _KnownRefusal | None = None
        self.evaluator = Evaluator(ledger, self.plugins)
        self.slots = SlotCounter(ledger, self.plugins, self.evaluator)
        self._ranker = Ranker(ledger, self.plugins, self.evaluator)
        self._pre_filters = [each for each in self.plugins if each.has("pre_filter")]
        self._awaiting = [each for each in self.plugins if each.has("awaits")]
        self._allocators = [each for each in self.plugins if each.has("on_allocate")]
        self._devices = next(plugin for plugin in self.plugins if isinstance(plugin, Devices))

    def statement(self) -> Statement:
        return Statement(self._ledger, self._allocators, self._dry_run)

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        """Undoes, at its end, all that the statements within it have committed."""
        with self.statement() as self._dry_run:
            try:
                yield
            finally:
                self._dry_run = None

    def place_pod(self, pod: Pod, failures: int = 0, nodes: Mask | None = None) -> Placed | Unplaced:
        """Places the pod in a statement of its own, and commits that. A plugin that raises harms only this pod."""
        try:
            with self.statement() as statement:
                verdict = (
                    self.add_pod(statement, pod, failures)
                    if nodes is None
                    else self.add_pod_within(statement, pod, failures, nodes)
                )
                statement.commit()
                return verdict
        except Exception as error:
            return failure(error)

    def run_pre_filter(self, pod: Pod) -> Unplaced | None:
        for plugin in self._pre_filters:
            if found := plugin.pre_filter(pod):
                if not isinstance(found, Unplaced):
                    raise TypeError(f"pre_filter of {plugin.name} returned a {type(found).__name__}, not an Unplaced")
                return found
        return None

    def add_pod(self, statement: Statement, pod: Pod, failures: int) -> Placed | Unplaced:
        """Places the pod on its best node within the statement.

        `failures` counts the pod's errors in a row. It makes each retry of a long device search start at other nodes.
        """
        return self.add_pod_within(statement, pod, failures, None)

    def add_pod_within(self, statement: Statement, pod: Pod, failures: int, nodes: Mask | None) -> Placed | Unplaced:
        """As `add_pod`, among the nodes of a mask. None stands for all."""
        if refusal := self.run_pre_filter(pod):
            return refusal
        if failed := [node.row for node in map(self._ledger.nodes.get, self.failed_nodes(pod.ref.uid)) if node]:
            others = (self._ledger.table.exists if nodes is None else nodes).copy()
            others[failed] = False
            if isinstance(verdict := self._add_pod(statement, pod, failures, others), Placed):
                return verdict
        return self._add_pod(statement, pod, failures, nodes)

    def _add_pod(self, statement: Statement, pod: Pod, failures: int, nodes: Mask | None) -> Placed | Unplaced:
        last = self._last_refusal if nodes is None else None
        if last and last.position == self._ledger.all_changes.position and last.keys == self._keys(pod):
            return last.refusal
        if not self._devices.is_heavy(pod) and (best := self._ranker.best(pod, _SCORES_RECORDED, nodes)).scores:
            return Placed(statement.allocate(pod, best.scores[0].node), best.candidates, best.scores)
        among = None if nodes is None else (nodes & self._ledger.table.exists).nonzero()[0]
        result = self.evaluator.filter_nodes(pod, among=among)
        with_devices = bool(result.refused) and result.refused[-1].plugin is self._devices
        if with_devices and any(refusal.fatal for refusal in result.refusals()):
            return diagnose(pod, result, self._ledger)
        if with_devices and (
            node := self._search_longer(pod, result, failures) or self._reallocate_devices(statement, pod, result)
        ):
            return Placed(statement.allocate(pod, node), 1, (NodeScore(node, 0),))
        refusal = diagnose(pod, result, self._ledger)
        if nodes is None and not pod.volumes and all(_is_told_by_key(plugin) for plugin, _ in result.marks):
            self._last_refusal = _KnownRefusal(self._ledger.all_changes.position, self._keys(pod), refusal)
        return refusal

    def _keys(self, pod: Pod) -> list[Hashable]:
        return [plugin.key(pod) for plugin in self.plugins]

    def allocate_shared_claims(
        self, statement: Statement, pods: Sequence[Pod], failures: int, nodes: Mask | None = None
    ) -> None:
        """Allocates the claims that these pods share where all of them would fit, if there is such a place."""
        shared = tuple(each for each in pods[0].claims if all(each.claim in (c.claim for c in p.claims) for p in pods))
        as_one = replace(pods[0], requests=reduce(add, (pod.requests for pod in pods)), claims=shared, extended=())
        claims = self._ledger.claims
        with self.statement() as trial:
            earlier = set(claims.drafts)
            self.add_pod_within(trial, as_one, failures, nodes)
            drafts = {key: draft for key, draft in claims.drafts.items() if key not in earlier}
        for key, draft in sorted(drafts.items()):
            statement.redraft(key, draft._replace(users=()))

    def refusing_plugins(self, pod: Pod, nodes: set[str] | None) -> set[str] | None:
        """The plugins that keep the pod off these nodes, or None if it may fit. Many nodes, or None, stand for all."""
        try:
            if nodes is None or len(nodes) > FEW_NODES or self._devices.is_heavy(pod):
                result = self.evaluator.filter_nodes(pod)
                may_fit = len(result.feasible) > 0 or any(refusal.unsure for refusal in result.refusals())
                return None if may_fit else {each.plugin.name for each in result.refused}
            names = set()
            for node in (node for name in sorted(nodes) if (node := self._ledger.nodes.get(name)) and node.exists):
                if (found := self.evaluator.first_refusal(pod, node)) is None or found[1].unsure:
                    return None
                names.add(found[0].name)
            return names
        except Exception:
            return None  # the pod's attempt meets the same error, and reports it

    def fits_without(self, pod: Pod, node: NodeInfo, goes: Callable[[PodInfo], bool]) -> bool:
        """Whether the pod would fit on the node without those of its pods for which `goes` holds."""
        with self.statement() as trial:
            for uid in sorted(uid for uid, each in node.pods.items() if goes(each)):
                trial.evict(uid)
            return self.evaluator.fits(pod, node)

    def distinction(self, pod: Pod) -> str:
        """What the filters read of the pod beyond its signature: its scheduler's added affinity, and what it owns."""
        scheduler = f" {pod.scheduler}" if pod.scheduler in self._added_affinity else ""
        return self._ledger.reservations.owned_by(pod).digest + scheduler

    def awaited_topics(self, pod: Pod) -> set[str]:
        topics: set[str] = set()
        for plugin in self._awaiting:
            try:
                topics.update(plugin.awaits(pod))
            except Exception:  # a plugin's defect must not stop the planner; the pod still has its timer
                continue
        return topics

    def _search_longer(self, pod: Pod, result: FilterResult, failures: int) -> str | None:
        """Searches further for devices on the nodes where the quick search gave up, and corrects `result`.

        Returns the first node that fits. One node is searched even if the budget is spent.
        """
        _, rows, marks = result.refused[-1]
        unsure = (marks == self._devices.mark_for(OUT_OF_BUDGET)).nonzero()[0]
        others = result._replace(feasible=rows[unsure], marks=result.marks[:-1])
        order = np.roll(unsure[self.evaluator.ranked(others)], -failures * _STRIDE).tolist()
        looks = self._devices.looks_per_node(pod)
        self.budget.left = max(self.budget.left, QUICK_LOOKS)
        for at in order:
            node = self._ledger.rows[int(rows[at])]
            found = self._devices.fit(pod, node, self.budget)
            if not isinstance(found, Refusal):
                return node.name
            if found is OUT_OF_BUDGET:
                break
            marks[at], result.closer[node.row] = self._devices.mark_for(found), found
            self.budget.left -= looks
            if self.budget.left <= 0:
                break
        unsearched = rows[marks == self._devices.mark_for(OUT_OF_BUDGET)].tolist()
        result.closer.update(dict.fromkeys(unsearched, OUT_OF_BUDGET))
        return None

    def _reallocate_devices(self, statement: Statement, pod: Pod, result: FilterResult) -> str | None:
        """Chooses the devices of the statement's earlier pods again, with this pod's. Returns a node where all fit."""
        claims = self._ledger.claims
        _, rows, marks = result.refused[-1]
        for at in self._ledger.by_name(rows).argsort().tolist() if claims.drafts else ():
            node = self._ledger.rows[int(rows[at])]
            if companions := list(self._companions(pod, node)):
                self.budget.left -= len(companions) * self._devices.looks_per_node(pod)
                found = self._devices.fit(pod, node, self.budget, companions) if self.budget.left > 0 else OUT_OF_BUDGET
                if found is OUT_OF_BUDGET:
                    marks[at], result.closer[node.row] = self._devices.mark_for(OUT_OF_BUDGET), OUT_OF_BUDGET
                    break
                if not isinstance(found, Refusal):
                    for part in companions:
                        draft = claims.drafts[part.claim]
                        allocation = allocation_of(part.claim, found.solution, draft.users[0].node)
                        statement.redraft(part.claim, draft._replace(allocation=allocation))
                    return node.name
        return None

    def _companions(self, pod: Pod, node: NodeInfo) -> Iterator[Part]:
        """The statement's claims whose devices the pod may need on this node. Their pods stay where they are."""
        claims, requests = self._ledger.claims, device_requests_of(pod, self._ledger.claims)
        own = {str(claim.ref) for claim, _ in requests.allocated} if requests else set()
        for key, (claim, allocation, users, _) in sorted(claims.drafts.items()):
            if claim.allocation or key in own or len({user.node for user in users}) != 1:
                continue
            if may_vary(claim.spec) and self._devices.quotas and self._devices.quotas.has_queues:
                continue  # another alternative may break a limit
            home = self._ledger.nodes[users[0].node]
            if home is node or any(
                unit and not unit.reach.node for unit in map(claims.inventory.unit, allocation.results)
            ):
                shelf = claims.inventory.shelf(home.name, home.node.labels)
                zones = frozenset(unit.zone for unit in shelf.units)
                for user in users if home.machine and len(home.machine.zones) > 1 else ():
                    zones &= zones if user.zones is None else {*user.zones, ANY_ZONE}
                yield Part(key, claim.spec, shelf, zones)
