"""How nodes and pods are divided between planners."""

from collections.abc import Mapping

from moorage.model.pods import Constraints
from moorage.model.selectors import Selector
from moorage.model.values import Value

DEFAULT_POOL = "default"
"""The pool of every node and pod that is in no other pool."""


class Pools(Value, frozen=True):
    """The configured pools. A pool is the nodes that have one value of one label."""

    label: str = ""
    names: tuple[str, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        return DEFAULT_POOL, *self.names

    def of_node(self, labels: Mapping[str, str]) -> str:
        return labels[self.label] if self.names and labels.get(self.label) in self.names else DEFAULT_POOL

    def of_pod(self, constraints: Constraints) -> str:
        """The pool that the pod's node selector names, or else every term of its required node affinity."""
        if not self.names:
            return DEFAULT_POOL
        if (selected := self._required_by(constraints.node_selector)) != DEFAULT_POOL:
            return selected
        named = {self._required_by(term.labels) for term in constraints.node_terms}
        return named.pop() if len(named) == 1 else DEFAULT_POOL

    def _required_by(self, selector: Selector) -> str:
        values = (each.values for each in selector if each.key == self.label and each.operator == "In")
        return next((each[0] for each in values if len(each) == 1 and each[0] in self.names), DEFAULT_POOL)
