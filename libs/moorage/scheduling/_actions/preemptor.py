"""Makes room for a job under an eviction policy: searches for victims, evicts them, and nominates the job's pods.

A nomination is not trusted: at each of its job's attempts it is lifted and tried again. If it no longer holds, a new
search follows, in which the pods that are already on their way out cost nothing.
"""

from collections.abc import Callable

from msgspec.structs import replace

from moorage.events.decisions import EvictionRequested
from moorage.model.config import PlannerConfig
from moorage.model.placements import Condition, NodeScore, PendingReason, Placement
from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Attempt
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._handle import Handle
from moorage.scheduling._preemption.moving import Movable
from moorage.scheduling._preemption.policy import EvictionPolicy
from moorage.scheduling._preemption.search import Candidate, VictimSearch
from moorage.scheduling._preemption.victims import LOWEST, OVERDUE_MS, VictimState
from moorage.scheduling._queueing.nominator import NominatedPod, Nomination
from moorage.scheduling._queueing.queue import signature
from moorage.scheduling._queueing.signatures import in_leaf
from moorage.scheduling._results import DEVICES, Placed, Verdicts, node_topic
from moorage.scheduling.plugins._held_back import HELD_BACK

_FENCE_WAIT_MS = 15_000


def may_evict(pod: Pod, config: PlannerConfig) -> bool:
    """Whether the configuration and the pod's own preemption policy let others be evicted for it."""
    return config.preemption and pod.constraints.preempts


class Preemptor:
    def __init__(self, handle: Handle, prebind: PreBind, attempt: Attempt) -> None:
        self._handle, self._ledger, self._prebind, self._attempt = handle, handle.ledger, prebind, attempt
        self._refusals, self._earlier = attempt.short_of_room, attempt.nomination
        self.job = attempt.job.with_only([pod for pod in attempt.job.pods if pod.ref.uid in self._refusals])
        """The attempt's job, with only the pods that lack room. There may be none."""
        self.job = _without_weak_spares(self.job)

    def make_room(
        self,
        kind: type[EvictionPolicy],
        accepts: Callable[[Candidate], bool] = lambda _: True,
        search: type[VictimSearch] = VictimSearch,
    ) -> bool:
        """True if the job now has room, or is nominated for it. The attempt's verdicts then say so."""
        attempt = self._attempt
        if not self.job.pods or (kind.evicts and not all(may_evict(pod, self._handle.config) for pod in self.job.pods)):
            return False
        if kind.evicts and not self._earlier and self._may_get_held_back_room():
            attempt.is_postponed = True
            return False
        if attempt.is_throttled and self._handle.queue[self.job.pods[0].ref.uid][1].refusals:
            attempt.is_postponed = True
            if not self._earlier:
                return False
        # A moved pod's new place must be free of every nominee.
        with self._ledger.without_nominees_below(LOWEST if kind is Movable else self.job.priority):
            policy = kind(self._handle, self._prebind, self.job, self._earlier)
            if (candidate := self._search(policy, search)) is None or not accepts(candidate):
                return False
            attempt.verdicts |= self._take(candidate, policy)
        return True

    def _may_get_held_back_room(self) -> bool:
        """Whether a node would take the job but for a write whose fence may merely be slow."""
        first = self.job.pods[0].ref.uid
        since_ms = self._handle.queue[first][1].short_since_ms
        is_early = since_ms is not None and self._handle.progress.now_ms < since_ms + _FENCE_WAIT_MS
        return is_early and any(group.reason == HELD_BACK for group in self._refusals[first].groups)

    def _search(self, policy: EvictionPolicy, kind: type[VictimSearch]) -> Candidate | None:
        handle, session, earlier = self._handle, self._attempt.session, self._earlier
        first, entry = handle.queue[self.job.pods[0].ref.uid]
        own = first.ref.uid if self.job.pod_set else signature(first, self._ledger.claims)  # its domain is its own
        own += handle.placer.distinction(first)
        case = type(policy), in_leaf(own, handle.queue.leaf_of(first)), first.priority
        if case in session.hopeless and not earlier:
            return None
        nominated = {pod.ref.uid: pod.nominated for pod in self.job.pods}
        nominated |= {each.uid: each.placement.node for each in earlier.seats} if earlier else {}
        attempt = self._attempt
        start = attempt.victims_from = entry.resume_at if attempt.victims_from is None else attempt.victims_from
        search = kind(self._ledger, handle.placer, policy, nominated, start if policy.evicts else 0)
        candidate = (earlier and self._as_before(search, policy, earlier)) or search.find(self.job)
        if earlier and not candidate:  # with nowhere else to go, it keeps waiting for the pods that are overdue
            candidate = self._as_before(search, policy, earlier, with_overdue=True)
        session.search_steps += search.steps
        if candidate is None:
            session.hopeless.add(case)
            handle.progress.moves_wasted += search.steps
            policy.protection.wake_at_first_end()
        if policy.evicts:
            attempt.victims_next = 0 if candidate else max(attempt.victims_next, search.resume_at)
            handle.queue.put(first, replace(entry, resume_at=attempt.victims_next))
        return candidate

    def _as_before(
        self, search: VictimSearch, policy: EvictionPolicy, earlier: Nomination, *, with_overdue: bool = False
    ) -> Candidate | None:
        """The earlier nomination, if it still works and needs neither a new eviction nor a protected pod."""
        pods = {pod.ref.uid: pod for pod in self.job.pods}
        placements = [(pods[each.uid], each.placement.node) for each in earlier.seats if each.uid in pods]
        known = policy.victims
        there = [uid for uid in earlier.awaited if uid in self._ledger.pods or uid in known.departed]
        overdue = {uid for uid in there if known.is_overdue(uid)}
        if with_overdue and not overdue:
            return None
        victims = {uid for uid in there if uid not in overdue and (uid in known.departed or policy.is_candidate(uid))}
        cost = policy.cost(victims := victims | overdue if with_overdue else victims)
        if cost.protected or (cost.running and policy.evicts) or not self.job.is_enough([pod for pod, _ in placements]):
            return None
        rows = {pod.ref.uid: info.row for pod, node in placements if (info := self._ledger.nodes.get(node))}
        if self.job.pod_set and not self.job.pod_set.is_obeyed_by(rows):
            return None
        return search.pruned(Candidate(placements, victims))

    def _take(self, candidate: Candidate, policy: EvictionPolicy) -> Verdicts:
        """Room that was only kept for other pending pods is taken at once. For any other, the job is nominated."""
        nominator = self._handle.nominator
        awaited = {uid for uid in candidate.without if policy.victims.state(uid) is not VictimState.WAITING}
        running = policy.victims.running(awaited)
        for uid in sorted(candidate.without - awaited):
            nominator.withdraw(uid)
            if plan := self._prebind.plan_of(uid):
                self._prebind.abandon(plan)
        quotas = self._handle.quotas
        shares = dict(quotas.usage.shares) if candidate.moves and quotas.objects else {}
        with self._handle.placer.statement() as statement:
            for uid in sorted(awaited):
                statement.evict(uid)
            place = statement.pipeline if awaited else statement.allocate
            placements = {pod.ref.uid: place(pod, node) for pod, node in candidate.seats}
            copies = {pod.ref.uid: statement.pipeline(pod, node) for pod, node in candidate.moves}
            nominated = self._nominated_pods(placements | copies) if awaited else ()
            statement.commit()
        nominated, moved = nominated[: len(placements)], nominated[len(placements) :]
        for (copy, _), place_of in zip(candidate.moves, moved, strict=True):
            amounts = shares[copy.ref.uid].amounts if copy.ref.uid in shares else copy.requests
            due_ms = self._handle.progress.now_ms + copy.grace_seconds * 1000 + OVERDUE_MS
            self._handle.moves.begin(copy, place_of.placement, place_of.devices, dict(amounts), due_ms)
        if not awaited:
            return {uid: Placed(each, 1, (NodeScore(each.node, 0),)) for uid, each in placements.items()}

        nomination = Nomination(nominated, tuple(sorted(awaited)), policy.evicts, moves=isinstance(policy, Movable))
        if policy.evicts:
            nomination = self._evict(nomination, candidate.seats[0][0], running, policy)
        elif holder := nominator.starving:
            nominator.withdraw(holder.seats[0].uid)
        nominator.put(nomination)
        return self._refusals_with(nomination)

    def _nominated_pods(self, placements: dict[str, Placement]) -> tuple[NominatedPod, ...]:
        """Moves the devices that the statement drafted into the nomination: no claim is written until they are free."""
        claims, pods = self._ledger.claims, {uid: NominatedPod(uid, each) for uid, each in placements.items()}
        for key, draft in sorted(claims.drafts.items()):
            claims.set_draft(key, None)
            if not claims.allocation(key):
                pod = pods[draft.users[0].pod.uid]
                pods[pod.uid] = replace(pod, devices=pod.devices + draft.allocation.results)
        return tuple(pods.values())

    def _evict(self, nomination: Nomination, preemptor: Pod, new: list[Pod], policy: EvictionPolicy) -> Nomination:
        """An eviction cannot be called back, so the earlier victims stay in the nomination until they have gone."""
        handle, session, condemned = self._handle, self._attempt.session, policy.victims.condemned
        handle.limiter.count_evictions(len(new))
        evicted = tuple(sorted({*condemned, *(each.ref.uid for each in new)}))
        resend_ms, due_ms = (self._earlier.resend_ms, self._earlier.due_ms) if self._earlier else (0, {})
        due_ms = {uid: due_ms[uid] for uid in sorted(condemned & due_ms.keys())}
        due_ms |= {each.ref.uid: handle.progress.now_ms + each.grace_seconds * 1000 + OVERDUE_MS for each in new}
        if resend_ms <= handle.progress.now_ms or not condemned:
            resend_ms = handle.progress.reissue_due(0)
            again = [] if handle.limiter.are_evictions_paused else map(handle.assumed.pod, sorted(condemned))
            new = [*new, *(each for each in again if not each.terminating)]
        for victim in new:
            session.evictions.append(self._eviction(victim, preemptor, policy))
        awaited = tuple(sorted({*nomination.awaited, *condemned}))
        return replace(nomination, awaited=awaited, resend_ms=resend_ms, evicted=evicted, due_ms=due_ms)

    def _eviction(self, victim: Pod, preemptor: Pod, policy: EvictionPolicy) -> EvictionRequested:
        """The victim may be another policy's."""
        handle, named = self._handle, f"the pod {preemptor.ref} (uid {preemptor.ref.uid})"
        is_ours = not isinstance(policy, Movable) and policy.may_take(victim)
        why = f", {reason}" if is_ours and (reason := policy.reason_for(victim)) else ""
        message, rule = f"Preempted by {named}{why}", policy.rule * is_ours
        if moved_to := handle.moves.destination(victim.ref.uid):
            message = f"Moved to make room for {named}. Room for its replacement is kept on {moved_to}"
        queues = handle.queue.leaf_of(victim), handle.queue.leaf_of(preemptor)
        node, step = self._ledger.pods[victim.ref.uid].node, self._attempt.session.step
        return EvictionRequested(step, victim.ref, node, message, preemptor.ref, rule, *queues, moved_to)

    def _refusals_with(self, nomination: Nomination) -> Verdicts:
        """The job's refusals, now saying that room is being kept, and awaiting changes to that room."""
        homes = {each.uid: each.placement.node for each in nomination.seats}
        nodes = {*homes.values(), *(info.node for uid in nomination.awaited if (info := self._ledger.pods.get(uid)))}
        topics = [
            *map(node_topic, sorted(nodes)),
            *([DEVICES] if any(each.devices for each in nomination.seats) else []),
        ]
        how = "while other pods are evicted" if nomination.evicts else "as other pods end, since it has waited long"
        how = "while other pods are moved" if nomination.moves and nomination.evicted else how
        verdicts: Verdicts = {}
        for uid, refusal in self._refusals.items():
            where = f"on {homes[uid]}" if uid in homes else "for its gang"
            message = f"Room is being kept {where} {how}. {refusal.condition.message}"
            verdicts[uid] = refusal._replace(
                condition=Condition.of(PendingReason(refusal.condition.reason), message),
                awaits=refusal.awaits if verdicts else (*refusal.awaits, *topics),  # one member's attempt is the job's
                nominated=homes.get(uid, "") if nomination.evicts else "",
            )
        return verdicts


def _without_weak_spares(job: Job) -> Job:
    """Leaves out the members that the job can do without and that may evict less than the others."""

    def strength(pod: Pod) -> tuple[bool, int]:
        return pod.constraints.preempts, pod.priority

    for least in sorted(set(map(strength, job.pods)), reverse=True)[:-1]:
        if job.is_enough(strong := [pod for pod in job.pods if strength(pod) >= least]):
            return job.with_only(strong)
    return job
