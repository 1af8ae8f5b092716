"""The sizes of an HTB tree's queues and buckets."""

from typing import NamedTuple

from moorage.model.desired import ShapedUplink
from moorage.model.network import Direction

_EBPF_QUEUES_PER_SECOND = {Direction.EGRESS: 100, Direction.INGRESS: 150}
"""The ingress queue holds all that a few BBR flows have in flight, which ignore drops and would queue in the switch."""
_EBPF_BURSTS_PER_SECOND = 2_000
_SEGMENTS_PER_SECOND = 4_000
_LEAST_SEGMENT_BYTES = 16_000
_FRAME_HEADER_BYTES = 22


class Queues(NamedTuple):
    """Queues and buckets hold what their class's rate carries in a fraction of a second. The defaults are tc's."""

    queues_per_second: int = 40
    bursts_per_second: int = 1_000
    """A larger bucket would let a pod start far above its limit."""
    largest_packet: int = 0
    """A larger segmentation-offload packet is cut into frames before it is queued. Zero cuts none."""


def queues_for(uplink: ShapedUplink, mtu: int) -> Queues:
    """The sizes for the eBPF back end. No packet holds the link for more than a quarter of a millisecond."""
    largest = max(uplink.rate // 8 // _SEGMENTS_PER_SECOND, _LEAST_SEGMENT_BYTES, mtu + _FRAME_HEADER_BYTES)
    return Queues(_EBPF_QUEUES_PER_SECOND[uplink.direction], _EBPF_BURSTS_PER_SECOND, min(largest, 2**24))
