"""The eviction policies by which a queue takes back room that other queues have borrowed."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np

from moorage.model.pods import Pod
from moorage.model.quantities import Resources, add
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._handle import Handle
from moorage.scheduling._preemption.policy import NO_VICTIM, Cost, EvictionPolicy
from moorage.scheduling._preemption.priority import LowerPriority
from moorage.scheduling._preemption.victims import LOWEST, Spending, VictimState
from moorage.scheduling._queueing.nominator import Nomination
from moorage.scheduling._quota.limits import Excess
from moorage.scheduling._quota.reclaim import Judge, Rule, Taken, Victim, take
from moorage.scheduling._quota.tree import QueueInfo


class DeservedReclaim(LowerPriority):
    """Evicts borrowers for a job whose side of the tree stays within what it deserves. Priority protects nobody."""

    rule: ClassVar[str] = Rule.DESERVED
    why: ClassVar[str] = "what it deserves"

    def __init__(self, handle: Handle, prebind: PreBind, job: Job, earlier: Nomination | None) -> None:
        quotas, leaf = handle.quotas, handle.quotas.leaf_of(job.pods[0])
        assert leaf is not None
        self._demand, self._shares = quotas.demand(job.minimum), dict(quotas.usage.shares)
        use = {queue: tally.staying for queue, tally in quotas.usage.tallies.items()}
        for share in filter(None, map(self._shares.get, earlier.evicted if earlier else ())):
            for queue in share.queue.path if share.queue and share.stays else ():
                use[queue] = add(use[queue], {resource: -amount for resource, amount in share.amounts.items()})
        self._use, self._judge = use, Judge(quotas, leaf, self._demand, Rule(self.rule), use)
        kept = handle.nominator.starving
        self._kept = {each.uid for each in kept.seats} if kept else set()
        self._sides = {each: side for each in self._judge.leaves() if (side := self._judge.side_of(each))}
        """By leaf that may lend, its ancestor that is a sibling of one of the job's."""
        self._may_leave: dict[tuple[QueueInfo, tuple[tuple[str, int], ...]], bool] = {}
        self._summed: tuple[Collection[str], int, Taken] = (), 0, {}
        super().__init__(handle, prebind, job, earlier)

    def fewest_victims(self, pod: Pod, rows: Rows) -> Numbers:
        """The bound by priority does not hold, since a borrower of any priority may go."""
        return EvictionPolicy.fewest_victims(self, pod, rows)

    def outranks(self, other: Pod) -> bool:
        if not (share := self._shares.get(other.ref.uid)) or share.queue is None or share.queue not in self._sides:
            return False
        if (key := (share.queue, tuple(share.amounts.items()))) not in self._may_leave:
            self._may_leave[key] = self._judge.may_leave(Victim(share.queue, share.amounts), {})
        return self._may_leave[key] and not self.protection.covers(other, share.queue)

    def may_go_whole(self, pod: Pod) -> bool:
        """A gang is one victim, so a member need not itself hold what the job asks for."""
        if pod.gang and pod.gang_name not in self._may_go_whole:
            members = [each for gang in self.victims.gang_group(pod) for each in gang.members if not each.finished]
            leaf = self._victim(pod.ref.uid).leaf
            self._may_go_whole[pod.gang_name] = all(
                each.preemptible and self.handle.quotas.leaf_of(each) is leaf and not self.protection.covers(each, leaf)
                for each in members
                if each.ref.uid in self._shares
            )
        return self._may_go_whole.get(pod.gang_name, True)

    def reason_for(self, victim: Pod) -> str:
        return f"whose {self.leaf} reclaims {self.why} from the {self._sides[self._victim(victim.ref.uid).leaf]}"

    def allows(self, uids: Collection[str]) -> bool:
        return self._is_allowed(self._judge, uids)

    def allows_for(self, demand: Resources, uids: Collection[str]) -> bool:
        return self._is_allowed(Judge(self.handle.quotas, self._judge.leaf, demand, Rule(self.rule), self._use), uids)

    def forget_taken(self) -> None:
        self._summed = (), 0, {}

    def victim_queues(self, excess: Excess) -> list[QueueInfo]:
        return [each for each in self._sides if excess.is_at_root or excess.queue in each.path]

    def lowest_priorities(self, pod: Pod) -> Numbers:
        """In place of priorities, each node's place by its best victim."""
        places, taken = np.full(len(self.handle.ledger.table), NO_VICTIM), self._taken_so_far()
        for number, side in enumerate(sorted(self._rows, key=lambda each: self._side_rank(each, taken))):
            rows = self._rows[side]
            places[rows] = np.minimum(places[rows], number * len(places) + np.arange(len(rows)))
        return np.where(self._may_need_no_eviction(pod), LOWEST, places)

    def cost(self, uids: Collection[str], spent: Spending | None = None) -> Cost:
        cost, running = super().cost(uids, spent), self.victims.running(uids)
        if not running:
            return cost
        taken, ranks, gangs = self._taken_so_far(but=uids), [], 0
        for victim, is_gang in self._as_victims([pod.ref.uid for pod in running]):
            ranks.append(self._side_rank(self._sides[victim.leaf], taken)[:2])
            take(victim, taken)
            gangs += is_gang
        age_ms = self.handle.progress.stamp_ms - min(map(self.protection.start_ms, running))
        return cost._replace(rank=(*max(ranks), gangs), age_ms=age_ms)

    def reprieve_order(self, uids: Collection[str], spent: Spending | None = None) -> list[str]:
        """The reverse of the order in which they would be taken, with the standings judged anew after each."""
        running = self.victims.running(uids)
        breaking, needed = self.protected(running, spent), self.victims.minimum_among(running)
        by_side: dict[QueueInfo, list[Pod]] = {}
        for pod in sorted(
            running, key=lambda each: (each.ref.uid in breaking, *self._rank(each, needed)), reverse=True
        ):
            by_side.setdefault(self._sides[self._victim(pod.ref.uid).leaf], []).append(pod)
        taken, order, refused = self._taken_so_far(but=uids), list[str](), list[str]()

        def next_of(side: QueueInfo) -> tuple[object, ...]:
            pod = by_side[side][-1]
            return pod.ref.uid in breaking, *self._side_rank(side, taken)[:2], *self._rank(pod, needed)

        while sides := [side for side, pods in by_side.items() if pods]:
            uid = by_side[min(sides, key=next_of) if len(sides) > 1 else sides[0]].pop().ref.uid
            is_allowed = self._judge.may_leave(victim := self._victim(uid), taken)
            (order if is_allowed else refused).append(uid)
            take(victim, taken, is_allowed)
        first = [*reversed(refused), *reversed(order)]
        return first + sorted(set(uids).difference(first), key=lambda uid: (self.victims.state(uid), uid))

    def _is_allowed(self, judge: Judge, uids: Collection[str]) -> bool:
        """Room that is kept for a starving job is its queue's use, but no reason to evict that queue's running pods."""
        others = {uid for uid in uids if uid not in self._kept}
        kept: Taken = {}
        for share in filter(None, map(self._shares.get, self._kept)) if others else ():
            if share.queue and share.stays and share.queue is not judge.leaf:
                take(Victim(share.queue, share.amounts), kept)
        return judge.allows(victim for victim, _ in self._as_victims(uids)) and (
            not kept or judge.allows((victim for victim, _ in self._as_victims(others)), kept)
        )

    def _may_need_no_eviction(self, pod: Pod) -> Mask:
        """Also beside a nominee whose victims leave more room than it needs: such a node may have no other victim."""
        free, ledger = super()._may_need_no_eviction(pod), self.handle.ledger
        seats = (each for nomination in self.handle.nominator for each in nomination.seats)
        for node in filter(None, map(ledger.nodes.get, {each.placement.node for each in seats})):
            leaving = {uid for uid, info in node.pods.items() if info.kin.terminating}
            free[node.row] |= bool(leaving) and node.would_fit(pod, node.node.allocatable, leaving)
        return free

    @cached_property
    def _rows(self) -> dict[QueueInfo, Numbers]:
        """By side, the rows of the nodes where it has victims, in the order of each one's best."""
        pods: dict[QueueInfo, list[Pod]] = {}
        for uid, share in self._shares.items():
            if share.stays and share.queue in self._sides and self.outranks(pod := self.victims.pod(uid)):
                pods.setdefault(self._sides[share.queue], []).append(pod)
        nodes, found = self.handle.ledger.nodes, {}
        for side, own in pods.items():
            own.sort(key=self._promise)
            names = dict.fromkeys(self._shares[pod.ref.uid].node for pod in own)
            found[side] = np.array([nodes[name].row for name in names if name in nodes], dtype=np.int64)
        return found

    def _promise(self, pod: Pod) -> tuple[object, ...]:
        """A guess at what it costs to make room among pods like this one, in the order of `cost`."""
        held, each_asks = self._shares[pod.ref.uid].amounts, len(self.job.minimum)
        count = max((-(-self._demand[r] // (each_asks * held[r])) for r in self._contested if held.get(r)), default=0)
        return bool(pod.gang), pod.priority, count, -self.protection.start_ms(pod), pod.ref.uid

    def _rank(self, pod: Pod, needed: set[str]) -> tuple[object, ...]:
        """Within a side: spare before needed members, low priority, large so that fewer go, and young."""
        amounts = self._shares[pod.ref.uid].amounts
        size = [-min(amounts.get(each, 0), self._demand[each]) for each in self._contested]
        return pod.ref.uid in needed, pod.priority, size, -self.protection.start_ms(pod), pod.ref.uid

    @cached_property
    def _contested(self) -> list[str]:
        return sorted(self.handle.quotas.standings.governed(self._judge.leaf, self._demand))

    def _side_rank(self, side: QueueInfo, taken: Taken) -> tuple[int, int, str]:
        return side.spec.priority, -self._judge.standing(side, taken) - self.handle.quotas.history(side), side.key

    def _victim(self, uid: str) -> Victim:
        share = self._shares[uid]
        assert share.queue is not None
        return Victim(share.queue, share.amounts)

    def _as_victims(self, uids: Collection[str]) -> Iterator[tuple[Victim, bool]]:
        """Each pod that does not leave anyway, or its gang group if that breaks or loses its nomination."""
        victims, gone, groups = self.victims, {*uids, *self.taken}, dict[str, Victim]()
        is_broken: dict[str, bool] = {}
        for uid in sorted(uid for uid in uids if victims.state(uid) is not VictimState.LEAVING):
            victim = self._victim(uid)
            name = (
                min((each.name for each in gangs), default="")
                if (gangs := victims.gang_group(victims.pod(uid)))
                else ""
            )
            if name and name not in is_broken:
                is_broken[name] = victims.is_broken(gangs, gone)
            if name and is_broken[name]:
                groups[name] = (
                    victim._replace(amounts=add(groups[name].amounts, victim.amounts)) if name in groups else victim
                )
            else:
                yield victim, False
        yield from ((each, True) for each in groups.values())

    def _taken_so_far(self, but: Collection[str] = ()) -> Taken:
        """What the victims of the job's earlier pods take from each queue, in a copy that the caller may change."""
        if not set(but).isdisjoint(self.taken):
            return {}  # the whole set is being weighed
        known, count, taken = self._summed
        if known is not self.taken or count != len(self.taken):
            taken = {}
            for uid in (uid for uid in self.taken if self.victims.state(uid) is not VictimState.LEAVING):
                take(self._victim(uid), taken)
            self._summed = self.taken, len(self.taken), taken
        return {queue: Counter(amounts) for queue, amounts in taken.items()}


class FairReclaim(DeservedReclaim):
    """Also evicts for a job whose side borrows, from sides that would still borrow more."""

    rule: ClassVar[str] = Rule.FAIR
    why: ClassVar[str] = "its fair share"
