"""Builders for Koordinator's Reservations."""

import json

from tests.support.manifests import container

OWNER = {"app": "owner"}


def reservation(name, cpu, node=None, *, owners=None, labels=None, template=None, scheduler="moorage", **spec):
    """With a node, one that koord-scheduler has placed there. Without, one that waits for Moorage."""
    pod_spec = {"schedulerName": "koord-scheduler" if node else scheduler, "containers": [container(cpu=cpu)]}
    status = {"phase": "Available", "nodeName": node, "allocatable": {"cpu": str(cpu)}}
    return {
        "apiVersion": "scheduling.koordinator.sh/v1alpha1",
        "kind": "Reservation",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {
            "template": {"spec": pod_spec | (template or {})},
            "owners": owners or [{"labelSelector": {"matchLabels": OWNER}}],
            **spec,
        },
        **({"status": status} if node else {}),
    }


def with_affinity(**affinity):
    """Options for a pod."""
    return {"labels": OWNER, "annotations": {"scheduling.koordinator.sh/reservation-affinity": json.dumps(affinity)}}


def used_by(answer):
    """The name of the Reservation that a pod has been given."""
    text = answer.manifest["metadata"].get("annotations", {}).get("scheduling.koordinator.sh/reservation-allocated")
    return text and json.loads(text)["name"]
