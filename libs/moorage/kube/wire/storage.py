"""Volumes, claims, classes and the objects of CSI, as the API server sends them."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, convert, field

from moorage.kube.wire.meta import Object, Quantities, Wire
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.podspec import LabelSelector, NodeSelector, PodObject
from moorage.model.quantities import parse_amount
from moorage.model.selectors import NodeTerm, Requirement
from moorage.model.storage import Capacity, Disk, PodVolume, Shape, StorageClass, Volume, VolumeClaim

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"

_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_IN_TREE = {
    "awsElasticBlockStore": ("aws-ebs", "ebs.csi.aws.com", "volumeID"),
    "azureDisk": ("azure-disk", "disk.csi.azure.com", "diskURI"),
    "cinder": ("cinder", "cinder.csi.openstack.org", "volumeID"),
    "gcePersistentDisk": ("gce-pd", "pd.csi.storage.gke.io", "pdName"),
    "portworxVolume": ("portworx-volume", "pxd.portworx.com", "volumeID"),
    "vsphereVolume": ("vsphere-volume", "csi.vsphere.vmware.com", "volumePath"),
}
"""For each in-tree volume type: its provisioner, the CSI driver that replaced it, and the disk's name field."""


def pod_volumes(wire: PodObject) -> Iterator[PodVolume]:
    for volume in wire.spec.volumes:
        if named := volume.get("persistentVolumeClaim"):
            yield PodVolume(named["claimName"])
        elif volume.get("ephemeral"):
            yield PodVolume(f"{wire.metadata.name}-{volume['name']}", ephemeral=True)


def pod_disks(wire: PodObject) -> Iterator[Disk]:
    """The disks that a pod names inline.

    Two pods on a node can share an iSCSI, RBD or GCE disk only read-only, and an EBS volume never.
    """
    for volume in wire.spec.volumes:
        if target := volume.get("iscsi"):
            yield Disk("iscsi", target["iqn"], bool(target.get("readOnly")))
        elif image := volume.get("rbd"):
            names = (f"{monitor}/{image.get('pool')}/{image['image']}" for monitor in image["monitors"])
            yield from (Disk("rbd", name, bool(image.get("readOnly"))) for name in names)
        elif disk := _in_tree(volume):
            written = "gcePersistentDisk" in volume and not volume["gcePersistentDisk"].get("readOnly")
            yield Disk(disk.driver, disk.handle, not (written or "awsElasticBlockStore" in volume))


class _Resources(Wire):
    requests: Quantities = {}


class _Reference(Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Affinity(Wire):
    required: NodeSelector | None = None


class _Spec(Wire):
    """The spec of a PersistentVolumeClaim or a PersistentVolume."""

    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str | None = None
    resources: _Resources = field(default_factory=_Resources)
    selector: LabelSelector | None = None
    volume_name: str = ""
    capacity: Quantities = {}
    claim_ref: _Reference | None = None
    node_affinity: _Affinity = field(default_factory=_Affinity)


class _Status(Wire):
    phase: str = ""


class _Stored(Object):
    spec: dict[str, Any] = {}
    status: _Status = field(default_factory=_Status)


class _TopologyTerm(Wire):
    match_label_expressions: list[dict[str, Any]] = []


class _Class(Object):
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: list[_TopologyTerm] = []


class _Capacity(Object):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | None = None
    maximum_volume_size: str | None = None


_decode_stored, _decode_class, _decode_capacity = decoder(_Stored), decoder(_Class), decoder(_Capacity)


def parse_volume_claim(raw: Raw) -> VolumeClaim:
    wire = _decode_stored(raw)
    meta, spec = wire.metadata, convert(wire.spec, _Spec)
    bound = bool(spec.volume_name) and "pv.kubernetes.io/bind-completed" in meta.annotations
    lost = f"has lost its volume {spec.volume_name}" if wire.status.phase == "Lost" else ""
    return VolumeClaim(
        meta.namespace,
        meta.name,
        meta.uid,
        "" if bound else meta.resource_version,
        meta.controller,
        _shape(wire, spec, spec.resources.requests),
        spec.selector.selector if spec.selector else (),
        spec.volume_name,
        bound,
        meta.annotations.get(SELECTED_NODE, ""),
        "is being deleted" if meta.deletion_timestamp else lost,
    )


def parse_volume(raw: Raw) -> Volume:
    wire = _decode_stored(raw)
    meta, spec, csi = wire.metadata, convert(wire.spec, _Spec), wire.spec.get("csi")
    claim = spec.claim_ref
    return Volume(
        meta.name,
        meta.resource_version,
        meta.labels,
        _shape(wire, spec, spec.capacity),
        spec.node_affinity.required.terms if spec.node_affinity.required else (),
        f"{claim.namespace}/{claim.name}" if claim else "",
        claim.uid if claim else "",
        wire.status.phase == "Available",
        meta.deletion_timestamp is not None,
        Disk(csi["driver"], csi["volumeHandle"]) if csi else _in_tree(wire.spec),
    )


def parse_storage_class(raw: Raw) -> StorageClass:
    wire = _decode_class(raw)
    drivers = {f"kubernetes.io/{old}": new for old, new, _ in _IN_TREE.values()} | {"kubernetes.io/no-provisioner": ""}
    terms = (
        NodeTerm(tuple(Requirement(each["key"], "In", tuple(each["values"])) for each in term.match_label_expressions))
        for term in wire.allowed_topologies
    )
    waits = wire.volume_binding_mode == "WaitForFirstConsumer"
    return StorageClass(wire.metadata.name, drivers.get(wire.provisioner, wire.provisioner), waits, tuple(terms))


def parse_capacity(raw: Raw) -> Capacity:
    meta = (wire := _decode_capacity(raw)).metadata
    largest = parse_amount("storage", wire.maximum_volume_size or wire.capacity or "0")
    nodes = wire.node_topology.selector if wire.node_topology else None
    return Capacity(meta.namespace, meta.name, wire.storage_class_name, nodes, largest)


def spec_of(raw: Raw) -> dict[str, Any]:
    return _decode_stored(raw).spec


def attach_limits(csi_node: Raw) -> dict[str, int]:
    counts = (
        (each["name"], (each.get("allocatable") or {}).get("count")) for each in spec_of(csi_node).get("drivers") or ()
    )
    return {driver: count for driver, count in counts if count is not None}


def registered_drivers(csi_node: Raw) -> tuple[str, ...]:
    return tuple(sorted(each["name"] for each in spec_of(csi_node).get("drivers") or ()))


def _shape(wire: _Stored, spec: _Spec, amounts: Quantities) -> Shape:
    storage_class = wire.metadata.annotations.get(_OLD_CLASS, spec.storage_class_name or "")
    size = parse_amount("storage", str(amounts.get("storage", 0)))
    return Shape(storage_class, size, spec.access_modes, spec.volume_mode, spec.volume_attributes_class_name or "")


def _in_tree(source: dict[str, Any]) -> Disk | None:
    return next(
        (Disk(driver, source[kind][name]) for kind, (_, driver, name) in _IN_TREE.items() if source.get(kind)), None
    )
