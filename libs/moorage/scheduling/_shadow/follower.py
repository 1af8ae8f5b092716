"""Follows other schedulers through the facts, and has Moorage decide on each pod just before they bind or refuse it.

Each kind of object has a watch of its own, so a Binding may be seen before the claim, node or volume that it rests on.
The facts about pods keep their order, and wait up to `_LAG_MS` for the others when something seems to be missing.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from moorage.events._shadow import Choice, PodShadowed, RuleShadowed
from moorage.events.base import Event
from moorage.events.control import ClockTicked
from moorage.events.facts import ClaimDeleted, ClaimSeen, Deleted, NodeSeen, PodDeleted, PodSeen, Seen
from moorage.model.config import PlannerConfig
from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._shadow import measures
from moorage.scheduling._shadow.claims import EarlyAllocations
from moorage.scheduling._shadow.racks import BoundGangs, Member
from moorage.scheduling._shadow.trials import Trials, is_final, with_effect
from moorage.scheduling._waivers import unwaived

_LAG_MS = 1_000
_BINDING_MS = 50
"""How long a scheduler may take for each Binding of a gang that it has placed at once."""
_BETWEEN_SWEEPS_MS = 2_000
_PAUSE_MS_PER_WAITING_POD = 5
_FACTS_PER_PLANNER = 100_000
"""A planner that never steps piles up notes of work to do, so it is replaced after so many facts."""


class Follower:
    def __init__(self, facts: Iterable[Seen], config: PlannerConfig, rack_label: str, time_ms: int) -> None:
        """The schedulers to follow are the configuration's scheduler names."""
        self._config, self._rack_label, self._now_ms = config, rack_label, time_ms
        self._early = EarlyAllocations()
        self._late: deque[tuple[PodSeen | PodDeleted, int]] = deque()
        """The facts about pods that the planners have yet to see, each with its time."""
        self._resume_ms = self._sweep_ms = 0
        self._decided: dict[str, tuple[Choice, int]] = {}
        """By uid, the choices for a gang's further members, made when one was bound, and until when they count."""
        self._gangs = BoundGangs()
        self._told: dict[str, str] = {}
        """By uid, the reason of the last choice that was reported for a waiting pod. Empty for a node."""
        self._fitted: set[str] = set()
        """The waiting pods that had room in the last sweep."""
        self._rules: dict[str, str] = {}
        """By node, the rule that was last reported."""
        self._start_planners(live := list(facts))
        pods = [fact.pod for fact in live if isinstance(fact, PodSeen)]
        self._unbound = {pod.ref.uid for pod in pods if self._is_pending(pod)}
        self._waiting = {pod.ref.uid for pod in pods if self._is_refused(pod)}
        self._has_news = True
        self._reports: list[Event] = [rule for fact in live for rule in self._node_rule(fact)]

    def apply(self, fact: Seen | Deleted, time_ms: int) -> None:
        self._now_ms, self._has_news = max(self._now_ms, time_ms), True
        match fact:
            case PodSeen() | PodDeleted():
                if isinstance(fact, PodSeen) and self._is_pending(fact.pod):
                    self._unbound.add(fact.pod.ref.uid)
                self._late.append((fact, self._now_ms))
            case ClaimSeen():
                self._publish(self._early.shown(fact, self._any.ledger.claims.stored, self._unbound, self._now_ms))
            case _:
                if isinstance(fact, ClaimDeleted):
                    self._early.forget(str(fact.claim))
                self._reports += self._node_rule(fact)
                self._publish(fact)
        self._catch_up()

    def step(self, time_ms: int) -> list[Event]:
        """Does what is due by then, and returns the reports since the last step."""
        self._now_ms = max(self._now_ms, time_ms)
        self._publish(ClockTicked())
        self._catch_up()
        for fact in self._early.reveal_overdue(self._now_ms):
            self._publish(fact)
        for members in self._gangs.due(self._now_ms):
            self._reports += filter(None, [self._trials_for(members[0].pod).racks().too_many_for(members)])
        if self._has_news and self._now_ms >= self._sweep_ms:
            self._reports += self._sweep()
        if self._published > _FACTS_PER_PLANNER + len(self._any.facts):
            self._start_planners(list(self._any.facts))
        reports, self._reports = self._reports, []
        return reports

    def _start_planners(self, facts: list[Seen]) -> None:
        configs = (replace(self._config, pool=pool) for pool in self._config.pools.all)
        self._trials = {each.pool: Trials(facts, each, self._rack_label, self._now_ms) for each in configs}
        self._any, self._published = next(iter(self._trials.values())), 0

    def _publish(self, event: Event) -> None:
        self._published += 1
        for each in self._trials.values():
            each.apply(event, self._now_ms)

    def _trials_for(self, pod: Pod) -> Trials:
        return self._trials[self._config.for_pod(pod).pool]

    def _is_pending(self, pod: Pod) -> bool:
        return pod.is_unbound and pod.scheduler in self._config.scheduler_names

    def _is_refused(self, pod: Pod) -> bool:
        return self._is_pending(pod) and pod.condition is not None and pod.condition.reason != PendingReason.GATED

    def _catch_up(self) -> None:
        while self._late and self._now_ms >= self._resume_ms:
            fact, time_ms = self._late[0]
            uid, pod = fact.identity()[1], fact.pod if isinstance(fact, PodSeen) else None
            if pod and pod.node and (before := self._any.facts.pod(uid)) and self._is_pending(before):
                if not self._compare_binding(before, pod, may_wait=self._now_ms < time_ms + _LAG_MS):
                    self._resume_ms = time_ms + _LAG_MS
                    return
            elif pod and self._is_refused(pod) and uid not in self._waiting:
                self._publish(fact)
                self._compare_refusal(pod)
            else:
                self._publish(fact)
            if not (pod and self._is_pending(pod)):
                self._forget(uid)
            if not pod or pod.finished:
                self._gangs.remove(uid)
            self._late.popleft()

    def _compare_binding(self, before: Pod, pod: Pod, *, may_wait: bool) -> bool:
        """Decides on the pod, and then takes in its Binding. False, with nothing done, if a fact may be on its way."""
        trials, uid = self._trials_for(before), pod.ref.uid
        names = (*(each.claim for each in before.claims), *filter(None, [before.extended_claim]))
        keys, claims = [f"{pod.ref.namespace}/{name}" for name in names], trials.ledger.claims
        if may_wait and not all(key in self._early or claims.allocation(key) for key in keys):
            return False
        moorage, until_ms = self._decided.get(uid, (Choice(), 0))
        if until_ms <= self._now_ms:
            choices = trials.decide(before)
            if may_wait and (refusal := choices[uid].refusal) and not is_final(refusal):
                return False
            moorage, until_ms = choices[uid], self._now_ms + _LAG_MS + _BINDING_MS * len(choices)
            self._decided |= {
                member: (each, until_ms) for member, each in choices.items() if each.node or not moorage.node
            }
        if message := trials.refused_rule(before, moorage):
            self._reports.append(RuleShadowed(f"pod {pod.ref}", message))
        idle = measures.idle_gpus(trials.ledger, pod.node)
        for fact in (*self._early.reveal_for(uid), PodSeen(pod)):
            self._publish(fact)
        devices = (result for given in filter(None, map(claims.allocation, keys)) for result in given.results)
        actual = measures.placed(trials.ledger, before, pod.node, pod.allocation, devices)
        actual = with_effect(actual, idle, measures.idle_gpus(trials.ledger, pod.node))
        self._reports.append(PodShadowed(pod.ref, pod.scheduler, actual, moorage))
        if before.gang:
            self._gangs.add(Member(before, pod.node, moorage.node), self._now_ms)
        return True

    def _compare_refusal(self, pod: Pod) -> None:
        """Room for the pod may belong to one whose Binding is still in flight, so only the sweeps can report any."""
        self._waiting.add(uid := pod.ref.uid)
        self._decided.pop(uid, None)
        if not pod.gang and (choice := self._trials_for(pod).decide_together([pod], ())[uid]).refusal:
            self._reports += self._tell_waiting(pod, choice)

    def _sweep(self) -> Iterator[Event]:
        """Decides on all waiting pods. One counts as having room if it has had some in two sweeps in a row."""
        pods = [pod for pod in map(self._any.facts.pod, self._waiting) if pod]
        pods.sort(key=lambda pod: (-pod.priority, pod.created, pod.ref.name, pod.ref.uid))
        fitted_before, self._fitted = self._fitted, set()
        for trials in self._trials.values():
            own = [pod for pod in pods if self._trials_for(pod) is trials]
            choices = trials.decide_together(own, self._early.devices) if own else {}
            for pod in own:
                choice = choices[uid := pod.ref.uid]
                self._fitted.update([uid] * bool(choice.node))
                if choice.refusal or uid in fitted_before:
                    yield from self._tell_waiting(pod, choice)
        self._has_news = not self._fitted <= fitted_before
        self._sweep_ms = self._now_ms + max(_BETWEEN_SWEEPS_MS, _PAUSE_MS_PER_WAITING_POD * len(pods))

    def _tell_waiting(self, pod: Pod, choice: Choice) -> Iterator[Event]:
        reason = choice.refusal.reason if choice.refusal else ""
        if self._told.get(pod.ref.uid) != reason and pod.condition:
            self._told[pod.ref.uid] = reason
            yield PodShadowed(pod.ref, pod.scheduler, Choice(refusal=pod.condition), choice)
            if message := self._trials_for(pod).refused_rule(pod, choice):
                yield RuleShadowed(f"pod {pod.ref}", message)

    def _forget(self, uid: str) -> None:
        for fact in self._early.reveal_for(uid):
            self._publish(fact)
        for uids in (self._unbound, self._waiting, self._fitted):
            uids.discard(uid)
        self._decided.pop(uid, None)
        self._told.pop(uid, None)

    def _node_rule(self, fact: Event) -> Iterator[Event]:
        if isinstance(fact, NodeSeen):
            refusal = unwaived(fact.node.reliances, self._config, "the node")
            message = fact.node.problem or (refusal.condition.message if refusal else "")
            if self._rules.pop(fact.node.name, "") != message and message:
                yield RuleShadowed(f"node {fact.node.name}", message)
            self._rules |= {fact.node.name: message} if message else {}
