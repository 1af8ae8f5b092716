"""Looks after queues between attempts: follows their objects, wakes the jobs that a change helps, and moves them."""

from collections.abc import Iterable, Iterator

from moorage.events.base import Event
from moorage.events.decisions import Step
from moorage.events.facts import ClassDeleted, ClassSeen, GroupDeleted, GroupSeen
from moorage.events.objects import NamespaceSeen, ObjectDeleted, OwnerSeen, QueueSeen
from moorage.model.gangs import GroupApi
from moorage.scheduling._binding.dispatcher import Dispatcher
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.events import ClusterEvent, NodePoolChanged
from moorage.scheduling._controllers.enqueue import Enqueuer
from moorage.scheduling._controllers.fencing import Fencer
from moorage.scheduling._controllers.queue_status import QueueStatus
from moorage.scheduling._handle import Handle

_ANY_QUEUE = "a queue"
"""Stands for a queue among the nodes that have joined the pool. No node has that name."""
_FREE_LOOKS = 32
"""Beyond so many waiting signatures, each look for jobs that may reclaim is followed by a pause of 1 ms for each."""


class QueueController:
    reads = (QueueSeen, NamespaceSeen, ObjectDeleted, GroupSeen, GroupDeleted, ClassSeen, ClassDeleted, OwnerSeen)

    def __init__(
        self, handle: Handle, enqueuer: Enqueuer, prebind: PreBind, dispatcher: Dispatcher, fencer: Fencer
    ) -> None:
        self._handle, self._quotas, self._progress = handle, handle.quotas, handle.progress
        self._enqueuer, self._prebind, self._dispatcher, self._fencer = enqueuer, prebind, dispatcher, fencer
        self._status = QueueStatus(handle.progress, handle.quotas)
        self._owners: dict[str, str] = {}
        handle.ledger.events.subscribe(self._on_cluster_event, (ClusterEvent,))

    def load(self, live: Iterable[Event]) -> None:
        """Takes in the facts that the planner starts with."""
        for fact in live:
            if isinstance(fact, GroupSeen) and fact.group.api is GroupApi.VOLCANO:
                self._quotas.set_group_queue(fact.group.gang, fact.group.queue)
                self._enqueuer.record(fact.group.gang, fact.group)
            elif isinstance(fact, self.reads):
                self._quotas.record(fact)
        self._owners = self._read_owners()

    def review_all(self) -> None:
        self._progress.queues.use_changed = bool(self._quotas.objects) or self._enqueuer.has_waiting

    def on_fact(self, fact: Event) -> None:
        todo = self._progress.queues
        match fact:
            case GroupSeen(group) if group.api is GroupApi.VOLCANO:
                self._enqueuer.record(group.gang, group)
                self._set_group_queue(group.gang, group.queue)
            case GroupDeleted(GroupApi.VOLCANO, namespace, name):
                self._enqueuer.record(f"{namespace}/{name}", None)
                self._set_group_queue(f"{namespace}/{name}", "")
            case OwnerSeen():
                pass  # its group may now be ours to admit
            case ClassSeen() | ClassDeleted() if self._quotas.objects:
                self._quotas.start_over()  # which extended resources a class backs decides how pods count
            case _ if self._quotas.record(fact):
                todo.tree_changed = True
                self._hand_over()
            case QueueSeen():
                self._status.look_soon()
                return
            case _:
                return
        todo.use_changed |= bool(self._quotas.objects) or self._enqueuer.has_waiting

    def work(self, step: Step) -> Iterator[Event | None]:
        todo, now_ms, hints = self._progress.queues, self._progress.now_ms, self._handle.quota_hints
        if todo.tree_changed:
            hints.after_tree_change()
            self._enqueuer.review_pending()
        if todo.tree_changed or todo.use_changed:
            todo.tree_changed = todo.use_changed = False
            self._enqueuer.work()
            if self._quotas.has_queues:
                hints.wake_admitted()
                self._status.look_soon()
                todo.reclaim_ms = max(todo.next_reclaim_ms, 1) if self._handle.queue.has_unschedulable else 0
            yield None
        if todo.reclaim_ms and max(now_ms, 1) >= todo.reclaim_ms:
            looks = hints.wake_reclaimers()
            todo.reclaim_ms, todo.next_reclaim_ms = 0, now_ms + looks * (looks > _FREE_LOOKS)
            yield None
        if 0 < todo.protection_ms <= now_ms:
            todo.protection_ms = 0
            hints.wake_all()
            yield None
        yield from self._status.work(step)

    def _on_cluster_event(self, event: ClusterEvent) -> None:
        if isinstance(event, NodePoolChanged):
            self._quotas.start_over()
        if self._quotas.objects or self._enqueuer.has_waiting:
            self._progress.queues.use_changed = True

    def _set_group_queue(self, gang: str, name: str) -> None:
        handle = self._handle
        if self._quotas.set_group_queue(gang, name):
            for uid in sorted(pod.ref.uid for pod in handle.gangs.members(gang)):
                handle.ledger.note_changed(uid)
                if handle.queue.get(uid) and not handle.queue.is_held(uid):
                    handle.queue.activate_pod(uid)

    def _hand_over(self) -> None:
        """A subtree that changes pools is fenced as a node that does: its old planner's writes must not land later."""
        before, self._owners = self._owners, self._read_owners()
        moved = {key: pool for key, pool in self._owners.items() if before.get(key, pool) != pool}
        if self._handle.config.pool in moved.values():
            self._fencer.joined.add(_ANY_QUEUE)
        lost = {key for key, pool in moved.items() if pool not in ("", self._handle.config.pool)}
        for entry in list(self._handle.queue) if lost else ():
            queue = self._quotas.membership.queue_of(self._handle.queue[entry.uid][0])
            if queue and queue.key in lost:
                self._dispatcher.forbid_renewal(entry.uid)
                if plan := self._prebind.plan_of(entry.uid):
                    self._prebind.fail(plan, f"The {queue} has changed pools")

    def _read_owners(self) -> dict[str, str]:
        """By queue, the one pool that may use it, or nothing if all may."""
        queues = self._quotas.tree.queues.values() if self._handle.config.pools.names else ()
        return {each.key: "" if each.is_shared else each.pool for each in queues}
