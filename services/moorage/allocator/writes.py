"""The writes to claims. Each carries a resourceVersion, so it can succeed once and is safe to repeat.

A conflict is no failure: whatever changed the claim comes back as a fact, and that says what is to be done.
"""

import uuid

from moorage.allocator.ledger import Allocate, Fence, Release, Reserve, Stamp, Write
from moorage.events.decisions import ClaimAssigned
from moorage.kube.client import JSON_PATCH, PROTOBUF, STRATEGIC_PATCH, decode_answer, path_of, timestamp
from moorage.kube.errors import KubeError, StatusError
from moorage.kube.wire.allocations import Config, Configured, Json, allocation_status, consumers, extended_spec
from moorage.kube.wire.claim_edits import Edit, Marking, Reserving, edited
from moorage.kube.wire.claims import FENCED, PROTECTION, STAMP
from moorage.kube.wire.devices import DRA
from moorage.model.claims import ClaimRef, ClaimSpec
from moorage.model.devices import DeviceClass
from moorage.runtime.sending import Sender


class Writes:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._class_configs: dict[str, tuple[str, list[Config]]] = {}

    async def carry_out(self, write: Write) -> None:
        match write:
            case Stamp(decision) if decision.spec:
                await self._create(decision, decision.spec)
            case Stamp(decision):
                await self._edit(decision.claim, decision.version, Marking({STAMP: decision.stamp, FENCED: None}, True))
            case Allocate():
                await self._allocate(write)
            case Reserve(decision):
                await self._edit(decision.claim, decision.version, Reserving(joining=decision.pods))
            case Release(release) if release.deallocate:
                await self._set_status(release.claim, release.version, {})
            case Release(release):
                await self._edit(release.claim, release.version, Reserving(leaving=release.uids))
            case Fence(claim):
                await self._edit(claim.ref, claim.version, Marking({STAMP: None, FENCED: uuid.uuid4().hex}, False))

    async def _edit(self, claim: ClaimRef, version: str, edit: Edit) -> None:
        path = _path(claim, "status" if isinstance(edit, Reserving) else "")
        try:
            await self._sender.send_unless_stale("PATCH", path, edit.patch(version), STRATEGIC_PATCH)
        except StatusError as error:
            if error.code != 422:
                raise
            await self._edit_in_protobuf(claim, version, edit, path)

    async def _edit_in_protobuf(self, claim: ClaimRef, version: str, edit: Edit, path: str) -> None:
        try:
            body = edited(await self._sender.send("GET", _path(claim), content_type=PROTOBUF), edit, version)
            await self._sender.send("PUT", path, body, PROTOBUF)
        except StatusError as error:
            if not error.changed_or_gone:
                raise
        except ValueError as error:
            raise KubeError(f"the API server's answer cannot be understood: {error}") from None

    async def _set_status(self, claim: ClaimRef, version: str, status: Json) -> None:
        """Replaces the claim's status by a JSON patch. A merge patch would drop the nulls in a driver's parameters."""
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": status},
        ]
        await self._sender.send_unless_stale("PATCH", _path(claim, "status"), patch, JSON_PATCH)

    async def _create(self, decision: ClaimAssigned, spec: ClaimSpec) -> None:
        [pod] = decision.pods
        metadata = {
            "name": decision.claim.name,
            "labels": {STAMP: decision.stamp},
            "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
            "finalizers": [PROTECTION],
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
            ],
        }
        try:
            path = path_of(DRA, "resourceclaims", pod.namespace)
            await self._sender.send("POST", path, {"metadata": metadata, "spec": extended_spec(spec)})
        except StatusError as error:
            if error.code != 409:
                raise

    async def _allocate(self, write: Allocate) -> None:
        decision, claim, classes = write
        assert decision.allocation is not None
        of_classes = {each.name: await self._configs_of_class(each) for each in classes}
        own = await self._configs_at(_path(claim.ref)) if claim.configured else []
        allocation = allocation_status(decision.allocation, claim.spec, of_classes, own, timestamp())
        status: Json = {"allocation": allocation, "reservedFor": consumers(decision.pods)}
        await self._set_status(claim.ref, claim.version, status)

    async def _configs_of_class(self, of: DeviceClass) -> list[Config]:
        version, configs = self._class_configs.get(of.name, ("", []))
        if version != of.version:
            configs = await self._configs_at(path_of(DRA, "deviceclasses", name=of.name))
            self._class_configs[of.name] = of.version, configs
        return configs

    async def _configs_at(self, path: str) -> list[Config]:
        return decode_answer(await self._sender.send("GET", path), Configured).configs


def _path(claim: ClaimRef, subresource: str = "") -> str:
    return path_of(DRA, "resourceclaims", claim.namespace, claim.name, subresource)
