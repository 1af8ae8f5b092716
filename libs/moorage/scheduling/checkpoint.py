"""Saves a planner's own state and brings it back, so that replay can start in the middle of an epoch."""

from collections.abc import Iterable, MutableSet

from msgspec import Raw

from moorage.events.view import View
from moorage.model.placements import Placement
from moorage.scheduling._binding.plans import Plan
from moorage.scheduling._cluster.holds import ClaimHold, Hold
from moorage.scheduling._cluster.nodes import PodInfo
from moorage.scheduling._packing.profile import SavedProfile
from moorage.scheduling._queueing.nominator import Nomination
from moorage.scheduling._queueing.queue import QueuedPodInfo
from moorage.scheduling.planner import Planner
from moorage.scheduling.state import (
    Confirmation,
    Countdown,
    HeldRoom,
    Item,
    Mark,
    Pause,
    Progress,
    decode_item,
    encode_item,
)


def save(planner: Planner) -> list[bytes]:
    """The state at `planner.view.sequence`."""
    entries = list(planner.queue)
    items: list[Item] = [planner.progress, *entries, *planner.holds, *planner.ledger.claims.holds]
    items += [*planner.prebind.plans, *planner.gangs.countdowns, *planner.gangs.confirmations, *planner.gangs.pauses]
    for uid in [*(entry.uid for entry in entries), *sorted(planner.resizer.pods)]:
        if tenant := planner.ledger.pods.get(uid):
            items.append(HeldRoom(uid, Placement(tenant.node, tenant.allocation, volumes=tenant.choices)))
    items += planner.backlog.nominator
    items += planner.ledger.mix.save()
    items += [Mark(name, key) for name, keys in _sets(planner).items() for key in sorted(keys)]
    return [encode_item(item) for item in items]


def restore(view: View, saved: Iterable[Raw | bytes]) -> Planner:
    """`view` must have read the log up to the sequence at which the state was saved."""
    progress, *items = map(decode_item, saved)
    assert isinstance(progress, Progress)
    planner = Planner(view, progress)
    planner.resizer.due.clear()
    for item in items:
        match item:
            case Hold():
                planner.holds.put(item)
            case ClaimHold():
                planner.ledger.claims.hold(item)
            case Plan():
                planner.prebind.put(item)
            case Countdown():
                planner.gangs.countdowns.put(item)
            case Confirmation():
                planner.gangs.confirmations.put(item)
            case Pause():
                planner.gangs.pauses.put(item)
            case Nomination():
                planner.backlog.nominator.put(item)
            case SavedProfile():
                planner.ledger.mix.restore(item)
            case Mark():
                _sets(planner)[item.of].add(item.key)
            case QueuedPodInfo() if pod := view.facts.pod(item.uid):
                planner.queue.put(pod, item)
            case HeldRoom(uid, placement) if pod := view.facts.pod(uid):
                planner.ledger.set_pod(uid, PodInfo.of(pod, placement.node, placement.allocation, placement.volumes))
    return planner


def _sets(planner: Planner) -> dict[str, MutableSet[str]]:
    return {
        "awake": planner.queue.awake,
        "unfenced": planner.fencer.unfenced,
        "joined": planner.fencer.joined,
        "departed": planner.fencer.departed,
        "problems": planner.problems,
        "resizes due": planner.resizer.due,
        "resizes told": planner.resizer.told,
        "conflicts": planner.conflicts.suspects,
        "unswept": planner.backlog.unswept,
        "unchecked": planner.prebind.unchecked,
        "unreviewed": planner.gangs.unreviewed,
    }
