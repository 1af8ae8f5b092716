"""Tells a change to a pod that some rule reads from one that none does, such as a label that only reports progress."""

from collections import Counter
from collections.abc import Iterable, Sequence

from moorage.events.facts import PodDeleted, PodSeen
from moorage.model.pods import Pod
from moorage.model.selectors import Selector, selects
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.reservations import ignores_reservations
from moorage.scheduling._framework.plugin import ClusterPlugin, Plugin, is_built_in
from moorage.scheduling._quota.membership import QUEUE_LABELS


class LabelReaders:
    """All that selects pods by label: the affinity and spread of any pod, disruption budgets, and users' plugins."""

    def __init__(self, ledger: Ledger, plugins: Sequence[Plugin], facts: Iterable[object]) -> None:
        self._ledger = ledger
        self._own_plugins = [each for each in plugins if not is_built_in(each)]
        self._of_pod: dict[str, tuple[Selector, ...]] = {}
        self._by_key: dict[str, Counter[Selector]] = {}
        for fact in facts:
            if isinstance(fact, PodSeen):
                self.record(fact)

    def record(self, fact: PodSeen | PodDeleted) -> None:
        uid, now = (fact.pod.ref.uid, _selectors(fact.pod)) if isinstance(fact, PodSeen) else (fact.pod.uid, ())
        if now != self._of_pod.get(uid, ()):
            self._count(self._of_pod.pop(uid, ()), -1)
            self._count(now, +1)
            self._of_pod |= {uid: now} if now else {}

    def are_alike(self, before: Pod, pod: Pod) -> bool:
        """Whether no rule tells the two states of a pod apart."""
        if not pod.has_same_needs_but_labels(before):
            return False
        if pod.labels == before.labels:
            return True
        old, new = before.selectable, pod.selectable
        keys = [key for key in old.keys() | new.keys() if old.get(key) != new.get(key)]
        if not QUEUE_LABELS.isdisjoint(keys):
            return False
        owned_by = self._ledger.reservations.owned_by
        if not pod.node and len({(owned_by(each).digest, ignores_reservations(each)) for each in (before, pod)}) > 1:
            return False
        selectors = [each for key in keys for each in self._by_key.get(key, ())]
        selectors += [each.selector for each in self._ledger.budgets.values() if each.namespace == pod.ref.namespace]
        if any(each and selects(each, old) != selects(each, new) for each in selectors):
            return False
        return not any(_tells_apart(each, before, pod) for each in self._own_plugins)

    def _count(self, selectors: Iterable[Selector], sign: int) -> None:
        for selector in selectors:
            for key in {each.key for each in selector}:
                counts = self._by_key.setdefault(key, Counter())
                counts[selector] += sign
                if not counts[selector]:
                    del counts[selector]
                if not counts:
                    del self._by_key[key]


def _selectors(pod: Pod) -> tuple[Selector, ...]:
    if not (pod.terms or pod.constraints.spreads):
        return ()
    selectors = *(term.pods.selector for term in pod.terms), *(each.selector for each in pod.constraints.spreads)
    return tuple(filter(None, selectors))


def _tells_apart(plugin: Plugin, before: Pod, pod: Pod) -> bool:
    """A plugin's `key` covers what it reads of a pod, unless it has hooks that may read more."""
    if isinstance(plugin, ClusterPlugin) or plugin.has("on_allocate"):
        return True
    try:
        return (plugin.key(before), plugin.pre_filter(before)) != (plugin.key(pod), plugin.pre_filter(pod))
    except Exception:  # the pod's next attempt reports the defect
        return True
