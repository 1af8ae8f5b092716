"""Rules that tie a pod to other pods: affinity, anti-affinity and spread."""

from collections.abc import Mapping

from moorage._compat import keep_old_names
from moorage.model.selectors import Selector, selects
from moorage.model.values import Value

CONTROLLER = "moorage.io/controller uid"
"""A pseudo-label that holds the uid of a replica's controller. No real label can have this key."""


class PodSelection(Value, frozen=True):
    """The pods that an affinity term selects, by label and namespace."""

    selector: Selector | None = None
    """The label selector. None selects no pod."""
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    """Selects namespaces in addition to those in `namespaces`."""

    def includes(self, namespace: str, labels: Mapping[str, str], namespace_labels: Mapping[str, str]) -> bool:
        by_label = self.namespace_selector is not None and selects(self.namespace_selector, namespace_labels)
        return (
            (by_label or namespace in self.namespaces) and self.selector is not None and selects(self.selector, labels)
        )

    def __str__(self) -> str:
        return "no pod" if self.selector is None else f"pods with {', '.join(map(str, self.selector)) or 'any labels'}"


class PodTerm(Value, frozen=True):
    """A term of pod affinity, or if `repels` is set, of pod anti-affinity."""

    topology_key: str
    pods: PodSelection
    repels: bool = False
    weight: int = 0
    """The weight of a preferred term. Zero makes the term required."""


class Spread(Value, frozen=True):
    """A topology spread constraint."""

    topology_key: str
    max_skew: int
    selector: Selector | None = None
    required: bool = True
    min_domains: int = 1
    within_affinity: bool = True
    """Whether only the nodes that the pod's node selector and affinity allow are counted."""
    within_tolerations: bool = False


class DisruptionBudget(Value, frozen=True):
    """A PodDisruptionBudget."""

    namespace: str
    name: str
    selector: Selector = ()
    """The pods that the budget covers. Empty for none, unless `covers_all`."""
    allowed: int = 0
    disrupted: tuple[str, ...] = ()
    """The names of the pods that `allowed` has been lowered for already."""
    covers_all: bool = False
    """Whether the selector is `{}`, which selects every pod of the namespace. An absent one selects none."""

    def covers(self, labels: dict[str, str]) -> bool:
        return self.covers_all or (bool(self.selector) and selects(self.selector, labels))


keep_old_names(__name__)
