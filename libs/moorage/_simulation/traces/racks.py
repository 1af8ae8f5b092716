"""Adds racks, topology rules and movable pods to a trace, and tells how many racks each gang has spanned."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from moorage._simulation.traces.trace import Job, Trace
from moorage.events.facts import NodeSeen
from moorage.model._errors import MoorageError
from moorage.model._network_topology import HierarchyApi, TopologyRule
from moorage.model.nodes import Node
from moorage.model.pods import Pod, PodTemplate
from moorage.model.values import quote

RACK_LABEL = "topology.moorage.io/rack"


class Racks(NamedTuple):
    """What the user has said about the network."""

    size: int | None = None
    """How many nodes, in the order of their names, make a rack. None keeps the nodes' own labels."""
    label: str | None = None
    rule: str = "none"
    """`preferred` or `required` gives every gang that rule for one rack."""
    movable: bool = False
    """Whether every job of one pod opts in to being moved."""


def lay_out(trace: Trace, racks: Racks) -> None:
    label = racks.label or RACK_LABEL
    if racks.size:
        numbers = {node.name: at // racks.size for at, node in enumerate(_nodes(trace))}

        def labelled(fact: NodeSeen) -> NodeSeen:
            labels = fact.node.labels | {label: f"rack-{numbers[fact.node.name]:04}"}
            return NodeSeen(replace(fact.node, labels=labels))

        trace.objects = [labelled(each) if isinstance(each, NodeSeen) else each for each in trace.objects]
        trace.changes = [(at, labelled(each) if isinstance(each, NodeSeen) else each) for at, each in trace.changes]
    if any(label in node.labels for node in _nodes(trace)):
        trace.rack_label = label
    elif racks.label or racks.rule != "none":
        raise MoorageError(
            f"no Node has the label {quote(label)}; name the racks' with --rack-label, or add --rack-size"
        )
    rule = None if racks.rule == "none" else TopologyRule(HierarchyApi.KUEUE, racks.rule == "required", (label,))
    if rule or racks.movable:
        trace.jobs = [_with_wishes(job, rule, movable=racks.movable) for job in trace.jobs]


class Spans:
    """Counts the racks of a gang. A node without the label is a rack by itself."""

    def __init__(self, trace: Trace) -> None:
        nodes, sizes = _nodes(trace), Counter[str]()
        self._racks = {node.name: node.labels.get(trace.rack_label, f" {node.name}") for node in nodes}
        for node in nodes:
            sizes[self._racks[node.name]] += node.allocatable.get(trace.resource, 0)
        self._largest = list(accumulate(sorted(sizes.values(), reverse=True)))

    def of(self, nodes: Sequence[str]) -> int:
        return len({self._racks.get(node, node) for node in nodes})

    def fewest(self, job: Job) -> int:
        """How many of the largest racks it takes to have what the job asks for."""
        return 1 + sum(each < job.amount for each in self._largest)


def _nodes(trace: Trace) -> list[Node]:
    facts = (*trace.objects, *(each for _, each in trace.changes))
    latest = {each.node.name: each.node for each in facts if isinstance(each, NodeSeen)}
    return [latest[name] for name in sorted(latest)]


def _with_wishes(job: Job, rule: TopologyRule | None, *, movable: bool) -> Job:
    def changed(pod: Pod) -> Pod:
        if pod.gang:
            return replace(pod, topology=rule) if rule else pod
        if not movable or pod.topology or pod.controller_kind in ("DaemonSet", "Node"):
            return pod
        template = replace(pod.template or PodTemplate(pod.constraints, pod.claims, pod.extended), movable=True)
        return replace(pod, controller=pod.controller or pod.ref.uid, template=template)

    return job._replace(tasks=tuple(task._replace(pod=changed(task.pod)) for task in job.tasks))
