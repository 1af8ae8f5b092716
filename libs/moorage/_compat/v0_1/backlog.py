"""0.1.0's `Backlog`, and the parts that took one, on top of the handle and the parts that replaced them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sortedcontainers import SortedSet

from moorage.dra.pools import Pool
from moorage.events.base import Event
from moorage.events.decisions import FenceRequested, PodPlaced, PodRefused, PodResized, Step
from moorage.events.view import View
from moorage.model.pods import Pod
from moorage.scheduling import _actions
from moorage.scheduling._actions.allocate import Allocate
from moorage.scheduling._actions.gang_allocation import place_gang_group
from moorage.scheduling._binding import prebind
from moorage.scheduling._binding.dispatcher import Dispatcher
from moorage.scheduling._cluster.events import DevicesChanged, NodeChanged, PodAdded, nodes_reaching
from moorage.scheduling._cluster.nodes import PodInfo
from moorage.scheduling._controllers import conflicts, fencing, resizing
from moorage.scheduling._controllers.gangs import GangController
from moorage.scheduling._gangs.index import Gang
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._handle import new_handle
from moorage.scheduling._queueing.hints import QueueingHints
from moorage.scheduling._queueing.jobs import job_of
from moorage.scheduling._queueing.nominator import Lifted, Nomination
from moorage.scheduling._queueing.queue import QueuedPodInfo, signature
from moorage.scheduling._queueing.requeueing import starves_at
from moorage.scheduling._results import Unplaced, Verdicts
from moorage.scheduling.planner import Planner
from moorage.scheduling.state import Progress


def _of_handle(name: str) -> Any:
    return property(lambda self: getattr(self.handle, name), lambda self, value: setattr(self.handle, name, value))


class Backlog:
    progress, config, ledger, queue, holds = map(_of_handle, ("progress", "config", "ledger", "queue", "holds"))
    brakes, nominations, placer = map(_of_handle, ("limiter", "nominator", "placer"))

    def __init__(self, progress: Progress) -> None:
        self.handle = handle = new_handle(progress)
        self.dispatcher = Dispatcher(progress, handle.holds, handle.ledger.claims.holds)
        actions = [kind(handle, PreBind(self), GangKeeper(self)) for kind in _actions.ACTIONS]
        self.hints = QueueingHints(progress, handle.ledger, handle.queue, handle.holds, handle.placer, actions)

    @classmethod
    def of(cls, planner: Planner) -> "Backlog":
        backlog = cls.__new__(cls)
        backlog.handle, backlog.dispatcher, backlog.hints = planner.handle, planner.dispatcher, planner.hints
        return backlog

    @property
    def unswept(self) -> "SortedSet[str]":
        return self.handle.assumed.unswept

    @property
    def may_run_ahead(self) -> bool:
        return self.dispatcher.has_capacity

    def placed_pod(self, uid: str) -> Pod:
        return self.handle.assumed.pod(uid)

    def starves_at(self, entry: QueuedPodInfo) -> int | None:
        return starves_at(entry, self.handle.config.starvation_ms)

    def owns(self, node: str) -> bool:
        return self.handle.ownership.owns_node(node)

    def waits(self, pod: Pod) -> bool:
        return self.handle.ownership.owns_pending(pod)

    def is_unbound(self, pod: Pod) -> bool:
        return self.handle.ownership.is_pending(pod)

    def is_ours(self, bound: Pod) -> bool:
        return self.handle.ownership.owns_bound(bound)

    def is_held(self, uid: str) -> bool:
        return self.handle.queue.is_held(uid)

    def is_stranded(self, uid: str) -> bool:
        return self.handle.assumed.is_unplaced(uid)

    def shape(self, pod: Pod) -> str:
        return signature(pod, self.handle.ledger.claims)

    def enqueue(self, pod: Pod, arrival: int, *, failed: bool = False) -> None:
        if self.waits(pod):
            self.handle.requeuer.add_or_update(pod, arrival, failed=failed)
            self.suspect([pod.ref.uid])
        else:
            self.handle.queue.remove(pod.ref.uid)

    def suspect(self, uids: Iterable[str]) -> None:
        self.handle.assumed.check_reservations(uids)

    def reissue_due(self, reissues: int) -> int:
        return self.handle.progress.reissue_due(reissues)

    def hold(self, decision: PodPlaced | PodResized | FenceRequested, reissues: int = 0, failure: str = "") -> None:
        self.dispatcher.hold(decision, reissues, failure)

    def free_room(self, uid: str) -> None:
        self.handle.assumed.forget(uid)

    def vacated(self, tenant: PodInfo) -> None:
        self.handle.ledger.report_removed(tenant)

    def withdraw_nomination(self, uid: str) -> None:
        self.handle.nominator.withdraw(uid)

    def gave_up(self, nomination: Nomination, pools: list[Pool]) -> None:
        self.handle.nominator.report_ended(Lifted(nomination, pools))

    def on_devices_freed(self, pools: list[Pool]) -> None:
        self.handle.ledger.report_freed(pools, by_fact=True)

    def ease(self, node: str | None) -> None:
        self.hints.on_cluster_event(NodeChanged(None if node is None else (node,)))

    def stir(self) -> None:
        self.hints.on_cluster_event(PodAdded(None))

    def ease_pools(self, pools: Iterable[Pool]) -> None:
        self.hints.on_cluster_event(DevicesChanged(nodes_reaching(pools)))

    def wake(self) -> Iterator[None]:
        return self.hints.work()

    def refuse(self, step: Step, uid: str, unplaced: Unplaced) -> PodRefused | None:
        return self.handle.requeuer.refuse(step, uid, unplaced)

    def park_as_told(self, pod: Pod, entry: QueuedPodInfo) -> bool:
        return self.handle.requeuer.skip_attempt(pod, entry)

    def fail(self, step: Step, uid: str, message: str) -> PodRefused | None:
        return self.handle.requeuer.fail(step, uid, message)


class PreBind(prebind.PreBind):
    def __init__(self, backlog: Backlog) -> None:
        it = backlog.handle
        super().__init__(it.progress, it.ledger, it.ownership, it.queue, it.assumed, it.requeuer, backlog.dispatcher)


class Conflicts(conflicts.Conflicts):
    def __init__(self, backlog: Backlog, prebind: prebind.PreBind) -> None:
        super().__init__(backlog.handle.ledger, backlog.handle.ownership, prebind)


class Fencer(fencing.Fencer):
    def __init__(self, backlog: Backlog, view: View) -> None:
        it = backlog.handle
        super().__init__(view, it.progress, it.ledger, it.ownership, backlog.dispatcher)


class Resizer(resizing.Resizer):
    def __init__(self, backlog: Backlog) -> None:
        super().__init__(backlog.handle.ledger, backlog.handle.ownership, backlog.dispatcher)


class GangKeeper(GangController):
    def __init__(self, backlog: Backlog) -> None:
        self.backlog, it = backlog, backlog.handle
        self.roster = it.gangs
        super().__init__(it.progress, it.ledger.events, it.ownership, it.gangs, it.queue, it.assumed, it.limiter)

    @classmethod
    def of(cls, planner: Planner) -> "GangKeeper":
        """It shares all its state with the planner's controller."""
        keeper = cls.__new__(cls)
        vars(keeper).update(vars(planner.gang_controller), backlog=Backlog.of(planner), roster=planner.handle.gangs)
        return keeper

    def record(self, event: Event) -> None:
        self.on_fact(event)

    def need(self, pod: Pod) -> Job | None:
        return need_of(gangs, self.backlog) if (gangs := self.roster.lacks_members(pod)) else None

    def decide(self, pod: Pod, turn: int) -> Verdicts | None:
        unused: Any = None
        return Allocate(self.backlog.handle, unused, self).allocate_gang(pod, turn)


def need_of(party: Sequence[Gang], backlog: Backlog) -> Job:
    return job_of(party, backlog.handle.queue)


def place_party(party: Sequence[Gang], backlog: Backlog, turn: int) -> Verdicts:
    return place_gang_group(party, backlog.handle, turn)
