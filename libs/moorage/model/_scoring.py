"""How one resource counts in a node's score."""

from moorage.model.values import Value

GPU = "gpu"
"""The name under which the settings address all GPUs, whether a device plugin or a DRA driver serves them."""
TOP_SHAPE_SCORE = 10

Shape = tuple[tuple[int, int], ...]
"""Points of a line, as kube-scheduler's: a utilization from 0 to 100, and its score from 0 to `TOP_SHAPE_SCORE`."""
SPREADING: Shape = ((0, TOP_SHAPE_SCORE), (100, 0))
PACKING: Shape = ((0, 0), (100, TOP_SHAPE_SCORE))


class ResourceScoring(Value, frozen=True):
    """The settings for one resource. What is left out keeps its default."""

    weight: int | None = None
    shape: Shape = ()
