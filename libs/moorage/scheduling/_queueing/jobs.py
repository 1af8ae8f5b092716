"""Forms the job of a gang group from its queued members."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from moorage.model.pods import Pod
from moorage.scheduling._gangs.index import Gang, counts_toward_minimum, members_of
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._limits import LARGE_GANG
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._topology.jobs import job_around, with_pod_set


def job_of(gangs: Sequence[Gang], queue: SchedulingQueue) -> Job:
    """The queued members of a gang group, as the job that completes its minimum."""
    job = job_with(gangs, *bound_and_queued(gangs, queue))
    return job._replace(keys={}) if len(job.pods) > LARGE_GANG else job


def by_topology(pod: Pod, job: Job, pod_set: PodSet, gangs: Sequence[Gang]) -> Job:
    """The pod's job under its topology rules. `gangs` is its gang group, if that is below its minimum."""
    bound = list(filter(counts_toward_minimum, members_of(gangs)))
    ruled = with_pod_set(job, pod_set, partial(needed_first, gangs, bound)) if gangs else job_around(pod, pod_set)
    return ruled if ruled.pods else job


def job_with(gangs: Sequence[Gang], bound: list[Pod], queued: list[Pod]) -> Job:
    have = Counter(key for pod in bound for key in (pod.gang_name, (pod.gang_name, _task(pod))))
    least = sum(
        max(
            gang.least - have[gang.name],
            sum(max(n - have[gang.name, task], 0) for task, n in gang.least_per_task.items()),
        )
        for gang in gangs
    )
    order = needed_first(gangs, bound, sorted(queued, key=_seniority))
    return Job(order, lambda placed: not shortfall(gangs, bound + placed), least)


def needed_first(gangs: Sequence[Gang], bound: list[Pod], order: list[Pod]) -> list[Pod]:
    """Pods that a minimum needs go before those that would be extra: first those of tasks, then those of gangs."""
    if len(gangs) == 1 and not gangs[0].least_per_task:
        return order
    by_name = {gang.name: gang for gang in gangs}
    have = Counter(key for pod in bound for key in (pod.gang_name, (pod.gang_name, _task(pod))))
    rank = {}
    for pod in order:
        if have[pod.gang_name, _task(pod)] < by_name[pod.gang_name].least_per_task.get(_task(pod), 0):
            have.update([pod.gang_name, (pod.gang_name, _task(pod))])
            rank[pod.ref.uid] = 0
    for pod in order:
        if pod.ref.uid not in rank:
            rank[pod.ref.uid] = 1 + (have[pod.gang_name] >= by_name[pod.gang_name].least)
            have[pod.gang_name] += 1
    return sorted(order, key=lambda pod: rank[pod.ref.uid])


def bound_and_queued(gangs: Sequence[Gang], queue: SchedulingQueue) -> tuple[list[Pod], list[Pod]]:
    members = members_of(gangs)
    queued = [found[0] for member in members if (found := queue.get(member.ref.uid))]
    return list(filter(counts_toward_minimum, members)), queued


def shortfall(gangs: Sequence[Gang], pods: list[Pod]) -> str:
    """What the first gang that these pods leave below its minimum needs, or nothing."""
    return next((f"{gang.name} needs {short}" for gang in gangs if (short := gang.shortfall(pods))), "")


def _task(pod: Pod) -> str:
    return pod.gang.task if pod.gang else ""


def _seniority(pod: Pod) -> tuple[int, str, str]:
    return -pod.priority, pod.created, pod.ref.name
