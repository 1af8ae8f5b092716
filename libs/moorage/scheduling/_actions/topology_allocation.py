"""Places a job that has network topology rules or sub-groups in free room, and says what its other pods wait for."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._gangs.search import GangSearch
from moorage.scheduling._gangs.trial import Effort
from moorage.scheduling._handle import Handle
from moorage.scheduling._placement.diagnosis import diagnose
from moorage.scheduling._queueing.queue import signature
from moorage.scheduling._results import Placed, Unplaced, Verdicts
from moorage.scheduling._topology.jobs import job_around
from moorage.scheduling._topology.search import TopologySearch


def place_around(pod: Pod, pod_set: PodSet | Unplaced, handle: Handle, failures: int, effort: Effort) -> Verdicts:
    """The verdicts for a pod whose gang, if any, has its minimum, and for the pods that go with it."""
    handle.assumed.forget(pod.ref.uid)
    if isinstance(pod_set, Unplaced):
        return {pod.ref.uid: handle.placer.run_pre_filter(pod) or pod_set}
    if refusal := handle.placer.run_pre_filter(pod):
        return {pod.ref.uid: refusal}
    effort.work += len(pod_set.members)
    whole = job_around(pod, pod_set)
    blocked = {each.ref.uid: why for each in whole.pods if (why := handle.placer.run_pre_filter(each))}
    job = whole.with_only([each for each in whole.pods if each.ref.uid not in blocked])
    verdicts = incomplete([pod, *whole.pods], job, pod_set)
    if job.pods:
        for each in job.pods:
            handle.assumed.forget(each.ref.uid)
        refusal = handle.admission.refusal(job.pods, len(job.minimum))
        verdicts |= _for_all(job.pods, refusal) if refusal else search_domains(job, handle, failures, effort)
    return awaiting_siblings(verdicts, pod, pod_set, handle) | blocked


def search_domains(
    job: Job,
    handle: Handle,
    failures: int,
    effort: Effort,
    needed_first: Callable[[list[Pod]], list[Pod]] = list,
    without_rules: Callable[[GangSearch], Verdicts] | None = None,
) -> Verdicts:
    """A verdict for each of the job's pods, or none if the search is to resume.

    `without_rules` runs the search of a job whose rules only prefer, and words its refusal.
    """
    assert job.pod_set is not None
    if not job.is_enough(job.pods):
        short = job.pod_set.shortfall({pod.ref.uid for pod in job.pods}) or f"The {job.pod_set.name} needs more pods"
        message = f"{short}, and fewer exist in whole sub-groups"
        return _for_all(job.pods, Unplaced.because(PendingReason.GANG, message, passing=True))
    if doubtful := _in_doubt(job.pod_set, handle):
        message = f"An earlier Binding of {doubtful.ref.name} may still land, and would decide the network domain"
        return _for_all(job.pods, Unplaced.because(PendingReason.GANG, message, passing=True))
    search = TopologySearch(job, handle.ledger, handle.placer, effort, failures)
    verdicts = search.place(needed_first)
    if not verdicts and (ordinary := search.without_rules()):
        effort.resume_at = () if search.is_cut_short else effort.resume_at
        verdicts = without_rules(ordinary) if without_rules else ordinary.place(needed_first)
    if effort.resume_at and not verdicts:
        return {}
    if verdicts and (len(verdicts) == len(job.pods) or not any(isinstance(e, Placed) for e in verdicts.values())):
        return _for_all(job.pods, next(iter(verdicts.values()))) | verdicts
    if not verdicts:
        return _for_all(job.pods, search.shortage.of_job())
    summary = f"The {job.pod_set.name} starts with the pods that its network domain holds, and this is not among them."
    left = next(pod for pod in job.pods if pod.ref.uid not in verdicts)
    result = handle.placer.evaluator.filter_nodes(left)
    return _for_all(job.pods, diagnose(left, result, handle.ledger, summary)._replace(plugins=())) | verdicts


def incomplete(pods: Iterable[Pod], job: Job, pod_set: PodSet) -> Verdicts:
    """The refusals of those pods that the job leaves out, since their sub-groups lack members that can be placed."""
    verdicts: Verdicts = {}
    left_out = {pod.ref.uid for pod in pods} - {pod.ref.uid for pod in job.pods}
    for each in (each for each in pod_set.walk() if each.size) if left_out else ():
        message = f"The {each.name} needs {each.needs} pods, and fewer can be placed"
        own = [pod for pod in each.pending if pod.ref.uid in left_out and pod.ref.uid not in verdicts]
        verdicts |= _for_all(own, Unplaced.because(PendingReason.GANG, message, passing=True))
    return verdicts


def awaiting_siblings(verdicts: Verdicts, pod: Pod, pod_set: PodSet, handle: Handle) -> Verdicts:
    """Has the refused pods await their siblings and hierarchy, under a signature that says which domain is theirs."""
    topics, result = handle.topology.topics_of(pod), dict(verdicts)
    refused = {uid for uid, each in verdicts.items() if isinstance(each, Unplaced)}
    rules = dict(_rules_by_pod(pod_set)) if refused else {}
    for uid in refused:
        refusal, member = verdicts[uid], handle.queue[uid][0]
        assert isinstance(refusal, Unplaced)
        if refusal.wants_room and not refusal.signature:
            unlabelled = member if member.has_inter_pod_constraints else replace(member, labels={})
            own = f"{topics[1]} {rules.get(uid)} {signature(unlabelled, handle.ledger.claims)}"
            refusal = refusal._replace(signature=own.replace("@", "") + handle.placer.distinction(member))
        result[uid] = refusal._replace(awaits=(*refusal.awaits, *topics))
    return result


def _rules_by_pod(pod_set: PodSet, above: str = "") -> Iterator[tuple[str, str]]:
    """Each pending pod's uid, with a text that is equal for the pods that need as much of the same domains."""
    level = pod_set.required.level.name if pod_set.required else ""
    domain = pod_set.hierarchy.names[pod_set.anchor] if pod_set.hierarchy and pod_set.anchor is not None else ""
    own = f"{above}/{level} {domain} {pod_set.needs} {bool(pod_set.survivors)}"
    yield from ((pod.ref.uid, own) for pod in pod_set.pending)
    for child in pod_set.children:
        yield from _rules_by_pod(child, own)


def _in_doubt(pod_set: PodSet, handle: Handle) -> Pod | None:
    """A member of a set that is about to choose its domain, for which an earlier Binding may be in flight."""
    suspects = handle.ledger.held_back.nodes_of
    choosing = (each for each in pod_set.walk() if suspects and each.required and each.pending and not each.survivors)
    return next((pod for each in choosing for pod in each.members if pod.ref.uid in suspects), None)


def _for_all(pods: Iterable[Pod], verdict: Placed | Unplaced) -> Verdicts:
    return dict.fromkeys((pod.ref.uid for pod in pods), verdict)
