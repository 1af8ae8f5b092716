"""Reads the kernel's counters: each class's traffic, and whether any bypasses the classifier."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from moorage.enforcer.nft.connection import Family
from moorage.enforcer.tc.kernel import Kernel
from moorage.enforcer.tc.routing import Counts
from moorage.model.desired import ShapedUplink
from moorage.model.network import Direction, Level
from moorage.netqos.bypass import BypassDetector, Reading
from moorage.netqos.htb import CLASSES, DEFAULT_LEAF

_HEADER_BYTES = 90
"""The most that Ethernet and VXLAN add to a packet after netfilter has counted it."""
_LEVELS = {minor: level for level, minor in CLASSES.items()}


class Series(NamedTuple):
    """One traffic class in one direction of one interface: the labels of a metric."""

    interface: str
    direction: Direction
    level: Level


class Shaped(NamedTuple):
    """An HTB tree that is in force, with the index of the uplink that it shapes."""

    uplink: int
    summary: ShapedUplink


class Traffic:
    def __init__(self) -> None:
        self.by_class: dict[Series, Counts] = {}
        """Each class's counters. The dict is replaced whole, since the thread that serves metrics reads it."""
        self.capacities: Counter[Direction] = Counter()
        """What the shaped uplinks may carry together."""
        self.read_at = 0.0
        self._drops: Counter[Series] = Counter()
        self._leaf_drops: dict[tuple[int, int], int] = {}
        self._detectors = {direction: BypassDetector() for direction in Direction}

    def restart(self) -> None:
        for detector in self._detectors.values():
            detector.restart()

    def read(self, kernel: Kernel, shaped: Mapping[int, Shaped], *, can_be_bypassed: bool = True) -> None:
        """Takes in the kernel's counters. `shaped` is by the index of the interface that has the HTB tree."""
        shaped = {
            index: each for index, each in shaped.items() if index in kernel.counts and each.uplink in kernel.links
        }
        self._read_classes(kernel, shaped)
        self.capacities, self.read_at = Counter(), time.monotonic()
        for _, summary in shaped.values():
            self.capacities[summary.direction] += summary.rate
        if can_be_bypassed:
            self._look_for_bypasses(kernel, shaped)
        else:
            self._detectors = {direction: BypassDetector() for direction in Direction}

    def _look_for_bypasses(self, kernel: Kernel, shaped: Mapping[int, Shaped]) -> None:
        counted = {
            family: found.bytes_counted + _HEADER_BYTES * found.packets_counted
            for family, found in kernel.tables.items()
            if found
        }
        leaving = [i for i, each in shaped.items() if each.summary.direction is Direction.EGRESS]
        arriving = [each.uplink for each in shaped.values() if each.summary.direction is Direction.INGRESS]
        unclassified = sum(kernel.counts[index].get(DEFAULT_LEAF, Counts()).sent_bytes for index in leaving)
        readings = (
            (Direction.EGRESS, Family.INET, unclassified, counted.get(Family.BRIDGE, 0)),
            (Direction.INGRESS, Family.NETDEV, sum(kernel.links[index].received for index in arriving), 0),
        )
        for direction, family, carried, bridged in readings:
            if family not in counted:
                self._detectors[direction].restart()
            self._detectors[direction].read(Reading(carried, counted.get(family, 0) + bridged), time.monotonic())

    def bypasses(self) -> Iterator[str]:
        for direction, detector in self._detectors.items():
            if detector.bypassed:
                yield f"{direction} traffic bypasses netfilter, as under eBPF host routing, so it has no class or limit"

    def _read_classes(self, kernel: Kernel, shaped: Mapping[int, Shaped]) -> None:
        """Updates `by_class`.

        A class's drops are the sum of its leaves', and must not fall when a pod's leaf is removed.
        """
        by_class, leaf_drops = {}, {}
        for index, (_, summary) in shaped.items():
            counts, backlog = kernel.counts[index], Counter[Level]()
            for minor, each in kernel.trees[index].items():
                if (level := _LEVELS.get(each.parent)) is not None:
                    drops, before = counts[minor].drops, self._leaf_drops.get((index, minor), 0)
                    self._drops[Series(summary.name, summary.direction, level)] += drops - before * (before <= drops)
                    leaf_drops[index, minor] = drops
                    backlog[level] += counts[minor].backlog_bytes
            for level, minor in CLASSES.items():
                series = Series(summary.name, summary.direction, level)
                by_class[series] = Counts(counts.get(minor, Counts()).sent_bytes, self._drops[series], backlog[level])
        self.by_class, self._leaf_drops = by_class, leaf_drops
