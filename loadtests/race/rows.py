"""What is compared with what, and the targets."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from loadtests.race.full import Preemptors, Turnover
from loadtests.race.workloads import Workload


class Contender(StrEnum):
    KUBE = "kube-scheduler"
    MOORAGE = "Moorage"
    BARE = "bare writes"


class Entry(NamedTuple):
    workload: Workload
    contender: Contender


@dataclass(frozen=True)
class Row:
    workload: Workload
    about: str
    target: float
    """For Moorage's figure over the rival's: the least for a rate, and the most for a latency."""
    baseline: Workload | None = None
    """With one, the rival is Moorage itself on that. Otherwise it is kube-scheduler."""
    without: str = ""
    """What the baseline lacks."""
    bare: bool = False
    of_bare: float = 0
    """The least share of the rate of bare writes."""
    either: bool = False
    """Whether it is enough to meet one of `target` and `of_bare`."""
    with_events: float = 0
    """As `target`, to the last Event."""
    in_every_round: bool = False

    @property
    def by_latency(self) -> bool:
        return bool(self.workload.per_second)

    @property
    def title(self) -> str:
        return self.about.format_map(vars(self.workload))

    @property
    def subject(self) -> Entry:
        return Entry(self.workload, Contender.MOORAGE)

    @property
    def rival(self) -> Entry:
        return Entry(self.baseline, Contender.MOORAGE) if self.baseline else Entry(self.workload, Contender.KUBE)

    @property
    def entries(self) -> list[Entry]:
        return [self.rival, self.subject, *([Entry(self.workload, Contender.BARE)] if self.bare else [])]

    def label(self, entry: Entry) -> str:
        return f"Moorage, {self.without}" if entry.workload == self.baseline else entry.contender

    def scaled(self, factor: float) -> "Row":
        baseline = self.baseline and self.baseline.scaled(factor)
        return replace(self, workload=self.workload.scaled(factor), baseline=baseline)


_CLAIMS = Workload("claims", 2000, 500, claims=True)
_ALONE = Workload("alone", 3000, 1000)
_ROWS = (
    Row(
        Workload("plain", 10_000, 5000),
        "{pods:,} plain pods, {nodes:,} nodes",
        3,
        bare=True,
        of_bare=0.65,
        with_events=1.75,
    ),
    Row(
        Workload("spread", 3000, 1000, spread=True), "{pods:,} pods spread over zones, {nodes:,} nodes", 3.5, bare=True
    ),
    Row(_CLAIMS, "{pods:,} one-GPU claims, {nodes:,} nodes", 3.3, bare=True, of_bare=0.85, either=True),
    Row(
        replace(_CLAIMS, name="pinned", pinned=True),
        "{pods:,} one-GPU claims, pinned and SingleNUMANode",
        0.8,
        baseline=_CLAIMS,
        without="no NUMA",
    ),
    Row(Workload("varied", 3000, 1000, varied=True), "{pods:,} pods that all differ in size, {nodes:,} nodes", 2),
    Row(
        Workload("steady", 750, 1000, per_second=50),
        "{per_second} new pods a second, {nodes:,} nodes",
        1.25,
        in_every_round=True,
    ),
    Row(
        Turnover("full", 300, 1000, per_second=20, waiting=5000),
        "{per_second} pods end a second, {waiting:,} wait, {nodes:,} full GPU nodes",
        0.5,
    ),
    Row(Preemptors("preempt", 500, 1000), "{pods:,} pods that must preempt, {nodes:,} full nodes", 3),
    Row(
        replace(_ALONE, name="waiting", misfits=1000),
        "{pods:,} pods beside {misfits:,} that cannot fit",
        0.9,
        baseline=_ALONE,
        without="none waiting",
    ),
)
ROWS = {row.workload.name: row for row in _ROWS}
