"""Works out from the log what one node should have had in force at a past moment, for `moorage replay --node`."""

from collections.abc import Iterator

import msgspec

from moorage._compat import keep_old_members
from moorage.events.facts import SloConfigDeleted, SloConfigSeen
from moorage.events.nodes import HardwareReported, NetworkReported, PinningReported
from moorage.events.subjects import matches, pattern
from moorage.events.view import View
from moorage.history.sources import Source
from moorage.history.state import base_for
from moorage.kube.wire.hardware import topology_of
from moorage.model._errors import MoorageError
from moorage.model.cpusets import format_cpus
from moorage.model.desired import DesiredState, NetworkReport, NodePod, PinningReport
from moorage.model.hardware import Hardware
from moorage.model.network import TC, BitsPerSecond, Direction, Level
from moorage.model.nodes import Topology
from moorage.model.pods import PodRef
from moorage.model.values import quote
from moorage.netqos.bands import class_bands
from moorage.netqos.shaping import Tuning
from moorage.numa.machine import Machine
from moorage.numa.pins import Pins
from moorage.registrar.registry import COLLECTIONS, Registry


class ClassRates(msgspec.Struct):
    name: str
    guarantee: BitsPerSecond
    ceiling: BitsPerSecond


class Shaped(msgspec.Struct):
    """The traffic shaping of one uplink in one direction."""

    uplink: str
    """The interface's name. Empty if no enforcer has reported it."""
    direction: Direction
    total: BitsPerSecond
    rate: BitsPerSecond
    classes: list[ClassRates]


class PodRules(msgspec.Struct):
    """One pod's cpuset, traffic class and bandwidth limits."""

    pod: PodRef
    network_class: str
    addresses: tuple[str, ...]
    limits: dict[Direction, BitsPerSecond]
    cpus: str = ""
    """The pod's cpuset. Empty if the enforcer leaves it alone."""
    memory_zones: str = ""
    pinned: bool = False


@keep_old_members
class InForce(msgspec.Struct):
    """What a node should have enforced, and what its enforcer last reported."""

    desired: DesiredState
    shaped: list[Shaped]
    pods: list[PodRules]
    problems: list[str]
    network_report: NetworkReport | None
    pinning_report: PinningReport | None


async def in_force(source: Source, node: str, sequence: int, *, writes_slos: bool) -> InForce:
    """Runs the registrar's logic over the log up to a sequence.

    It starts as early as the log allows, since a bad setting leaves the last good one in force.
    """
    view = View(source.id, await base_for(source, sequence, earliest=True), COLLECTIONS)
    registry = Registry(view, 0, (), writes_slos=writes_slos)
    desired, own, was_hindered = registry.desired_state_of(node), pattern(node=node), bool(registry.obstacle)
    async for record in source.read(after=view.sequence, until=sequence):
        registry.apply(record)
        if was_hindered or isinstance(record.event, SloConfigSeen | SloConfigDeleted) or matches(own, record.subject):
            desired = registry.desired_state_of(node)
        was_hindered = bool(view.facts.unlisted or view.fault)
    if desired is None:
        raise MoorageError(f"the log knows no node {quote(node)} at message {sequence}")
    reports, topology = registry.records_of(node)
    network = next((each.report for each in reports if isinstance(each, NetworkReported)), None)
    pinning = next((each.report for each in reports if isinstance(each, PinningReported)), None)
    hardware = next((each.hardware for each in reports if isinstance(each, HardwareReported)), Hardware())
    pins = _pins(desired, hardware, topology)
    pods = [_pod_rules(desired, pod, pins) for pod in desired.pods]
    return InForce(desired, list(_shaped(desired, network)), pods, pins.problems if pins else [], network, pinning)


def _pins(desired: DesiredState, hardware: Hardware, recorded: Topology | None) -> Pins | None:
    topology = topology_of(desired.node, hardware) if hardware.cpus else recorded
    if hardware.kubelet.picks_cpus or hardware.has_koordlet or not (topology and topology.zones):
        return None
    return Pins(Machine.of(topology), desired.pods, binds_memory=not hardware.kubelet.picks_memory)


def _pod_rules(desired: DesiredState, pod: NodePod, pins: Pins | None) -> PodRules:
    level = pod.network.level if desired.qos.enabled else Level.SYSTEM
    limits = {direction: limit for direction in Direction if (limit := pod.limits.of(direction))}
    rules = PodRules(pod.ref, level.name if desired.shapes() else "", pod.network.addresses, limits)
    if cpuset := pins.cpuset_of(pod.ref.uid) if pins else None:
        rules.cpus, rules.memory_zones = format_cpus(cpuset.cpus), format_cpus(cpuset.zones)
        rules.pinned = cpuset.pinned
    return rules


def _shaped(desired: DesiredState, report: NetworkReport | None) -> Iterator[Shaped]:
    """The rates of each uplink. The uplinks and the enforcer's flags come from its report, or else are defaults."""
    defaults = dict(zip(Direction, (Tuning().egress_percent, Tuning().ingress_percent), strict=True))
    uplinks = report.uplinks if report else ()
    for direction in (each for each in Direction if desired.qos.policy == TC and desired.shapes(each)):
        reported = [(u.name, u.total, u.rate) for u in uplinks if u.direction is direction]
        for name, known_total, rate in reported or [("", 0, 0)]:
            if total := desired.total or known_total:
                if not desired.qos.enabled:
                    rate = total
                elif total != known_total:
                    rate = total * defaults[direction] // 100
                bands, _ = class_bands(desired.qos, direction, total, rate)
                classes = [ClassRates(level.name, *band) for level, band in bands.items()]
                yield Shaped(name, direction, total, rate, classes)
