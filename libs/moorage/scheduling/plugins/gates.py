"""A pod with scheduling gates waits until its owner lifts them."""

from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling.plugins.base import Plugin


class Gates(Plugin):
    name = "gates"

    def pre_filter(self, pod: Pod) -> Condition | None:
        if not pod.constraints.gates:
            return None
        return Condition.of(PendingReason.GATED, f"Waiting for the gates {', '.join(pod.constraints.gates)}")
