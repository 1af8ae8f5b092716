"""Builders for storage objects, and readers of what became of them."""

from tests.support.cluster import PATHS

STORAGE = "/apis/storage.k8s.io/v1"
VOLUMES = "/api/v1/persistentvolumes"
VOLUME_CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
HOSTNAME = "kubernetes.io/hostname"
DRIVER = "disk.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
ONCE, MANY, ONE_POD = "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"

_COLLECTIONS = PATHS | {
    "Pod": "/api/v1/namespaces/{}/pods",
    "Namespace": "/api/v1/namespaces",
    "StatefulSet": "/apis/apps/v1/namespaces/{}/statefulsets",
    "PersistentVolume": VOLUMES,
    "PersistentVolumeClaim": "/api/v1/namespaces/{}/persistentvolumeclaims",
    "StorageClass": f"{STORAGE}/storageclasses",
    "CSIDriver": f"{STORAGE}/csidrivers",
    "CSINode": f"{STORAGE}/csinodes",
    "CSIStorageCapacity": f"{STORAGE}/namespaces/{{}}/csistoragecapacities",
    "VolumeAttachment": f"{STORAGE}/volumeattachments",
}


def collection_of(manifest):
    return _COLLECTIONS[manifest["kind"]].format(manifest["metadata"].get("namespace", "default"))


def storage(kind, name, **fields):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}, **fields}


def storage_class(name, provisioner=DRIVER, mode="WaitForFirstConsumer", **fields):
    return storage("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def among(key, *values, operator="In"):
    return {"key": key, "operator": operator, "values": list(values)}


def reachable(*terms):
    """Each term is one requirement."""
    return {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]} for term in terms]}}


def volume(name, of, gib=10, modes=(ONCE,), *, labels=None, **spec):
    common = {"storageClassName": of, "capacity": {"storage": f"{gib}Gi"}, "accessModes": list(modes)}
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": common | spec}


def local_volume(name, of, node, gib=10):
    return volume(name, of, gib, local={"path": f"/mnt/{name}"}, nodeAffinity=reachable(among(HOSTNAME, node)))


def claim_spec(of, gib=10, modes=(ONCE,), **spec):
    wanted = {"requests": {"storage": f"{gib}Gi"}}
    return {"storageClassName": of, "accessModes": list(modes), "resources": wanted, **spec}


def volume_claim(name, spec, annotations=None):
    metadata = {"name": name, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def mount(claim):
    return {"name": claim, "persistentVolumeClaim": {"claimName": claim}}


def ephemeral(name, spec):
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}


def selected_node(claim):
    return claim["metadata"].get("annotations", {}).get(SELECTED_NODE)


def provisioned(claim):
    """The volume that a provisioner makes for a claim, on the node that was selected for it."""
    name, uid = claim["metadata"]["name"], claim["metadata"]["uid"]
    return volume(
        f"pvc-{uid}",
        claim["spec"]["storageClassName"],
        csi={"driver": DRIVER, "volumeHandle": uid},
        claimRef={"namespace": "default", "name": name, "uid": uid},
        nodeAffinity=reachable(among(HOSTNAME, selected_node(claim))),
    )
