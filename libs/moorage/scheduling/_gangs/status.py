"""What a PodGroup's status should say, in the words of its own API."""

from collections import Counter
from collections.abc import Sequence

from moorage.model.config import PlannerConfig
from moorage.model.gangs import SCHEDULED, GroupApi, GroupStatus, PodGroup
from moorage.model.pods import Pod
from moorage.scheduling._gangs.index import counts_toward_minimum


def status_of(group: PodGroup, members: Sequence[Pod], config: PlannerConfig) -> GroupStatus | None:
    """The status that the PodGroup should have. None if Moorage should not write one."""
    if group.problem or any(pod.scheduler not in config.scheduler_names for pod in members):
        return None
    if not members:
        elsewhere = bool(config.volcano_queues) and (group.queue or "default") not in config.volcano_queues
        if group.api is not GroupApi.VOLCANO or elsewhere or group.status.phase == "Completed":
            return None
    if group.api is GroupApi.KUBERNETES:  # its condition never becomes false again
        return GroupStatus(SCHEDULED) if sum(map(counts_toward_minimum, members)) >= max(group.min_members, 1) else None
    phases = Counter(pod.gang.phase for pod in members if pod.gang)
    counts = phases["Running"], phases["Succeeded"], phases["Failed"]
    phase = _volcano_phase(group, members) if group.api is GroupApi.VOLCANO else _phase(group, len(members), *counts)
    return GroupStatus(phase, *counts)


def _volcano_phase(group: PodGroup, members: Sequence[Pod]) -> str:
    """The phase of a Volcano PodGroup.

    It is never Pending: Volcano's job controller creates no pods in that phase, and Moorage has no queue to wait in.
    """
    if sum(map(counts_toward_minimum, members)) < group.min_members:
        return "Inqueue"
    return "Completed" if all(pod.finished for pod in members) else "Running"


def _phase(group: PodGroup, pods: int, running: int, succeeded: int, failed: int) -> str:
    if group.status.phase in ("Finished", "Failed"):
        return group.status.phase
    if succeeded >= group.min_members:
        return "Finished"
    if failed and running + succeeded + failed >= group.min_members:
        return "Failed"
    if running + succeeded >= group.min_members:
        return "Running"
    return "Scheduling" if pods >= group.min_members else "Pending"
