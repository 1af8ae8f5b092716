"""The state of each queue, as commands, the dashboard and metrics show it."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from moorage.model.pods import Pod
from moorage.model.quantities import PODS, Resources
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._quota.standing import ONE
from moorage.scheduling._quota.tree import QueueInfo


class QueueState(msgspec.Struct):
    """One queue in one pool. CPU is in millicores, and the amounts are those in force."""

    name: str
    pool: str
    parent: str
    depth: int
    used: Resources
    guarantee: Resources
    deserved: Resources
    limit: Resources
    borrowed: Resources
    """What it uses beyond what it deserves, of the resources that count in its standing."""
    standing: float
    """Its largest borrowed share of the cluster, for its weight. Among siblings, lower goes first."""
    waiting_jobs: int
    """Lone pods and gangs with a pod that waits, in its whole subtree."""
    waiting_pods: int
    problem: str
    """Why it admits nothing."""


def queue_states(quotas: Quotas, pool: str, waiting: Iterable[Pod]) -> list[QueueState]:
    """The tree, parents first, and then the queues outside it that are misplaced, or missing and named by a pod."""
    pods, jobs, seen = Counter[QueueInfo](), Counter[QueueInfo](), set[tuple[QueueInfo, str]]()
    for pod in waiting:
        if queue := quotas.membership.queue_of(pod):
            pods.update(levels := queue.path or (queue,))
            if (job := (queue, pod.gang_name or pod.ref.uid)) not in seen:
                seen.add(job)
                jobs.update(levels)
    own = (each for each in quotas.tree.queues.values() if each.pool == pool)
    outside = sorted({each for each in (*own, *pods) if not each.path}, key=lambda each: each.key)
    queues = [each for each in quotas.tree.root.subtree() if each.path] + outside
    return [_state(quotas, pool, each, jobs[each], pods[each]) for each in queues]


def _state(quotas: Quotas, pool: str, queue: QueueInfo, jobs: int, pods: int) -> QueueState:
    tally = quotas.usage.tallies[queue] if queue.path else None
    used, staying = (dict(tally.used), tally.staying) if tally else ({}, {})
    governed = quotas.standings.governed(queue, staying.keys() - {PODS})
    return QueueState(
        name=queue.key,
        pool=pool,
        parent=queue.parent.key if queue.path else queue.spec.parent,
        depth=max(len(queue.path) - 1, 0),
        used=_positive(used),
        guarantee=_positive(queue.guarantee),
        deserved=_positive(queue.deserved),
        limit=queue.spec.limit,
        borrowed=_positive({each: staying[each] - queue.deserved.get(each, 0) for each in governed}),
        standing=quotas.standings.of(queue, staying) / ONE,
        waiting_jobs=jobs,
        waiting_pods=pods,
        problem=queue.problem or queue.closed,
    )


def _positive(amounts: Resources) -> Resources:
    return {resource: amount for resource, amount in sorted(amounts.items()) if amount > 0}
