"""What the binder's writes and Kubernetes' volume controller do to volumes in a `World`."""

import copy

from moorage.events.decisions import VolumeAssigned
from tests.support.storage import SELECTED_NODE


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
