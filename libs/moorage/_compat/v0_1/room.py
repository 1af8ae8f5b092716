"""0.1.0's `Turns` and its `room` package, on top of the scheduling cycle, the actions and the eviction policies."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

from moorage._compat.v0_1.backlog import Backlog
from moorage.events.base import Event
from moorage.events.decisions import Step
from moorage.model.pods import Pod
from moorage.scheduling import _actions
from moorage.scheduling._actions.action import Attempt, Session
from moorage.scheduling._actions.allocate import Allocate
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._controllers.gangs import GangController
from moorage.scheduling._cycle import SchedulingCycle
from moorage.scheduling._gangs.index import GangIndex
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._preemption.policy import Cost
from moorage.scheduling._preemption.priority import LowerPriority, LowerPriorityNominations
from moorage.scheduling._preemption.search import Candidate, VictimSearch
from moorage.scheduling._preemption.starvation import WaitForPods
from moorage.scheduling._preemption.victims import Spending, VictimState
from moorage.scheduling._queueing.nominator import Lifted, Nomination
from moorage.scheduling._queueing.queue import QueuedPodInfo
from moorage.scheduling._results import Verdicts


class Means(Enum):
    EVICT = "evict pods of lower priority"
    DISPLACE = "only take the room that is kept for pods of lower priority"
    WAIT = "wait for any pods to end"


class Case(NamedTuple):
    means: Means
    pods: list[Pod]
    earlier: Nomination | None


class Victims:
    def __init__(self, backlog: Backlog, roster: GangIndex, prebind: PreBind, case: Case) -> None:
        kind = {Means.EVICT: LowerPriority, Means.DISPLACE: LowerPriorityNominations}.get(case.means, WaitForPods)
        self.policy = kind(replace(backlog.handle, gangs=roster), prebind, Job(case.pods), case.earlier)
        self.means, self.condemned, self.departed = (
            case.means,
            self.policy.victims.condemned,
            self.policy.victims.departed,
        )

    def standing(self, uid: str) -> VictimState:
        return self.policy.victims.state(uid)

    def running(self, uids: Iterable[str]) -> list[Pod]:
        return self.policy.victims.running(uids)

    def on(self, node: NodeInfo, pod: Pod) -> list[str]:
        return self.policy.candidates(pod, node)

    def attracts(self, pod: Pod, uid: str) -> bool:
        return self.policy.victims.attracts(pod, uid)

    def spared_first(self, uids: Collection[str], spent: Spending | None = None) -> list[str]:
        return self.policy.reprieve_order(uids, spent)

    def with_gangs(self, uids: Collection[str]) -> set[str]:
        return self.policy.with_gangs(uids)

    def leave_gangs_whole(self, spared: Collection[str]) -> bool:
        return self.policy.leaves_gangs_whole(spared)

    def units(self, uids: Collection[str]) -> list[set[str]]:
        return self.policy.units(uids)

    def cost(self, uids: Collection[str], spent: Spending | None = None) -> Cost:
        return self.policy.cost(uids, spent)

    def spending(self, uids: Collection[str]) -> Spending:
        return self.policy.victims.spending(uids)

    def may_go(self, uid: str) -> bool:
        return self.policy.is_candidate(uid)


class RoomSearch:
    def __init__(self, backlog: Backlog, victims: Victims, homes: Mapping[str, str], start: int = 0) -> None:
        self._search = VictimSearch(backlog.ledger, backlog.placer, victims.policy, homes, start)

    @property
    def moves(self) -> int:
        return self._search.steps

    @property
    def resume_at(self) -> int:
        return self._search.resume_at

    def find(self, need: Job) -> Candidate | None:
        return self._search.find(need)

    def pruned(self, room: Candidate) -> Candidate | None:
        return self._search.pruned(room)


class RoomMaker:
    def __init__(self, backlog: Backlog, roster: GangIndex, prebind: PreBind, step: Step) -> None:
        unused: Any = None
        self._handle, self._session = replace(backlog.handle, gangs=roster), Session(step)
        actions = [kind(self._handle, prebind, unused) for kind in _actions.ACTIONS if kind is not Allocate]
        self._cycle = SchedulingCycle(self._handle, backlog.dispatcher, prebind, unused, actions)
        self.evictions = self._session.evictions

    @property
    def moves(self) -> int:
        return self._session.search_steps

    def lift(self, pods: list[Pod]) -> list[Lifted]:
        return self._handle.nominator.lift_all(pods)

    def settle(self, lifted: list[Lifted]) -> None:
        self._handle.nominator.settle(lifted)

    def make(self, need: Job, verdicts: Verdicts, earlier: Nomination | None) -> Verdicts:
        if not need.pods:
            return {}
        attempt = Attempt(self._session, *self._handle.queue[need.pods[0].ref.uid], need, earlier, dict(verdicts))
        short = attempt.short_of_room
        return {uid: each for uid, each in self._cycle.run_actions(attempt).items() if uid in short}


class Turns:
    def __init__(self, backlog: Backlog, gangs: GangController, prebind: PreBind, step: Step) -> None:
        actions = [kind(backlog.handle, prebind, gangs) for kind in _actions.ACTIONS]
        self._cycle = SchedulingCycle(backlog.handle, backlog.dispatcher, prebind, gangs, actions)
        self._backlog, self._session, self._attempt = backlog, Session(step), self._cycle.attempt
        vars(self._cycle)["attempt"] = self._decide_in  # a subclass may override `decide`

    def take(self) -> Iterator[Event | None]:
        return self._cycle.work(self._session.step)

    def decide(self, pod: Pod, entry: QueuedPodInfo) -> Verdicts:
        return self._attempt(self._session, pod, entry)

    def _decide_in(self, session: Session, pod: Pod, entry: QueuedPodInfo) -> Verdicts:
        self._session = session
        return self.decide(pod, entry)
