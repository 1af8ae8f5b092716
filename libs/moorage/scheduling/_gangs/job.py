"""A job: the pods that must start together. A lone pod is the smallest."""

from collections.abc import Callable
from typing import NamedTuple

from moorage.model.pods import Pod


class Job(NamedTuple):
    pods: list[Pod]
    """Its pending pods. Those that its minimum needs come first."""
    is_enough: Callable[[list[Pod]], bool] = bool
    """Whether the job can start once these of its pods have room."""

    @property
    def priority(self) -> int:
        """The lowest priority among its pods."""
        return min(pod.priority for pod in self.pods)
