"""The ways in which 0.1.0's own tools hooked into a planner still take effect."""

import pytest

from tests.compat.instances import old
from tests.support.manifests import node, pod
from tests.support.world import World

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_a_placer_that_overrides_a_renamed_method_is_called():
    world, seen = World().add(node("a")), []

    class Watching(old("scheduling.placer:Placer")):
        def add(self, statement, pod, turn):
            seen.append(pod.ref.name)
            return super().add(statement, pod, turn=turn)

    world.planner.backlog.placer = Watching(world.planner.ledger, world.config)
    assert (world.submit(pod("p", 1)).node, seen) == ("a", ["p"])


def test_turns_that_override_decide_see_each_attempt_and_still_preempt():
    world, seen = World().add(node("a"), pod("low", 16)), []

    class Watching(old("scheduling.turns:Turns")):
        def decide(self, pod, entry):
            verdicts = super().decide(pod, entry)
            seen.append(type(verdicts[pod.ref.uid]).__name__)
            return verdicts

    world.planner.turns = Watching
    assert (world.submit(pod("high", 16, priority=1)).node, seen) == ("a", ["Unplaced", "Placed"])


def test_a_room_maker_evicts_for_a_refused_pod():
    world = World(preemption=True).add(node("a"), pod("low", 16))
    world.put(pod("high", 16, priority=1))
    world.watch()
    world.leader.read()
    planner, step = world.planner, old("events.decisions:Step")(1, 1, 1)
    high, _ = planner.queue.next()
    maker = old("scheduling.room.maker:RoomMaker")(planner.backlog, planner.gangs.roster, planner.prebind, step)
    refused = {high.ref.uid: planner.backlog.placer.place(high, turn=0)}
    [verdict] = maker.make(old("scheduling.room.search:Need")([high]), refused, None).values()
    assert (verdict.nominated, [each.pod.name for each in maker.evictions]) == ("a", ["low"])
