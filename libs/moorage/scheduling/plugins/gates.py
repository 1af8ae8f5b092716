"""A pod with scheduling gates waits until its owner lifts them."""

from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._framework.plugin import Plugin
from moorage.scheduling._results import Unplaced


class Gates(Plugin):
    name = "gates"
    events = ()

    def pre_filter(self, pod: Pod) -> Unplaced | None:
        if not pod.constraints.gates:
            return None
        return Unplaced.because(PendingReason.GATED, f"Waiting for the gates {', '.join(pod.constraints.gates)}")
