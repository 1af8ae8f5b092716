"""Reads the cluster that a simulation starts from: out of the event log, or out of a dump of its objects."""

from collections.abc import Collection, Iterable, Sequence

from moorage._simulation.applying import stored_facts
from moorage._simulation.manifests import Manifest
from moorage.events.facts import NodeSeen, PodSeen, Seen
from moorage.events.subjects import pattern
from moorage.history.inquiry import config_at
from moorage.history.sources import Source
from moorage.history.state import state_at
from moorage.model._errors import MoorageError
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod


async def cluster_in_log(source: Source) -> tuple[list[Seen], PlannerConfig]:
    """The facts about every object at the end of the log, and the planner's configuration at that time."""
    view = await state_at(source)
    if not view.complete:
        why = view.fault or view.too_new or "the watcher has yet to list it"
        raise MoorageError(f"the log does not show the whole cluster just now: {why}")
    return list(view.facts), await config_at(source, view.sequence) or PlannerConfig()


def cluster_in_dump(dump: Sequence[Manifest], argument: str) -> tuple[list[Seen], PlannerConfig]:
    """The facts about the objects in a dump, and the default configuration. An error names `argument` as the source."""
    facts = stored_facts(dump)
    if not any(isinstance(fact, NodeSeen) for fact in facts):
        raise MoorageError(f"the files of {argument} hold no Node; start with `kubectl get nodes,pods -A -o yaml`")
    return facts, PlannerConfig()


async def pods_as_created(source: Source, bound: Iterable[Pod]) -> dict[str, Pod]:
    """By uid, the last fact about each pod before it was bound, if the log still has it. Only that has its rules."""
    found = {}
    for pod in bound:
        async for record in source.read(pattern(PodSeen, node="", namespace=pod.ref.namespace, name=pod.ref.name)):
            if isinstance(record.event, PodSeen) and record.event.pod.ref == pod.ref:
                found[pod.ref.uid] = record.event.pod
    return found


def pods_as_dumped(dump: Sequence[Manifest], nodes: Collection[str]) -> dict[str, Pod]:
    """By uid, the pods on these nodes as they would be without a node, which keeps their rules."""
    bound = (each for each in dump if each.kind == "Pod" and each.body.get("spec", {}).get("nodeName") in nodes)
    unbound = [each._replace(body=each.body | {"spec": each.body["spec"] | {"nodeName": ""}}) for each in bound]
    return {fact.pod.ref.uid: fact.pod for fact in stored_facts(unbound) if isinstance(fact, PodSeen)}
