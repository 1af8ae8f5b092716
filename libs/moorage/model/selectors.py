"""Label selectors and node selector terms, with Kubernetes' rules for matching."""

import re
from collections.abc import Mapping

from moorage.model.values import Value

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Value, frozen=True):
    """One expression of a selector: a key, an operator and values."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
                    return False
                ours, bound = int(value), int(self.values[0])
                return ours > bound if self.operator == "Gt" else ours < bound
        return False

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator} {','.join(self.values)}".rstrip()


Selector = tuple[Requirement, ...]
"""Requirements that must all hold, so an empty selector matches everything."""


def equalities(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


class NodeTerm(Value, frozen=True):
    """A node selector term: its `matchExpressions` and `matchFields`."""

    labels: Selector = ()
    fields: Selector = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """Whether the term selects the node. Unlike an empty selector, an empty term matches nothing."""
        if not (self.labels or self.fields):
            return False
        return selects(self.labels, labels) and selects(self.fields, {"metadata.name": name})

    def __str__(self) -> str:
        return " and ".join(map(str, self.labels + self.fields)) or "an empty term"
