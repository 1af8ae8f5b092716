"""What a PodGroup's status should say, in the words of its own API."""

from collections.abc import Sequence

from moorage.model.config import PlannerConfig
from moorage.model.gangs import SCHEDULED, GroupApi, GroupStatus, PodGroup
from moorage.model.pods import Pod
from moorage.model.waivers import DEFAULT_QUEUE
from moorage.scheduling._gangs.members import Members


def serves_podless(group: PodGroup, config: PlannerConfig, owners_schedulers: Sequence[str] | None) -> bool:
    """Whether a PodGroup that has no pods yet is Moorage's. To admit another's would bypass that scheduler's queues."""
    if group.api is not GroupApi.VOLCANO or owners_schedulers is None:
        return False
    if owners_schedulers:
        return all(name in config.scheduler_names for name in owners_schedulers)
    return "volcano" in config.scheduler_names or (group.queue or DEFAULT_QUEUE) in config.volcano_queues


def status_of(
    group: PodGroup,
    members: Sequence[Pod],
    config: PlannerConfig,
    *,
    satisfied_for_good: bool = False,
    admitted: bool = True,
    owners_schedulers: Sequence[str] | None = (),
) -> GroupStatus | None:
    """The status that the PodGroup should have. None if Moorage should not write one.

    A gang that is `satisfied_for_good` never returns to an earlier phase, so its status keeps that through a restart.
    """
    members = Members.of(members)
    if group.problem or any(scheduler not in config.scheduler_names for scheduler in members.schedulers):
        return None
    if group.status.phase == "Completed" and members.finished == len(members):
        return None  # its finished pods are being deleted
    if not (members or serves_podless(group, config, owners_schedulers)):
        return None
    if group.api is GroupApi.KUBERNETES:  # its condition never becomes false again
        return GroupStatus(SCHEDULED) if members.bound.total() >= max(group.min_members, 1) else None
    counts = members.phases["Running"], members.phases["Succeeded"], members.phases["Failed"]
    if group.api is GroupApi.VOLCANO:
        # Volcano's job controller creates no pods while the phase is Pending.
        phase = _volcano_phase(group, members, satisfied_for_good=satisfied_for_good) if admitted else "Pending"
        return GroupStatus(phase, *counts)
    phase = _phase(group, len(members), *counts)
    return GroupStatus("Running" if satisfied_for_good and phase in ("Pending", "Scheduling") else phase, *counts)


def _volcano_phase(group: PodGroup, members: Members, *, satisfied_for_good: bool) -> str:
    """The phase of a Volcano PodGroup that has been admitted."""
    if members.bound.total() < group.min_members and not satisfied_for_good:
        return "Inqueue"
    return "Completed" if members.bound and members.finished == len(members) else "Running"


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
