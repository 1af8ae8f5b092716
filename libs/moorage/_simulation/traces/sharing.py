"""The ways of sharing a cluster that one trace can be compared under."""

import dataclasses
from enum import StrEnum
from typing import TypeVar

from msgspec.structs import replace

from moorage._simulation.traces.trace import Trace
from moorage.events.base import Event
from moorage.events.objects import QueueSeen
from moorage.model.quantities import larger
from moorage.model.waivers import Waiver

E = TypeVar("E", bound=Event)


class Sharing(StrEnum):
    PARTITIONS = "partitions"
    """Each queue is limited to what it deserves."""
    POOL = "pool"
    """There are no queues."""
    NEVER = "never"
    DESERVED = "deserved"
    FAIR = "fair"
    """This and the two before it are the values of the setting `queues.reclaim`."""


def shared(trace: Trace, sharing: Sharing) -> Trace:
    """The same jobs on the same nodes, under another way of sharing them."""
    config = trace.config
    if sharing is Sharing.POOL:
        waivers = tuple(sorted({*config.waivers, Waiver.VOLCANO_QUEUES.value, Waiver.ELASTIC_QUOTAS.value}))
        return dataclasses.replace(trace, config=replace(config, waivers=waivers))
    if sharing is Sharing.PARTITIONS:
        changes = [(time_ms, _partitioned(fact)) for time_ms, fact in trace.changes]
        objects, config = list(map(_partitioned, trace.objects)), replace(config, reclaim=Sharing.NEVER.value)
        return dataclasses.replace(trace, objects=objects, changes=changes, config=config)
    return dataclasses.replace(trace, config=replace(config, reclaim=sharing.value))


def _partitioned(fact: E) -> E:
    if not isinstance(fact, QueueSeen):
        return fact
    queue = fact.queue
    own = {name: min(n, queue.limit.get(name, n)) for name, n in larger(queue.deserved, queue.guarantee).items()}
    return replace(fact, queue=replace(queue, limit=queue.limit | own))
