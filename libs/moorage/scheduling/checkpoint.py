"""Saves a planner's own state and brings it back, so that replay can start in the middle of an epoch."""

from collections.abc import Iterable, Iterator, MutableSet
from copy import deepcopy

import msgspec
from msgspec import Raw

from moorage.events.view import View
from moorage.model.placements import Placement
from moorage.model.values import Value
from moorage.scheduling._binding.plans import Plan
from moorage.scheduling._cluster.holds import ClaimHold, Hold
from moorage.scheduling._cluster.nodes import PodInfo
from moorage.scheduling._controllers.suspects import Suspect
from moorage.scheduling._packing.profile import SavedProfile, WorkloadProfile
from moorage.scheduling._pieces import Continued, cut, join
from moorage.scheduling._queueing.gang_backoff import GangBackoff
from moorage.scheduling._queueing.moves import Move
from moorage.scheduling._queueing.nominator import Nomination
from moorage.scheduling._queueing.queue import QueuedPodInfo
from moorage.scheduling._queueing.reporter import Report
from moorage.scheduling.planner import Planner
from moorage.scheduling.state import (
    Confirmation,
    Countdown,
    HeldRoom,
    Mark,
    Pause,
    Progress,
)

Item = (
    Progress
    | QueuedPodInfo
    | Hold
    | ClaimHold
    | Plan
    | Countdown
    | Confirmation
    | Pause
    | Nomination
    | HeldRoom
    | Mark
    | SavedProfile
    | Suspect
    | Report
    | GangBackoff
    | Move
)
"""One item of a planner's checkpoint. Their tags and fields are stored, and can only be added to."""

encode_item = msgspec.json.Encoder(order="deterministic").encode
decode_item = msgspec.json.Decoder(Item | Continued).decode

_REFUSED_BY = "refused by "
"""Followed by a plugin's name, it names the set of the signatures that the plugin refuses."""


def save(planner: Planner) -> list[bytes]:
    """Encodes the planner's state as of `planner.view.sequence`."""
    return list(snapshot(planner))


def snapshot(planner: Planner) -> Iterator[bytes]:
    """As `save`, but it only gathers the items now. They are encoded as they are taken, while the planner goes on."""
    entries = list(planner.queue)
    items: list[Item] = [planner.progress, *entries, *planner.holds, *planner.ledger.claims.holds]
    items += [
        *planner.prebind.plans,
        *planner.gang_controller.countdowns,
        *planner.gang_controller.confirmations,
        *planner.gang_controller.pauses,
    ]
    for uid in [*(entry.uid for entry in entries), *sorted(planner.resizer.pods)]:
        if info := planner.ledger.pods.get(uid):
            items.append(HeldRoom(uid, Placement(info.node, info.allocation, volumes=info.choices)))
    items += planner.handle.nominator
    items += planner.fencer.suspects.timers
    items += planner.reporter
    items += planner.handle.backoffs.timers
    items += planner.handle.moves.timers
    items += planner.ledger.plugin_state(WorkloadProfile).save()
    items += [Mark(name, key) for name, keys in _sets(planner).items() for key in sorted(keys)]
    for signature, plugins in sorted(planner.queue.unschedulable_plugins.items()):
        items += [Mark(_REFUSED_BY + plugin, signature) for plugin in sorted(plugins)]
    fixed = [item if isinstance(item, Value) else deepcopy(item) for item in items]
    return (encode_item(piece) for item in fixed for piece in cut(item))


def restore(view: View, saved: Iterable[Raw | bytes]) -> Planner:
    """Rebuilds a planner. `view` must have read the log up to the sequence at which the state was saved."""
    progress, *items = join(map(decode_item, saved))
    assert isinstance(progress, Progress)
    planner = Planner(view, progress)
    planner.resizer.due.clear()
    for item in items:
        match item:
            case Hold():
                planner.holds.put(item)
                planner.fencer.suspects.refresh(item.key, quietly=True)
            case Suspect():
                planner.fencer.suspects.put(item)
            case ClaimHold():
                planner.ledger.claims.hold(item)
            case Plan():
                planner.prebind.put(item)
            case Countdown():
                planner.gang_controller.countdowns.put(item)
            case Confirmation():
                planner.gang_controller.confirmations.put(item)
            case Pause():
                planner.gang_controller.pauses.put(item)
            case Nomination():
                planner.handle.nominator.put(item)
            case Report():
                planner.reporter.put(item)
            case GangBackoff():
                planner.handle.backoffs.timers.put(item)
            case Move():
                planner.handle.moves.put(item)
            case SavedProfile():
                planner.ledger.plugin_state(WorkloadProfile).restore(item)
            case Mark(name, signature) if name.startswith(_REFUSED_BY):
                planner.queue.unschedulable_plugins.setdefault(signature, set()).add(name.removeprefix(_REFUSED_BY))
            case Mark():
                _sets(planner)[item.of].add(item.key)
            case QueuedPodInfo() if pod := view.facts.pod(item.uid):
                planner.queue.put(pod, item)
            case HeldRoom(uid, placement) if pod := view.facts.pod(uid):
                planner.ledger.set_pod(uid, PodInfo.of(pod, placement.node, placement.allocation, placement.volumes))
    return planner


def _sets(planner: Planner) -> dict[str, MutableSet[str]]:
    """The planner's sets, by the names under which checkpoints store them. The names must not change."""
    return {
        "awake": planner.queue.awake,
        "over limit": planner.queue.over_limit,
        "offered": planner.handle.fair_share.classes.offered,
        "admitted": planner.enqueuer.admitted,
        "unfenced": planner.fencer.unfenced,
        "contested": planner.fencer.contested,
        "placed": planner.fencer.placed,
        "joined": planner.fencer.joined,
        "departed": planner.fencer.departed,
        "problems": planner.problem_reporter.unreported,
        "resizes due": planner.resizer.due,
        "resizes told": planner.resizer.told,
        "conflicts": planner.conflicts.suspects,
        "unswept": planner.handle.assumed.unswept,
        "unchecked": planner.prebind.unchecked,
        "changed members": planner.prebind.changed,
        "unreviewed": planner.gang_controller.unreviewed,
        "topology changes": planner.topology_controller.changed,
        "topology problems": planner.topology_controller.told,
        "once satisfied": planner.handle.gangs.once_satisfied,
        **{kind.__name__: nodes for kind, nodes in planner.hints.pending.items()},
    }
