"""The allocator's ledger in a `World`, and what its writes do to the claims there."""

import copy
import json
from collections import deque

import msgspec

from moorage.allocator import ledger
from moorage.events.control import EpochStarted
from moorage.events.outcomes import ClaimWriteFailed
from moorage.events.view import View
from moorage.kube.wire.allocations import allocation_status, consumers, extended_spec
from moorage.kube.wire.claims import STAMP
from tests.support.claims import PROTECTION, dra


class Allocator:
    def __init__(self, world, pen):
        self.world, self.pen, self.records = world, pen, world.records
        pen.write(EpochStarted("test"))
        self.ledger = ledger.Ledger(View(world.log_id, None, ledger.COLLECTIONS), pen.epoch)
        self.writes = deque()
        """Sent, but not landed."""

    def think(self, count=None):
        unread = self.records[self.ledger.view.sequence :][:count]
        for record in unread:
            self.ledger.apply(record)
        for write in self.ledger.step():
            if isinstance(write, ClaimWriteFailed):
                self.pen.write(write)
            else:
                self.writes.append(write)
        return len(unread)

    def give_up(self, write):
        self.ledger.give_up(write.decision)
        self.pen.write(ClaimWriteFailed(write.decision.claim, write.decision.version, "refused for the test"))

    def land(self, write):
        named = write.claim if isinstance(write, ledger.Allocate | ledger.Fence) else None
        name, version = (
            (named.ref.name, named.version) if named else (write.decision.claim.name, write.decision.version)
        )
        claim = copy.deepcopy(self.world.objects.get(("ResourceClaim", name)))
        if (claim["metadata"]["resourceVersion"] if claim else "") != version:
            return
        if claim is None:
            owner = {"ownerReferences": [{"uid": write.decision.pods[0].uid, "controller": True}]}
            claim = dra("ResourceClaim", name, extended_spec(write.decision.spec), metadata=owner)
        meta, status = claim["metadata"], claim.setdefault("status", {})
        match write:
            case ledger.Stamp(decision):
                meta |= {"labels": {STAMP: decision.stamp}, "finalizers": [PROTECTION]}
            case ledger.Fence():
                meta |= {"labels": {}, "finalizers": []}
            case ledger.Allocate(decision, fact):
                allocation = allocation_status(decision.allocation, fact.spec, {}, [], "")
                status |= {
                    "allocation": json.loads(msgspec.json.encode(allocation)),
                    "reservedFor": consumers(decision.pods),
                }
            case ledger.Reserve(decision):
                status["reservedFor"] = status.get("reservedFor", []) + consumers(decision.pods)
            case ledger.Release(decision):
                kept = [user for user in status["reservedFor"] if user["uid"] not in decision.uids]
                claim["status"] = {} if decision.deallocate else status | {"reservedFor": kept}
        self.world.put(claim)


def control_claims(world):
    """What the claim controller does about the users that have gone. Returns whether it changed anything."""
    live = {a.manifest["metadata"]["uid"] for a in world.pods if a.manifest["status"].get("phase") != "Succeeded"}
    stale = [c for c in world.claims if any(u["uid"] not in live for u in c.get("status", {}).get("reservedFor", []))]
    stale = [c for c in stale if not any(user["uid"].startswith("foreign") for user in c["status"]["reservedFor"])]
    for claim in copy.deepcopy(stale):
        claim["status"]["reservedFor"] = [user for user in claim["status"]["reservedFor"] if user["uid"] in live]
        if not claim["status"]["reservedFor"] and claim["metadata"].get("finalizers"):
            claim["status"], claim["metadata"]["finalizers"] = {}, []
        world.put(claim)
    return bool(stale)
