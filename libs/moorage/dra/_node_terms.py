"""The node selector of an allocation whose devices belong to one node."""

from moorage.model.selectors import NodeTerm, Requirement


def only_on(node: str) -> tuple[NodeTerm, ...]:
    return (NodeTerm(fields=(Requirement("metadata.name", "In", (node,)),)),)
