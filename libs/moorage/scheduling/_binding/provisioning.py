"""How far the binding or provisioning of a chosen volume has come, and the writes that start and revert it."""

from moorage.events.decisions import PodPlaced, Step, VolumeAssigned, VolumeReleased
from moorage.model.storage import VolumeChoice
from moorage.scheduling._binding.plans import State
from moorage.scheduling._cluster.ledger import Ledger

WRITTEN = "written"
"""Replaces the version in `Plan.asked` once a fact has shown the write."""


class VolumeStep:
    """One volume choice of a plan, compared with the ledger as it is now."""

    def __init__(self, decision: PodPlaced, choice: VolumeChoice, ledger: Ledger) -> None:
        self.key = f"volume {choice.claim}"
        self._pod, self._node, self._choice = decision.pod, ledger.nodes[decision.placement.node], choice
        self._claim = claim = ledger.volumes.claims.get(choice.claim)
        self._volume = ledger.volumes.volumes.get(claim.volume if claim and claim.bound else choice.volume)

    @property
    def is_written(self) -> bool:
        if self._choice.volume:
            return self._volume is not None and self._volume.claim == self._choice.claim
        return self._claim is not None and self._claim.selected_node == self._node.name

    def state(self, was_written: bool) -> State:
        claim, volume, name = self._claim, self._volume, f"the volume claim {self._choice.claim}"
        if claim is None or claim.obstacle:
            return State(lost=True)
        if claim.bound:
            return (
                State(lost=not volume.reaches(self._node.node.labels))
                if volume
                else State(f"the volume of {name} has yet to be seen")
            )
        if self.is_written:
            return State(f"{name} has yet to be {'bound' if self._choice.volume else 'provisioned'}")
        if was_written:
            return State(failure=f"No volume was provided on {self._node.name} for {name}; see that claim's Events")
        is_taken = (volume is None or bool(volume.claim)) if self._choice.volume else bool(claim.selected_node)
        return State(lost=True) if is_taken else State(f"{name} has yet to be assigned; may the binder patch it?")

    def assignment(self, step: Step) -> VolumeAssigned | None:
        return (
            None if self.is_written or (fields := self._fields()) is None else VolumeAssigned(step, self._pod, *fields)
        )

    def release(self, step: Step) -> VolumeReleased | None:
        """The write that reverts the choice, if one is needed. A volume that someone else pre-bound stays so."""
        ours = self.is_written and (self._volume is None or bool(self._volume.claim_uid))
        return VolumeReleased(step, self._pod, *fields) if ours and (fields := self._fields()) else None

    def _fields(self) -> tuple[str, str, str, str, str] | None:
        if (claim := self._claim) is None or claim.bound:
            return None
        return self._node.name, claim.name, claim.uid, self._choice.volume, (self._volume or claim).version
