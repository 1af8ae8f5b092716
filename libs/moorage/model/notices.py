"""Something to tell an object's owner, as a Kubernetes Event."""

from typing import NamedTuple

from moorage.model.pods import PodRef


class Notice(NamedTuple):
    kind: str
    about: PodRef
    """For a Node, the namespace is empty."""
    reason: str
    message: str
    occasion: str = ""
    """Notices that are equal, occasion included, become one Event, however often they are given."""
