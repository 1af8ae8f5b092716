"""A job: the pods that must start together. A lone pod is the smallest."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from moorage.model.pods import Pod
from moorage.scheduling._gangs.pod_sets import PodSet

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
    pod_set: PodSet | None = None
    """Its pods under their network topology rules and in their sub-groups, if they have any."""
    needed: int = 0
    """How many of its first pods are enough, if whole sub-groups make that more than `least`."""

    @property
    def spare(self) -> int:
        """At most how many of its pods can be left out."""
        return len(self.pods) - self.least

    @property
    def minimum(self) -> list[Pod]:
        """The pods with which it would start."""
        return self.pods[: max(self.least, self.needed, 1)]

    @property
    def priority(self) -> int:
        """The lowest priority among its pods."""
        return min(pod.priority for pod in self.pods)

    def with_only(self, pods: list[Pod]) -> "Job":
        """The job of some of its pods, less those whose sub-group would then be incomplete."""
        if self.pod_set is None:
            return self._replace(pods=pods)
        pod_set = self.pod_set.with_pending({pod.ref.uid for pod in pods})
        uids = {pod.ref.uid for pod in pod_set.pending}
        return self._replace(pods=[pod for pod in pods if pod.ref.uid in uids], pod_set=pod_set)
