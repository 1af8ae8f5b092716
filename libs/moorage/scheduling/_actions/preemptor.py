"""Makes room for a pod or a gang that found none, and keeps it theirs until they can have it.

A nomination is not trusted: at each of its pods' turns it is lifted and tried again. If it no longer holds, a new
search follows, in which the pods that are already on their way out cost nothing.
"""

from typing import NamedTuple

from msgspec.structs import replace

from moorage.dra.pools import Pool
from moorage.events.decisions import EvictionRequested, Step
from moorage.model.placements import Condition, NodeScore, PendingReason, Placement
from moorage.model.pods import Pod
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._gangs.index import GangIndex
from moorage.scheduling._handle import Backlog
from moorage.scheduling._preemption.search import MOST_STEPS, Candidate, Job, VictimSearch
from moorage.scheduling._preemption.victims import Case, Means, Victims, VictimState
from moorage.scheduling._queueing.nominator import NominatedPod, Nomination
from moorage.scheduling._results import DEVICES, Placed, Unplaced, Verdicts, node_topic

_RETRY_MS = 5_000
_MOST_WASTED = 4 * MOST_STEPS
"""Beyond it, the pods that have searched in vain before wait, so that they cannot slow all others."""


class Lifted(NamedTuple):
    nomination: Nomination
    pools: list[Pool]


class Preemptor:
    """It lasts for one step."""

    def __init__(self, backlog: Backlog, index: GangIndex, prebind: PreBind, step: Step) -> None:
        self.moves = 0
        self.evictions: list[EvictionRequested] = []
        self._backlog, self._gangs, self._prebind, self._step = backlog, index, prebind, step
        self._ledger, self._nominator = backlog.ledger, backlog.nominator
        self._hopeless: set[tuple[Means, str, int]] = set()

    def lift(self, pods: list[Pod]) -> list[Lifted]:
        found = (self._nominator.of(pod.ref.uid) for pod in pods)
        return [Lifted(each, self._nominator.lift(each)) for each in found if each]

    def settle(self, lifted: list[Lifted]) -> None:
        """Others may use what the nominations had, unless they are back as they were."""
        for before, pools in lifted:
            now = self._nominator.of(before.seats[0].uid)
            if not (now and now.seats == before.seats):
                self._backlog.gave_up(before, pools)

    def make(self, need: Job, verdicts: Verdicts, earlier: Nomination | None) -> Verdicts:
        """Returns the verdicts that it changes."""
        short = [pod for pod in need.pods if _lacks_room(verdicts.get(pod.ref.uid))]
        if not short:
            return {}
        queue, now_ms = self._backlog.queue, self._backlog.progress.now_ms
        for pod, entry in (queue[pod.ref.uid] for pod in short):
            if entry.short_since_ms is None:
                queue.put(pod, replace(entry, short_since_ms=now_ms))
        refusals, allowed = {pod.ref.uid: verdicts[pod.ref.uid] for pod in short}, self._means(short, earlier)
        hindrance = self._backlog.limiter.why_not_evict if Means.EVICT in allowed else ""
        if hindrance and not (earlier or self._nominator):
            allowed.remove(Means.EVICT)
        is_tired = self._backlog.progress.moves_wasted > _MOST_WASTED and queue[short[0].ref.uid][1].refusals > 0
        for means in allowed if earlier or not is_tired else ():
            victims = Victims(self._backlog, self._gangs, self._prebind, Case(means, short, earlier))
            room = self._search(Job(short, need.is_enough), victims, earlier)
            if room and (means is not Means.WAIT or any(self._goes_before_starving(pod) for pod, _ in room.seats)):
                refusals = self._take(room, victims, earlier, refusals)
                if means is Means.EVICT:
                    return refusals
                break
        if hindrance or (allowed and is_tired) or queue[short[0].ref.uid][1].resume_at:
            return {uid: _postponed(each, hindrance, now_ms) for uid, each in refusals.items()}
        return refusals

    def _means(self, pods: list[Pod], earlier: Nomination | None) -> list[Means]:
        config, priority = self._backlog.config, min(pod.priority for pod in pods)
        outranks = self._ledger.has_priority_below(priority)
        means = []
        if config.preemption and all(pod.constraints.preempts for pod in pods):
            means += [Means.EVICT] if outranks or (earlier and earlier.evicts) else []
        elif outranks and self._nominator:
            means.append(Means.DISPLACE)
        return [*means, Means.WAIT] if self._is_starving(pods[0]) else means

    def _is_starving(self, pod: Pod) -> bool:
        starves_ms = self._backlog.starves_at(self._backlog.queue[pod.ref.uid][1])
        return (
            starves_ms is not None and self._backlog.progress.now_ms >= starves_ms and self._goes_before_starving(pod)
        )

    def _goes_before_starving(self, pod: Pod) -> bool:
        """Before every pod that has the one reservation, so that two jobs cannot take it from each other for ever."""
        holder, queue = self._nominator.starving, self._backlog.queue
        return holder is None or all(queue.goes_before(pod.ref.uid, seat.uid) for seat in holder.seats)

    def _search(self, need: Job, victims: Victims, earlier: Nomination | None) -> Candidate | None:
        first, entry = self._backlog.queue[need.pods[0].ref.uid]
        if (case := (victims.means, self._backlog.shape(first), first.priority)) in self._hopeless and not earlier:
            return None
        homes = {pod.ref.uid: pod.nominated for pod in need.pods}
        homes |= {seat.uid: seat.placement.node for seat in earlier.seats} if earlier else {}
        resumes = victims.means is Means.EVICT
        search = VictimSearch(self._backlog, victims, homes, entry.resume_at if resumes else 0)
        room = (earlier and self._as_before(search, need, victims, earlier)) or search.find(need)
        self.moves += search.moves
        if room is None:
            self._hopeless.add(case)
            self._backlog.progress.moves_wasted += search.moves
        if resumes:
            self._backlog.queue.put(first, replace(entry, resume_at=0 if room else search.resume_at))
        return room

    def _as_before(self, search: VictimSearch, need: Job, victims: Victims, earlier: Nomination) -> Candidate | None:
        """Unless it would take a new victim, or the end of a service."""
        pods = {pod.ref.uid: pod for pod in need.pods}
        seats = [(pods[seat.uid], seat.placement.node) for seat in earlier.seats if seat.uid in pods]
        without = {*victims.departed, *(u for u in earlier.awaited if u in self._ledger.pods and victims.may_go(u))}
        cost = victims.cost(without)
        if cost.protected or (cost.running and victims.means is not Means.WAIT):
            return None
        return search.pruned(Candidate(seats, without)) if need.is_enough([pod for pod, _ in seats]) else None

    def _take(self, room: Candidate, victims: Victims, earlier: Nomination | None, refusals: Verdicts) -> Verdicts:
        in_the_way = {uid for uid in room.without if victims.standing(uid) is not VictimState.WAITING}
        running = victims.running(in_the_way)
        for uid in sorted(room.without - in_the_way):
            self._backlog.withdraw_nomination(uid)
            if plan := self._prebind.plan_of(uid):
                self._prebind.abandon(plan)
        with self._backlog.placer.statement() as statement:
            for uid in sorted(in_the_way):
                statement.evict(uid)
            place = statement.pipeline if in_the_way else statement.allocate
            placements = {pod.ref.uid: place(pod, node) for pod, node in room.seats}
            seats = self._seats(placements) if in_the_way else ()
            statement.commit()
        if not in_the_way:
            return {uid: Placed(each, 1, (NodeScore(each.node, 0),)) for uid, each in placements.items()}

        nomination = Nomination(seats, tuple(sorted(in_the_way)), evicts=victims.means is Means.EVICT)
        if nomination.evicts:
            nomination = self._evict(
                nomination, room.seats[0][0], victims, running, earlier.resend_ms if earlier else 0
            )
        elif holder := self._nominator.starving:
            self._backlog.withdraw_nomination(holder.seats[0].uid)
        self._nominator.put(nomination)
        return self._told(nomination, refusals)

    def _seats(self, placements: dict[str, Placement]) -> tuple[NominatedPod, ...]:
        """Nothing is written to a claim until the room is free. The devices that it would get are only promised."""
        book, seats = self._ledger.claims, {uid: NominatedPod(uid, each) for uid, each in placements.items()}
        for key, draft in sorted(book.drafts.items()):
            book.set_draft(key, None)
            if not book.allocation(key):
                seat = seats[draft.users[0].pod.uid]
                seats[seat.uid] = replace(seat, devices=seat.devices + draft.allocation.results)
        return tuple(seats.values())

    def _evict(self, nomination: Nomination, pod: Pod, victims: Victims, new: list[Pod], resend_ms: int) -> Nomination:
        """An eviction cannot be called back, so the earlier victims stay in the nomination until they have gone."""
        ledger, backlog = self._ledger, self._backlog
        backlog.limiter.count_evictions(len(new))
        if resend_ms <= backlog.progress.now_ms or not victims.condemned:
            resend_ms = backlog.reissue_due(0)
            again = [] if backlog.limiter.are_evictions_paused else map(backlog.placed_pod, sorted(victims.condemned))
            new = [*new, *(each for each in again if not each.terminating)]
        # The victim's owner may have no right to know the preemptor's name.
        message = f"Preempted by the pod with the uid {pod.ref.uid}, which has a higher priority"
        for victim in new:
            node = ledger.pods[victim.ref.uid].node
            self.evictions.append(EvictionRequested(self._step, victim.ref, node, message, pod.ref))
        return replace(
            nomination, awaited=tuple(sorted({*nomination.awaited, *victims.condemned})), resend_ms=resend_ms
        )

    def _told(self, nomination: Nomination, refusals: Verdicts) -> Verdicts:
        homes = {seat.uid: seat.placement.node for seat in nomination.seats}
        nodes = {*homes.values(), *(t.node for uid in nomination.awaited if (t := self._ledger.pods.get(uid)))}
        topics = [*map(node_topic, sorted(nodes)), *([DEVICES] if any(s.devices for s in nomination.seats) else [])]
        how = "while other pods are evicted" if nomination.evicts else "as other pods end, since it has waited long"
        told: Verdicts = {}
        for uid, refusal in refusals.items():
            assert isinstance(refusal, Unplaced)
            where = f"on {homes[uid]}" if uid in homes else "for its gang"
            message = f"Room is being kept {where} {how}. {refusal.condition.message}"
            told[uid] = refusal._replace(
                condition=Condition.of(PendingReason.UNSCHEDULABLE, message),
                awaits=(*refusal.awaits, *topics),
                nominated=homes.get(uid, "") if nomination.evicts else "",
            )
        return told


def _postponed(verdict: Placed | Unplaced, hindrance: str, now_ms: int) -> Placed | Unplaced:
    if isinstance(verdict, Placed):
        return verdict
    message = f"It cannot preempt now, since {hindrance}. " * bool(hindrance) + verdict.condition.message
    return verdict._replace(condition=Condition.of(PendingReason.UNSCHEDULABLE, message), retry_ms=now_ms + _RETRY_MS)


def _lacks_room(verdict: Placed | Unplaced | None) -> bool:
    return isinstance(verdict, Unplaced) and verdict.condition.reason == PendingReason.UNSCHEDULABLE
