"""Places a gang group in one statement: at least the minimum of each of its gangs, or nothing."""

from collections.abc import Sequence
from functools import partial

from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._actions.topology_allocation import awaiting_siblings, incomplete, search_domains
from moorage.scheduling._gangs.index import Gang
from moorage.scheduling._gangs.job import PluginKeys
from moorage.scheduling._gangs.search import GangSearch, Lack
from moorage.scheduling._gangs.templates import representatives
from moorage.scheduling._gangs.trial import Effort
from moorage.scheduling._handle import Handle
from moorage.scheduling._limits import LARGE_GANG
from moorage.scheduling._placement.diagnosis import diagnose
from moorage.scheduling._placement.placer import failure
from moorage.scheduling._queueing.jobs import bound_and_queued, job_with, needed_first, shortfall
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._results import NeededSlots, Placed, Unplaced, Verdicts, gang_topic
from moorage.scheduling._topology.jobs import with_pod_set


def place_gang_group(gangs: Sequence[Gang], handle: Handle, failures: int, effort: Effort | None = None) -> Verdicts:
    """Returns a verdict for every queued member, or none if the search is to resume. No write may be in flight."""
    bound, queued = bound_and_queued(gangs, handle.queue)
    topics = tuple(gang_topic(gang.name) for gang in gangs)
    if short := shortfall(gangs, bound + queued):
        message = f"The gang {short}, and fewer exist{' in this pool' if handle.config.pools.names else ''}"
        unplaced = Unplaced.because(PendingReason.GANG, message, *topics, passing=True)
        return {pod.ref.uid: unplaced for pod in _not_waiting_so(queued, unplaced, handle.queue)}

    refused = _blocked(queued, handle, effort.keys if effort else None)
    blocked: Verdicts = dict(refused)
    able = [pod for pod in queued if pod.ref.uid not in blocked]
    if short := shortfall(gangs, bound + able):
        culprit = next(pod for pod in queued if pod.ref.uid in blocked)
        why = refused[culprit.ref.uid]
        message = f"The gang {short}, and {culprit.ref.name} cannot be placed: {why.condition.message}"
        unplaced = Unplaced.because(PendingReason.GANG, message, *topics, passing=why.passing)
        return {**{pod.ref.uid: unplaced for pod in able}, **blocked}

    job, effort = job_with(gangs, bound, able), effort or Effort()
    if isinstance(pod_set := handle.topology.pod_set(able[0]) if able else None, Unplaced):
        return (
            dict.fromkeys((pod.ref.uid for pod in able), pod_set._replace(awaits=(*pod_set.awaits, *topics))) | blocked
        )
    if pod_set:
        job = with_pod_set(job, pod_set, partial(needed_first, gangs, bound))
        topics += handle.topology.topics_of(able[0])
        blocked = awaiting_siblings(incomplete(able, job, pod_set), able[0], pod_set, handle) | blocked
        if not (able := job.pods):
            return blocked
    try:
        if refusal := handle.admission.refusal(job.pods, len(job.minimum), bound):
            signature = refusal.signature or (topics[0] if refusal.over_limit else "")
            verdicts: Verdicts = dict.fromkeys((pod.ref.uid for pod in able), refusal._replace(signature=signature))
        elif pod_set:
            ordinary = partial(_search, gangs, bound, able, handle)
            verdicts = search_domains(job, handle, failures, effort, partial(needed_first, gangs, bound), ordinary)
            verdicts = _as_one(verdicts, gangs, able)
        else:
            search = GangSearch(job, handle.ledger, handle.placer, effort, failures)
            verdicts = _search(gangs, bound, able, handle, search)
    except Exception as error:
        verdicts = dict.fromkeys((pod.ref.uid for pod in able), failure(error))
    if not verdicts:
        return {}
    refusals = {id(each): each for each in verdicts.values() if isinstance(each, Unplaced)}
    has_started = any(isinstance(each, Placed) for each in verdicts.values())
    is_waiting = not has_started and handle.quotas.leaf_of(able[0])
    demand = handle.quotas.demand(job.pods, len(job.minimum)) if is_waiting else None
    if pod_set and has_started:
        return awaiting_siblings(verdicts, able[0], pod_set, handle) | blocked
    awaiting = {
        key: each._replace(awaits=(*each.awaits, *topics), demand=demand)
        for key, each in refusals.items()
        if each.condition.reason != PendingReason.ERROR
    }
    return {uid: awaiting.get(id(each), each) for uid, each in verdicts.items()} | blocked


def _not_waiting_so(queued: list[Pod], unplaced: Unplaced, queue: SchedulingQueue) -> list[Pod]:
    """The members to refuse. Those of a large gang that wait with this very refusal already are left as they are."""
    entries = ((pod, queue[pod.ref.uid][1]) for pod in queued[LARGE_GANG:])
    return queued[:LARGE_GANG] + [
        pod for pod, entry in entries if (entry.refusal, entry.awaits) != (unplaced.condition, unplaced.awaits)
    ]


def _blocked(queued: list[Pod], handle: Handle, keys: PluginKeys | None) -> dict[str, Unplaced]:
    """The members that cannot be placed on any node, with why. Those that copy another get its `keys`."""
    placer, blocked = handle.placer, dict[str, Unplaced]()
    for pod, like in zip(queued, representatives(queued, handle.ledger, placer.plugins), strict=True):
        if like is pod or like.ref.uid in blocked:
            if why := placer.run_pre_filter(pod) or handle.gangs.mismatch(pod):
                blocked[pod.ref.uid] = why
        elif keys is not None:
            if like.ref.uid not in keys:
                keys[like.ref.uid] = tuple(plugin.key(like) for plugin in placer.slots.plugins)
            keys[pod.ref.uid] = keys[like.ref.uid]
    return blocked


def _search(gangs: Sequence[Gang], bound: list[Pod], able: list[Pod], handle: Handle, search: GangSearch) -> Verdicts:
    if verdicts := search.place(partial(needed_first, gangs, bound)):
        return verdicts
    if search.is_cut_short:
        return {}
    if search.closest:
        refusal = _refusal_after_trial(gangs, bound, able, search.closest)
    else:
        assert search.lack is not None
        refusal = _refusal_by_slots(gangs, bound, search.lack, handle)
    refusal = refusal._replace(needed_slots=search.lack.needed if search.lack else None)
    return _as_one(dict.fromkeys((pod.ref.uid for pod in able), refusal), gangs, able)


def _as_one(verdicts: Verdicts, gangs: Sequence[Gang], pods: list[Pod]) -> Verdicts:
    """Has all members of a large gang that found no room wait under one signature."""
    refusal = next(iter(verdicts.values()), None)
    is_refused = isinstance(refusal, Unplaced) and all(each is refusal for each in verdicts.values())
    if len(pods) <= LARGE_GANG or not (is_refused and isinstance(refusal, Unplaced)) or refusal.passing:
        return verdicts
    needed = refusal.needed_slots or NeededSlots(pods[0].ref.uid, 0)
    return dict.fromkeys(verdicts, refusal._replace(signature=gang_topic(gangs[0].name), needed_slots=needed))


def _refusal_after_trial(gangs: Sequence[Gang], bound: list[Pod], pods: list[Pod], closest: Verdicts) -> Unplaced:
    """Says how far the best order came, and why its first refused pod found no node."""
    culprit, why = next((pod, each) for pod in pods if isinstance(each := closest.get(pod.ref.uid), Unplaced))
    placed = bound + [pod for pod in pods if isinstance(closest.get(pod.ref.uid), Placed)]
    how_far = f"The gang {shortfall(gangs, placed)}, and only {len(placed)} fit together"
    message = f"{how_far}. With those in place, for {culprit.ref.name}: {why.condition.message}"
    return Unplaced(Condition.of(PendingReason(why.condition.reason), message), why.groups, why.awaits)


def _refusal_by_slots(gangs: Sequence[Gang], bound: list[Pod], lack: Lack, handle: Handle) -> Unplaced:
    """Says how many of the pods that lack slots would fit, and why the nodes without any have none."""
    pod, needed, usable = lack
    where = f" in one {needed.together}" * bool(needed.together) + f", one to a {needed.apart}" * bool(needed.apart)
    how_many = f"That takes room for {needed.count} like {pod.ref.name}{where}, and there is room for {usable}."
    result = handle.placer.slots.filter_nodes(pod, needed.ignored)
    return diagnose(pod, result, handle.ledger, f"The gang {shortfall(gangs, bound)}. {how_many}")
