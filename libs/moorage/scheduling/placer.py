"""Answers for one pod at a time: this node, with these zones and CPUs, or this reason why none."""

from typing import NamedTuple

from moorage.model.config import PlannerConfig
from moorage.model.placements import Condition, NodeScore, PendingReason, Placement, RefusalGroup
from moorage.model.pods import Pod
from moorage.scheduling.diagnosis import diagnose
from moorage.scheduling.ledger import Ledger
from moorage.scheduling.plugins import standard_plugins
from moorage.scheduling.statement import Statement
from moorage.scheduling.survey import Surveyor

_SCORES_RECORDED = 3
_FEW_NODES = 16


class Placed(NamedTuple):
    placement: Placement
    feasible_nodes: int
    scores: tuple[NodeScore, ...]


class Unplaced(NamedTuple):
    condition: Condition
    groups: tuple[RefusalGroup, ...] = ()


class Placer:
    def __init__(self, ledger: Ledger, config: PlannerConfig) -> None:
        self._ledger = ledger
        self.plugins = standard_plugins(ledger, config)
        self._surveyor = Surveyor(ledger, self.plugins)

    def place(self, pod: Pod) -> Placed | Unplaced:
        """A placement is in the ledger when this returns. A plugin that fails harms only this pod."""
        try:
            return self._place(pod)
        except Exception as error:
            message = f"Moorage failed on this pod: {type(error).__name__}: {error}"
            return Unplaced(Condition.of(PendingReason.ERROR, message))

    def could_fit(self, pod: Pod, nodes: set[str] | None) -> bool:
        """On one of these nodes, or on any if they are many or None."""
        try:
            if nodes is None or len(nodes) > _FEW_NODES:
                return len(self._surveyor.survey(pod).feasible) > 0
            known = self._ledger.nodes
            return self._surveyor.fits_any(pod, (known[name] for name in sorted(nodes) if name in known))
        except Exception:
            return True  # `place` meets the same error, and reports it

    def _place(self, pod: Pod) -> Placed | Unplaced:
        for plugin in self.plugins:
            if condition := plugin.pre_filter(pod):
                return Unplaced(condition)
        survey = self._surveyor.survey(pod)
        if not len(survey.feasible):
            return Unplaced(*diagnose(pod, survey, self._ledger))
        scores = self._surveyor.best(survey, _SCORES_RECORDED)
        with Statement(self._ledger, self.plugins) as statement:
            placement = statement.allocate(pod, scores[0].node)
            statement.commit()
        return Placed(placement, len(survey.feasible), scores)
