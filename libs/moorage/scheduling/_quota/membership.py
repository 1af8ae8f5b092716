"""Tells which queue a pod is in."""

from moorage.model._queues import DEFAULT_QUOTA, QUOTA_LABEL, SYSTEM_QUOTA, Queue, QueueApi
from moorage.model.config import PlannerConfig
from moorage.model.gangs import GroupApi
from moorage.model.pods import HIGHEST_USER_PRIORITY, Pod
from moorage.model.waivers import DEFAULT_QUEUE
from moorage.scheduling._quota.tree import QueueInfo, Tree, is_waived

_KUEUE = "kueue.x-k8s.io/podset"
QUEUE_LABELS = frozenset({QUOTA_LABEL, _KUEUE})
"""The labels that decide which queue a pod is in."""


class Membership:
    def __init__(
        self, tree: Tree, config: PlannerConfig, of_groups: dict[str, str], of_namespaces: dict[str, str]
    ) -> None:
        """The two mappings give the Volcano queue that a PodGroup or a namespace names. They may change."""
        self._queues, self._config = tree.queues, config
        self._of_groups, self._of_namespaces = of_groups, of_namespaces
        self._missing: dict[str, QueueInfo] = {}
        oldest_last = sorted((each for each in tree.queues.values() if each.exists), key=_age, reverse=True)
        quotas = [each for each in oldest_last if each.spec.api is QueueApi.KOORDINATOR]
        self._by_namespace = {each.spec.namespace: each for each in oldest_last if each.spec.api is QueueApi.PLUGINS}
        self._by_namespace |= {name: each for each in quotas for name in each.spec.namespaces}
        self._by_namespace |= {each.key: each for each in quotas if each.key == each.spec.namespace}
        self._default = tree.queues.get(DEFAULT_QUEUE) or tree.queues.get(DEFAULT_QUOTA)

    def queue_of(self, pod: Pod) -> QueueInfo | None:
        if pod.priority > HIGHEST_USER_PRIORITY:
            return None
        is_volcanos = pod.gang and pod.gang.api is GroupApi.VOLCANO
        for name in (self._of_groups.get(pod.gang_name) if is_volcanos else "", pod.queue):
            if name and name != DEFAULT_QUEUE:
                return self.named(QueueApi.VOLCANO, name)
        for reliance in pod.constraints.reliances:  # the only trace of the annotation in a fact of 0.1.0
            if reliance.queue:
                return self.named(QueueApi.VOLCANO, reliance.queue)
        if (name := pod.labels.get(QUOTA_LABEL)) and (name != DEFAULT_QUOTA or name in self._queues):
            return None if name == SYSTEM_QUOTA else self.named(QueueApi.KOORDINATOR, name)
        if _KUEUE in pod.labels:
            return None
        return self.of_namespace(pod.ref.namespace, is_own=pod.scheduler in self._config.scheduler_names)

    def of_namespace(self, namespace: str, *, is_own: bool) -> QueueInfo | None:
        """The queue of the namespace's pods that name none. Only Moorage's own fall back on a default queue."""
        if (name := self._of_namespaces.get(namespace)) and (name != DEFAULT_QUEUE or name in self._queues):
            return self.named(QueueApi.VOLCANO, name)
        return self._by_namespace.get(namespace) or (self._default if is_own else None)

    def named(self, api: QueueApi, name: str) -> QueueInfo | None:
        """The queue of that name, or a closed stand-in if there is none. None if it is waived."""
        if is_waived(api, name, self._config):
            return None
        if found := self._queues.get(name) or self._missing.get(name):
            return found
        missing = self._missing[name] = QueueInfo(Queue(api, name), name, exists=False)
        missing.closed = f"The {missing} does not exist: no Queue or ElasticQuota has that name"
        return missing


def _age(queue: QueueInfo) -> tuple[str, str]:
    return queue.spec.created, queue.key
