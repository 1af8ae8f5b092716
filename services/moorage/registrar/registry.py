"""Works out from the log what each node should enforce and what its NodeSLO should say. It does no I/O.

Where a setting cannot be understood, its last good value stays. After a restart that comes from the node's NodeSLO
or from its stored desired state, so the log need not remember it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from moorage.events import facts
from moorage.events.base import REGISTRAR, Event
from moorage.events.nodes import NetworkReported
from moorage.events.records import Record
from moorage.events.view import View
from moorage.model.desired import DesiredState, NodePod
from moorage.model.network import BitsPerSecond, Limits, NetworkQos, NodeSlo, NodeStrategy, SloConfig
from moorage.model.nodes import Node
from moorage.model.notices import Notice
from moorage.model.pods import Pod, PodRef
from moorage.model.selectors import selects

T = TypeVar("T")

COLLECTIONS = (facts.NODES, facts.PODS, facts.SLO_CONFIGS, facts.NODE_SLOS)
"""All that its view has to keep."""

_INVALID = "InvalidNetworkQoS"
_NO_QOS = (NodeStrategy((), NetworkQos()),)
_NO_TOTALS = (NodeStrategy((), 0),)


class SloWrite(NamedTuple):
    node: str
    version: str
    """Empty if there is no NodeSLO yet."""
    settings: tuple[NetworkQos, BitsPerSecond] | None
    """None deletes it."""


@dataclass
class Changes:
    desired: list[DesiredState] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    slos: dict[str, SloWrite | None] = field(default_factory=dict)
    """None for a node whose NodeSLO needs no write, or no longer does."""
    notices: list[Notice] = field(default_factory=list)


class Registry:
    def __init__(self, view: View, epoch: int, stored: Iterable[DesiredState], *, writes_slos: bool) -> None:
        self.view = view
        self.config: SloConfig | None = None
        self.has_slo_api = True
        self._epoch = epoch
        self._writes_slos = writes_slos
        self._qos: tuple[NodeStrategy[NetworkQos], ...] = _NO_QOS
        self._totals: tuple[NodeStrategy[BitsPerSecond], ...] = _NO_TOTALS
        """These two are empty while no good value is known."""
        self._nodes: dict[str, Node] = {}
        self._slos: dict[str, NodeSlo] = {}
        self._pods: dict[str, dict[str, Pod]] = {}
        self._desired = {state.node: state for state in stored}
        self._published: set[str] = set()
        """Each node is published once in every term, over whatever a predecessor wrote last."""
        self._dirty = set(self._desired)
        self._reports: dict[str, NetworkReported] = {}
        self._told: dict[str, set[Notice]] = {}
        """By node, and under the empty name for the ConfigMap."""
        for fact in view.facts:
            self._take_in(fact)

    @property
    def deposed(self) -> bool:
        return self.view.numbering.epoch_of(REGISTRAR) > self._epoch

    def apply(self, record: Record) -> None:
        for event in self.view.apply(record):
            self._take_in(event)

    def step(self) -> Changes:
        changes = Changes()
        if self.view.complete and self.view.numbering.epoch_of(REGISTRAR) == self._epoch:
            self._tell("", self._config_notices(), changes)
            for name in sorted(self._dirty):
                self._attend(name, changes)
            self._dirty.clear()
        return changes

    def _take_in(self, event: Event) -> None:
        match event:
            case facts.PodSeen(pod) if pod.node:
                self._set_pod(pod.node, pod.ref.uid, None if pod.finished else pod)
            case facts.PodDeleted(ref, node) if node:
                self._set_pod(node, ref.uid, None)
            case facts.NodeSeen(seen):
                self._nodes[seen.name] = seen
                self._dirty.add(seen.name)
            case facts.NodeDeleted(node):
                self._nodes.pop(node, None)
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
            case facts.ApiMissing(facts.NODE_SLOS) | facts.ApiFound(facts.NODE_SLOS):
                self.has_slo_api = isinstance(event, facts.ApiFound)
                self._dirty.update(self._nodes)
            case NetworkReported(node):
                self._reports[node] = event
                self._dirty.add(node)

    def _set_pod(self, node: str, uid: str, pod: Pod | None) -> None:
        pods = self._pods.pop(node, {})
        pods.pop(uid, None)
        pods |= {uid: pod} if pod else {}
        self._pods |= {node: pods} if pods else {}
        self._dirty.add(node)

    def _set_config(self, config: SloConfig | None) -> None:
        if config is None:
            self._qos, self._totals = _NO_QOS, _NO_TOTALS
        else:
            # What came before a ConfigMap that is first seen broken is not known, so each node keeps what it has.
            self._qos = config.qos.listed or (self._qos if self.config else ())
            self._totals = config.totals.listed or (self._totals if self.config else ())
        self.config = config
        self._dirty.update(self._nodes)

    def _attend(self, name: str, changes: Changes) -> None:
        node, slo = self._nodes.get(name), self._slos.get(name)
        settings = self._settings(node) if node else None
        if self._writes_slos:
            right = settings is None if slo is None else not slo.problem and (slo.qos, slo.total) == settings
            due = self.has_slo_api and not right
            changes.slos[name] = SloWrite(name, slo.version if slo else "", settings) if due else None
        if node is None or settings is None:
            changes.gone += [name] if self._desired.pop(name, None) else []
            self._reports.pop(name, None)
            self._told.pop(name, None)
            return
        desired = self._desired_state(name, *settings)
        if desired != self._desired.get(name) or name not in self._published:
            self._desired[name] = desired
            self._published.add(name)
            changes.desired.append(desired)
        self._tell(name, self._node_notices(node), changes)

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

    def _desired_state(self, node: str, qos: NetworkQos, total: BitsPerSecond) -> DesiredState:
        pods, before = self._pods.get(node, {}).values(), self._desired.get(node, DesiredState(node))
        unshaped = DesiredState(node, qos, total)
        if not qos.enabled and all(pod.network.limits == Limits() for pod in pods):
            return unshaped
        last_good = {pod.ref.uid: pod.limits for pod in before.pods}
        listed = []
        for pod in sorted(pods, key=lambda pod: (pod.created, pod.ref.uid)):
            limits = last_good.get(pod.ref.uid, Limits()) if pod.network.limits is None else pod.network.limits
            listed.append(NodePod(pod.ref, pod.kubernetes_qos, replace(pod.network, limits=limits, problem="")))
        desired = replace(unshaped, pods=tuple(listed))
        return desired if desired.shapes() else unshaped

    def _config_notices(self) -> list[Notice]:
        if not ((config := self.config) and self._writes_slos):
            return []
        about = PodRef(config.uid, config.namespace, config.name)
        return [Notice("ConfigMap", about, _INVALID, each) for each in config.qos.problems + config.totals.problems]

    def _node_notices(self, node: Node) -> list[Notice]:
        about, slo = PodRef(node.uid, "", node.name), self._slos.get(node.name)
        problems = [
            node.bandwidth_problem if self._writes_slos else "",
            slo and slo.problem and f"NodeSLO: {slo.problem}",
        ]
        notices = [Notice("Node", about, _INVALID, f"{p}. The last good value stays in force") for p in problems if p]
        pods = self._pods.get(node.name, {}).values()
        notices += [Notice("Pod", pod.ref, _INVALID, pod.network.problem) for pod in pods if pod.network.problem]
        if reported := self._reports.get(node.name):
            report = reported.report
            notices += [Notice("Node", about, f"NetworkQoS{report.state}", each) for each in report.problems]
            notices += [Notice("Node", about, "NetworkQoSAdjusted", each) for each in report.notes]
        return notices

    def _tell(self, key: str, notices: list[Notice], changes: Changes) -> None:
        """Each once for as long as it holds."""
        told, occasion = self._told.pop(key, set()), f"{self._epoch}.{self.view.sequence}"
        changes.notices += [notice._replace(occasion=occasion) for notice in notices if notice not in told]
        self._told |= {key: set(notices)} if notices else {}


def _select(strategies: Iterable[NodeStrategy[T]], node: Node, otherwise: T) -> T:
    return next((each.value for each in strategies if selects(each.selector, node.labels)), otherwise)
