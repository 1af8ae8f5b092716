"""The scheduling cycle: pops pods from the queue, runs the actions for each one's job, and emits the decisions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from moorage.events.base import Event
from moorage.events.decisions import PodPlaced, Step
from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Action, Attempt, Session
from moorage.scheduling._binding.dispatcher import Dispatcher
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.device_requests import device_requests_of
from moorage.scheduling._controllers.gangs import GangController
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._handle import Handle
from moorage.scheduling._limits import STEP_BUDGET, STEP_WORK
from moorage.scheduling._placement.placer import failure
from moorage.scheduling._preemption.search import MOST_STEPS
from moorage.scheduling._queueing.hints import QueueingHints
from moorage.scheduling._queueing.jobs import by_topology, job_of
from moorage.scheduling._queueing.queue import QueuedPodInfo, signature
from moorage.scheduling._results import Placed, Unplaced, Verdicts
from moorage.scheduling.plugins.devices import ALLOCATED_ELSEWHERE

_WORK_PER_ATTEMPT = STEP_WORK // STEP_BUDGET + 1
_WORK_PER_MEMBER = 8
_MOST_WASTED_STEPS = 4 * MOST_STEPS
"""Once failed searches for victims have spent this, jobs that have had one wait, so as not to slow all others."""


class SchedulingCycle:
    def __init__(
        self,
        handle: Handle,
        dispatcher: Dispatcher,
        prebind: PreBind,
        gangs: GangController,
        actions: Sequence[Action],
        hints: QueueingHints | None = None,
    ) -> None:
        self._hints = hints
        self.may_skip_attempts = True
        """False gives an attempt also to pods that `Requeuer.skip_attempt` or a backoff would spare one."""
        self._handle, self._dispatcher, self._prebind, self._gangs = handle, dispatcher, prebind, gangs
        self._actions = actions
        self._observers = [p for p in handle.placer.plugins if p.has("before_attempt") or p.has("after_first_attempt")]

    def work(self, step: Step) -> Iterator[Event | None]:
        """The attempts of one step, until they have done `STEP_WORK`."""
        handle, session, costly = self._handle, Session(step), set[str]()
        yield from handle.backoffs.work()
        while self._dispatcher.has_capacity and session.search_steps <= STEP_WORK and (queued := handle.queue.next()):
            pod, entry = queued
            if self._hints and self._hints.sends_back(pod, entry):
                session.search_steps += _WORK_PER_MEMBER
                yield None
                continue
            if pod.gang and self.may_skip_attempts and handle.backoffs.defer(pod, entry):
                session.search_steps += _WORK_PER_MEMBER
                yield None
                continue
            if (pod.claims or pod.extended or pod.volumes) and (
                own := signature(pod, handle.ledger.claims)
            ) not in costly:
                # Each further such signature may need a search of every node.
                session.search_steps += len(handle.ledger.nodes) * bool(costly)
                costly.add(own)
                if session.search_steps > STEP_WORK:
                    return
            session.search_steps += _WORK_PER_ATTEMPT
            yield None
            on_offer = handle.fair_share.classes.class_on_offer(entry)
            if not (self.may_skip_attempts and handle.requeuer.skip_attempt(pod, entry)):
                yield from self._announce(session, pod, self.attempt(session, pod, entry))
            if on_offer:
                handle.fair_share.classes.pass_on(on_offer, entry)

    def attempt(self, session: Session, pod: Pod, entry: QueuedPodInfo) -> Verdicts:
        """One scheduling attempt for the pod's job. What it places is then in the ledger."""
        handle, work_before = self._handle, session.search_steps
        gangs = handle.gangs.lacks_members(pod)
        job = job_of(gangs, handle.queue) if gangs else Job([pod])
        if isinstance(pod_set := handle.topology.pod_set(pod) if pod.gang or pod.topology else None, PodSet):
            job = by_topology(pod, job, pod_set, gangs)
        lifted = handle.nominator.lift_all(job.pods)
        attempt = Attempt(session, pod, entry, job, lifted[0].nomination if lifted else None)
        attempt.pod_set = pod_set
        attempt.resume_at = handle.backoffs.resume_at(pod) if gangs else ()
        try:
            for plugin in self._observers:
                plugin.before_attempt()
            verdicts = self.run_actions(attempt)
        except Exception as error:  # a defect must harm only this job
            verdicts, attempt.resume_at = dict.fromkeys(attempt.verdicts or [pod.ref.uid], failure(error)), ()
        handle.nominator.settle(lifted)
        if gangs:
            session.search_steps += _WORK_PER_MEMBER * len(job.pods)
            work = session.search_steps - work_before
            handle.backoffs.note_attempt(job.pods, work, attempt.resume_at, has_placed=attempt.has_placed)
        if self._observers:
            self._tell_observers(verdicts)
        return verdicts

    def run_actions(self, attempt: Attempt) -> Verdicts:
        """Runs the actions in order until one succeeds."""
        progress = self._handle.progress
        attempt.is_throttled = progress.moves_wasted > _MOST_WASTED_STEPS
        noted = None
        for action in self._actions:
            if attempt.verdicts and attempt.verdicts is not noted:
                self._note_lack_of_room(attempt)
                noted = attempt.verdicts
            if action.run(attempt):
                break
        return attempt.outcome(progress.now_ms) if attempt.is_postponed else attempt.verdicts

    def _note_lack_of_room(self, attempt: Attempt) -> None:
        queue = self._handle.queue
        for _, entry in map(queue.__getitem__, attempt.short_of_room):
            if entry.short_since_ms is None:
                queue.amend(replace(entry, short_since_ms=self._handle.progress.now_ms))

    def _tell_observers(self, verdicts: Verdicts) -> None:
        for uid, verdict in verdicts.items():
            pod, entry = self._handle.queue[uid]
            if not entry.learnt and (isinstance(verdict, Placed) or verdict.groups):
                for plugin in self._observers:
                    with suppress(Exception):  # the verdict stands, and a plugin's defect must not stop the planner
                        plugin.after_first_attempt(pod)
                self._handle.queue.amend(replace(entry, learnt=True))

    def _announce(self, session: Session, pod: Pod, verdicts: Verdicts) -> Iterator[Event | None]:
        """Turns an attempt's verdicts into decisions: placements, then refusals, then evictions."""
        queue, step = self._handle.queue, session.step
        placed = [(queue[uid][0], verdict) for uid, verdict in verdicts.items() if isinstance(verdict, Placed)]
        provisional = self._gangs.is_starting(pod) if placed and pod.gang else None
        decisions = []
        for each, verdict in placed:
            chosen = verdict.placement, each.resource_spec, verdict.candidates, verdict.scores
            decisions.append(PodPlaced(step, each.ref, each.version, *chosen, provisional))
        if decisions:
            yield from self._prebind.begin(step, decisions)
        refusals = [(uid, verdict) for uid, verdict in verdicts.items() if isinstance(verdict, Unplaced)]
        for uid, refusal in refusals:
            if (each := queue[uid][0]).claims or each.extended:
                yield from self._deallocate_unused_claim(step, each, refusal)
        yield from self._handle.requeuer.refuse_all(step, refusals)
        yield from session.evictions
        session.evictions.clear()

    def _deallocate_unused_claim(self, step: Step, pod: Pod, refusal: Unplaced) -> Iterator[Event]:
        """Gives up one allocation that a scheduler made, that nobody uses, and that keeps the pod off a node."""
        claims = self._handle.ledger.claims
        if any(group.reason == ALLOCATED_ELSEWHERE for group in refusal.groups):
            requests = device_requests_of(pod, claims)
            for claim, given in requests.allocated if requests else ():
                if (
                    claim.protected
                    and given.node_terms
                    and not (claim.reserved_for or claims.holds.get(str(claim.ref)))
                ):
                    yield self._prebind.deallocate(step, claim)
                    return
