"""Searches free room for a job that has network topology rules or sub-groups, within a budget of work.

1. All its pods, in the lowest domain that takes them.
2. At least its minimum, in the allowed domain that takes most. This can be cut short, and go on in the next attempt.
3. Where rules only prefer, any placement that the job would get without them.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.tables import Rows
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._gangs.search import GangSearch
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._gangs.trial import Effort, Trial
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._results import Placed, Unplaced, Verdicts
from moorage.scheduling._topology.choice import Domain, DomainChoice
from moorage.scheduling._topology.filling import Filler, mask_of
from moorage.scheduling._topology.refusal import Shortage
from moorage.scheduling._topology.slots import DomainSlots

_IN_DOMAINS = 2
"""The first number of `Effort.resume_at`. The lower ones are `GangSearch`'s."""


class TopologySearch:
    def __init__(self, job: Job, ledger: Ledger, placer: Placer, effort: Effort, failures: int) -> None:
        assert job.pod_set is not None
        self._job, self._root = job, job.pod_set
        self._ledger, self._placer, self._effort, self._failures = ledger, placer, effort, failures
        self._structure = JobStructure(job.pods, ledger, placer.slots, effort.keys)
        self._slots = DomainSlots(self._structure, placer)
        self.shortage = Shortage(job, self._structure, self._slots, placer)
        """What the trials have shown, for the refusal."""

    @property
    def is_cut_short(self) -> bool:
        return self._effort.resume_at[:1] == (_IN_DOMAINS,)

    def place(self, needed_first: Callable[[list[Pod]], list[Pod]] = list) -> Verdicts | None:
        """Commits a placement of at least the job's minimum and returns the placed pods' verdicts, or changes nothing.

        A job whose rules only prefer is not refused here: see `without_rules`.
        """
        start, everywhere = self._effort.resume_at, self._ledger.table.exists.nonzero()[0]
        if start and start[0] != _IN_DOMAINS:
            return None
        self._effort.resume_at, nodes = (), self._ledger.nodes
        failed = {nodes[n].row for pod in self._job.pods for n in self._placer.failed_nodes(pod.ref.uid) if n in nodes}
        if failed and not start:  # a node that has refused a Binding is the last resort
            others = everywhere[~np.isin(everywhere, list(failed))]
            if verdicts := self._among(others, 0, needed_first):
                return verdicts
            self._effort.resume_at = ()
        return self._among(everywhere, start[1] if start else 0, needed_first)

    def without_rules(self) -> GangSearch | None:
        """The search that the job, or its minimum of whole sub-groups, would get without its preferred rules."""
        if any(each.required for each in self._root.walk()):
            return None
        job = self._least() if self._root.has_hard_rules else self._job
        return GangSearch(job, self._ledger, self._placer, self._effort, self._failures)

    def _among(self, rows: Rows, start: int, needed_first: Callable[[list[Pod]], list[Pod]]) -> Verdicts | None:
        root, effort, job = self._root, self._effort, self._job
        with self._placer.statement() as statement:
            trial = Trial(job, statement, self._placer, effort, self._failures)
            filler = Filler(trial, self._structure, self._slots)
            is_free = root.hierarchy is not None and not root.survivors
            choice, too_small = filler.choice(root, rows) if is_free else None, set[Domain]()

            def note(domain: Domain, count: int) -> None:
                self.shortage.note(domain, count, trial.verdicts, filler.refused)
                if not job.spare:
                    too_small.add(domain)

            if choice and not start and filler.place_all(root, choice, note) and trial.is_enough:
                return _committed(trial)
            for number, (domain, inside) in enumerate(islice(self._places(choice, rows), start, None), start):
                if number > start and effort.is_spent and effort.may_resume:
                    effort.resume_at = _IN_DOMAINS, number
                    break
                for pods in () if domain in too_small else self._ways():
                    begun = trial.savepoint()
                    count = filler.fill(pods, domain.at, inside, len(pods.pending) - job.least)
                    if trial.is_enough:
                        return _committed(trial)
                    note(domain, count)
                    trial.roll_back(begun)
                if verdicts := self._thoroughly(inside, needed_first):
                    return verdicts
        return None

    def _places(self, choice: DomainChoice | None, rows: Rows) -> Iterator[tuple[Domain, Rows]]:
        """The domains of the highest allowed level that are worth a trial, best first."""
        root = self._root
        if choice:
            return ((each, choice.rows_of(each)) for each in choice.roomiest(self._job.spare))
        top = root.required.at if root.required else len(root.hierarchy.levels) - 1 if root.hierarchy else 0
        return iter([(Domain(top, -1 if root.anchor is None else root.anchor, 0), root.allowed(rows))])

    def _ways(self) -> Iterator[PodSet]:
        """All pods, and then just the minimum, which pods that it can do without may have crowded out."""
        yield self._root
        if len(self._job.minimum) < len(self._job.pods) and (self._root.children or not self._has_one_role):
            least = self._least().pod_set
            assert least is not None
            yield least

    @property
    def _has_one_role(self) -> bool:
        return len(set(self._structure.roles.values())) == 1

    def _least(self) -> Job:
        job = self._job.with_only(self._job.minimum)
        return job._replace(least=len(job.pods))

    def _thoroughly(self, rows: Rows, needed_first: Callable[[list[Pod]], list[Pod]]) -> Verdicts | None:
        """Tries other orders and nodes in one required domain, where members differ or depend on each other."""
        root, structure = self._root, self._structure
        if not root.required or any(each.required for each in root.walk() if each is not root):
            return None
        if len(structure.pods) == 1 or (self._has_one_role and not structure.depends_on_siblings(structure.pods[0])):
            return None
        effort = Effort(keys=self._effort.keys)
        job = self._least() if root.children else self._job
        search = GangSearch(job, self._ledger, self._placer, effort, self._failures)
        search.confined = mask_of(rows, len(self._ledger.table))
        verdicts = search.place(needed_first)
        self._effort.work += effort.work
        return verdicts and {uid: each for uid, each in verdicts.items() if not isinstance(each, Unplaced)}


def _committed(trial: Trial) -> Verdicts:
    trial.statement.commit()
    return {uid: each for uid, each in trial.verdicts.items() if isinstance(each, Placed)}
