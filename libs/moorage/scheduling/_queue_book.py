"""Follows the queues by facts alone, for those who look on. It does not know of room that a planner only keeps."""

from msgspec.structs import replace

from moorage.events.base import Event
from moorage.events.facts import (
    ClassDeleted,
    ClassSeen,
    GroupDeleted,
    GroupSeen,
    NodeDeleted,
    NodeSeen,
    PodDeleted,
    PodSeen,
)
from moorage.model.config import PlannerConfig
from moorage.model.gangs import GroupApi
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodePoolChanged
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._quota.report import QueueState, queue_states


class QueueBook:
    def __init__(self, config: PlannerConfig) -> None:
        self._config = config
        self._pools = {pool: _PoolBook(replace(config, pool=pool)) for pool in config.pools.all}

    def apply(self, event: Event) -> None:
        for pool in self._pools.values():
            pool.apply(event)

    def states(self) -> list[QueueState]:
        return [state for pool in self._pools.values() for state in pool.states()]

    def path_of(self, pod: Pod) -> list[QueueState]:
        """A waiting pod's queue, and its ancestors."""
        book = self._pools[self._config.for_pod(pod).pool]
        queue, states = book.quotas.membership.queue_of(pod), {each.name: each for each in book.states()}
        return [states[each.key] for each in (queue.path or (queue,) if queue else ()) if each.key in states]


class _PoolBook:
    def __init__(self, config: PlannerConfig) -> None:
        self._pool, self._pods = config.pool, dict[str, Pod]()
        self._ledger = Ledger(config.zone_attributes, config.numa_strategy, config.scheduler_names)
        self._ownership = Ownership(self._ledger, config)
        self._members: dict[str, set[str]] = {}
        self.quotas = Quotas(self._ledger, self._ownership, config, self._pods.get)
        self._ledger.events.subscribe(lambda _: self.quotas.start_over(), (NodePoolChanged,))

    def apply(self, event: Event) -> None:
        match event:
            case PodSeen(pod):
                self._set_pod(pod.ref.uid, pod)
            case PodDeleted(ref):
                self._set_pod(ref.uid, None)
            case NodeSeen() | NodeDeleted():
                self._ownership.on_fact(event)
            case GroupSeen(group) if group.api is GroupApi.VOLCANO:
                self._set_group_queue(group.gang, group.queue)
            case GroupDeleted(GroupApi.VOLCANO, namespace, name):
                self._set_group_queue(f"{namespace}/{name}", "")
            case ClassSeen() | ClassDeleted():
                self.quotas.start_over()
        self.quotas.record(event)
        self._ledger.record(event)

    def states(self) -> list[QueueState]:
        self.quotas.begin_step()
        return queue_states(self.quotas, self._pool, filter(self._ownership.owns_pending, self._pods.values()))

    def _set_pod(self, uid: str, pod: Pod | None) -> None:
        if (before := self._pods.pop(uid, None)) and before.gang:
            self._members[before.gang_name].remove(uid)
            if not self._members[before.gang_name]:
                del self._members[before.gang_name]
        if pod:
            self._pods[uid] = pod
            if pod.gang:
                self._members.setdefault(pod.gang_name, set()).add(uid)
        self._ledger.note_changed(uid)

    def _set_group_queue(self, gang: str, name: str) -> None:
        for uid in self._members.get(gang, ()) if self.quotas.set_group_queue(gang, name) else ():
            self._ledger.note_changed(uid)
