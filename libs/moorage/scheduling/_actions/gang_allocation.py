"""Places a gang group in one statement: at least the minimum of each of its gangs, or nothing."""

from collections import Counter
from collections.abc import Sequence

from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.scheduling._gangs.index import Gang, counts_toward_minimum, members_of
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._handle import Handle
from moorage.scheduling._placement.placer import failure
from moorage.scheduling._queueing.queue import SchedulingQueue, signature
from moorage.scheduling._results import Placed, Unplaced, Verdicts, gang_topic

_ORDERS_TRIED = 4


def job_of(gangs: Sequence[Gang], queue: SchedulingQueue) -> Job:
    """The queued members of a gang group, as the job that completes its minimum."""
    bound, queued = _bound_and_queued(gangs, queue)
    order = _needed_first(gangs, bound, sorted(queued, key=_seniority))
    return Job(order, lambda placed: not _shortfall(gangs, bound + placed))


def place_gang_group(gangs: Sequence[Gang], handle: Handle, failures: int) -> Verdicts:
    """Returns a verdict for every queued member. No member may have a write in flight."""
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

    try:
        verdicts = _GangSearch(gangs, bound, handle, failures).place(able)
    except Exception as error:
        verdicts = dict.fromkeys((pod.ref.uid for pod in able), failure(error))
    for uid, verdict in verdicts.items():
        if isinstance(verdict, Unplaced) and verdict.condition.reason != PendingReason.ERROR:
            verdicts[uid] = verdict._replace(awaits=(*verdict.awaits, *topics))
    return verdicts | blocked


class _GangSearch:
    """Places the members one after another, in a few different orders."""

    def __init__(self, gangs: Sequence[Gang], bound: list[Pod], handle: Handle, failures: int) -> None:
        self._gangs, self._bound, self._failures = gangs, bound, failures
        self._placer, self._claims = handle.placer, handle.ledger.claims
        self._missing = sum(gang.least for gang in gangs) - len(bound)

    def place(self, pods: list[Pod]) -> Verdicts:
        """By priority and age, then twice with the pods that found no room first, then smallest first."""
        order = _needed_first(self._gangs, self._bound, sorted(pods, key=_seniority))
        tried: list[list[str]] = []
        results = []
        for number in range(_ORDERS_TRIED):
            if (kinds := [signature(pod, self._claims) + _task(pod) for pod in order]) not in tried:
                tried.append(kinds)
                results.append(verdicts := self._try(order))
                if not self._shortfall(order, verdicts):
                    return verdicts
            if number == _ORDERS_TRIED - 2:
                order = _needed_first(self._gangs, self._bound, sorted(pods, key=_size))
            else:
                order = sorted(order, key=lambda pod: not isinstance(results[-1].get(pod.ref.uid), Unplaced))
        if sharers := self._sharers(order):
            results.append(verdicts := self._try(order, sharers))
            if not self._shortfall(order, verdicts):
                return verdicts
        unplaced = self._refusal(pods, max(results, key=lambda verdicts: len(_placed(pods, verdicts))))
        return {pod.ref.uid: unplaced for pod in pods}

    def _try(self, order: list[Pod], sharers: Sequence[list[Pod]] = ()) -> Verdicts:
        """Commits only if every gang gets its minimum. It stops as soon as that is out of reach."""
        verdicts: Verdicts = {}
        surplus = len(order) - self._missing
        with self._placer.statement() as statement:
            for pods in sharers:
                self._placer.allocate_shared_claims(statement, pods, self._failures)
            for pod in order:
                verdicts[pod.ref.uid] = verdict = self._placer.add_pod(statement, pod, self._failures)
                surplus -= isinstance(verdict, Unplaced)
                if surplus < 0:
                    return verdicts
            if not self._shortfall(order, verdicts):
                statement.commit()
        return verdicts

    def _sharers(self, order: list[Pod]) -> list[list[Pod]]:
        """For each claim that several of the needed pods share, those pods."""
        users: dict[tuple[str, str], list[Pod]] = {}
        for pod in order[: max(self._missing, 0)]:
            for each in pod.claims:
                users.setdefault((pod.ref.namespace, each.claim), []).append(pod)
        return [pods for pods in users.values() if len(pods) > 1]

    def _shortfall(self, pods: list[Pod], verdicts: Verdicts) -> str:
        return _shortfall(self._gangs, self._bound + _placed(pods, verdicts))

    def _refusal(self, pods: list[Pod], best: Verdicts) -> Unplaced:
        """Says how far the best order came, and why its first refused pod found no node."""
        culprit, why = next((pod, each) for pod in pods if isinstance(each := best.get(pod.ref.uid), Unplaced))
        short, count = self._shortfall(pods, best), len(self._bound + _placed(pods, best))
        message = f"The gang {short}, and only {count} fit together. For {culprit.ref.name}: {why.condition.message}"
        return Unplaced(Condition.of(PendingReason(why.condition.reason), message), why.groups, why.awaits)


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


def _placed(pods: list[Pod], verdicts: Verdicts) -> list[Pod]:
    return [pod for pod in pods if isinstance(verdicts.get(pod.ref.uid), Placed)]


def _task(pod: Pod) -> str:
    return pod.gang.task if pod.gang else ""


def _seniority(pod: Pod) -> tuple[int, str, str]:
    return -pod.priority, pod.created, pod.ref.name


def _size(pod: Pod) -> tuple[int, int, int, str]:
    return len(pod.claims), pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0), pod.ref.name
