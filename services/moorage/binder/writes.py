"""The writes to pods and PodGroups. Each names a resourceVersion or a uid, so it is safe to repeat."""

import logging
import uuid

from moorage.binder._groups import notice_for, write_group
from moorage.binder._queues import write_queue
from moorage.binder._reservations import write_reservation
from moorage.binder.telemetry import EVICTIONS
from moorage.binder.volumes import write_volume
from moorage.events.decisions import (
    Decision,
    EvictionRequested,
    ExtendedClaimNamed,
    FenceRequested,
    GroupRefused,
    GroupStatusChanged,
    MemberConfirmed,
    PodDecision,
    PodPlaced,
    PodRefused,
    PodResized,
    ProblemFound,
    QueueDecision,
    ReservationStatusChanged,
    VolumeDecision,
)
from moorage.events.outcomes import BindFailed, BindVoided, Outcome, PodBound, PodFenced, StatusWriteFailed
from moorage.kube.client import MERGE_PATCH, STRATEGIC_PATCH, Client, path_of, timestamp
from moorage.kube.errors import KubeError, StatusError
from moorage.kube.wire.allocations import extended_claim_status
from moorage.kube.wire.gangs import PROVISIONAL
from moorage.kube.wire.koordinator import RESOURCE_STATUS, binding_annotations, resource_status
from moorage.kube.wire.pods import decode_pod, recorded
from moorage.kube.wire.podspec import PodObject
from moorage.model._network_topology import HierarchyObject
from moorage.model.notices import Notice
from moorage.model.placements import Condition, Placement
from moorage.model.pods import PodRef
from moorage.runtime.notices import Notices
from moorage.runtime.sending import Sender
from moorage.runtime.tasks import Work
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.binder")

FENCED = "scheduling.moorage.io/Fenced"
"""The pod condition that a fence writes.

A pod can always take one more condition, while its annotations may be full.
"""


class Writes:
    """Carries out each decision as requests to the API server."""

    def __init__(self, client: Client, notices: Notices) -> None:
        self._notices = notices
        self._sender = Sender(client, Trouble(logger))

    async def carry_out(self, decision: Decision) -> Outcome | None:
        match decision:
            case PodPlaced() if decision.record:
                return await self._record(decision)
            case PodPlaced():
                return await self._bind(decision)
            case FenceRequested():
                failed = await self._patch_status(decision, decision.condition, fence=True)
                return failed or PodFenced(decision.pod, decision.version)
            case PodRefused(already_told=False):
                return await self._patch_status(decision, decision.condition, fence=False)
            case ExtendedClaimNamed():
                return await self._name_claim(decision)
            case EvictionRequested():
                await self._try(self._evict(decision))
            case PodResized():
                await self._try(self._resize(decision))
            case VolumeDecision():
                await self._try(write_volume(self._sender, decision))
            case MemberConfirmed():
                await self._try(self._confirm(decision.pod))
            case GroupStatusChanged():
                await self._try(write_group(self._sender, decision))
            case GroupRefused():
                self._notices.add(notice_for(decision))
                await self._try(write_group(self._sender, decision))
            case ReservationStatusChanged():
                await self._try(write_reservation(self._sender, decision))
            case QueueDecision():
                await self._try(write_queue(self._sender, decision))
            case ProblemFound(pod=PodRef() as pod):
                self._notices.add(Notice("Pod", pod, decision.reason, decision.message))
            case ProblemFound(hierarchy=HierarchyObject(api, name, uid)):
                version = f"{api}/{api.versions[0]}"
                self._notices.add(Notice(api.kind, PodRef(uid, "", name), "InvalidSpec", decision.message, "", version))
            case ProblemFound():
                node = PodRef(decision.node_uid, "", decision.node)
                self._notices.add(Notice("Node", node, "InvalidSpec", decision.message))
        return None

    async def _try(self, write: Work) -> None:
        """Runs a write that has no outcome event, and only logs its failure.

        The planner asks again until it sees the result as a fact.
        """
        try:
            await write
        except KubeError as error:
            self._sender.trouble.report(error)

    async def _bind(self, decision: PodPlaced) -> Outcome:
        pod, version, node = decision.pod, decision.version, decision.placement.node
        annotations = binding_annotations(decision.placement, decision.resource_spec)
        annotations |= {} if decision.provisional is None else {PROVISIONAL: str(decision.provisional).lower()}
        binding = {
            "metadata": {
                "name": pod.name,
                "uid": pod.uid,
                **({} if decision.by_uid else {"resourceVersion": version}),
                "annotations": annotations,
            },
            "target": {"kind": "Node", "name": node},
        }
        try:
            try:
                await self._sender.send("POST", _path(pod, "binding"), binding)
            except StatusError as error:
                if not error.changed_or_gone:
                    raise
                # An earlier try of ours, or another binder's, may be what changed the pod. Only the pod can tell.
                try:
                    now = await self._read(pod)
                except KubeError as unread:  # a refusal of the read says nothing about the Binding
                    raise KubeError(str(unread)) from None
                if now and (_is_unbound(now) if decision.by_uid else now.metadata.resource_version == version):
                    raise
                if not (now and _bound_as(now, node, annotations[RESOURCE_STATUS])):
                    return BindVoided(pod, version, node, error.message)
        except KubeError as error:
            self._sender.trouble.report(error)
            return _failure(decision, error)
        self._notices.add(Notice("Pod", pod, "Scheduled", _scheduled(pod, decision.placement)))
        return PodBound(pod, version, node)

    async def _record(self, decision: PodPlaced) -> BindFailed | None:
        patch = {
            "metadata": {"resourceVersion": decision.version},
            "status": {"conditions": [recorded(decision.record)]},
        }
        try:
            await self._sender.send_unless_stale("PATCH", _path(decision.pod, "status"), patch, STRATEGIC_PATCH)
        except KubeError as error:
            self._sender.trouble.report(error)
            return _failure(decision, error)
        return None

    async def _read(self, pod: PodRef) -> PodObject | None:
        try:
            found = decode_pod(await self._sender.send("GET", _path(pod)))
        except StatusError as error:
            if error.code == 404:
                return None
            raise
        return found if found.metadata.uid == pod.uid else None

    async def _patch_status(
        self, decision: PodDecision, condition: Condition | None, *, fence: bool
    ) -> StatusWriteFailed | None:
        """Writes a Pending condition, a fence or both.

        Returns None once the pod has left the decision's resourceVersion, whether by this write or another.
        """
        conditions = [{"type": FENCED, "status": "True", "message": uuid.uuid4().hex}] if fence else []
        if condition:
            fields = {"type": "PodScheduled", "status": "False", "lastTransitionTime": timestamp()}
            conditions.append(fields | {"reason": condition.reason, "message": condition.message})
        if isinstance(decision, FenceRequested) and decision.record is not None:
            conditions.append(recorded(decision.record))
        status: dict[str, object] = {"conditions": conditions}
        if isinstance(decision, PodRefused) and decision.nominated is not None:
            status["nominatedNodeName"] = decision.nominated or None
        written = await self._write_status(decision, status)
        if written is not False and condition:  # if the status is refused, the Event is all that tells the owner
            self._notices.add(Notice("Pod", decision.pod, "FailedScheduling", condition.message, decision.version))
        return written if isinstance(written, StatusWriteFailed) else None

    async def _name_claim(self, decision: ExtendedClaimNamed) -> StatusWriteFailed | None:
        named = extended_claim_status(decision.claim, decision.request_mappings())
        failed = await self._write_status(decision, {"extendedResourceClaimStatus": named})
        return failed if isinstance(failed, StatusWriteFailed) else None

    async def _write_status(self, decision: PodDecision, status: dict[str, object]) -> bool | StatusWriteFailed:
        """Patches the pod's status. True if this write changed the pod, and False if the pod had changed or gone."""
        patch = {"metadata": {"resourceVersion": decision.version}, "status": status}
        try:
            return await self._sender.send_unless_stale("PATCH", _path(decision.pod, "status"), patch, STRATEGIC_PATCH)
        except KubeError as error:
            self._sender.trouble.report(error)
            return StatusWriteFailed(decision.pod, decision.version, str(error))

    async def _evict(self, decision: EvictionRequested) -> None:
        """Evicts a pod by deleting it, with its own grace period.

        The planner has already considered disruption budgets.
        """
        pod, reason = decision.pod, "Moved" if decision.moved_to else "Preempted" if decision.preemptor else "Released"
        if decision.preemptor:
            target = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
            target |= {"message": decision.message, "lastTransitionTime": timestamp()}
            patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [target]}}
            await self._sender.send_unless_stale("PATCH", _path(pod, "status"), patch, STRATEGIC_PATCH)
        if await self._sender.send_unless_stale("DELETE", _path(pod), {"preconditions": {"uid": pod.uid}}):
            EVICTIONS.labels(reason).inc()
            self._notices.add(Notice("Pod", pod, reason, decision.message))

    async def _confirm(self, pod: PodRef) -> None:
        await self._annotate(pod, {PROVISIONAL: None}, uid=pod.uid)

    async def _resize(self, decision: PodResized) -> None:
        pod, allocation = decision.pod, decision.allocation
        if await self._annotate(pod, {RESOURCE_STATUS: resource_status(allocation)}, resourceVersion=decision.version):
            self._notices.add(
                Notice("Pod", pod, "Resized", f"The pod now has the CPUs {allocation.cpus}", decision.version)
            )

    async def _annotate(self, pod: PodRef, annotations: dict[str, str | None], **only_if: str) -> bool:
        """Patches annotations through the status subresource, so that no permission to edit pods is needed."""
        patch = {"metadata": {**only_if, "annotations": annotations}}
        return await self._sender.send_unless_stale("PATCH", _path(pod, "status"), patch, MERGE_PATCH)


def _path(pod: PodRef, subresource: str = "") -> str:
    return path_of("/api/v1", "pods", pod.namespace, pod.name, subresource)


def _failure(decision: PodPlaced, error: KubeError) -> BindFailed:
    is_definite = isinstance(error, StatusError) and error.is_refusal and not error.follows_doubt
    refused = decision.step if is_definite else None
    return BindFailed(decision.pod, decision.version, decision.placement.node, str(error), refused)


def _is_unbound(pod: PodObject) -> bool:
    return not pod.spec.node_name and pod.metadata.deletion_timestamp is None


def _bound_as(pod: PodObject, node: str, status: str) -> bool:
    return (pod.spec.node_name, pod.metadata.annotations.get(RESOURCE_STATUS)) == (node, status)


def _scheduled(pod: PodRef, placement: Placement) -> str:
    zones = ",".join(str(charge.zone) for charge in placement.allocation.charges)
    details = [f"zone{'s' * (',' in zones)} {zones}"] if zones else []
    details += [f"CPUs {placement.allocation.cpus}"] if placement.allocation.cpus else []
    names = [each.device.rpartition("/")[2] for each in placement.devices]
    details += [f"device{'s' * (len(names) > 1)} {', '.join(names)}"] if names else []
    details += placement.compromises
    return f"Successfully assigned {pod} to {placement.node}" + (f" ({'; '.join(details)})" if details else "")
