"""Explains why no node fits a pod, in a form that a person can act on."""

from moorage.model.placements import MESSAGE_LENGTH, Condition, PendingReason, Refusal, RefusalGroup, RefusedNode
from moorage.model.pods import Pod
from moorage.model.values import shorten
from moorage.numa.occupancy import free_by_zone
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import Plugin
from moorage.scheduling._placement.evaluation import FilterResult
from moorage.scheduling._results import CLASSES, DEVICES, Unplaced

_GROUPS = 8
_EXAMPLES = 3
_ZONES = 64


def diagnose(pod: Pod, result: FilterResult, ledger: Ledger, summary: str = "") -> Unplaced:
    """Groups the refused nodes by reason. Those that came closest, by passing the most plugins, are named first.

    A `summary` takes the place of the sentence that no node fits, and is certain whatever the refusals say.
    """
    groups: list[RefusalGroup] = []
    for plugin, rows, marks in reversed(result.refused):
        for reason, mark in sorted((plugin.refusal_for(mark).reason, mark) for mark in set(marks.tolist())):
            fatal = plugin.refusal_for(mark).fatal
            if fatal or len(groups) < _GROUPS:
                alike = rows[marks == mark]
                first = alike[ledger.by_name(alike).argsort()[:_EXAMPLES]].tolist()
                examples = tuple(_example(pod, plugin, ledger.rows[row], result.closer.get(row)) for row in first)
                if fatal:
                    return Unplaced.because(PendingReason.INVALID, f"In {examples[0].detail}", CLASSES, DEVICES)
                groups.append(RefusalGroup(reason, len(alike), examples))
    total = sum(len(refused.rows) for refused in result.refused)
    parts = [_sentence(group) for group in groups]
    if others := total - sum(group.nodes for group in groups):
        parts.append(f"{_nodes(others)}: other reasons.")
    message = " ".join([summary or (f"0/{total} nodes fit." if total else "The cluster has no nodes."), *parts])
    unsure = not summary and any(refusal.unsure for refusal in result.refusals())
    condition = Condition.of(PendingReason.ERROR if unsure else PendingReason.UNSCHEDULABLE, message)
    return Unplaced(condition, tuple(groups), plugins=tuple(each.plugin.name for each in result.refused))


def _example(pod: Pod, plugin: Plugin, node: NodeInfo, known: Refusal | None) -> RefusedNode:
    refusal = known or plugin.judge(pod, node, in_detail=True)
    assert isinstance(refusal, Refusal), f"{plugin.name} marks {node.name} as refused, but its filter lets it pass"
    detail = shorten(refusal.detail, MESSAGE_LENGTH)
    if plugin.reads_usage and node.machine and (pod.numa.wants_locality or node.imposes_rules):
        return RefusedNode(node.name, detail, free_by_zone(node.machine, node.occupancy)[:_ZONES])
    return RefusedNode(node.name, detail)


def _sentence(group: RefusalGroup) -> str:
    first = group.examples[0]
    example = f" ({first.node}: {first.detail})" if first.detail else ""
    return f"{_nodes(group.nodes)}: {group.reason}{example}."


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"
