"""Places a gang in one statement: at least its minimum, or nothing."""

from collections import Counter
from collections.abc import Sequence

from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.scheduling._gangs.index import Gang, counts_toward_minimum
from moorage.scheduling._handle import Backlog
from moorage.scheduling._placement.placer import failure
from moorage.scheduling._preemption.search import Job
from moorage.scheduling._results import Placed, Unplaced, Verdicts, gang_topic

_ORDERS_TRIED = 4


def need_of(gang_group: Sequence[Gang], backlog: Backlog) -> Job:
    standing, waiting = _standing_and_waiting(gang_group, backlog)
    order = _needed_first(gang_group, standing, sorted(waiting, key=_seniority))
    return Job(order, lambda seated: not _shortfall(gang_group, standing + seated))


def place_party(gang_group: Sequence[Gang], backlog: Backlog, turn: int) -> Verdicts:
    """With a verdict for every member that waits. No member may have a write in flight."""
    standing, waiting = _standing_and_waiting(gang_group, backlog)
    topics = tuple(gang_topic(gang.name) for gang in gang_group)
    if short := _shortfall(gang_group, standing + waiting):
        message = f"The gang {short}, and fewer exist{' in this pool' if backlog.config.pools.names else ''}"
        return dict.fromkeys(
            (m.ref.uid for m in waiting), Unplaced.because(PendingReason.GANG, message, *topics, passing=True)
        )

    blocked: dict[str, Unplaced] = {m.ref.uid: found for m in waiting if (found := backlog.placer.run_pre_filter(m))}
    able = [member for member in waiting if member.ref.uid not in blocked]
    if short := _shortfall(gang_group, standing + able):
        culprit, (why, _, _, passing, *_) = next((m, blocked[m.ref.uid]) for m in waiting if m.ref.uid in blocked)
        message = f"The gang {short}, and {culprit.ref.name} cannot be placed: {why.message}"
        unplaced = Unplaced.because(PendingReason.GANG, message, *topics, passing=passing)
        return {**{member.ref.uid: unplaced for member in able}, **blocked}

    try:
        verdicts = _search(gang_group, standing, able, backlog, turn)
    except Exception as error:
        verdicts = dict.fromkeys((member.ref.uid for member in able), failure(error))
    for uid, verdict in verdicts.items():
        if isinstance(verdict, Unplaced) and verdict.condition.reason != PendingReason.ERROR:
            verdicts[uid] = verdict._replace(awaits=(*verdict.awaits, *topics))
    return verdicts | blocked


def _search(gang_group: Sequence[Gang], standing: list[Pod], able: list[Pod], backlog: Backlog, turn: int) -> Verdicts:
    """An order that fails is followed by one that starts with the pods that found no room, and last by small first."""
    order = _needed_first(gang_group, standing, sorted(able, key=_seniority))
    tried: list[list[str]] = []
    attempts = []
    for attempt in range(_ORDERS_TRIED):
        if (kinds := [backlog.shape(pod) + _task(pod) for pod in order]) not in tried:
            tried.append(kinds)
            attempts.append(verdicts := _attempt(gang_group, standing, order, backlog, turn))
            if not _shortfall(gang_group, standing + _placed(order, verdicts)):
                return verdicts
        if attempt == _ORDERS_TRIED - 2:
            order = _needed_first(gang_group, standing, sorted(able, key=_size))
        else:
            order = sorted(order, key=lambda pod: not isinstance(attempts[-1].get(pod.ref.uid), Unplaced))
    if sharers := _sharers(gang_group, standing, order):
        attempts.append(verdicts := _attempt(gang_group, standing, order, backlog, turn, sharers))
        if not _shortfall(gang_group, standing + _placed(order, verdicts)):
            return verdicts
    best = max(attempts, key=lambda verdicts: len(_placed(able, verdicts)))
    culprit, (why, groups, awaits, *_) = next((p, v) for p in able if isinstance(v := best.get(p.ref.uid), Unplaced))
    short, count = _shortfall(gang_group, standing + _placed(able, best)), len(standing + _placed(able, best))
    message = f"The gang {short}, and only {count} fit together. For {culprit.ref.name}: {why.message}"
    unplaced = Unplaced(Condition.of(PendingReason(why.reason), message), groups, awaits)
    return {pod.ref.uid: unplaced for pod in able}


def _attempt(
    gang_group: Sequence[Gang],
    standing: list[Pod],
    order: list[Pod],
    backlog: Backlog,
    turn: int,
    sharers: Sequence[list[Pod]] = (),
) -> Verdicts:
    """Commits only if the party is satisfied. It stops as soon as that is out of reach."""
    verdicts: Verdicts = {}
    spare = len(standing) + len(order) - sum(gang.least for gang in gang_group)
    with backlog.placer.statement() as statement:
        for pods in sharers:
            backlog.placer.anchor(statement, pods, turn)
        for pod in order:
            verdicts[pod.ref.uid] = verdict = backlog.placer.add(statement, pod, turn)
            spare -= isinstance(verdict, Unplaced)
            if spare < 0:
                return verdicts
        if not _shortfall(gang_group, standing + _placed(order, verdicts)):
            statement.commit()
    return verdicts


def _sharers(gang_group: Sequence[Gang], standing: list[Pod], order: list[Pod]) -> list[list[Pod]]:
    """The needed pods that share each claim."""
    users: dict[tuple[str, str], list[Pod]] = {}
    for pod in order[: max(sum(gang.least for gang in gang_group) - len(standing), 0)]:
        for each in pod.claims:
            users.setdefault((pod.ref.namespace, each.claim), []).append(pod)
    return [pods for pods in users.values() if len(pods) > 1]


def _needed_first(gang_group: Sequence[Gang], standing: list[Pod], order: list[Pod]) -> list[Pod]:
    """Pods that a minimum needs go before those that would be extra: first those of tasks, then those of gangs."""
    gangs = {gang.name: gang for gang in gang_group}
    have = Counter(key for pod in standing for key in (pod.gang_name, (pod.gang_name, _task(pod))))
    rank = {}
    for pod in order:
        if have[pod.gang_name, _task(pod)] < gangs[pod.gang_name].least_per_task.get(_task(pod), 0):
            have.update([pod.gang_name, (pod.gang_name, _task(pod))])
            rank[pod.ref.uid] = 0
    for pod in order:
        if pod.ref.uid not in rank:
            rank[pod.ref.uid] = 1 + (have[pod.gang_name] >= gangs[pod.gang_name].least)
            have[pod.gang_name] += 1
    return sorted(order, key=lambda pod: rank[pod.ref.uid])


def _standing_and_waiting(gang_group: Sequence[Gang], backlog: Backlog) -> tuple[list[Pod], list[Pod]]:
    members = [member for gang in gang_group for member in gang.members]
    return list(filter(counts_toward_minimum, members)), [
        backlog.queue[m.ref.uid][0] for m in members if backlog.queue.get(m.ref.uid)
    ]


def _shortfall(gang_group: Sequence[Gang], pods: list[Pod]) -> str:
    return next((f"{gang.name} needs {short}" for gang in gang_group if (short := gang.shortfall(pods))), "")


def _placed(pods: list[Pod], verdicts: Verdicts) -> list[Pod]:
    return [pod for pod in pods if isinstance(verdicts.get(pod.ref.uid), Placed)]


def _task(pod: Pod) -> str:
    return pod.gang.task if pod.gang else ""


def _seniority(pod: Pod) -> tuple[int, str, str]:
    return -pod.priority, pod.created, pod.ref.name


def _size(pod: Pod) -> tuple[int, int, int, str]:
    return len(pod.claims), pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0), pod.ref.name
