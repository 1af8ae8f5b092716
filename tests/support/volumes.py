"""Builders for volumes, and what the binder's writes and Kubernetes' volume controller do to them in a `World`."""

import copy

from moorage.events.decisions import VolumeAssigned
from moorage.kube.wire.storage import SELECTED_NODE


def storage_class(name="local", provisioner="kubernetes.io/no-provisioner", **fields):
    return {
        "kind": "StorageClass",
        "metadata": {"name": name},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer",
        **fields,
    }


def volume(name, host, size="10Gi", of="local"):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [host]}]}
    spec = {"storageClassName": of, "capacity": {"storage": size}, "accessModes": ["ReadWriteOnce", "ReadWriteOncePod"]}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}}


def volume_claim(name, size="5Gi", of="local", mode="ReadWriteOnce"):
    spec = {"storageClassName": of, "resources": {"requests": {"storage": size}}, "accessModes": [mode]}
    return {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default", "annotations": {}},
        "spec": spec,
    }


def mounting(*claims):
    return {"volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]}


def bind(world, claim, name):
    manifest = copy.deepcopy(world.objects["PersistentVolumeClaim", claim])
    manifest["spec"]["volumeName"] = name
    manifest["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes"
    world.put(manifest)


def write_volume(world, decision):
    key = ("PersistentVolume", decision.volume) if decision.volume else ("PersistentVolumeClaim", decision.claim)
    manifest, assigns = copy.deepcopy(world.objects[key]), isinstance(decision, VolumeAssigned)
    if manifest["metadata"]["resourceVersion"] != decision.version:
        return
    if decision.volume:
        manifest["spec"]["claimRef"] = (
            {"namespace": "default", "name": decision.claim, "uid": decision.claim_uid} if assigns else None
        )
    else:
        manifest["metadata"]["annotations"] = {SELECTED_NODE: decision.node} if assigns else {}
    world.put(manifest)
    if decision.volume and assigns:
        bind(world, decision.claim, decision.volume)
