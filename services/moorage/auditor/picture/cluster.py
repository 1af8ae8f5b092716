"""The whole cluster, indexed so that a fact costs only the nodes that it changes, and a page those that it shows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import astuple, replace
from sortedcontainers import SortedDict

from moorage.auditor.picture import nodes, shapes
from moorage.auditor.picture.holdings import Holdings
from moorage.auditor.picture.shapes import Load, Use
from moorage.auditor.picture.traffic import TrafficBook
from moorage.events.base import Event
from moorage.events.facts import NodeDeleted, PodDeleted, PodSeen
from moorage.model._gpus import is_gpu_resource
from moorage.model.config import ZONE_ATTRIBUTES
from moorage.model.network import Level
from moorage.model.pods import Pod
from moorage.numa.machine import Machine
from moorage.scheduling._network_book import NetworkBook, NetworkDomain

UNANSWERED = "Queued"
"""The reason shown for a Pending pod that no scheduler has answered yet."""


class _Line(NamedTuple):
    load: Load
    percent: int
    names: str
    """The names of the node and of its pods, gangs and devices, in lower case, to search in."""
    machine: Machine
    """Kept so that the weak cache of `Machine.of` does not lay out equal machines again."""
    is_marked: bool


class Cluster:
    def __init__(self, facts: Iterable[Event] = (), zone_attributes: Sequence[str] = ZONE_ATTRIBUTES) -> None:
        self.traffic = TrafficBook()
        self._holdings = Holdings(zone_attributes)
        self._pods: dict[str, Pod] = {}
        self._waiting: SortedDict[tuple[int, str, str, str], Pod] = SortedDict()
        self._lines: SortedDict[str, _Line] = SortedDict()
        self._changed: set[str] = set()
        self._network = NetworkBook()
        self._domains: dict[str, list[NetworkDomain]] | None = None
        """The domains of every node, with the nodes of one domain together. None after a change."""
        self._load = Load()
        self._classes, self._reasons = Counter[Level](), Counter[str]()
        for fact in facts:
            self.apply(fact)

    def apply(self, event: Event) -> None:
        match event:
            case PodSeen(pod):
                self._set_pod(pod.ref.uid, None if pod.finished else pod)
            case PodDeleted(ref):
                self._set_pod(ref.uid, None)
            case _:
                self._changed |= self._holdings.apply(event)
                if self._network.apply(event):
                    self._domains = None
                if isinstance(event, NodeDeleted):
                    self.traffic.forget(event.node)

    def tidy(self, most: int | None = None) -> bool:
        """Recomputes the totals of the nodes that have changed, or of `most` of them. Returns whether any are left."""
        for _ in range(min(len(self._changed), most or len(self._changed))):
            name = self._changed.pop()
            if before := self._lines.get(name):
                self._load = _add(self._load, before.load, -1)
            if name in self._holdings.nodes:
                self._lines[name] = line = self._line(name)
                self._load = _add(self._load, line.load, +1)
            elif before:
                del self._lines[name]
        return bool(self._changed)

    def summary(self) -> shapes.Summary:
        self.tidy()
        return shapes.Summary(
            nodes=len(self._lines),
            bound_pods=self._classes.total(),
            pending_pods=len(self._waiting),
            load=self._load,
            pods_by_class={level.name: self._classes[level] for level in Level},
            pending_by_reason=dict(self._reasons.most_common()),
            traffic=self.traffic.total(),
        )

    def percents(self, *, by_domain: bool = False) -> list[int]:
        """How full each node is, in the order of `nodes`: the highest percentage among CPU, memory and devices."""
        self.tidy()
        return [self._lines[name].percent for name in (self._by_domain() if by_domain else self._lines)]

    def marked(self, *, by_domain: bool = False) -> list[int]:
        """The positions in `percents` of the nodes that are not ready, cordoned or tainted."""
        self.tidy()
        return [
            at for at, name in enumerate(self._by_domain() if by_domain else self._lines) if self._lines[name].is_marked
        ]

    def nodes(
        self, offset: int, limit: int, search: str = "", *, fullest_first: bool = False, by_domain: bool = False
    ) -> shapes.NodePage:
        """A page of nodes, by name, or first `by_domain`.

        `search` is looked for in the names of a node and of its domains, pods, gangs and devices.
        `fullest_first` takes the page from the fullest nodes.
        """
        self.tidy()
        domains = self._by_domain()
        names = list(domains if by_domain else self._lines)
        if search := search.lower():
            names = [
                n for n in names if search in self._lines[n].names or any(search in d.name.lower() for d in domains[n])
            ]
        if fullest_first:
            names.sort(key=lambda name: -self._lines[name].percent)
        page = names[offset : offset + limit]
        if by_domain:
            page.sort(key=lambda name: _position(domains[name]))
        shown = [replace(nodes.describe(self._holdings, n, self.traffic.of(n)), domains=domains[n]) for n in page]
        return shapes.NodePage(len(names), offset, shown)

    def waiting(self, offset: int, limit: int, search: str = "") -> shapes.WaitingPage:
        """A page of Pending pods: the highest priority first, then the oldest."""
        keys: Sequence[tuple[int, str, str, str]] = self._waiting.keys()
        if search := search.lower():
            keys = [key for key in keys if search in f"{key[2]} {self._waiting[key].gang_name}".lower()]
        shown = [_waiting(self._waiting[key]) for key in keys[offset : offset + limit]]
        return shapes.WaitingPage(len(keys), offset, shown)

    def _by_domain(self) -> dict[str, list[NetworkDomain]]:
        if self._domains is None:
            found = [(name, self._network.domains_of(name)) for name in self._lines]
            self._domains = dict(sorted(found, key=lambda each: _position(each[1])))
        return self._domains

    def _set_pod(self, uid: str, pod: Pod | None) -> None:
        if before := self._pods.pop(uid, None):
            self._count(before, -1)
        if pod:
            self._pods[uid] = pod
            self._count(pod, +1)

    def _count(self, pod: Pod, sign: int) -> None:
        if pod.node:
            self._holdings.set_pod(pod.node, pod.ref.uid, pod if sign > 0 else None)
            self._classes[pod.network.level] += sign
            self._changed.add(pod.node)
            return
        key, reason = (-pod.priority, pod.created, str(pod.ref), pod.ref.uid), _reason(pod)
        if sign > 0:
            self._waiting[key] = pod
        else:
            del self._waiting[key]
        self._reasons[reason] += sign
        if not self._reasons[reason]:
            del self._reasons[reason]

    def _line(self, name: str) -> _Line:
        machine = nodes.machine_of(self._holdings, name)
        load = nodes.load_of(self._holdings, name, machine)
        uses = load.millicores, load.memory, *nodes.device_uses(self._holdings, name)
        shares = (-(-100 * use.used // use.total) for use in uses if use.total)
        pods, devices = self._holdings.pods_on(name), self._holdings.devices_on(name)
        of_pods = (*(str(pod.ref) for pod in pods), *{pod.gang_name for pod in pods})
        of_devices = (
            *(f"{unit}\n{unit.pool.id[0]}/{unit.device.name}" for unit, _ in devices),
            *filter(is_gpu_resource, self._holdings.nodes[name].allocatable),
        )
        names = "\n".join([name, *of_pods, *of_devices]).lower()
        return _Line(
            load, min(max(shares, default=0), 100), names, machine, nodes.is_marked(self._holdings.nodes[name])
        )


def _position(domains: list[NetworkDomain]) -> tuple[bool, list[str]]:
    """Nodes in no domain come last."""
    return not domains, [each.name for each in domains]


def _add(total: Load, load: Load, sign: int) -> Load:
    pairs = zip(astuple(total), astuple(load), strict=True)
    return Load(*(Use(a.used + sign * b.used, a.total + sign * b.total) for a, b in pairs))


def _reason(pod: Pod) -> str:
    return pod.condition.reason if pod.condition else UNANSWERED


def _waiting(pod: Pod) -> shapes.Waiting:
    return shapes.Waiting(
        uid=pod.ref.uid,
        namespace=pod.ref.namespace,
        name=pod.ref.name,
        scheduler=pod.scheduler,
        priority=pod.priority,
        created=pod.created,
        gang=pod.gang.name if pod.gang else "",
        reason=_reason(pod),
        message=pod.condition.message if pod.condition else "",
    )
