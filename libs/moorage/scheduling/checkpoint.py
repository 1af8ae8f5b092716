"""Saves a planner's own state and brings it back, so that replay can start in the middle of an epoch."""

from collections.abc import Iterable, MutableSet

from msgspec import Raw

from moorage.events.view import View
from moorage.model.placements import Placement
from moorage.scheduling.holds import Hold
from moorage.scheduling.nodes import Tenant
from moorage.scheduling.planner import Planner
from moorage.scheduling.queue import Entry, Stage
from moorage.scheduling.state import HeldRoom, Item, Mark, Progress, decode_item, encode_item


def save(planner: Planner) -> list[bytes]:
    """The state at `planner.view.sequence`."""
    entries = list(planner.queue)
    items: list[Item] = [planner.progress, *entries, *planner.holds]
    for entry in entries:
        if entry.stage is Stage.HELD:
            tenant = planner.ledger.tenants[entry.uid]
            items.append(HeldRoom(entry.uid, Placement(tenant.node, tenant.allocation)))
    items += [Mark(name, key) for name, keys in _sets(planner).items() for key in sorted(keys)]
    return [encode_item(item) for item in items]


def restore(view: View, saved: Iterable[Raw | bytes]) -> Planner:
    """`view` must have read the log up to the sequence at which the state was saved."""
    progress, *items = map(decode_item, saved)
    assert isinstance(progress, Progress)
    planner = Planner(view, progress)
    for item in items:
        match item:
            case Hold():
                planner.holds.put(item)
            case Mark():
                _sets(planner)[item.of].add(item.key)
            case Entry() if pod := view.facts.pod(item.uid):
                planner.queue.put(pod, item)
            case HeldRoom(uid, placement) if pod := view.facts.pod(uid):
                planner.ledger.set_tenant(uid, Tenant.of(pod, placement.node, placement.allocation))
    return planner


def _sets(planner: Planner) -> dict[str, MutableSet[str]]:
    return {"awake": planner.queue.awake, "unfenced": planner.unfenced, "problems": planner.problems}
