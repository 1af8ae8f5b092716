"""The kinds that scheduling reads, and how an object of each becomes a fact by the watcher's own parsers."""

from typing import Any

import msgspec

from moorage._simulation.manifests import Manifest
from moorage.events import facts
from moorage.events.facts import Seen
from moorage.kube._facts import sources
from moorage.kube.wire.devices import DRA_GROUP
from moorage.model.values import InvalidValueError

COLLECTIONS = {
    "Pod": facts.PODS,
    "Node": facts.NODES,
    "NodeResourceTopology": facts.TOPOLOGIES,
    "DeviceClass": facts.CLASSES,
    "ResourceSlice": facts.SLICES,
    "ResourceClaim": facts.CLAIMS,
    "DeviceTaintRule": facts.TAINT_RULES,
    "Reservation": facts.RESERVATIONS,
    "Namespace": facts.NAMESPACES,
    "PriorityClass": facts.PRIORITY_CLASSES,
    "PodDisruptionBudget": facts.BUDGETS,
    "PersistentVolumeClaim": facts.VOLUME_CLAIMS,
    "PersistentVolume": facts.VOLUMES,
    "StorageClass": facts.STORAGE_CLASSES,
    "CSINode": facts.CSI_NODES,
    "CSIDriver": facts.CSI_DRIVERS,
    "CSIStorageCapacity": facts.CAPACITIES,
    "VolumeAttachment": facts.ATTACHMENTS,
}
"""The kinds that the watcher reads, each with its collection."""
_BY_COLLECTION = {source.collection: source for source in sources.all_sources("", "")}
_SOURCES = {(_BY_COLLECTION[name].group, kind): _BY_COLLECTION[name] for kind, name in COLLECTIONS.items()}
_SOURCES |= {(api.value, "PodGroup"): source for api, source in sources.GROUPS.items()}
_SOURCES |= {(api.value, api.kind): source for api, source in sources.QUEUES.items()}
_SOURCES |= {(api.value, api.kind): source for api, source in sources.HIERARCHIES.items()}

CLUSTER_WIDE = (
    *("Node", "NodeResourceTopology", "DeviceClass", "ResourceSlice", "DeviceTaintRule", "Namespace"),
    *("PersistentVolume", "StorageClass", "CSINode", "CSIDriver", "VolumeAttachment", "PriorityClass", "RuntimeClass"),
    *("Queue", "HyperNode", "ClusterNetworkTopology", "Topology", "Reservation"),
)
_DRA_VERSIONS = ("v1", "v1beta2")
_QUANTITY_FIELDS = (
    "value",
    "default",
    "min",
    "max",
    "step",
    "validValues",
    "requests",
    "capacity",
    "maximumVolumeSize",
)
WATCHED = frozenset(_SOURCES)


def is_watched(manifest: Manifest) -> bool:
    return (manifest.group, manifest.kind) in _SOURCES


def fact_of(manifest: Manifest, *, stored: bool) -> Seen:
    """The fact about an object. A malformed one raises, unless it is `stored`: then it is read as the watcher would."""
    source, body = _SOURCES[manifest.group, manifest.kind], manifest.body
    with manifest.blamed():
        check_version(manifest)
        if manifest.group == DRA_GROUP or manifest.kind == "CSIStorageCapacity":
            body = _with_quantities_as_text(body)
        raw = msgspec.Raw(msgspec.json.encode(body))
        if not stored:
            try:
                next(source.readings(raw))
            except (LookupError, TypeError, AttributeError) as error:  # the parsers trust the API server's checks
                raise InvalidValueError(f"a field is missing or has the wrong form: {error}") from None
        return source.fact_of(raw)


def check_version(manifest: Manifest) -> None:
    """Refuses old versions of the DRA API, whose fields have other names and would be read as absent."""
    version = manifest.body["apiVersion"].rpartition("/")[2]
    if manifest.group == DRA_GROUP and manifest.kind != "DeviceTaintRule" and version not in _DRA_VERSIONS:
        raise InvalidValueError(f"its version is {version}, and Moorage reads {DRA_GROUP}/v1")


def _with_quantities_as_text(value: Any, field: str = "") -> Any:
    """A copy in which quantities that were written as numbers are strings, as the API server returns them."""
    if isinstance(value, dict):
        return {
            key: _with_quantities_as_text(item, field if field == "requests" else key) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_with_quantities_as_text(item, "" if field == "requests" else field) for item in value]
    return str(value) if field in _QUANTITY_FIELDS and type(value) in (int, float) else value
