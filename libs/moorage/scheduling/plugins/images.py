"""Prefers nodes that have the pod's images. A rare image counts little, or its pods would all crowd on a few nodes."""

from collections.abc import Hashable

from moorage.model.pods import Pod
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import TOP_SCORE, Plugin

_MIB_FOR_TOP_SCORE = 1000
"""The size of the images present, for each container, that earns the top score."""
_STEPS = 16


class ImageLocality(Plugin):
    name = "image-locality"
    weight = 1

    def key(self, pod: Pod) -> Hashable | None:
        return self._shares(pod) if any(image in self.ledger.images for image in pod.constraints.images) else None

    def score(self, pod: Pod, node: NodeInfo) -> int:
        found = sum(node.node.images.get(image, 0) * share for image, share in self._shares(pod))
        return min(found * TOP_SCORE // (_STEPS * _MIB_FOR_TOP_SCORE * len(pod.constraints.images)), TOP_SCORE)

    def _shares(self, pod: Pod) -> tuple[tuple[str, int], ...]:
        """For each image, the share of the nodes that have it, in `_STEPS` parts and rounded up."""
        nodes = max(len(self.ledger.nodes), 1)
        return tuple((image, -(-_STEPS * self.ledger.images[image] // nodes)) for image in pod.constraints.images)
