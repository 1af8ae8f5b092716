"""Places a gang group in one statement: at least the minimum of each of its gangs, or nothing."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._gangs.index import Gang, counts_toward_minimum, members_of
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.search import GangSearch, Lack
from moorage.scheduling._gangs.trial import Effort
from moorage.scheduling._handle import Handle
from moorage.scheduling._limits import LARGE_GANG
from moorage.scheduling._placement.diagnosis import diagnose
from moorage.scheduling._placement.placer import failure
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._results import NeededSlots, Placed, Unplaced, Verdicts, gang_topic


def job_of(gangs: Sequence[Gang], queue: SchedulingQueue) -> Job:
    """The queued members of a gang group, as the job that completes its minimum."""
    return _job(gangs, *_bound_and_queued(gangs, queue))


def place_gang_group(gangs: Sequence[Gang], handle: Handle, failures: int, effort: Effort | None = None) -> Verdicts:
    """Returns a verdict for every queued member, or none if the search is to resume. No write may be in flight."""
    bound, queued = _bound_and_queued(gangs, handle.queue)
    topics = tuple(gang_topic(gang.name) for gang in gangs)
    if short := _shortfall(gangs, bound + queued):
        message = f"The gang {short}, and fewer exist{' in this pool' if handle.config.pools.names else ''}"
        unplaced = Unplaced.because(PendingReason.GANG, message, *topics, passing=True)
        return {pod.ref.uid: unplaced for pod in queued}

    checked = ((pod, handle.placer.run_pre_filter(pod) or handle.gangs.mismatch(pod)) for pod in queued)
    blocked = {pod.ref.uid: why for pod, why in checked if why}
    able = [pod for pod in queued if pod.ref.uid not in blocked]
    if short := _shortfall(gangs, bound + able):
        culprit = next(pod for pod in queued if pod.ref.uid in blocked)
        why = blocked[culprit.ref.uid]
        message = f"The gang {short}, and {culprit.ref.name} cannot be placed: {why.condition.message}"
        unplaced = Unplaced.because(PendingReason.GANG, message, *topics, passing=why.passing)
        return {**{pod.ref.uid: unplaced for pod in able}, **blocked}

    effort = effort or Effort()
    try:
        search = GangSearch(_job(gangs, bound, able), handle.ledger, handle.placer, effort, failures)
        verdicts = _search(gangs, bound, able, handle, search)
    except Exception as error:
        verdicts = dict.fromkeys((pod.ref.uid for pod in able), failure(error))
    if not verdicts:
        return {}
    refusals = {id(each): each for each in verdicts.values() if isinstance(each, Unplaced)}
    awaiting = {
        key: each._replace(awaits=(*each.awaits, *topics))
        for key, each in refusals.items()
        if each.condition.reason != PendingReason.ERROR
    }
    return {uid: awaiting.get(id(each), each) for uid, each in verdicts.items()} | blocked


def _job(gangs: Sequence[Gang], bound: list[Pod], queued: list[Pod]) -> Job:
    have = Counter(key for pod in bound for key in (pod.gang_name, (pod.gang_name, _task(pod))))
    least = sum(
        max(
            gang.least - have[gang.name],
            sum(max(n - have[gang.name, task], 0) for task, n in gang.least_per_task.items()),
        )
        for gang in gangs
    )
    order = _needed_first(gangs, bound, sorted(queued, key=_seniority))
    return Job(order, lambda placed: not _shortfall(gangs, bound + placed), least)


def _search(gangs: Sequence[Gang], bound: list[Pod], able: list[Pod], handle: Handle, search: GangSearch) -> Verdicts:
    if verdicts := search.place(partial(_needed_first, gangs, bound)):
        return verdicts
    if search.is_cut_short:
        return {}
    if search.closest:
        refusal = _refusal_after_trial(gangs, bound, able, search.closest)
    else:
        assert search.lack is not None
        refusal = _refusal_by_slots(gangs, bound, search.lack, handle)
    needed = search.lack.needed if search.lack else None
    if len(able) > LARGE_GANG:
        refusal = refusal._replace(signature=gang_topic(gangs[0].name))
        needed = needed or NeededSlots(able[0].ref.uid, 0)
    return dict.fromkeys((pod.ref.uid for pod in able), refusal._replace(needed_slots=needed))


def _refusal_after_trial(gangs: Sequence[Gang], bound: list[Pod], pods: list[Pod], closest: Verdicts) -> Unplaced:
    """Says how far the best order came, and why its first refused pod found no node."""
    culprit, why = next((pod, each) for pod in pods if isinstance(each := closest.get(pod.ref.uid), Unplaced))
    placed = bound + [pod for pod in pods if isinstance(closest.get(pod.ref.uid), Placed)]
    how_far = f"The gang {_shortfall(gangs, placed)}, and only {len(placed)} fit together"
    message = f"{how_far}. For {culprit.ref.name}: {why.condition.message}"
    return Unplaced(Condition.of(PendingReason(why.condition.reason), message), why.groups, why.awaits)


def _refusal_by_slots(gangs: Sequence[Gang], bound: list[Pod], lack: Lack, handle: Handle) -> Unplaced:
    """Says how many of the pods that lack slots would fit, and why the nodes without any have none."""
    pod, needed, usable = lack
    where = f" in one {needed.together}" * bool(needed.together) + f", one to a {needed.apart}" * bool(needed.apart)
    how_many = f"That takes room for {needed.count} like {pod.ref.name}{where}, and there is room for {usable}."
    result = handle.placer.slots.filter_nodes(pod, needed.ignored)
    return diagnose(pod, result, handle.ledger, f"The gang {_shortfall(gangs, bound)}. {how_many}")


def _needed_first(gangs: Sequence[Gang], bound: list[Pod], order: list[Pod]) -> list[Pod]:
    """Pods that a minimum needs go before those that would be extra: first those of tasks, then those of gangs."""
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


def _bound_and_queued(gangs: Sequence[Gang], queue: SchedulingQueue) -> tuple[list[Pod], list[Pod]]:
    members = members_of(gangs)
    queued = [found[0] for member in members if (found := queue.get(member.ref.uid))]
    return list(filter(counts_toward_minimum, members)), queued


def _shortfall(gangs: Sequence[Gang], pods: list[Pod]) -> str:
    """What the first gang that these pods leave below its minimum needs, or nothing."""
    return next((f"{gang.name} needs {short}" for gang in gangs if (short := gang.shortfall(pods))), "")


def _task(pod: Pod) -> str:
    return pod.gang.task if pod.gang else ""


def _seniority(pod: Pod) -> tuple[int, str, str]:
    return -pod.priority, pod.created, pod.ref.name
