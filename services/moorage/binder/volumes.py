"""The writes that make Kubernetes bind or provision a volume. Each names a version, so it takes effect at most once."""

from moorage.events.decisions import VolumeAssigned, VolumeDecision
from moorage.kube.client import MERGE_PATCH, path_of
from moorage.kube.wire.storage import BOUND_BY_CONTROLLER, SELECTED_NODE
from moorage.runtime.sending import Sender


async def write_volume(sender: Sender, decision: VolumeDecision) -> None:
    """Assigns or releases a volume. It does not wait for the result, which the planner sees as a fact."""
    namespace, assigns = decision.pod.namespace, isinstance(decision, VolumeAssigned)
    patch: dict[str, object] = {}
    if decision.volume:
        path = path_of("/api/v1", "persistentvolumes", name=decision.volume)
        claim = {"namespace": namespace, "name": decision.claim, "uid": decision.claim_uid}
        patch["spec"] = {"claimRef": claim | {"apiVersion": "v1", "kind": "PersistentVolumeClaim"} if assigns else None}
        annotations = {BOUND_BY_CONTROLLER: "yes" if assigns else None}
    else:
        path = path_of("/api/v1", "persistentvolumeclaims", namespace, decision.claim)
        annotations = {SELECTED_NODE: decision.node if assigns else None}
    patch["metadata"] = {"resourceVersion": decision.version, "annotations": annotations}
    await sender.send_unless_stale("PATCH", path, patch, MERGE_PATCH)
