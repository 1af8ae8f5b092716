"""Puts a trace together from what the user gave: the jobs, the nodes, and the queues to try."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from moorage._simulation.applying import stored_facts
from moorage._simulation.kinds import is_watched
from moorage._simulation.manifests import Manifest
from moorage._simulation.traces import site
from moorage._simulation.traces.from_table import EPOCH_MS, Address, PodShape, read_jobs
from moorage._simulation.traces.tables import Row
from moorage._simulation.traces.trace import GPU, Trace
from moorage.events.facts import NodeSeen, PodSeen, Seen
from moorage.events.objects import QueueSeen
from moorage.kube.wire._queues import QUEUE_NAME
from moorage.model._errors import MoorageError
from moorage.model._queues import QUOTA_LABEL, ROOT_NAMES, Queue, QueueApi
from moorage.model.config import PlannerConfig
from moorage.model.nodes import Node
from moorage.model.quantities import CPU, MEMORY
from moorage.model.values import InvalidValueError, quote

MOST_NODES = 20_000


@dataclass(frozen=True)
class Setting:
    """The cluster that a table of jobs is run on."""

    manifests: Sequence[Manifest]
    tenants: Path | None
    nodes: int | None
    gpus_per_node: int
    grace_seconds: int


def trace_in_table(jobs: Path, setting: Setting, config: PlannerConfig, resource: str | None) -> Trace:
    resource, tenants = resource or GPU, site.read_tenants(setting.tenants) if setting.tenants else {}
    objects = _facts_in([*(site.made_queue(each, tenants, resource) for each in tenants.values()), *setting.manifests])
    queues = {fact.queue.key.rstrip(" "): fact.queue for fact in objects if isinstance(fact, QueueSeen)}
    if not any(isinstance(fact, NodeSeen) for fact in objects):
        count = setting.nodes or _nodes_deserved(queues.values(), setting.gpus_per_node, resource)
        objects += stored_facts(list(site.made_nodes(count, setting.gpus_per_node, resource)))
    elif setting.nodes:
        raise MoorageError("the manifests hold Nodes, so leave out --nodes")
    nodes = [fact.node for fact in objects if isinstance(fact, NodeSeen)]
    shape = _pod_shape(nodes, resource, config.scheduler_names[0], setting.grace_seconds)
    found = read_jobs(jobs, shape, _addresses(queues))
    # Pods in a dump stay as they are if they run. Those that wait have no run time to go by.
    objects = [fact for fact in objects if not isinstance(fact, PodSeen) or fact.pod.node]
    deserved = deserved_by_leaf(queues.values(), resource)
    return Trace(objects, found, config, found[0].tasks[0].submit_ms, None, [], resource, deserved, EPOCH_MS)


def lay_over(trace: Trace, manifests: Sequence[Manifest]) -> None:
    """Puts objects in place of the recorded ones of the same names, for the whole of the trace."""
    laid = {fact.identity(): fact for fact in _facts_in(manifests)}
    trace.objects = list(({fact.identity(): fact for fact in trace.objects} | laid).values())
    trace.changes = [(time_ms, fact) for time_ms, fact in trace.changes if fact.identity() not in laid]


def deserved_by_leaf(queues: Iterable[Queue], resource: str) -> dict[str, int]:
    listed = list(queues)
    parents = {queue.parent for queue in listed}
    return {
        queue.key.rstrip(" "): max(queue.deserved.get(resource, 0), queue.guarantee.get(resource, 0))
        for queue in listed
        if not (queue.is_parent or queue.key in parents or queue.key in ROOT_NAMES)
    }


def _facts_in(manifests: Sequence[Manifest]) -> list[Seen]:
    """The facts about the objects. A queue with a bad value is refused here, where its file and line are known."""
    watched = list(filter(is_watched, manifests))
    if manifests and not watched:
        raise MoorageError(f"{manifests[0].place}: there is no Queue, ElasticQuota or Node in the manifests")
    facts = stored_facts(watched)
    for manifest, fact in zip(watched, facts, strict=True):
        if isinstance(fact, QueueSeen) and fact.queue.problem:
            with manifest.blamed():
                raise InvalidValueError(fact.queue.problem)
    return list({fact.identity(): fact for fact in facts}.values())


def _nodes_deserved(queues: Iterable[Queue], gpus_per_node: int, resource: str) -> int:
    count = math.ceil(sum(deserved_by_leaf(queues, resource).values()) / gpus_per_node)
    if not 0 < count <= MOST_NODES:
        why = f"the queues deserve {count:,} nodes" if count else "no queue deserves any GPUs"
        raise MoorageError(f"{why}, so say how large the cluster is: give --nodes, or Nodes with --filename")
    return count


def _pod_shape(nodes: Sequence[Node], resource: str, scheduler: str, grace_seconds: int) -> PodShape:
    """With each GPU a pod asks for its share of a node's CPUs and memory, since nodes are scored by those two."""
    offers = [node.allocatable for node in nodes if node.allocatable.get(resource)]
    if not offers:
        raise MoorageError(f"no Node offers {quote(resource)}; name the resource of its GPUs with --resource")
    shares = {name: min(each.get(name, 0) // each[resource] for each in offers) * 3 // 4 for name in (CPU, MEMORY)}
    return PodShape(scheduler, max(each[resource] for each in offers), shares | {resource: 1}, grace_seconds)


def _addresses(queues: dict[str, Queue]) -> Callable[[Row], Address]:
    """Says how the pods of a row get into its tenant's queue. Without queues, a tenant is only a name to report by."""
    parents = {queue.parent for queue in queues.values()}

    def address_of(row: Row) -> Address:
        if not queues:
            return Address()
        if "tenant" not in row.cells:
            raise row.refusal("it names no tenant; with queues, each job needs one in the column tenant")
        if (queue := queues.get(name := row.text("tenant"))) is None:
            raise row.refusal(f"the tenant {quote(name)} has no queue; there are {quote(', '.join(queues))}")
        if queue.is_parent or queue.key in parents:
            raise row.refusal(f"the tenant {quote(name)} is a parent, and only a leaf holds jobs")
        if queue.api is QueueApi.VOLCANO:
            return Address(annotations=((QUEUE_NAME, queue.name),))
        return Address(queue.namespace, ((QUOTA_LABEL, queue.name),) if queue.api is QueueApi.KOORDINATOR else ())

    return address_of
