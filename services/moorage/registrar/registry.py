"""Works out from the log each node's desired state and records (NodeSLO and NodeResourceTopology). It does no I/O.

Where a setting cannot be understood, its last good value stays. After a restart that comes from the node's NodeSLO or
from its stored desired state, so the log need not remember it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from moorage.events import facts
from moorage.events.base import REGISTRAR, Event
from moorage.events.decisions import PodPlaced, PodResized
from moorage.events.nodes import HardwareReported, NetworkReported, PinningReported, Report
from moorage.events.records import Record
from moorage.events.view import View
from moorage.kube.wire.hardware import topology_fields, topology_of
from moorage.kube.wire.slo import slo_spec
from moorage.model.desired import DesiredState
from moorage.model.network import BitsPerSecond, Limits, NetworkQos, NodeSlo, NodeStrategy, SloConfig
from moorage.model.nodes import Node, Topology
from moorage.model.notices import Notice
from moorage.model.placements import Allocation
from moorage.model.pods import Pod, PodRef
from moorage.model.selectors import selects
from moorage.registrar.pods import listed
from moorage.registrar.records import SLOS, TOPOLOGIES, Key, Kind, Write

T = TypeVar("T")

COLLECTIONS = (facts.NODES, facts.TOPOLOGIES, facts.PODS, facts.SLO_CONFIGS, facts.NODE_SLOS)
"""The collections that the registrar's view has to keep."""

_KINDS = {facts.NODE_SLOS: SLOS, facts.TOPOLOGIES: TOPOLOGIES}
_INVALID = "InvalidNetworkQoS"
_NO_LIMITS = Limits()
_NO_QOS = (NodeStrategy((), NetworkQos()),)
_NO_TOTALS = (NodeStrategy((), 0),)


@dataclass
class Changes:
    """What one step of the registry wants published, removed, written and reported."""

    desired: list[DesiredState] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    writes: dict[Key, Write | None] = field(default_factory=dict)
    """The write for each record. None for a record that needs no write, or no longer does."""
    notices: list[Notice] = field(default_factory=list)


class Registry:
    def __init__(self, view: View, epoch: int, stored: Iterable[DesiredState], *, writes_slos: bool) -> None:
        self.view = view
        self.config: SloConfig | None = None
        self._missing: set[Kind] = set()
        self._unlisted: set[Kind] = set()
        self._epoch = epoch
        self._writes_slos = writes_slos
        self._qos: tuple[NodeStrategy[NetworkQos], ...] = _NO_QOS
        self._totals: tuple[NodeStrategy[BitsPerSecond], ...] = _NO_TOTALS
        """The bandwidth settings. This and `_qos` are empty while no good value is known."""
        self._nodes: dict[str, Node] = {}
        self._slos: dict[str, NodeSlo] = {}
        self._pods: dict[str, dict[str, Pod]] = {}
        self._desired = {state.node: state for state in stored}
        self._published: set[str] = set()
        """The nodes published in this term.

        Each is published at least once a term, over whatever a predecessor wrote.
        """
        self._dirty = set(self._desired)
        self._reports: dict[str, dict[type[Report], Report]] = {}
        self._topologies: dict[str, Topology] = {}
        self._agreed: dict[str, tuple[Report, Topology]] = {}
        self._decided: dict[str, Allocation] = {}
        self._told: dict[str, set[Notice]] = {}
        """The notices that were sent and still hold, by node. The ConfigMap's are under the empty name."""
        for fact in view.facts:
            self._take_in(fact)

    @property
    def deposed(self) -> bool:
        return self.view.numbering.epoch_of(REGISTRAR) > self._epoch

    @property
    def has_changed_nodes(self) -> bool:
        return bool(self._dirty)

    @property
    def obstacle(self) -> str:
        """Why nothing can be published.

        Empty if it can. Collections that the registrar only writes need not be listed.
        """
        written = {facts.TOPOLOGIES, *([facts.NODE_SLOS] if self._writes_slos and self._qos and self._totals else [])}
        unlisted = ", ".join(sorted(self.view.facts.unlisted - written))
        return self.view.too_new or self.view.fault or (unlisted and f"the watcher has yet to list {unlisted}")

    def lacking(self) -> list[Kind]:
        """The APIs that are missing although there is something to write to them."""
        needed = {
            SLOS: self._writes_slos and self.config,
            TOPOLOGIES: any(HardwareReported in each for each in self._reports.values()),
        }
        return [kind for kind, need in needed.items() if need and kind in self._missing]

    def apply(self, record: Record) -> None:
        for event in self.view.apply(record):
            self._take_in(event)

    def step(self) -> Changes:
        changes = Changes()
        if not self.obstacle and self.view.numbering.epoch_of(REGISTRAR) == self._epoch:
            if (unlisted := {_KINDS[each] for each in self.view.facts.unlisted}) != self._unlisted:
                self._unlisted = unlisted
                self._dirty.update(self._nodes, self._slos, self._topologies)
            self._tell("", self._config_notices(), changes)
            for name in sorted(self._dirty):
                self._attend(name, changes)
            self._dirty.clear()
        return changes

    def desired_state_of(self, name: str) -> DesiredState | None:
        """One node's desired state, for a reader of history to call in place of `step`.

        While `obstacle` is set, the node keeps its last state.
        """
        self._reports.setdefault(name, {})  # as if it had an enforcer, whose reports may have been trimmed away
        if not self.obstacle:
            self._attend(name, Changes())
        return self._desired.get(name)

    def records_of(self, name: str) -> tuple[list[Report], Topology | None]:
        return list(self._reports.get(name, {}).values()), self._topologies.get(name)

    def _take_in(self, event: Event) -> None:
        match event:
            case facts.PodSeen(pod) if pod.node:
                self._set_pod(pod.node, pod.ref.uid, None if pod.finished else pod)
            case facts.PodDeleted(ref, node):
                self._decided.pop(ref.uid, None)
                self._set_pod(node, ref.uid, None)
            case PodPlaced() | PodResized() if self.view.facts.pod(event.pod.uid) is None:
                pass  # the pod was deleted while the planner decided, so no later fact would remove the entry
            case PodPlaced(placement=placement) if placement.allocation.cpus:
                self._decided[event.pod.uid] = placement.allocation
            case PodResized():
                self._decided[event.pod.uid] = event.allocation
            case facts.TopologySeen(topology):
                self._topologies[topology.node] = topology
                self._dirty.add(topology.node)
            case facts.TopologyDeleted(node):
                self._topologies.pop(node, None)
                self._agreed.pop(node, None)
                self._dirty.add(node)
            case facts.NodeSeen(seen):
                self._nodes[seen.name] = seen
                self._dirty.add(seen.name)
            case facts.NodeDeleted(node):
                self._nodes.pop(node, None)
                self._reports.pop(node, None)
                self._dirty.add(node)
            case facts.NodeSloSeen(slo):
                self._slos[slo.node] = slo
                self._dirty.add(slo.node)
            case facts.NodeSloDeleted(node):
                self._slos.pop(node, None)
                self._dirty.add(node)
            case facts.SloConfigSeen(config):
                self._set_config(config)
            case facts.SloConfigDeleted(namespace, name):
                if self.config and (self.config.namespace, self.config.name) == (namespace, name):
                    self._set_config(None)
            case facts.ApiMissing(collection) | facts.ApiFound(collection) if collection in _KINDS:
                self._missing.discard(_KINDS[collection])
                self._missing |= {_KINDS[collection]} if isinstance(event, facts.ApiMissing) else set()
                self._dirty.update(self._nodes)
            case Report(node):
                self._reports.setdefault(node, {})[type(event)] = event
                self._dirty.add(node)

    def _set_pod(self, node: str, uid: str, pod: Pod | None) -> None:
        pods = self._pods.pop(node, {})
        pods.pop(uid, None)
        pods |= {uid: pod} if pod else {}
        self._pods |= {node: pods} if pods else {}
        has_own_settings = pod and (pod.network.problem or pod.network.limits != _NO_LIMITS)
        if node and (has_own_settings or not self._lists_no_pods(node)):
            self._dirty.add(node)

    def _lists_no_pods(self, node: str) -> bool:
        """Whether the node has nothing to enforce or to be told, so that an ordinary pod changes nothing for it."""
        desired = self._desired.get(node)
        return desired is not None and not (
            desired.qos.enabled or desired.pods or node in self._reports or node in self._told
        )

    def _set_config(self, config: SloConfig | None) -> None:
        if config is None:
            self._qos, self._totals = _NO_QOS, _NO_TOTALS
        else:
            # If the ConfigMap is broken when first seen, its last good value is unknown, so each node keeps what it
            # has.
            self._qos = config.qos.listed or (self._qos if self.config else ())
            self._totals = config.totals.listed or (self._totals if self.config else ())
        self.config = config
        self._dirty.update(self._nodes)

    def _attend(self, name: str, changes: Changes) -> None:
        node = self._nodes.get(name)
        settings = self._settings(node) if node else None
        writes = {TOPOLOGIES: self._topology_write(name), SLOS: self._slo_write(name, settings)}
        changes.writes |= {
            (kind, name): None if kind in self._missing | self._unlisted else write for kind, write in writes.items()
        }
        if node is None or settings is None:
            changes.gone += [name] if self._desired.pop(name, None) else []
            self._published.discard(name)
            self._told.pop(name, None)
            return
        desired, conflicts = self._desired_state(node, *settings)
        if desired != self._desired.get(name) or name not in self._published:
            self._desired[name] = desired
            self._published.add(name)
            changes.desired.append(desired)
        self._tell(name, self._node_notices(node, conflicts), changes)

    def _slo_write(self, name: str, settings: tuple[NetworkQos, BitsPerSecond] | None) -> Write | None:
        slo = self._slos.get(name)
        right = settings is None if slo is None else not slo.problem and (slo.qos, slo.total) == settings
        if right or not self._writes_slos:
            return None
        return Write(slo.version if slo else "", {"spec": slo_spec(*settings)} if settings else None)

    def _topology_write(self, name: str) -> Write | None:
        """The write that the node's NodeResourceTopology needs, if any.

        One without a version is another agent's, and is left alone.
        """
        existing, reported = self._topologies.get(name), self._reports.get(name, {}).get(HardwareReported)
        if existing and not existing.version:
            return None
        if name not in self._nodes:
            return Write(existing.version, None) if existing else None
        if not isinstance(reported, HardwareReported) or reported.hardware.has_koordlet or not reported.hardware.cpus:
            return None
        if existing and self._agreed.get(name) != (reported, existing):
            if existing != topology_of(name, reported.hardware, existing.version):
                return Write(existing.version, topology_fields(reported.hardware))
            self._agreed[name] = reported, existing
        return None if existing else Write("", topology_fields(reported.hardware))

    def _settings(self, node: Node) -> tuple[NetworkQos, BitsPerSecond]:
        slo, before = self._slos.get(node.name), self._desired.get(node.name)
        sound = slo if slo and not slo.problem else None
        if not self._writes_slos:
            last = sound or (slo and before) or NodeSlo(node.name)
            return last.qos, last.total
        last = before or sound or NodeSlo(node.name)
        if node.bandwidth_problem and (before or sound):
            total = last.total
        else:
            total = _select(self._totals, node, last.total) if node.bandwidth is None else node.bandwidth
        return _select(self._qos, node, last.qos), total

    def _desired_state(self, node: Node, qos: NetworkQos, total: BitsPerSecond) -> tuple[DesiredState, dict[str, str]]:
        """The node's desired state, and its pods' CPU conflicts.

        Pods are left out while the node has nothing to enforce and no enforcer has reported, which saves a message for
        every pod.
        """
        pods, before = self._pods.get(node.name, {}).values(), self._desired.get(node.name, DesiredState(node.name))
        needed = qos.enabled or before.pods or node.name in self._reports
        if not (needed or any(pod.network.limits != _NO_LIMITS for pod in pods)):
            return DesiredState(node.name, qos, total, node_uid=node.uid), {}
        entries, conflicts = listed(node, pods, before.pods, self._decided)
        return DesiredState(node.name, qos, total, entries, node.uid), conflicts

    def _config_notices(self) -> list[Notice]:
        if not ((config := self.config) and self._writes_slos):
            return []
        about = PodRef(config.uid, config.namespace, config.name)
        return [Notice("ConfigMap", about, _INVALID, each) for each in config.qos.problems + config.totals.problems]

    def _node_notices(self, node: Node, conflicts: dict[str, str]) -> list[Notice]:
        about, slo = PodRef(node.uid, "", node.name), self._slos.get(node.name)
        problems = [
            node.bandwidth_problem if self._writes_slos else "",
            slo and slo.problem and f"NodeSLO: {slo.problem}",
        ]
        notices = [Notice("Node", about, _INVALID, f"{p}. The last good value stays in force") for p in problems if p]
        pods = self._pods.get(node.name, {}).values()
        notices += [Notice("Pod", pod.ref, _INVALID, pod.network.problem) for pod in pods if pod.network.problem]
        notices += [
            Notice("Pod", pod.ref, "PinningRefused", conflicts[pod.ref.uid]) for pod in pods if pod.ref.uid in conflicts
        ]
        for reported in self._reports.get(node.name, {}).values():
            notices += [Notice("Node", about, *each) for each in _warnings(reported)]
        return notices

    def _tell(self, key: str, notices: list[Notice], changes: Changes) -> None:
        """Adds the notices that are new to `changes`. Each is sent once for as long as it holds."""
        told, occasion = self._told.pop(key, set()), f"{self._epoch}.{self.view.sequence}"
        changes.notices += [notice._replace(occasion=occasion) for notice in notices if notice not in told]
        self._told |= {key: set(notices)} if notices else {}


def _warnings(reported: Report) -> Iterator[tuple[str, str]]:
    """The reason and message of each Event that a node's report calls for."""
    if isinstance(reported, HardwareReported):
        hardware = reported.hardware
        yield from (("HardwareUnknown", each) for each in hardware.problems)
        yield from (
            ("DeviceFailed", f"{each.name} at {each.address}: {each.fault}") for each in hardware.devices if each.fault
        )
    elif isinstance(reported, NetworkReported | PinningReported):
        what = "NetworkQoS" if isinstance(reported, NetworkReported) else "Pinning"
        yield from ((f"{what}{reported.report.state}", each) for each in reported.report.problems)
        yield from ((f"{what}Adjusted", each) for each in reported.report.notes)


def _select(strategies: Iterable[NodeStrategy[T]], node: Node, otherwise: T) -> T:
    return next((each.value for each in strategies if selects(each.selector, node.labels)), otherwise)
