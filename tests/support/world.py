"""A cluster in memory around the real planner, parsers and codec, where a test chooses the order of everything.

The API server is modelled by the one rule that safety rests on: a write that names an old version fails.
`tests/cluster` shows the same against the real one.
"""

import copy
import itertools
from collections import deque
from datetime import UTC, datetime

import msgspec

from moorage._simulation import kinds
from moorage.events.base import planner_of
from moorage.events.checkpoints import CheckpointStarted, checkpoint_events
from moorage.events.control import ClockTicked, EpochStarted, PlannerStarted, SyncRequested, ViewConfirmed
from moorage.events.decisions import (
    EvictionRequested,
    ExtendedClaimNamed,
    FenceRequested,
    GroupStatusChanged,
    MemberConfirmed,
    PodDecision,
    PodPlaced,
    PodRefused,
    PodResized,
    QueueDecision,
    ReservationStatusChanged,
    VolumeDecision,
)
from moorage.events.facts import COLLECTIONS, ListEnded, ListStarted
from moorage.events.outcomes import BindFailed, BindVoided, PodBound, StatusWriteFailed
from moorage.events.records import Origin, decode, encode, encode_event
from moorage.events.subjects import subject_of
from moorage.events.view import LiveFacts, View
from moorage.kube._facts import sources
from moorage.kube.wire._native_groups import scheduled_status
from moorage.kube.wire._reservations import status_patch
from moorage.kube.wire.allocations import extended_claim_status
from moorage.kube.wire.gangs import PROVISIONAL
from moorage.kube.wire.koordinator import RESOURCE_STATUS, binding_annotations, resource_status
from moorage.kube.wire.pods import recorded
from moorage.lab.hardware import TWO_ZONES
from moorage.model.config import PlannerConfig
from moorage.model.gangs import GroupApi
from moorage.scheduling import checkpoint
from moorage.scheduling.planner import Planner
from tests.support.answers import Answer
from tests.support.claim_writes import Allocator, control_claims
from tests.support.queue_writes import write_queue
from tests.support.volume_writes import write_volume

_BY_COLLECTION = {source.collection: source for source in sources.all_sources("", "")}
SOURCES = {kind: _BY_COLLECTION[name] for kind, name in kinds.COLLECTIONS.items()} | {"ConfigMap": sources.SLO_CONFIGS}
FOR_BINDERS = (
    PodDecision
    | EvictionRequested
    | MemberConfirmed
    | VolumeDecision
    | GroupStatusChanged
    | QueueDecision
    | ReservationStatusChanged
)


def fact_of(manifest):
    group, _, version = manifest.get("apiVersion", "").partition("/")
    by_api = sources.GROUPS if manifest["kind"] == "PodGroup" else sources.QUEUES | sources.HIERARCHIES | sources.OWNERS
    source = SOURCES.get(manifest["kind"]) or by_api[group].served_as(version)
    return source.fact_of(msgspec.Raw(msgspec.json.encode(manifest)))


class Pen:
    """One writer in one epoch. It keeps writing to the log that it knows, even if that has been replaced."""

    def __init__(self, world, name, epoch=0):
        self.world, self.log, self.name, self.epoch, self.number = world, world.log_id, name, epoch, 0

    def write(self, *events, lose=False):
        for event in events:
            self.number += bool(self.epoch)
            if not lose:
                data = encode(Origin(self.log, self.name, self.epoch, self.number), event)
                self.world.append(subject_of(event, self.name), data)


class Leader:
    """A planner, with its place in the log that it reads."""

    def __init__(self, world, config, fence, dropped_names=(), departed=()):
        self.records = world.records
        self.pen = Pen(world, planner_of(config.pool), next(world.epochs))
        self.pen.write(EpochStarted("test"), PlannerStarted("test", config, 0, fence, dropped_names, departed))
        view = View(world.log_id)
        for record in self.records:
            view.apply(record)
        self.planner = Planner.start(view, self.records[-1])

    def read(self, count=None):
        unread = self.records[self.planner.view.sequence :][:count]
        for record in unread:
            self.planner.apply(record)
        return len(unread)

    def step(self):
        events = self.planner.step()
        self.pen.write(*events)
        return events


class World:
    def __init__(self, **config):
        self.config = PlannerConfig(**config)
        self.objects = {}
        self.now_ms = 1_000_000
        self.versions, self.epochs, self._log_ids = itertools.count(1), itertools.count(1), itertools.count(1)
        self.unwatched = deque()
        self.work = deque()
        """Decisions that no binder has carried out yet."""
        self.requests = deque()
        self.replace_log()
        self.restart_watcher()
        self.restart_allocator()
        self.restart_planner(fence=())
        self.refuses = lambda decision_or_write: False
        """Which Bindings and writes to claims the API server refuses while the world settles."""

    def forbids(self, decision):
        """Whether an admission policy refuses a write to a pod, which then cannot land. A test can replace it."""
        return False

    # The log

    def replace_log(self):
        self.log_id, self.records = f"log-{next(self._log_ids)}", []

    def append(self, subject, data):
        record = decode(len(self.records) + 1, self.now_ms, subject, data)
        self.records.append(record)
        if isinstance(record.event, FOR_BINDERS):
            self.work.append(record.event)
        elif isinstance(record.event, SyncRequested):
            self.requests.append((record.origin.writer, record.event))

    def events(self, kind):
        return [record.event for record in self.records if isinstance(record.event, kind)]

    # The API server

    def put(self, manifest):
        manifest = copy.deepcopy(manifest)
        meta, version = manifest["metadata"], str(next(self.versions))
        meta.setdefault("uid", f"uid-{version}")
        meta["resourceVersion"] = version
        if manifest["kind"] == "PersistentVolumeClaim":
            meta.setdefault("namespace", "default")
        if manifest["kind"] == "PersistentVolume":
            manifest.setdefault("status", {"phase": "Available"})
        if manifest["kind"] == "Pod":
            manifest.setdefault("status", {}).setdefault("qosClass", _qos_class(manifest))
        self.objects[manifest["kind"], meta["name"]] = manifest
        self.unwatched.append(fact_of(manifest))

    def remove(self, name, kind="Pod"):
        self.unwatched.append(fact_of(self.objects.pop((kind, name))).deletion())

    def timestamp(self, seconds_from_now=0):
        return datetime.fromtimestamp(self.now_ms // 1000 + seconds_from_now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def __getitem__(self, name):
        return Answer(self.objects["Pod", name])

    @property
    def pods(self):
        return [Answer(manifest) for (kind, _), manifest in self.objects.items() if kind == "Pod"]

    def claim(self, name):
        return self.objects["ResourceClaim", name]

    @property
    def claims(self):
        return [manifest for (kind, _), manifest in self.objects.items() if kind == "ResourceClaim"]

    def patch(self, name, kind="Pod", **status):
        manifest = self.objects[kind, name]
        self.add(manifest | {"status": manifest.get("status", {}) | status})

    # The services

    @property
    def planner(self):
        return self.leader.planner

    @property
    def leaders(self):
        return [self.leader, *self.pools.values()]

    def restart_planner(self, fence=None, dropped_names=()):
        self.leader = Leader(self, self.config, fence, dropped_names)
        self.pools = {
            pool: Leader(self, msgspec.structs.replace(self.config, pool=pool), None)
            for pool in self.config.pools.names
        }
        """The leaders of the pools other than the default one."""

    def restart_allocator(self):
        self.allocator = Allocator(self, Pen(self, "allocator", next(self.epochs)))

    def restart_watcher(self):
        self.unwatched.clear()
        self.watcher = Pen(self, "watcher", next(self.epochs))
        self.watcher.write(EpochStarted("test"))
        self._watcher_started, self._published = len(self.records), LiveFacts()
        listed = [*map(ListStarted, COLLECTIONS), *map(fact_of, self.objects.values()), *map(ListEnded, COLLECTIONS)]
        self.unwatched.extend(listed)

    def watch(self, count=None, *, lose=False):
        for _ in range(len(self.unwatched) if count is None else min(count, len(self.unwatched))):
            self._published.apply(fact := self.unwatched.popleft())
            self.watcher.write(fact, lose=lose)

    def answer_requests(self):
        while self.requests:
            planner, request = self.requests.popleft()
            if request.fault and request.step.seen >= self._watcher_started:
                self.restart_watcher()
            self.watcher.write(ViewConfirmed(request.step.epoch, planner))

    def carry_out(self, decision, *, refuse=False):
        """Returns the outcome of a bind without publishing it."""
        if isinstance(decision, GroupStatusChanged):
            group = self.objects.get(("PodGroup", decision.name))
            if group and group["metadata"]["resourceVersion"] == decision.version:
                status = msgspec.structs.asdict(decision.status)
                if decision.api is GroupApi.KUBERNETES:
                    status = scheduled_status(decision.api_version, decision.name, decision.version, "now")["status"]
                self.put(group | {"status": status})
            return None
        if isinstance(decision, ReservationStatusChanged):
            stored = self.objects.get(("Reservation", decision.name))
            if stored and stored["metadata"]["resourceVersion"] == decision.version:
                patch = status_patch(decision.version, decision.status, self.timestamp())
                self.put(stored | {"status": patch[-1]["value"]})
            return None
        if isinstance(decision, QueueDecision):
            return write_queue(self, decision)
        if isinstance(decision, VolumeDecision):
            return write_volume(self, decision)
        if isinstance(decision, PodDecision) and self.forbids(decision):
            return _refusal_of(decision)
        manifest = copy.deepcopy(self.objects.get(("Pod", decision.pod.name)))
        if isinstance(decision, EvictionRequested):
            return self._evict(manifest) if manifest and manifest["metadata"]["uid"] == decision.pod.uid else None
        if isinstance(decision, MemberConfirmed):
            return self.put(manifest) if manifest and manifest["metadata"]["annotations"].pop(PROVISIONAL, "") else None
        current = manifest is not None and manifest["metadata"]["resourceVersion"] == decision.version
        if isinstance(decision, PodPlaced):
            named = decision.pod, decision.version, decision.placement.node
            if decision.by_uid:
                current = manifest and manifest["metadata"]["uid"] == decision.pod.uid
                current = current and not manifest["spec"].get("nodeName")
            if refuse or not current:
                return (BindFailed if refuse else BindVoided)(*named, "refused for the test")
            if decision.record:
                _set_condition(manifest, recorded(decision.record))
                return self.put(manifest)
            manifest["spec"]["nodeName"] = decision.placement.node
            manifest["metadata"]["annotations"] |= binding_annotations(decision.placement, decision.resource_spec)
            manifest["metadata"]["annotations"] |= {PROVISIONAL: "true"} if decision.provisional else {}
            manifest["status"]["conditions"] = [
                {"type": "PodScheduled", "status": "True", "lastTransitionTime": self.timestamp()}
            ]
            self.put(manifest)
            return PodBound(*named)
        if current and isinstance(decision, PodResized):
            manifest["metadata"]["annotations"][RESOURCE_STATUS] = resource_status(decision.allocation)
            self.put(manifest)
        elif current and isinstance(decision, ExtendedClaimNamed):
            named = extended_claim_status(decision.claim, decision.request_mappings())
            manifest["status"]["extendedResourceClaimStatus"] = named
            self.put(manifest)
        elif current and (isinstance(decision, FenceRequested) or not decision.already_told):
            if decision.condition:
                told = msgspec.structs.asdict(decision.condition)
                _set_condition(manifest, {"type": "PodScheduled", "status": "False", **told})
            if isinstance(decision, FenceRequested) and decision.record is not None:
                _set_condition(manifest, recorded(decision.record))
            if isinstance(decision, PodRefused) and decision.nominated is not None:
                manifest["status"]["nominatedNodeName"] = decision.nominated
            self.put(manifest)
        return None

    def _evict(self, manifest):
        """A pod that names a grace period stays until the test deletes it."""
        if not manifest["spec"].get("terminationGracePeriodSeconds"):
            self.remove(manifest["metadata"]["name"])
        elif "deletionTimestamp" not in manifest["metadata"]:
            manifest["metadata"]["deletionTimestamp"] = self.timestamp(
                manifest["spec"]["terminationGracePeriodSeconds"]
            )
            self.put(manifest)

    def report(self, outcome):
        if outcome:
            Pen(self, "binder").write(outcome)

    def write_checkpoints(self):
        if not self._published.unlisted:
            self.watcher.write(CheckpointStarted())
            items = [encode_event(fact) for fact in self._published]
            self.watcher.write(*checkpoint_events(items, len(self.records), self.watcher.number))
            for leader in self.leaders:
                leader.read()
                leader.pen.write(*checkpoint_events(checkpoint.save(leader.planner), leader.planner.view.sequence))

    def tick(self, seconds):
        self.now_ms += int(seconds * 1000)
        self.leader.pen.write(ClockTicked())

    def think(self):
        """Lets the services catch up, while no write lands."""
        for _ in range(10_000):
            self.answer_requests()
            self.watch()
            if not (sum(each.read() + len(each.step()) for each in self.leaders) + self.allocator.think()):
                return
        raise AssertionError("the planner never comes to rest")

    def settle(self):
        for _ in range(10_000):
            self.think()
            if not (self.work or self.allocator.writes or control_claims(self)):
                return
            while self.work:
                decision = self.work.popleft()
                self.report(self.carry_out(decision, refuse=self.refuses(decision)))
            while self.allocator.writes:
                write = self.allocator.writes.popleft()
                (self.allocator.give_up if self.refuses(write) else self.allocator.land)(write)
        raise AssertionError("the cluster never comes to rest")

    def wait(self, seconds):
        self.tick(seconds)
        self.settle()

    # Scenarios

    def add(self, *manifests):
        for manifest in manifests:
            self.put(manifest)
        self.settle()
        return self

    def add_node(self, name="n", hardware=TWO_ZONES, labels=None, **topology_fields):
        topology = hardware.topology(name) | topology_fields
        return self.add(topology, *hardware.slices(name), hardware.node(name, labels))

    def submit(self, *manifests):
        """The last is a pod, and its answer is returned."""
        return self.add(*manifests)[manifests[-1]["metadata"]["name"]]

    def delete(self, name, kind="Pod"):
        self.remove(name, kind)
        self.settle()

    def decisions_on(self, name):
        return [event for event in self.events(PodPlaced | PodRefused) if event.pod.name == name]


def _refusal_of(decision):
    if isinstance(decision, PodPlaced):
        return BindFailed(decision.pod, decision.version, decision.placement.node, "forbidden", decision.step)
    return None if isinstance(decision, PodResized) else StatusWriteFailed(decision.pod, decision.version, "forbidden")


def _set_condition(manifest, condition):
    others = [each for each in manifest["status"].get("conditions", []) if each["type"] != condition["type"]]
    is_first = condition["type"] == "PodScheduled"
    manifest["status"]["conditions"] = [condition, *others] if is_first else [*others, condition]


def _qos_class(manifest):
    containers = manifest["spec"]["containers"] + manifest["spec"].get("initContainers", [])
    resources = [container["resources"] for container in containers]
    if not any(each["requests"].keys() & {"cpu", "memory"} for each in resources):
        return "BestEffort"
    bounded = all(
        each["requests"] == each["limits"] and each["limits"].keys() >= {"cpu", "memory"} for each in resources
    )
    return "Guaranteed" if bounded else "Burstable"
