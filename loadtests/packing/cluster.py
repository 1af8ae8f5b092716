"""The real parsers and planner, around an API server in memory on which every write succeeds at once."""

import itertools
import json
from collections import Counter

import msgspec

from loadtests.packing.manifests import Manifest
from moorage.events.base import PLANNER, Event
from moorage.events.control import EpochStarted, PlannerStarted, SyncRequested, ViewConfirmed
from moorage.events.decisions import ClaimAssigned, PodPlaced, PodRefused
from moorage.events.facts import COLLECTIONS, Fact, ListEnded, ListStarted
from moorage.events.records import Origin, Record
from moorage.events.subjects import subject_of
from moorage.events.view import View
from moorage.kube._facts import sources
from moorage.kube.wire.allocations import allocation_status, consumers
from moorage.kube.wire.claims import STAMP
from moorage.kube.wire.koordinator import binding_annotations
from moorage.model.config import PlannerConfig
from moorage.model.placements import PendingReason
from moorage.scheduling.planner import Planner

_LOG = "packing"
_WATCHER = "watcher"
_SOURCES = {
    "Pod": sources.PODS,
    "Node": sources.NODES,
    "NodeResourceTopology": sources.TOPOLOGIES,
    "DeviceClass": sources.CLASSES,
    "ResourceSlice": sources.SLICES,
    "ResourceClaim": sources.CLAIMS,
}


class Cluster:
    def __init__(self, config: PlannerConfig, manifests: list[Manifest]) -> None:
        self._versions, self._sequences, self._numbers = itertools.count(1), itertools.count(1), Counter[str]()
        listed = [*map(ListStarted, COLLECTIONS), *map(self._fact, manifests), *map(ListEnded, COLLECTIONS)]
        records = [self._record(event) for event in (EpochStarted(_LOG), *listed)]
        records += [self._record(e, PLANNER) for e in (EpochStarted(_LOG), PlannerStarted(_LOG, config, fence=()))]
        view = View(_LOG)
        for record in records:
            view.apply(record)
        self._planner = Planner.start(view, records[-1])

    def submit(self, pod: Manifest, claim: Manifest | None) -> bool:
        """Writes the decisions into the manifests. A pod that finds no room is deleted, and never comes back."""
        facts = [self._fact(each) for each in (claim, pod) if each]
        self._publish(*facts)
        while events := self._planner.step():
            for event in events:
                match event:
                    case SyncRequested():
                        self._publish(ViewConfirmed(event.step.epoch, PLANNER))
                    case ClaimAssigned():
                        self._allocate(claim, event)
                    case PodPlaced():
                        pod["spec"]["nodeName"] = event.placement.node
                        pod["metadata"]["annotations"] |= binding_annotations(event.placement, event.resource_spec)
                        self._publish(self._fact(pod))
                        return True
                    case PodRefused():
                        assert event.condition.reason == PendingReason.UNSCHEDULABLE, event.condition
                        self._publish(*(fact.deletion() for fact in reversed(facts)))
                        return False
        raise AssertionError(f"the planner has said nothing of {pod['metadata']['name']}")

    def _allocate(self, claim: Manifest, decision: ClaimAssigned) -> None:
        spec = self._planner.ledger.claims.stored[str(decision.claim)].spec
        allocation = json.loads(msgspec.json.encode(allocation_status(decision.allocation, spec, {}, [], "")))
        claim["metadata"]["labels"] = {STAMP: decision.stamp}
        claim["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
        claim["status"] = {"allocation": allocation, "reservedFor": consumers(decision.pods)}
        self._publish(self._fact(claim))

    def _fact(self, manifest: Manifest) -> Fact:
        manifest["metadata"]["resourceVersion"] = str(next(self._versions))
        return _SOURCES[manifest["kind"]].fact_of(msgspec.Raw(msgspec.json.encode(manifest)))

    def _publish(self, *events: Event) -> None:
        for event in events:
            self._planner.apply(self._record(event))

    def _record(self, event: Event, writer: str = _WATCHER) -> Record:
        """Time stands still."""
        self._numbers[writer] += 1
        origin = Origin(_LOG, writer, 1, self._numbers[writer])
        return Record(
            sequence=next(self._sequences), time_ms=0, subject=subject_of(event, writer), origin=origin, event=event
        )
