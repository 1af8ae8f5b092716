"""A job: the pods that must start together. A lone pod is the smallest."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from moorage.model.pods import Pod

PluginKeys = dict[str, tuple[Hashable, ...]]
"""By uid, each filter plugin's key for the pod."""


class Job(NamedTuple):
    pods: list[Pod]
    """Its pending pods. Those that its minimum needs come first."""
    is_enough: Callable[[list[Pod]], bool] = bool
    """Whether the job can start once these of its pods have room."""
    least: int = 1
    """Fewer of its pods are never enough. It spares a search most calls of `is_enough`."""
    keys: PluginKeys | None = None
    """Where the searches of one attempt keep what is costly to work out for each pod of a large job."""

    @property
    def spare(self) -> int:
        """At most how many of its pods can be left out."""
        return len(self.pods) - self.least

    @property
    def minimum(self) -> list[Pod]:
        """The pods with which it would start."""
        return self.pods[: max(self.least, 1)]

    @property
    def priority(self) -> int:
        """The lowest priority among its pods."""
        return min(pod.priority for pod in self.pods)
