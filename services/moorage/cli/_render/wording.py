"""Describes events in one line each. Print through `say` or `say_json`, which escape control characters."""

import json
import re

import msgspec

from moorage.events import checkpoints, control, decisions, facts, nodes, outcomes
from moorage.events._shadow import Choice, PodShadowed
from moorage.events.base import About, Event
from moorage.events.records import Record, Undecodable, Unknown, encode_event
from moorage.history.entries import describe_allocation
from moorage.history.moments import format_time
from moorage.model.placements import Allocation
from moorage.model.pods import Pod
from moorage.model.quantities import Resources, describe_amount
from moorage.model.values import printable, shorten

_LONGEST_SUMMARY = 300
_BEYOND_ASCII = re.compile("[^\0-~]")
_ALREADY_SHOWN = {"kind", "step", "pod", "node", "namespace", "name"}


def say(*lines: str) -> None:
    for line in lines:
        print(line if line.isprintable() else printable(line))


def say_json(data: bytes) -> None:
    """Prints JSON as ASCII. JSON allows raw control characters from 0x7f on, and some terminals obey them."""
    print(_BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", r"\u007f"), data.decode().strip()))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def line_of(record: Record, mark: str = "") -> str:
    event, writer = record.event, record.origin.writer if record.origin else ""
    kind = shorten(event.kind, 60) if isinstance(event, Unknown) else type(event).__name__
    about = (event.about() if isinstance(event, Event) else None) or About(name=writer)
    parts = (
        f"{format_time(record.time_ms)} {record.sequence:>7}",
        f"{kind:<18}",
        _object_name(about),
        _summary(event),
        mark,
    )
    return "  ".join(filter(None, parts))


def describe(event: Event | None) -> str:
    if event is None:
        return "nothing"
    return "  ".join(filter(None, (type(event).__name__, _object_name(event.about() or About()), _summary(event))))


def holdings(allocation: Allocation, devices: tuple[str, ...] = ()) -> str:
    return _listed(describe_allocation(allocation), *devices)


def describe_choice(choice: Choice) -> str:
    if choice.refusal:
        return f"{choice.refusal.reason}: {choice.refusal.message}"
    zones = (("CPUs", choice.cpu_zones), ("devices", choice.device_zones))
    parts = [f"{what} in zone{'s' * (len(ids) > 1)} {', '.join(map(str, ids))}" for what, ids in zones if ids]
    stranded = [f"strands {counted(choice.stranded_gpus, 'GPU')}"] * (choice.stranded_gpus > 0)
    return "; ".join([f"on {choice.node}", *parts, *stranded])


def _object_name(about: About) -> str:
    name = f"{about.namespace}/{about.name}".removeprefix("/")
    return f"{name} on {about.node}" if name and about.node else name or about.node


def _summary(event: Event | Unknown | Undecodable) -> str:
    return shorten(_details(event), _LONGEST_SUMMARY)


def _details(event: Event | Unknown | Undecodable) -> str:
    match event:
        case Unknown():
            return "a kind that this version does not know; --json shows it"
        case Undecodable(error):
            return error
        case facts.PodSeen(pod):
            return _listed(_state(pod), _amounts(pod.requests), holdings(pod.allocation))
        case facts.NodeSeen(node):
            return _amounts(node.allocatable)
        case facts.TopologySeen(topology):
            return topology.problem or counted(len(topology.zones), "zone")
        case facts.ClaimSeen(claim):
            devices = map(str, claim.allocation.results) if claim.allocation else ["not allocated"]
            return _listed(*devices, f"reserved for {counted(len(claim.reserved_for), 'pod')}")
        case facts.SliceSeen(seen):
            return counted(len(seen.devices), "device")
        case decisions.PodPlaced(placement=placement):
            held = holdings(placement.allocation, tuple(each.device for each in placement.devices))
            return _listed(held, f"best of {counted(event.candidates, 'node')}")
        case decisions.PodResized(allocation=allocation):
            return holdings(allocation)
        case decisions.PodRefused(condition=condition):
            return f"{condition.reason}: {condition.message}"
        case decisions.ClaimAssigned(allocation=given):
            return _listed(*map(str, given.results if given else ()), *(f"for {pod}" for pod in event.pods))
        case decisions.EvictionRequested() | decisions.ProblemFound() | outcomes.BindVoided() | outcomes.BindFailed():
            return event.message
        case nodes.HardwareReported(hardware=hardware):
            sizes = counted(len(hardware.cpus), "CPU"), counted(len(hardware.zones), "zone")
            return _listed(*sizes, counted(len(hardware.devices), "device"), *hardware.problems)
        case nodes.GpuUsageReported(gpus=gpus):
            return _listed(*(f"{g.address} {g.busy_percent:g}% busy" for g in gpus if g.busy_percent is not None))
        case nodes.NetworkReported() | nodes.PinningReported():
            return _listed(event.report.state, *event.report.problems)
        case PodShadowed(actual=actual, moorage=moorage):
            return f"{event.scheduler}: {describe_choice(actual)}. Moorage: {describe_choice(moorage)}"
        case control.PlannerStarted(version):
            return f"version {version}"
        case control.StepTaken(step):
            return f"step {step.number}"
        case control.PartWritten(data):
            return f"{counted(len(data), 'byte')} of a large event"
        case checkpoints.ChunkWritten(sequence, items):
            return f"{counted(len(items), 'item')} of the state at message {sequence}"
        case checkpoints.CheckpointWritten(sequence, count):
            return f"{counted(count, 'item')}, the state at message {sequence}"
    fields = msgspec.json.decode(encode_event(event))
    return _listed(*(f"{key} {_plainly(value)}" for key, value in fields.items() if key not in _ALREADY_SHOWN))


def _state(pod: Pod) -> str:
    if pod.finished or pod.terminating:
        return "finished" if pod.finished else "terminating"
    return "bound" if pod.node else f"Pending ({pod.condition.reason})" if pod.condition else "Pending"


def _plainly(value: object) -> str:
    return value if isinstance(value, str) else encode_event(value).decode()


def _amounts(resources: Resources) -> str:
    return _listed(*(f"{name} {describe_amount(name, amount)}" for name, amount in resources.items()))


def _listed(*parts: str) -> str:
    return ", ".join(filter(None, parts))
