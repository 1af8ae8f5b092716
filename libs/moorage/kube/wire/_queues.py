"""Reads Volcano's Queue, the ElasticQuotas of Koordinator and scheduler-plugins, and what pods say about queues."""

from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, field
from msgspec.structs import replace

from moorage.kube.wire.meta import Metadata, Quantities, Wire, annotation, metadata_of
from moorage.kube.wire.nesting import decoder
from moorage.model._queues import DEFAULT_QUOTA, ROOT_NAMES, History, Queue, QueueApi
from moorage.model.durations import parse_go_milliseconds, parse_milliseconds
from moorage.model.pools import DEFAULT_POOL
from moorage.model.quantities import BILLION, CPU, MEMORY, Resources, parse_resources
from moorage.model.selectors import Requirement, Selector
from moorage.model.values import InvalidValueError, quote, shorten

QUEUE_NAME = "scheduling.volcano.sh/queue-name"
MIN_RUN_TIME = "scheduling.moorage.io/min-run-time"
POOL = "scheduling.moorage.io/pool"
MOVABLE = "scheduling.moorage.io/movable"
HISTORY = "scheduling.moorage.io/history"

_Q = "quota.scheduling.koordinator.sh"
_PREEMPTABLE = "volcano.sh/preemptable"
_COOLDOWN = "volcano.sh/cooldown-time"
_NODE_GROUP = "volcano.sh/nodegroup-name"
_LONGEST_NAME = 253
_LARGEST_WEIGHT = 2**31 - 1


class _NodeGroups(Wire):
    required: tuple[str, ...] | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[str, ...] | None = field(default=None, name="preferredDuringSchedulingIgnoredDuringExecution")


class _Affinity(Wire):
    node_group_affinity: _NodeGroups | None = None
    node_group_anti_affinity: _NodeGroups | None = None


class _Guarantee(Wire):
    resource: Quantities | None = None


class _VolcanoSpec(Wire):
    guarantee: _Guarantee | None = None
    deserved: Quantities | None = None
    capability: Quantities | None = None
    weight: int | None = None
    priority: int | None = None
    reclaimable: bool | None = None
    dequeue_strategy: str | None = None
    affinity: _Affinity | None = None


class _VolcanoQueue(Wire):
    spec: _VolcanoSpec | None = None


class _QuotaSpec(Wire):
    min: Quantities | None = None
    max: Quantities | None = None


class _ElasticQuota(Wire):
    spec: _QuotaSpec | None = None


class _Parent(Wire):
    parent: str | None = None


class _Status(Wire):
    state: str | None = None
    allocated: Quantities | None = None
    used: Quantities | None = None


class _ParentAndStatus(Wire):
    spec: _Parent | None = None
    status: _Status | None = None


class _History(Wire):
    standing: Annotated[float, Meta(ge=0, le=BILLION)]
    at_ms: Annotated[int, Meta(ge=0, lt=2**62)]


_decode_volcano, _decode_quota = decoder(_VolcanoQueue), decoder(_ElasticQuota)
_decode_parent_and_status = decoder(_ParentAndStatus)


def parse_queue(api: QueueApi, raw: Raw) -> Queue:
    """Parses a queue. A bad value becomes its `problem`, and it keeps its place in the tree, where its pods count."""
    meta = metadata_of(raw)
    queue = blank_queue(api, meta)
    for read in (_place_in_tree, _with_amounts, _with_annotations):
        try:
            queue = read(queue, meta, raw)
        except (InvalidValueError, msgspec.ValidationError) as error:
            queue = replace(queue, problem=queue.problem or shorten(str(error).replace("`$.", "`"), 400))
    return replace(queue, parent="") if queue.parent in ROOT_NAMES else queue


def blank_queue(api: QueueApi, meta: Metadata, problem: str = "") -> Queue:
    created, pool = meta.creation_timestamp or "", _name(meta.annotations.get(POOL)) or DEFAULT_POOL
    return Queue(api, meta.name, meta.namespace, meta.resource_version, created, pool=pool, problem=problem)


def history_annotation(history: History) -> str:
    return msgspec.json.encode(_History(history.standing / BILLION, history.at_ms)).decode()


def named_queue(meta: Metadata) -> str:
    """The Volcano queue that a pod's annotation names. Empty if there is none."""
    return _name(meta.annotations.get(QUEUE_NAME) or meta.annotations.get("volcano.sh/queue-name"))


def is_protected(meta: Metadata) -> bool:
    said = meta.labels.get(f"{_Q}/preemptible"), meta.labels.get(_PREEMPTABLE), meta.annotations.get(_PREEMPTABLE)
    return "false" in said


def is_movable(meta: Metadata) -> bool:
    return "true" in (meta.annotations.get(MOVABLE), meta.labels.get(_PREEMPTABLE), meta.annotations.get(_PREEMPTABLE))


def cooldown_ms(meta: Metadata) -> int:
    """The pod's own minimum run time. As in Volcano, a value that is no duration counts as none."""
    text = meta.labels.get(_COOLDOWN) or meta.annotations.get(_COOLDOWN)
    return (parse_go_milliseconds(text) or 0) if text else 0


def amounts(quantities: Quantities | None, where: str) -> Resources:
    try:
        return parse_resources(quantities or {})
    except InvalidValueError as error:
        raise InvalidValueError(f"{where}: {error}") from None


def _place_in_tree(queue: Queue, meta: Metadata, raw: Raw) -> Queue:
    wire = _decode_parent_and_status(raw)
    status = wire.status or _Status()
    with suppress(InvalidValueError):  # a status that cannot be read is written anew
        queue = replace(queue, used=amounts(status.allocated or status.used, "status"))
    if queue.api is QueueApi.VOLCANO:
        closed = "" if status.state == "Open" else _name(status.state)
        return replace(queue, parent=_name(wire.spec.parent if wire.spec else ""), closed=closed)
    if queue.api is QueueApi.KOORDINATOR:
        parent, is_parent = _name(meta.labels.get(f"{_Q}/parent")), meta.labels.get(f"{_Q}/is-parent") == "true"
        return replace(queue, parent=parent, is_parent=is_parent, reclaimable=meta.name != DEFAULT_QUOTA)
    return queue


def _with_amounts(queue: Queue, meta: Metadata, raw: Raw) -> Queue:
    if queue.api is QueueApi.VOLCANO:
        return _with_volcano_spec(queue, _decode_volcano(raw).spec or _VolcanoSpec())
    spec = _decode_quota(raw).spec or _QuotaSpec()
    queue = replace(queue, deserved=amounts(spec.min, "spec.min"), limit=amounts(spec.max, "spec.max"))
    if queue.api is QueueApi.PLUGINS:
        return queue
    key = f"{_Q}/shared-weight"
    weights = {name: n for name, n in amounts(annotation(meta, key, Quantities), f"annotation {key}").items() if n}
    lends = meta.labels.get(f"{_Q}/allow-lent-resource") != "false"
    return replace(queue, guarantee={} if lends else queue.deserved, shared_weight=queue.limit | weights)


def _with_volcano_spec(queue: Queue, spec: _VolcanoSpec) -> Queue:
    if spec.weight is not None and not 0 < spec.weight <= _LARGEST_WEIGHT:
        raise InvalidValueError(f"spec.weight is {quote(spec.weight)}, but must be from 1 to {_LARGEST_WEIGHT}")
    if spec.dequeue_strategy not in (None, "", "fifo", "traverse"):
        raise InvalidValueError(f"spec.dequeueStrategy is {quote(spec.dequeue_strategy)}, but must be fifo or traverse")
    affinity = spec.affinity or _Affinity()
    wanted, avoided = affinity.node_group_affinity or _NodeGroups(), affinity.node_group_anti_affinity or _NodeGroups()
    limit = amounts(spec.capability, "spec.capability")
    return replace(
        queue,
        guarantee=amounts(spec.guarantee.resource if spec.guarantee else None, "spec.guarantee.resource"),
        deserved=amounts(spec.deserved, "spec.deserved"),
        limit={name: amount for name, amount in limit.items() if amount or name not in (CPU, MEMORY)},
        weight=spec.weight or 1,
        priority=spec.priority or 0,
        reclaimable=spec.reclaimable is not False,
        fifo=spec.dequeue_strategy == "fifo",
        required_nodes=_node_groups(wanted.required, avoided.required),
        preferred_nodes=_node_groups(wanted.preferred, avoided.preferred),
    )


def _node_groups(wanted: tuple[str, ...] | None, avoided: tuple[str, ...] | None) -> Selector:
    named = ("In", wanted), ("NotIn", avoided)
    return tuple(Requirement(_NODE_GROUP, operator, groups) for operator, groups in named if groups)


def _with_annotations(queue: Queue, meta: Metadata, _: Raw) -> Queue:
    queue = replace(queue, movable=meta.annotations.get(MOVABLE) == "true")
    with suppress(InvalidValueError):  # it is Moorage's own, and is written anew
        if history := annotation(meta, HISTORY, _History):
            queue = replace(queue, history=History(round(history.standing * BILLION), history.at_ms))
    if queue.api is QueueApi.KOORDINATOR:
        queue = replace(queue, namespaces=tuple(annotation(meta, f"{_Q}/namespaces", list[str]) or ()))
    if not (text := meta.annotations.get(MIN_RUN_TIME)):
        return queue
    try:
        milliseconds = parse_go_milliseconds(text)
        return replace(queue, min_run_ms=parse_milliseconds(text) if milliseconds is None else milliseconds)
    except InvalidValueError:
        message = f"annotation {MIN_RUN_TIME} is {quote(text)}, which is not a duration such as 10m or 1h30m"
        return replace(queue, problem=queue.problem or message)


def _name(text: str | None) -> str:
    return shorten(text or "", _LONGEST_NAME)
