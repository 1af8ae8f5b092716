"""Something to tell an object's owner, as a Kubernetes Event."""

from typing import NamedTuple

from moorage.model.pods import PodRef


class Notice(NamedTuple):
    kind: str
    about: PodRef
    """The object that the Event is about. For a Node, the namespace is empty."""
    reason: str
    message: str
    occasion: str = ""
    """Tells repeats apart: equal notices, this field included, become one Event however often they are sent."""
    api_version: str = "v1"
