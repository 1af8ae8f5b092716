"""What each queue uses. It follows the ledger, trials included, and is brought up to date only when someone asks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from moorage.model.pods import Pod
from moorage.model.quantities import Resources, add
from moorage.scheduling._cluster.claims import FOR_EXTENDED
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._quota import demand
from moorage.scheduling._quota.tree import QueueInfo, Tree

Key = TypeVar("Key")
Shape = tuple[tuple[str, int], ...]


class Share(NamedTuple):
    """What one pod adds to its queue."""

    queue: QueueInfo | None
    amounts: Resources
    node: str
    """Empty unless the pod holds room in this pool."""
    stays: bool
    """It holds room in this pool and is not on its way out, so it counts in standing."""
    protected: bool
    priority: int
    gang: str


class Tally:
    """The sums for one queue's subtree, or for the pods that are in no queue of the tree."""

    def __init__(self) -> None:
        self.used: defaultdict[str, int] = defaultdict(int)
        """Of all pods. It counts against limits."""
        self.staying: Resources = {}
        """Without the pods that are on their way out. It is replaced and never changed, so it can be kept."""
        self.below: defaultdict[str, int] = defaultdict(int)
        """For guaranteed resources, the charges of its children plus the use of its own pods."""
        self.shapes: Counter[Shape] = Counter()
        """The amounts of the staying pods."""
        self.protected: Counter[str] = Counter()
        self.pods: dict[str, Share] = {}
        """By uid, its own staying pods, without those of its children."""
        self.leaving: set[str] = set()
        """The uids of its own pods that hold room in this pool and are on their way out."""
        self.priorities: Counter[int] = Counter()
        self.nodes: Counter[str] = Counter()
        self.changes = 0
        """It rises whenever the charge may have changed."""


class Usage:
    """It lasts as long as its tree."""

    def __init__(
        self,
        tree: Tree,
        ledger: Ledger,
        ownership: Ownership,
        pods: Callable[[str], Pod | None],
        queue_of: Callable[[Pod], QueueInfo | None],
        doomed: Container[str],
    ) -> None:
        self.shares: dict[str, Share] = {}
        self.tallies = {queue: Tally() for queue in tree.root.subtree()}
        self.outside = Tally()
        """The pods on this pool's nodes that are in no queue of the tree."""
        self.by_gang: dict[str, Counter[str]] = {}
        self.on_change: Callable[[QueueInfo], None] = lambda _queue: None
        """Called with each queue whose own staying pods have changed."""
        self._tree, self._ledger, self._claims, self._ownership = tree, ledger, ledger.claims, ownership
        self._pods, self._queue_of, self._doomed = pods, queue_of, doomed
        self._users: dict[str, dict[str, tuple[bool, str, str]]] = {}
        """By claim, its placed users, each with its rank for paying."""
        self._claims_of: dict[str, list[str]] = {}
        self._payers: dict[str, str] = {}
        self._changed = ledger.changed_pods = {*ledger.pods, *ledger.held_back.nodes_of}
        self._changed_claims = ledger.claims.changed_claims = set()

    def refresh(self) -> None:
        if not (self._changed or self._changed_claims):
            return
        for key in self._changed_claims:
            claim = self._claims.stored.get(key)
            self._changed.update(self._users.get(key, {}).keys() ^ set(claim.reserved_for if claim else ()))
        pods = {uid: self._placed(uid) for uid in self._changed}
        for uid, pod in pods.items():
            if uid in self._claims_of or uid in self._claims.reserved or (pod and pod.claims):
                self._note_claims(uid, pod)
        for key in self._changed_claims:
            payer, users = self._payers.pop(key, ""), self._users.get(key)
            self._payers |= {key: min(users, key=users.__getitem__)} if users else {}
            pods |= {uid: self._placed(uid) for uid in (payer, self._payers.get(key)) if uid}
        self._changed.clear()
        self._changed_claims.clear()
        for uid, pod in pods.items():
            share, before = self._share(pod) if pod else None, self.shares.get(uid)
            if share != before:
                if before:
                    self._count(uid, self.shares.pop(uid), -1)
                if share:
                    self.shares[uid] = share
                    self._count(uid, share, +1)

    @contextmanager
    def without(self, uid: str) -> Iterator[None]:
        """Leaves the pod out of the sums for a while, in which the ledger must not change."""
        if share := self.shares.pop(uid, None):
            self._count(uid, share, -1)
        try:
            yield
        finally:
            if share:
                self.shares[uid] = share
                self._count(uid, share, +1)

    def is_paid(self, claim: str, *, but_by: str) -> bool:
        """Whether a placed pod, other than that one, counts for the claim."""
        return self._payers.get(claim, but_by) != but_by

    def charge(self, queue: QueueInfo, resource: str) -> int:
        """The larger of the queue's guarantee and its use, where a parent uses its children's charges."""
        tally = self.tallies[queue]
        if resource not in self._tree.guaranteed:
            return tally.used[resource]
        return max(tally.below[resource], queue.guarantee.get(resource, 0))

    def recharge(self) -> None:
        """Works out the charges anew, after the guarantees in force have changed."""
        for queue in reversed(self.tallies) if self._tree.guaranteed else ():
            tally = self.tallies[queue]
            tally.changes += 1
            for resource in self._tree.guaranteed:
                own = tally.used[resource] - sum(self.tallies[each].used[resource] for each in queue.children)
                tally.below[resource] = own + sum(self.charge(each, resource) for each in queue.children)

    def _placed(self, uid: str) -> Pod | None:
        """The pod, if it holds room or an earlier Binding for it may still land."""
        ledger = self._ledger
        if uid in ledger.kept:
            return ledger.kept[uid].pod
        is_placed = (uid in ledger.pods and uid not in ledger.nominees) or uid in ledger.held_back.nodes_of
        return self._pods(uid) if is_placed else None

    def _note_claims(self, uid: str, pod: Pod | None) -> None:
        for key in self._claims_of.pop(uid, ()):
            del self._users[key][uid]
            if not self._users[key]:
                del self._users[key]
            self._changed_claims.add(key)
        if pod and (keys := self._keys(pod)):
            self._claims_of[uid] = keys
            for key in keys:
                # A pod that is not bound yet comes last, so that placing it takes no charge off another queue.
                self._users.setdefault(key, {})[uid] = not pod.node, pod.created, uid
            self._changed_claims.update(keys)

    def _keys(self, pod: Pod) -> list[str]:
        """The pod's claims. A bound pod's fact names none, but they name it."""
        return sorted(self._claims.reserved.get(pod.ref.uid, ())) if pod.node else demand.claim_keys(pod)

    def _share(self, pod: Pod) -> Share | None:
        uid, queue, info = pod.ref.uid, self._queue_of(pod), self._ledger.pods.get(pod.ref.uid)
        node = info.node if info and self._ownership.owns_node(info.node) else ""
        if not (node or (queue and queue.path)):
            return None
        amounts = demand.requests_of(pod, self._claims.inventory)
        if uid in self._ledger.kept:
            amounts = self._ledger.kept[uid].amounts
        elif keys := self._claims_of.get(uid):
            # A claim that a scheduler has made for extended resources holds what the requests count already.
            if made := [key for key in keys if pod.node and FOR_EXTENDED in key]:
                amounts = Counter(amounts) | self._devices(uid, made)
            amounts = add(amounts, self._devices(uid, set(keys).difference(made)))
        stays = bool(node) and not pod.terminating and uid not in self._doomed
        return Share(queue, amounts, node, stays, pod.protected, pod.priority, pod.gang_name)

    def _devices(self, uid: str, keys: Iterable[str]) -> Counter[str]:
        claims, amounts, unallocated = self._claims, Counter[str](), []
        for key in sorted(keys):
            if self._payers[key] == uid and (claim := claims.stored.get(key)):
                if allocation := claims.allocation(key):
                    amounts.update(demand.allocated([claim.spec], allocation.results))
                else:
                    unallocated.append(claim.spec)
        if not unallocated:
            return amounts
        # A nominated pod's devices are not told apart by claim, and two claims' requests may have one name.
        kept = demand.allocated(unallocated, claims.promised_to(uid)) if len(unallocated) == 1 else Counter()
        return amounts + (kept | sum(map(demand.at_least, unallocated), Counter()))

    def _count(self, uid: str, share: Share, sign: int) -> None:
        queue, signed = share.queue, [(resource, sign * amount) for resource, amount in share.amounts.items()]
        path = queue.path if queue else ()
        tallies = [self.tallies[each] for each in path] or [self.outside]
        shape = tuple(share.amounts.items())
        # What an unreadable queue deserves is missing from its ancestors' sums, so it must not raise their standing.
        counted = next(
            (at + 1 for at, each in enumerate(path) if each.spec.problem and not each.spec.deserved), len(path)
        )
        for at, tally in enumerate(tallies):
            used, tally.changes = tally.used, tally.changes + 1
            for resource, amount in signed:
                used[resource] += amount
            if share.stays and at < counted:
                staying = tally.staying = tally.staying.copy()
                for resource, amount in signed:
                    staying[resource] = staying.get(resource, 0) + amount
                _bump(tally.shapes, shape, sign)
        if path and self._tree.guaranteed:
            self._count_charges(path, share, signed)
        if share.protected:
            tallies[0].protected.update(dict(signed))
        if share.gang:
            self.by_gang.setdefault(share.gang, Counter()).update(dict(signed))
            if not any(self.by_gang[share.gang].values()):
                del self.by_gang[share.gang]
        if share.stays:
            self._count_own(uid, share, tallies[0], sign)
            if path:
                self.on_change(path[0])
        elif share.node:
            (tallies[0].leaving.add if sign > 0 else tallies[0].leaving.remove)(uid)

    def _count_own(self, uid: str, share: Share, tally: Tally, sign: int) -> None:
        if sign > 0:
            tally.pods[uid] = share
        else:
            del tally.pods[uid]
        _bump(tally.priorities, share.priority, sign)
        _bump(tally.nodes, share.node, sign)

    def _count_charges(self, path: tuple[QueueInfo, ...], share: Share, signed: list[tuple[str, int]]) -> None:
        root = self.tallies[self._tree.root]
        for resource, amount in signed:
            if resource in self._tree.guaranteed:
                rise = amount
                for queue in path:
                    before = self.charge(queue, resource)
                    self.tallies[queue].below[resource] += rise
                    rise = self.charge(queue, resource) - before
                if share.node or not path[0].is_shared:  # other pools' pods in a shared queue are not this pool's load
                    root.used[resource] += amount
                    root.below[resource] += rise


def _bump(counts: Counter[Key], key: Key, sign: int) -> None:
    if count := counts.get(key, 0) + sign:
        counts[key] = count
    else:
        del counts[key]
