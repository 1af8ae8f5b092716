"""How namespaces, priority classes, disruption budgets and the objects of storage become facts."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Raw

from moorage.events import facts, objects
from moorage.events.facts import Seen
from moorage.kube.wire import storage
from moorage.kube.wire._queues import named_queue
from moorage.kube.wire.meta import Metadata, Object, metadata_of
from moorage.kube.wire.neighbours import parse_budget
from moorage.kube.wire.nesting import decoder
from moorage.model.neighbours import DisruptionBudget
from moorage.model.selectors import NodeTerm
from moorage.model.storage import Capacity, StorageClass, Volume, VolumeClaim

_STORAGE = "storage.k8s.io"


class Reader(NamedTuple):
    """How to parse one kind of object. `blank` builds the fact about an object that cannot be parsed."""

    group: str
    read: Callable[[Raw], Seen]
    blank: Callable[[Metadata, str], Seen]

    def stand_in(self, raw: Raw, problem: str) -> Seen:
        return self.blank(metadata_of(raw), problem)


class _PriorityClass(Object):
    value: int = 0


_decode_priority = decoder(_PriorityClass)


def _namespace(raw: Raw) -> Seen:
    meta = metadata_of(raw)
    return objects.NamespaceSeen(meta.name, meta.labels, named_queue(meta))


def _attachment(raw: Raw) -> Seen:
    spec = storage.spec_of(raw)
    return objects.AttachmentSeen(
        metadata_of(raw).name, spec["nodeName"], spec["source"].get("persistentVolumeName", "")
    )


def _csi_driver(raw: Raw) -> Seen:
    spec = storage.spec_of(raw)
    return objects.CsiDriverSeen(
        metadata_of(raw).name, bool(spec.get("storageCapacity")), bool(spec.get("preventPodSchedulingIfMissing"))
    )


READERS = {
    facts.NAMESPACES: Reader(
        "",
        _namespace,
        lambda meta, _: objects.NamespaceSeen(meta.name),
    ),
    facts.PRIORITY_CLASSES: Reader(
        "scheduling.k8s.io",
        lambda raw: objects.PriorityClassSeen(metadata_of(raw).name, _decode_priority(raw).value),
        lambda meta, _: objects.PriorityClassSeen(meta.name),
    ),
    facts.BUDGETS: Reader(
        "policy",
        lambda raw: objects.BudgetSeen(parse_budget(raw)),
        lambda meta, _: objects.BudgetSeen(DisruptionBudget(meta.namespace, meta.name)),
    ),
    facts.VOLUME_CLAIMS: Reader(
        "",
        lambda raw: objects.VolumeClaimSeen(storage.parse_volume_claim(raw)),
        lambda meta, why: objects.VolumeClaimSeen(
            VolumeClaim(meta.namespace, meta.name, obstacle=f"cannot be read: {why}")
        ),
    ),
    facts.VOLUMES: Reader(
        "",
        lambda raw: objects.VolumeSeen(storage.parse_volume(raw)),
        lambda meta, _: objects.VolumeSeen(Volume(meta.name, node_terms=(NodeTerm(),))),
    ),
    facts.STORAGE_CLASSES: Reader(
        _STORAGE,
        lambda raw: objects.StorageClassSeen(storage.parse_storage_class(raw)),
        lambda meta, _: objects.StorageClassSeen(StorageClass(meta.name)),
    ),
    facts.CSI_NODES: Reader(
        _STORAGE,
        lambda raw: objects.CsiNodeSeen(
            metadata_of(raw).name, storage.attach_limits(raw), storage.registered_drivers(raw)
        ),
        lambda meta, _: objects.CsiNodeSeen(meta.name),
    ),
    facts.CSI_DRIVERS: Reader(
        _STORAGE,
        _csi_driver,
        lambda meta, _: objects.CsiDriverSeen(meta.name),
    ),
    facts.CAPACITIES: Reader(
        _STORAGE,
        lambda raw: objects.CapacitySeen(storage.parse_capacity(raw)),
        lambda meta, _: objects.CapacitySeen(Capacity(meta.namespace, meta.name)),
    ),
    facts.ATTACHMENTS: Reader(_STORAGE, _attachment, lambda meta, _: objects.AttachmentSeen(meta.name)),
}
