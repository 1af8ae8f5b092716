"""Volume binding: each of the pod's claims needs a volume that the node can reach, or one provisioned for it."""

from collections.abc import Hashable, Iterator

from msgspec.structs import replace

from moorage.model.placements import PendingReason, Placement, Refusal
from moorage.model.pods import Pod
from moorage.model.selectors import selects
from moorage.model.storage import PodVolume, Volume, VolumeChoice, VolumeClaim
from moorage.scheduling._cluster.events import NodeChanged
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import Plugin
from moorage.scheduling._results import Unplaced

_OLD, _NEW = "failure-domain.beta.kubernetes.io/", "topology.kubernetes.io/"
_ZONE_LABELS = [prefix + name for prefix in (_OLD, _NEW) for name in ("zone", "region")]


class Volumes(Plugin):
    name = "volumes"
    events = (NodeChanged,)

    def pre_filter(self, pod: Pod) -> Unplaced | None:
        for each in pod.volumes:
            if why := self._why_unusable(pod, each):
                message = f"The volume claim {pod.ref.namespace}/{each.claim} {why}"
                topics = self.ledger.volumes.topics_for(f"{pod.ref.namespace}/{each.claim}")
                return Unplaced.because(PendingReason.CLAIM, message, *topics, passing=True)
        return None

    def key(self, pod: Pod) -> Hashable | None:
        return tuple(self.ledger.volumes.state_of(f"{pod.ref.namespace}/{each.claim}") for each in pod.volumes) or None

    def awaits(self, pod: Pod) -> Iterator[str]:
        for each in pod.volumes:
            yield from self.ledger.volumes.topics_for(f"{pod.ref.namespace}/{each.claim}")

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        return found if isinstance(found := self._choose(pod, node), Refusal) else None

    def on_allocate(self, pod: Pod, node: NodeInfo, placement: Placement) -> Placement:
        if not pod.volumes:
            return placement
        if isinstance(found := self._choose(pod, node), Refusal):
            raise ValueError(f"{node.name} cannot take the pod: {found.detail}")
        return replace(placement, volumes=found) if found else placement

    def _why_unusable(self, pod: Pod, named: PodVolume) -> str:
        volumes = self.ledger.volumes
        if (claim := volumes.claims.get(f"{pod.ref.namespace}/{named.claim}")) is None:
            return "does not exist"
        if claim.obstacle or (named.ephemeral and claim.owner != pod.ref.uid):
            return claim.obstacle or "was not made for this pod"
        if claim.bound:
            return (
                ""
                if claim.volume in volumes.volumes
                else f"is bound to the volume {claim.volume}, which does not exist"
            )
        of_class = volumes.classes.get(name := claim.shape.storage_class)
        if name and of_class is None:
            return f"names the StorageClass {name}, which does not exist"
        return "" if of_class and of_class.waits_for_pod and not claim.volume else "has yet to be bound to a volume"

    def _choose(self, pod: Pod, node: NodeInfo) -> tuple[VolumeChoice, ...] | Refusal:
        """Chooses a volume, or provisioning, for each unbound claim, and checks that bound ones reach the node.

        The smallest claim chooses first, so that it takes no volume that only a larger one could use.
        """
        volumes, labels = self.ledger.volumes, node.node.labels
        claims = [
            volumes.claims[key] for key in dict.fromkeys(f"{pod.ref.namespace}/{each.claim}" for each in pod.volumes)
        ]
        choices: list[VolumeChoice] = []
        for claim in sorted(claims, key=lambda claim: claim.shape.size):
            chosen, elsewhere = volumes.chosen(claim)
            if volume := volumes.volumes.get(claim.volume if claim.bound else chosen):
                if not (volume.reaches(labels) and (not claim.bound or _is_in_its_zone(volume, labels))):
                    return Refusal(
                        "a volume cannot reach the node", f"the claim {claim.name} has the volume {volume.name}"
                    )
            elif elsewhere not in ("", node.name):
                return Refusal(
                    "a volume is being provisioned elsewhere", f"the claim {claim.name} has selected {elsewhere}"
                )
            else:
                volume = None if elsewhere else self._find(claim, node, choices)
                if volume is None and (refusal := self._cannot_provision(claim, labels)):
                    return refusal
            if not claim.bound:
                choices.append(VolumeChoice(claim.key, volume.name if volume else ""))
        return tuple(choices)

    def _find(self, claim: VolumeClaim, node: NodeInfo, earlier: list[VolumeChoice]) -> Volume | None:
        volumes, labels, taken = self.ledger.volumes, node.node.labels, {each.volume for each in earlier}
        suitable = [each for each in volumes.set_aside_for(claim) if each.shape.suits(claim.shape)] or [
            each
            for each in volumes.offered(claim.shape.storage_class, node)
            if each.shape.suits(claim.shape)
            and each.name not in taken
            and set(claim.shape.access_modes) <= set(each.shape.access_modes)
            and selects(claim.selector, each.labels)
        ]
        return min(
            (each for each in suitable if each.reaches(labels)), key=lambda v: (v.shape.size, v.name), default=None
        )

    def _cannot_provision(self, claim: VolumeClaim, labels: dict[str, str]) -> Refusal | None:
        volumes = self.ledger.volumes
        of_class, about = volumes.classes[claim.shape.storage_class], f"for the claim {claim.name}"
        if not of_class.provisioner:
            return Refusal("no volume is available", f"none of the class {of_class.name} will do {about}")
        if of_class.node_terms and not any(term.matches("", labels) for term in of_class.node_terms):
            return Refusal(
                "no volume can be provisioned there", f"allowedTopologies of {of_class.name} exclude it, {about}"
            )
        if claim.shape.size and of_class.provisioner in volumes.reporting_capacity:
            offers = volumes.capacities.get(of_class.name, {}).values()
            if not any(
                o.largest >= claim.shape.size and o.nodes is not None and selects(o.nodes, labels) for o in offers
            ):
                return Refusal("too little storage", f"no CSIStorageCapacity of {of_class.name} is enough {about}")
        return None


def _is_in_its_zone(volume: Volume, labels: dict[str, str]) -> bool:
    """Whether the node matches the zone labels that older volumes have in place of an affinity.

    A node without any such label is in every zone.
    """
    if not any(key in labels for key in _ZONE_LABELS):
        return True
    places = (
        (key, [part.strip() for part in volume.labels[key].split("__")]) for key in _ZONE_LABELS if key in volume.labels
    )
    return all(labels.get(key, labels.get(key.replace(_OLD, _NEW))) in names for key, names in places if all(names))
