"""Averages the samples of each GPU's usage, so that a node writes few reports of it to the log."""

from collections.abc import Sequence
from statistics import fmean

from moorage.events.nodes import GpuUsageReported
from moorage.model.hardware import GpuUsage

_SAMPLES_PER_REPORT = 60


class GpuAverages:
    def __init__(self, node: str) -> None:
        self._node = node
        self._rounds: list[Sequence[GpuUsage]] = []
        self._since_ms = 0

    def add(self, usage: Sequence[GpuUsage], now_ms: int) -> GpuUsageReported | None:
        """Takes one round of samples, and returns a report if it ends a period, as an empty round does."""
        self._since_ms = self._since_ms or now_ms
        self._rounds += [usage] if usage else []
        if usage and len(self._rounds) < _SAMPLES_PER_REPORT:
            return None
        by_gpu: dict[str, list[GpuUsage]] = {}
        for sample in (sample for each in self._rounds for sample in each):
            by_gpu.setdefault(sample.uuid, []).append(sample)
        report = GpuUsageReported(self._node, self._since_ms, now_ms, tuple(map(_mean, by_gpu.values())))
        self._rounds, self._since_ms = [], now_ms if usage else 0
        return report if report.gpus else None


def _mean(samples: list[GpuUsage]) -> GpuUsage:
    busy = [each.busy_percent for each in samples if each.busy_percent is not None]
    used = [each.used_bytes for each in samples if each.used_bytes is not None]
    last = samples[-1]
    return GpuUsage(
        last.uuid,
        last.address,
        round(fmean(busy), 1) if busy else None,
        round(fmean(used)) if used else None,
        last.total_bytes,
    )
