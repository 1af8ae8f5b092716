"""A trial placement of a job in free room: one statement, the members placed so far, and the work that it took."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from moorage.model.pods import Pod
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._framework.statement import Savepoint, Statement
from moorage.scheduling._gangs.job import Job, PluginKeys
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._limits import STEP_WORK
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._results import Placed, Unplaced, Verdicts

_WORK_TO_PLACE = 16
_WORK_TO_PLACE_DEVICES = 48


@dataclass
class Effort:
    """The work of one attempt's search for free room, which may take several attempts."""

    resume_at: tuple[int, ...] = ()
    """Where the search goes on: at first as the last attempt left it, and in the end empty unless it was cut short."""
    may_resume: bool = False
    """Otherwise a search that is cut short has failed."""
    work: int = 0
    keys: PluginKeys | None = None

    @property
    def is_spent(self) -> bool:
        return self.work > STEP_WORK // 2


class _Mark(NamedTuple):
    savepoint: Savepoint
    placed: int


class Trial:
    def __init__(self, job: Job, statement: Statement, placer: Placer, effort: Effort, failures: int) -> None:
        self.job, self.statement, self.effort = job, statement, effort
        self.placed: list[Pod] = []
        self.verdicts: Verdicts = {}
        """By uid, the placements of `placed`, and the latest refusal of each other member that was tried."""
        self.confined: Mask | None = None
        """The only nodes that any member may get. None stands for all."""
        self._placer, self._failures = placer, failures

    @property
    def is_enough(self) -> bool:
        return len(self.placed) >= self.job.least and self.job.is_enough(self.placed)

    def place(self, pod: Pod, within: Mask | None = None) -> bool:
        """Puts the member on its best node `within` a mask, if it has one."""
        self.effort.work += _WORK_TO_PLACE_DEVICES if pod.claims or pod.extended else _WORK_TO_PLACE
        if self.confined is not None:
            within = self.confined if within is None else within & self.confined
        if within is None:
            verdict = self._placer.add_pod(self.statement, pod, self._failures)
        else:
            verdict = self._placer.add_pod_within(self.statement, pod, self._failures, within)
        self.verdicts[pod.ref.uid] = verdict
        self.placed += [] if isinstance(verdict, Unplaced) else [pod]
        return isinstance(verdict, Placed)

    def unplaced(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if not isinstance(self.verdicts.get(pod.ref.uid), Placed)]

    def savepoint(self) -> _Mark:
        return _Mark(self.statement.savepoint(), len(self.placed))

    def roll_back(self, mark: _Mark) -> None:
        self.statement.roll_back(mark.savepoint)
        while len(self.placed) > mark.placed:
            del self.verdicts[self.placed.pop().ref.uid]

    def commit(self) -> Verdicts:
        """Places as many further members as fit, and keeps the result. Every member then has a verdict."""
        for pod in self.unplaced(self.job.pods):
            self.place(pod)
        self.statement.commit()
        return self.verdicts


def place_in_passes(
    pods: list[Pod],
    structure: JobStructure,
    spare: int,
    place: Callable[[Pod], bool],
    is_done: Callable[[], bool] = bool,
) -> list[Pod]:
    """Places the pods in order, and returns those that are left. It gives up once more than `spare` are.

    A pod with affinity or spread rules may fit only after a sibling, so it is tried again whenever others were placed.
    """
    lost: list[Pod] = []
    while pods:
        again: list[Pod] = []
        refused: set[int] = set()
        left_before = len(pods) + len(lost)
        for at, pod in enumerate(pods):
            if len(lost) > spare or is_done():
                return lost + again + pods[at:]
            if (refused and structure.roles[pod.ref.uid] in refused) or not place(pod):
                refused.add(structure.roles[pod.ref.uid] if len(structure.pods) > 1 else 0)
                (again if pod.has_inter_pod_constraints else lost).append(pod)
        if len(again) + len(lost) == left_before:
            return lost + again
        pods = again
    return lost
