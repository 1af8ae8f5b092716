"""The sizes of an HTB tree's queues and buckets."""

from typing import NamedTuple

from moorage.model.desired import ShapedUplink
from moorage.model.network import Direction

_EBPF_QUEUES_PER_SECOND = {Direction.EGRESS: (100, 100, 100), Direction.INGRESS: (150, 150, 80)}
"""BE's ingress queue is for what a few BBR flows have in flight: they ignore drops, and would queue in the switch."""
_EBPF_BURSTS_PER_SECOND = 2_000
_SEGMENTS_PER_SECOND = 4_000
_LEAST_SEGMENT_BYTES = 16_000
_FRAME_HEADER_BYTES = 22


class Queues(NamedTuple):
    """Queues and buckets hold what their class's rate carries in a fraction of a second. The defaults are tc's."""

    queues_per_second: tuple[int, int, int] = (40, 40, 40)
    """By the level of the traffic class."""
    bursts_per_second: int = 1_000
    """A larger bucket would let a pod start far above its limit."""
    largest_packet: int = 0
    """A larger segmentation-offload packet is cut into frames before it is queued. Zero cuts none."""


def queues_for(uplink: ShapedUplink, mtu: int) -> Queues:
    """The sizes for the eBPF back end. No packet that leaves holds the link for over a quarter of a millisecond."""
    queues = Queues(_EBPF_QUEUES_PER_SECOND[uplink.direction], _EBPF_BURSTS_PER_SECOND)
    largest = max(uplink.rate // 8 // _SEGMENTS_PER_SECOND, _LEAST_SEGMENT_BYTES, mtu + _FRAME_HEADER_BYTES)
    return queues._replace(largest_packet=min(largest, 2**24)) if uplink.direction is Direction.EGRESS else queues
