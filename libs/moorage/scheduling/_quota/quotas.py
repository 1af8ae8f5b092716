"""The queues as the planner sees them: takes in their facts, and answers for their use, standing and limits."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from msgspec.structs import replace

from moorage.events import facts
from moorage.events.base import Event
from moorage.events.objects import NamespaceSeen, ObjectDeleted, QueueSeen
from moorage.model._queues import DEVICE_CLASS, History, Queue, QueueApi
from moorage.model.claims import Claim
from moorage.model.config import PlannerConfig
from moorage.model.gangs import PodGroup
from moorage.model.pods import Pod
from moorage.model.quantities import Resources, add
from moorage.model.waivers import DEFAULT_QUEUE
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._quota import demand
from moorage.scheduling._quota.limits import Excess, Limits
from moorage.scheduling._quota.membership import Membership
from moorage.scheduling._quota.offer import Offer
from moorage.scheduling._quota.standing import Moves, Standings, from_billionths
from moorage.scheduling._quota.tree import QueueInfo, Tree
from moorage.scheduling._quota.usage import Usage


class Quotas:
    """All of it follows from the facts and the ledger, so a checkpoint holds none. Without queues it counts nothing."""

    def __init__(
        self, ledger: Ledger, ownership: Ownership, config: PlannerConfig, pods: Callable[[str], Pod | None]
    ) -> None:
        self.objects: dict[tuple[str, str], Queue] = {}
        """The latest fact of each queue object. Those in the tree may have an older status and history."""
        self.doomed: Container[str] = ()
        """The uids of the pods that are being evicted."""
        self.has_movable = False
        """Whether some queue opts its pods in to being moved."""
        self.is_enforcing = True
        self.offer = Offer(ledger, ownership)
        self.standings = Standings(self._capacity_in_step)
        self.moves = Moves()
        self._ledger, self._ownership, self._config, self._pods = ledger, ownership, config, pods
        self._of_groups: dict[str, str] = {}
        self._of_namespaces: dict[str, str] = {}
        self._capacities: Resources = {}
        self._outside: Resources = {}
        self._borrowers: dict[QueueInfo, list[tuple[int, QueueInfo]]] = {}

    def record(self, fact: Event) -> bool:
        """Takes in a fact. True if it changes the tree, or which queue a namespace's pods are in."""
        match fact:
            case QueueSeen(queue):
                before, self.objects[fact.identity()] = self.objects.get(fact.identity()), queue
                if before and _spec(before) == _spec(queue):
                    if before.history != queue.history and (known := self.tree.queues.get(queue.key)):
                        self.moves.add(known)
                    return False
            case ObjectDeleted(collection) if collection in facts.QUEUES.values():
                self.objects.pop(fact.identity(), None)
            case NamespaceSeen(name) | ObjectDeleted(facts.NAMESPACES, name):
                if not _set(self._of_namespaces, name, fact.queue if isinstance(fact, NamespaceSeen) else ""):
                    return False
            case _:
                return False
        self.has_movable = (isinstance(fact, QueueSeen) and fact.queue.movable) or (
            self.has_movable and any(each.movable for each in self.objects.values())
        )
        self.start_over()
        return True

    def set_group_queue(self, gang: str, queue: str) -> bool:
        """Notes the queue that a Volcano PodGroup names. True if that has changed."""
        return _set(self._of_groups, gang, queue)

    def start_over(self) -> None:
        """Has the tree built and the use counted anew, when they are next needed."""
        for name in ("tree", "membership", "_usage", "limits"):
            self.__dict__.pop(name, None)
        self.moves.clear()
        self._ledger.changed_pods = self._ledger.claims.changed_claims = None

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.objects.values(), self._config)

    @cached_property
    def membership(self) -> Membership:
        return Membership(self.tree, self._config, self._of_groups, self._of_namespaces)

    @cached_property
    def limits(self) -> Limits:
        return Limits(self.tree, self._usage, self.capacity)

    @property
    def usage(self) -> Usage:
        """The use as the ledger has it now."""
        self._usage.refresh()
        return self._usage

    @property
    def has_queues(self) -> bool:
        return bool(self.objects and self.tree.root.children)

    def leaf_of(self, pod: Pod) -> QueueInfo | None:
        """The pod's queue, if that is in the tree."""
        queue = self.membership.queue_of(pod) if self.objects else None
        return queue if queue and queue.path else None

    def queue_of_group(self, group: PodGroup) -> QueueInfo | None:
        if group.queue not in ("", DEFAULT_QUEUE):
            return self.membership.named(QueueApi.VOLCANO, group.queue)
        return self.membership.of_namespace(group.namespace, is_own=True)

    def latest(self, queue: QueueInfo) -> Queue:
        """The queue's object, with its present status and history."""
        return self.objects.get(QueueSeen(queue.spec).identity(), queue.spec) if queue.exists else queue.spec

    def history(self, queue: QueueInfo) -> int:
        """What the queue's past adds to its standing."""
        return from_billionths(self.latest(queue).history.standing) if self._config.half_life_ms else 0

    def capacity(self, resource: str) -> int:
        """What the nodes offer, less what pods in no queue hold."""
        return max(self.offer.of(resource) - self.usage.outside.used[resource], 0)

    def begin_step(self) -> None:
        """Standings go by the capacity at the start of a step, so that one placement moves only a few."""
        if not self.has_queues:
            return
        usage = self.usage
        self._outside = dict(usage.outside.used)
        before, self._capacities = self._capacities, {}
        has_changed = any(self._capacity_in_step(resource) != amount for resource, amount in before.items())
        if self.tree.fit_to(self._capacity_in_step):
            usage.recharge()
            has_changed = True
        if has_changed:
            self._borrowers.clear()
            for queue in usage.tallies:
                self.moves.add(queue)

    def borrowers(self, parent: QueueInfo) -> list[tuple[int, QueueInfo]]:
        """The children that borrow, with their standings, highest first."""
        tallies = self.usage.tallies
        if parent not in self._borrowers:
            standings = ((self.standings.of(each, tallies[each].staying), each) for each in parent.children)
            self._borrowers[parent] = sorted((each for each in standings if each[0]), key=lambda each: -each[0])
        return self._borrowers[parent]

    def demand(self, pods: Sequence[Pod], least: int | None = None) -> Resources:
        """The least that placing these pods, or any `least` of them, adds to their queue."""
        counted: set[str] = set()
        demands = [self._demand(pod, counted) for pod in pods]
        if len(demands) == 1:
            return demands[0]
        return demand.least_of(demands, len(demands) if least is None else least)

    def size(self, pod: Pod) -> Resources:
        """What the pod asks for by its spec and those of its claims, whoever pays for them."""
        claims = self._ledger.claims
        amounts = demand.requests_of(pod, claims.inventory)
        for claim in filter(None, map(claims.stored.get, demand.claim_keys(pod))) if pod.claims else ():
            amounts = add(amounts, demand.at_least(claim.spec))
        return amounts

    def excess(self, leaf: QueueInfo, amounts: Resources, *, protected: bool = False) -> Excess | None:
        self._usage.refresh()
        return self.limits.excess(leaf, amounts, amounts if protected else {})

    def excess_of(self, pod: Pod) -> Excess | None:
        """The ceiling that keeps the pod from being placed as the ledger is now."""
        leaf = self.leaf_of(pod) if self.is_enforcing else None
        if not (leaf and (leaf.limited or self.tree.guaranteed or pod.protected)):
            return None
        if pod.ref.uid not in self.usage.shares:
            return self.excess(leaf, self._demand(pod, set()), protected=pod.protected)
        with self.usage.without(pod.ref.uid):  # it counts already, since an earlier Binding of it may still land
            return self.excess(leaf, self._demand(pod, set()), protected=pod.protected)

    def device_headroom(self, pod: Pod, open_claims: Sequence[Claim]) -> Resources:
        """How much the pod's unallocated claims may take, where a limit applies and their spec does not tell."""
        leaf = self.leaf_of(pod) if self.is_enforcing and open_claims else None
        if leaf is None:
            return {}
        named = {*leaf.limited, *self.tree.guaranteed, *(leaf.spec.deserved if pod.protected else ())}
        varies = any(demand.may_vary(each.spec) for each in open_claims)
        resources = sorted(
            each for each in named if DEVICE_CLASS in each and (varies or not each.startswith(DEVICE_CLASS))
        )
        if not resources:
            return {}
        least = sum((demand.at_least(each.spec) for each in open_claims), Counter[str]())
        known, found = self._demand(pod, set()), {}
        for resource in resources:
            if (left := self.limits.headroom(leaf, resource, protected=pod.protected)) is not None:
                found[resource] = left - known.get(resource, 0) + least[resource]
        return found

    def has_lower_priority(self, leaf: QueueInfo, priority: int) -> bool:
        """Whether the leaf, or no queue, has a pod that a job of the leaf with this priority outranks."""
        usage = self.usage
        return any(each < priority for tally in (usage.tallies[leaf], usage.outside) for each in tally.priorities)

    @contextmanager
    def enforcing(self, *, limits: bool) -> Iterator[None]:
        before, self.is_enforcing = self.is_enforcing, limits
        try:
            yield
        finally:
            self.is_enforcing = before

    @cached_property
    def _usage(self) -> Usage:
        usage = Usage(self.tree, self._ledger, self._ownership, self._pods, self.membership.queue_of, self.doomed)
        usage.on_change = self._on_change
        self._borrowers.clear()
        return usage

    def _on_change(self, queue: QueueInfo) -> None:
        self.moves.add(queue)
        for each in queue.path if self._borrowers else ():
            self._borrowers.pop(each.parent, None)

    def _capacity_in_step(self, resource: str) -> int:
        if resource not in self._capacities:
            self._capacities[resource] = max(self.offer.of(resource) - self._outside.get(resource, 0), 0)
        return self._capacities[resource]

    def _demand(self, pod: Pod, counted: set[str]) -> Resources:
        """Leaves out what the pod counts for already, and the `counted` claims, for which an earlier pod pays."""
        claims, usage, uid = self._ledger.claims, self.usage, pod.ref.uid
        amounts = demand.requests_of(pod, claims.inventory)
        for key in demand.claim_keys(pod) if pod.claims else ():
            if (claim := claims.stored.get(key)) and key not in counted and not usage.is_paid(key, but_by=uid):
                given = claims.allocation(key)
                devices = demand.allocated([claim.spec], given.results) if given else demand.at_least(claim.spec)
                amounts = add(amounts, devices)
                counted.add(key)
        return dict(Counter(amounts) - Counter(share.amounts)) if (share := usage.shares.get(uid)) else amounts


def _spec(queue: Queue) -> Queue:
    return replace(queue, version="", used={}, history=History())


def _set(mapping: dict[str, str], key: str, value: str) -> bool:
    before = mapping.pop(key, "")
    mapping |= {key: value} if value else {}
    return before != value
