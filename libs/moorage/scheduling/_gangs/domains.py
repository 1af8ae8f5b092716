"""Places a job's sub-groups domain first: for each domain that has the slots, try the sub-group and roll back."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from moorage.model.pods import Pod
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._gangs.slots import domains_for
from moorage.scheduling._gangs.structure import JobStructure, SubGroup
from moorage.scheduling._gangs.trial import Trial, place_in_passes

_WORK_TO_RANK_DOMAINS = 32


class DomainSearch:
    def __init__(self, trial: Trial, structure: JobStructure) -> None:
        self.resume_at: int | None = None
        """How many domains of the largest sub-group have been tried, if the budget ran out before the last."""
        self._trial, self._structure = trial, structure

    def run(self, start: int) -> bool:
        """True if the trial now holds enough of the job. Otherwise it is as it was."""
        trial, everywhere, spare = self._trial, self._structure.ledger.table.exists, self._trial.job.spare
        everywhere = everywhere if trial.confined is None else trial.confined
        if not self._structure.sub_groups:
            mark = trial.savepoint()
            self._place_pods(trial.job.pods, everywhere, spare)
            if not trial.is_enough:
                trial.roll_back(mark)
            return trial.is_enough
        largest, *others = self._structure.sub_groups
        for number, domain in enumerate(islice(self._domains(largest, everywhere, spare), start, None), start):
            if number > start and trial.effort.is_spent:
                self.resume_at = number
                break
            mark = trial.savepoint()
            left = spare - self._place_in(largest, domain, everywhere, spare)
            if self._place_groups(others, everywhere, left) <= left:
                self._place_pods(trial.unplaced(trial.job.pods), everywhere, spare)
                if trial.is_enough:
                    return True
            trial.roll_back(mark)
        return False

    def _place_groups(self, groups: list[SubGroup], within: Mask, spare: int) -> int:
        """Gives each sub-group the first domain that takes it. Returns how many pods are left, or more than `spare`."""
        lost = 0
        for group in groups:
            if lost > spare:
                break
            lost += self._place_group(group, within, spare - lost)
        return lost

    def _place_group(self, group: SubGroup, within: Mask, spare: int) -> int:
        trial = self._trial
        for domain in self._domains(group, within, spare):
            mark = trial.savepoint()
            if (lost := self._place_in(group, domain, within, spare)) <= spare and lost < len(group.pods):
                return lost
            trial.roll_back(mark)
            if trial.effort.is_spent:
                break
        return len(group.pods)

    def _place_in(self, group: SubGroup, domain: Mask, within: Mask, spare: int) -> int:
        """The members that are in no child go first, since a child's affinity may be to one of them."""
        trial = self._trial
        if not group.topology_key:
            if trial.unplaced(group.pods[:1]) and not trial.place(group.pods[0], domain):
                return max(len(group.pods), spare + 1)
            domain = within
        nested = {pod.ref.uid for child in group.children for pod in child.pods}
        own = [pod for pod in trial.unplaced(group.pods) if pod.ref.uid not in nested]
        self._place_pods(own, domain, spare)
        if (lost := self._place_groups(group.children, domain, spare)) > spare:
            return lost
        if group.children:
            self._place_pods(trial.unplaced(own), domain, spare)
        return len(trial.unplaced(group.pods))

    def _place_pods(self, pods: list[Pod], within: Mask, spare: int) -> None:
        place_in_passes(pods, self._structure, spare, partial(self._trial.place, within=within))

    def _domains(self, group: SubGroup, within: Mask, spare: int) -> Iterator[Mask]:
        self._trial.effort.work += _WORK_TO_RANK_DOMAINS
        placed = len(group.pods) - len(self._trial.unplaced(group.pods))
        return domains_for(group, self._structure, spare + placed, within)
