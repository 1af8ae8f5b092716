"""The interface of an action, and the state that the actions of one attempt and of one step share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from moorage.events.decisions import EvictionRequested, Step
from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._controllers.gangs import GangController
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._handle import Handle
from moorage.scheduling._queueing.nominator import Nomination
from moorage.scheduling._queueing.queue import QueuedPodInfo
from moorage.scheduling._results import Placed, Unplaced, Verdicts

_POSTPONED_MS = 5_000


@dataclass
class Session:
    """What the attempts of one step share."""

    step: Step
    evictions: list[EvictionRequested] = field(default_factory=list)
    """Those that an action has decided on, and the cycle has yet to send."""
    search_steps: int = 0
    """The work so far, in the unit of `STEP_WORK`: attempts, searches for nodes and devices, and trials of victims."""
    hopeless: set[tuple[type, str, int]] = field(default_factory=set)
    """The policies, signatures and priorities for which a search has found no victims."""


@dataclass
class Attempt:
    """One scheduling attempt for one job."""

    session: Session
    pod: Pod
    """The pod that came first in the queue."""
    entry: QueuedPodInfo
    job: Job
    nomination: Nomination | None
    """The room that was kept for the job until now. It is out of the ledger, and must be found again to be kept."""
    verdicts: Verdicts = field(default_factory=dict)
    """What the actions so far have given each pod."""
    is_throttled: bool = False
    """Searches for victims have lately been in vain so often that a job which has had one must wait."""
    is_postponed: bool = False
    """A search for victims was put off or cut short, so the job is to be tried again soon."""
    why_not_evict: str = ""
    victims_from: int | None = None
    """Where this attempt's searches for victims start, once the first has begun."""
    victims_next: int = 0
    """Where the next attempt's start: as far as one of this attempt's got before it was cut short."""
    resume_at: tuple[int, ...] = ()
    """Where the gang's search for free room goes on. If an action leaves it set, the attempt gives no verdict."""
    pod_set: PodSet | Unplaced | None = None
    """The tree of pod sets that the pod is in, or what is wrong with its topology rules. None if it has none."""

    @property
    def priority(self) -> int:
        return min(self.pod.priority, self.job.priority)

    @property
    def has_placed(self) -> bool:
        return Placed in map(type, self.verdicts.values())

    @property
    def short_of_room(self) -> dict[str, Unplaced]:
        """The refusals of the job's pods that are valid and found no room, in the job's order."""
        distinct = {id(each): each for each in self.verdicts.values()}
        short = {key: each for key, each in distinct.items() if isinstance(each, Unplaced) and each.wants_room}
        verdicts = ((pod.ref.uid, id(self.verdicts.get(pod.ref.uid))) for pod in (self.job.pods if short else ()))
        return {uid: short[key] for uid, key in verdicts if key in short}

    def outcome(self, now_ms: int) -> Verdicts:
        """The verdicts, once every action has run."""
        verdicts, why = dict(self.verdicts), self.why_not_evict
        for uid, refusal in self.short_of_room.items() if self.is_postponed else ():
            message = f"It cannot preempt now, since {why}. " * bool(why) + refusal.condition.message
            condition = Condition.of(PendingReason(refusal.condition.reason), message)
            verdicts[uid] = refusal._replace(condition=condition, retry_ms=now_ms + _POSTPONED_MS)
        return verdicts


class Action(ABC):
    """One way to start a job. It keeps no state of its own, so a checkpoint needs to hold none."""

    def __init__(self, handle: Handle, prebind: PreBind, gangs: GangController) -> None:
        self.handle, self.prebind, self.gangs = handle, prebind, gangs

    @abstractmethod
    def run(self, attempt: Attempt) -> bool:
        """Updates the attempt's verdicts. True, if the job was placed or has room kept for it, ends the attempt."""

    def applies_to(self, pod: Pod) -> bool:
        """Whether it could start this pod although no node fits it. If so, `could_start` is asked after changes."""
        return False

    def could_start(self, pod: Pod, node: str) -> bool:
        """The action's queueing hint: whether a change to the node is worth another attempt for the pod."""
        return False

    def could_start_anywhere(self, pod: Pod) -> bool:
        """As `could_start`, after a change to more nodes than are asked about one by one."""
        return False
