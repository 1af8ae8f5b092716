"""One instance of each scheduling class that had instance attributes in release 0.1.0, reached as it was then."""

from tests.compat.names import resolve
from tests.support.manifests import pod
from tests.support.world import World


def old(path):
    return resolve(*f"moorage.{path}".split(":"))


def scheduling_instances():
    """For each class, as `module:name`, a function that returns an instance."""
    world = World().add_node().add(pod("bound", 1), pod("waiting", 99))
    planner, step = world.planner, old("events.decisions:Step")(1, 1, 1)
    (placed,) = world.events(old("events.decisions:PodPlaced"))
    waiting = planner.view.facts.pod(world["waiting"].manifest["metadata"]["uid"])

    def new(path, *arguments):
        return old(f"scheduling.{path}")(*arguments)

    def victims():
        case = new("room.victims:Case", next(iter(old("scheduling.room.victims:Means"))), [waiting], None)
        return new("room.victims:Victims", planner.backlog, planner.gangs.roster, planner.prebind, case)

    def stocktaker():
        return new("packing.stock:Stocktaker", planner.ledger, new("packing.stock:Lens", (), ()))

    makers = {
        "agenda:Agenda": lambda: planner.gangs.countdowns,
        "backlog:Backlog": lambda: planner.backlog,
        "census:Census": lambda: planner.ledger.census,
        "claims:ClaimBook": lambda: planner.ledger.claims,
        "conflicts:Conflicts": lambda: planner.conflicts,
        "fencing:Fencer": lambda: planner.fencer,
        "gangs.keeper:GangKeeper": lambda: planner.gangs,
        "gangs.roster:Roster": lambda: planner.gangs.roster,
        "holds:Holds": lambda: planner.holds,
        "ledger:Ledger": lambda: planner.ledger,
        "nodes:NodeState": lambda: planner.ledger.nodes["n"],
        "packing.mix:Mix": lambda: planner.ledger.mix,
        "packing.stock:Stocktaker": stocktaker,
        "packing.worth:Appraiser": lambda: new("packing.worth:Appraiser", (), stocktaker()),
        "placer:Placer": lambda: planner.backlog.placer,
        "planner:Planner": lambda: planner,
        "plugins.base:Plugin": lambda: planner.backlog.placer.plugins[0],
        "prebind:PreBind": lambda: planner.prebind,
        "provisioning:VolumeStep": lambda: new(
            "provisioning:VolumeStep", placed, old("model.storage:VolumeChoice")("default/data"), planner.ledger
        ),
        "queue:Queue": lambda: planner.queue,
        "replay:StepReader": lambda: new("replay:StepReader", world.log_id, "planner"),
        "resizing:Resizer": lambda: planner.resizer,
        "room.maker:RoomMaker": lambda: new(
            "room.maker:RoomMaker", planner.backlog, planner.gangs.roster, planner.prebind, step
        ),
        "room.nominations:Nominations": lambda: planner.backlog.nominations,
        "room.search:RoomSearch": lambda: new("room.search:RoomSearch", planner.backlog, victims(), {}),
        "room.victims:Victims": victims,
        "storage:VolumeBook": lambda: planner.ledger.volumes,
        "tables:Journal": lambda: planner.ledger.all_changes,
        "tables:NodeTable": lambda: planner.ledger.table,
    }
    return {f"moorage.scheduling.{name}": make for name, make in makers.items()}
