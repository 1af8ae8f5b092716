"""The writes to pods. Each carries its decision's resourceVersion, so it can succeed once and is safe to repeat."""

import asyncio
import logging
import random
import uuid

from moorage.binder.notices import Notice, Notices
from moorage.events.decisions import (
    Decision,
    FenceRequested,
    PodDecision,
    PodPlaced,
    PodRefused,
    ProblemFound,
)
from moorage.events.outcomes import BindFailed, BindVoided, Outcome, PodBound, PodFenced, StatusWriteFailed
from moorage.kube.client import STRATEGIC_PATCH, Client, path_of, timestamp
from moorage.kube.errors import KubeError, StatusError
from moorage.kube.wire.koordinator import RESOURCE_STATUS, binding_annotations
from moorage.kube.wire.pods import decode_pod
from moorage.kube.wire.podspec import PodObject
from moorage.model.placements import Condition, Placement
from moorage.model.pods import PodRef
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.binder")

FENCED = "scheduling.moorage.io/Fenced"
"""A condition, because a pod can always take one more of those, while its annotations may be full."""

_TRIES = 5
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 10
_CHANGED_OR_GONE = (404, 409)


class Writes:
    def __init__(self, client: Client, notices: Notices) -> None:
        self._client = client
        self._notices = notices
        self._trouble = Trouble(logger)

    async def carry_out(self, decision: Decision) -> Outcome | None:
        match decision:
            case PodPlaced():
                return await self._bind(decision)
            case FenceRequested():
                failed = await self._patch_status(decision, decision.condition, fence=True)
                return failed or PodFenced(decision.pod, decision.version)
            case PodRefused(already_told=False):
                return await self._patch_status(decision, decision.condition, fence=False)
            case ProblemFound(pod=PodRef() as pod):
                self._notices.add(Notice("Pod", pod, "InvalidSpec", decision.message))
            case ProblemFound():
                node = PodRef(decision.node_uid, "", decision.node)
                self._notices.add(Notice("Node", node, "InvalidSpec", decision.message))
        return None

    async def _bind(self, decision: PodPlaced) -> Outcome:
        pod, version, node = decision.pod, decision.version, decision.placement.node
        annotations = binding_annotations(decision.placement, decision.resource_spec)
        binding = {
            "metadata": {
                "name": pod.name,
                "uid": pod.uid,
                "resourceVersion": version,
                "annotations": annotations,
            },
            "target": {"kind": "Node", "name": node},
        }
        try:
            try:
                await self._send("POST", pod, "binding", binding)
            except StatusError as error:
                if error.code not in _CHANGED_OR_GONE:
                    raise
                # An earlier try of ours, or another binder's, may be what changed the pod. Only the pod can tell.
                now = await self._read(pod)
                if now and now.metadata.resource_version == version:
                    raise
                if not (now and _bound_as(now, node, annotations[RESOURCE_STATUS])):
                    return BindVoided(pod, version, node, error.message)
        except KubeError as error:
            self._trouble.report(error)
            return BindFailed(pod, version, node, str(error))
        self._notices.add(Notice("Pod", pod, "Scheduled", _scheduled(pod, decision.placement)))
        return PodBound(pod, version, node)

    async def _read(self, pod: PodRef) -> PodObject | None:
        try:
            found = decode_pod(await self._send("GET", pod, ""))
        except StatusError as error:
            if error.code == 404:
                return None
            raise
        return found if found.metadata.uid == pod.uid else None

    async def _patch_status(
        self, decision: PodDecision, condition: Condition | None, *, fence: bool
    ) -> StatusWriteFailed | None:
        """None once the pod has left the version, whether by this write or another."""
        pod, version = decision.pod, decision.version
        conditions = [{"type": FENCED, "status": "True", "message": uuid.uuid4().hex}] if fence else []
        if condition:
            fields = {"type": "PodScheduled", "status": "False", "lastTransitionTime": timestamp()}
            conditions.append(fields | {"reason": condition.reason, "message": condition.message})
        patch = {"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}}
        try:
            await self._send("PATCH", pod, "status", patch, STRATEGIC_PATCH)
        except KubeError as error:
            if isinstance(error, StatusError) and error.code in _CHANGED_OR_GONE:
                return None
            self._trouble.report(error)
            return StatusWriteFailed(pod, version, str(error))
        if condition:
            self._notices.add(Notice("Pod", pod, "FailedScheduling", condition.message, version))
        return None

    async def _send(
        self,
        method: str,
        pod: PodRef,
        subresource: str,
        body: object = None,
        content_type: str = "application/json",
    ) -> bytes:
        """Tries again after throttling, a server error or no answer."""
        path = path_of("/api/v1", "pods", pod.namespace, pod.name, subresource)
        for attempt in range(_TRIES - 1):
            pause = _FIRST_PAUSE_SECONDS * 2**attempt
            try:
                return await self._client.request(method, path, body, content_type=content_type)
            except StatusError as error:
                if not error.is_transient:
                    raise
                pause = min(max(pause, error.retry_after or 0), _LONGEST_PAUSE_SECONDS)
            except KubeError as error:
                self._trouble.report(error)
            await asyncio.sleep(pause * random.uniform(1, 1.5))
        return await self._client.request(method, path, body, content_type=content_type)


def _bound_as(pod: PodObject, node: str, resource_status: str) -> bool:
    return (pod.spec.node_name, pod.metadata.annotations.get(RESOURCE_STATUS)) == (node, resource_status)


def _scheduled(pod: PodRef, placement: Placement) -> str:
    zones = ",".join(str(charge.zone) for charge in placement.allocation.charges)
    details = [f"zone{'s' * (',' in zones)} {zones}"] if zones else []
    details += [f"CPUs {placement.allocation.cpus}"] if placement.allocation.cpus else []
    details += placement.compromises
    return f"Successfully assigned {pod} to {placement.node}" + (f" ({'; '.join(details)})" if details else "")
