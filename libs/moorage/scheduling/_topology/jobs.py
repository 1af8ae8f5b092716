"""Forms the job for pods that have network topology rules or sub-groups."""

from bisect import bisect_left
from collections.abc import Callable

from moorage.model.pods import Pod
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.pod_sets import PodSet


def with_pod_set(job: Job, pod_set: PodSet, needed_first: Callable[[list[Pod]], list[Pod]] = list) -> Job:
    """The job with its pods in the order of rank, in whole sub-groups. Pods of incomplete ones are left out."""
    pod_set = pod_set.with_pending({pod.ref.uid for pod in job.pods})

    def is_enough(placed: list[Pod]) -> bool:
        return bool(placed) and job.is_enough(placed) and not pod_set.shortfall({pod.ref.uid for pod in placed})

    order: dict[str, Pod] = {}
    ends, with_pod = [0], {pod.ref.uid: each for each in _fewest(pod_set) for pod in each}
    wanted = _of_needed_sub_groups(pod_set)
    for pod in [*(pod for pods in wanted for pod in pods), *needed_first(sorted(pod_set.pending, key=_importance))]:
        if pod.ref.uid not in order and pod.ref.uid in with_pod:
            order.update((each.ref.uid, each) for each in with_pod[pod.ref.uid])
            ends.append(len(order))
    pods = [*order.values(), *(pod for pod in pod_set.pending if pod.ref.uid not in order)]
    ends += range(len(order) + 1, len(pods) + 1)
    needed = ends[min(bisect_left(ends, True, key=lambda end: is_enough(pods[:end])), len(ends) - 1)]
    least = max(job.least, sum(map(len, wanted)), min(map(len, with_pod.values()), default=1))
    return Job(pods, is_enough, least, job.keys, pod_set, needed)


def job_around(pod: Pod, pod_set: PodSet) -> Job:
    """The job of a pod whose gang, if any, has its minimum: the outermost set without survivors, or else the pod."""
    unstarted = (each for each in pod_set.path_to(pod) if not each.survivors and (each.hierarchy or each.size))
    pods = next((each.pending for each in unstarted), [pod])
    return with_pod_set(Job(pods), pod_set.without_minima())


def _fewest(pod_set: PodSet) -> list[list[Pod]]:
    """The smallest groups of pods that can be placed. A sub-group's members beyond its size are in none."""
    inner = [pods for child in pod_set.children for pods in _fewest(child)] + [[pod] for pod in pod_set.loose]
    if pod_set.needs == 1 or not pod_set.pending:
        return inner
    pods: list[Pod] = []
    for each in inner:
        pods += each if len(pods) < pod_set.needs else []
    return [pods]


def _of_needed_sub_groups(pod_set: PodSet) -> list[list[Pod]]:
    """The pods of the first sub-groups of each policy that has a minimum."""
    wanted = []
    for each in pod_set.walk():
        for policy, least in each.least_sub_groups.items():
            own = [child for child in each.children if child.policy == policy]
            lacking = max(least - sum(bool(child.survivors) for child in own), 0)
            wanted += [child.pending[: child.needs] for child in own if child.pending and not child.survivors][:lacking]
    return wanted


def _importance(pod: Pod) -> int:
    return -pod.priority
