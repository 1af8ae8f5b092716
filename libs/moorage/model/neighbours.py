"""Rules that tie a pod to other pods: affinity, anti-affinity and spread."""

from collections.abc import Mapping

from moorage._compat import keep_old_names
from moorage.model.selectors import Selector, selects
from moorage.model.values import Value

CONTROLLER = "moorage.io/controller uid"
"""No real label has this key. Under it a replica is known by the uid of its controller."""


class PodSelection(Value, frozen=True):
    selector: Selector | None = None
    """None selects no pod."""
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    """Adds the namespaces that it selects."""

    def includes(self, namespace: str, labels: Mapping[str, str], namespace_labels: Mapping[str, str]) -> bool:
        by_label = self.namespace_selector is not None and selects(self.namespace_selector, namespace_labels)
        return (
            (by_label or namespace in self.namespaces) and self.selector is not None and selects(self.selector, labels)
        )

    def __str__(self) -> str:
        return "no pod" if self.selector is None else f"pods with {', '.join(map(str, self.selector)) or 'any labels'}"


class PodTerm(Value, frozen=True):
    topology_key: str
    pods: PodSelection
    repels: bool = False
    weight: int = 0
    """Zero makes it required."""


class Spread(Value, frozen=True):
    topology_key: str
    max_skew: int
    selector: Selector | None = None
    required: bool = True
    min_domains: int = 1
    within_affinity: bool = True
    """Only the nodes that the pod's node selector and affinity allow are counted."""
    within_tolerations: bool = False


class DisruptionBudget(Value, frozen=True):
    """A PodDisruptionBudget."""

    namespace: str
    name: str
    selector: Selector = ()
    """As in kube-scheduler's preemption, an empty one covers no pod."""
    allowed: int = 0
    disrupted: tuple[str, ...] = ()
    """The names of the pods that `allowed` has been lowered for already."""


keep_old_names(__name__)
