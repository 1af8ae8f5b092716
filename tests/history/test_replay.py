"""`moorage events` and `moorage replay` on exports of a cluster in memory."""

import pytest
from msgspec.structs import replace

from moorage.events.control import PlannerStarted
from moorage.events.decisions import PodPlaced, PodRefused, PodResized
from moorage.events.facts import NodeSeen
from moorage.events.outcomes import BindFailed
from moorage.history import alternatives
from moorage.history.alternatives import Comparison
from moorage.model.pods import PodRef
from moorage.model.policies import Strategy
from tests.support.claims import ONE_GPU_PER_ZONE, device_class, with_claim
from tests.support.exports import export, found, moorage, replayed
from tests.support.manifests import SNN, ls, lsr, node, pod
from tests.support.replays import replay
from tests.support.storm import DeviceStorm, Storm
from tests.support.world import Pen

HOSTILE = "\x1b[2J\x9b31m\u202e\x7f[bold]\nforged line"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "export.jsonl"


def kinds(*arguments):
    return [line["message"]["event"]["kind"] for line in found(*arguments)]


def config(folder, text):
    (file := folder / "config.yaml").write_text(text)
    return f"--config={file}"


def test_searching_by_pod_node_kind_and_time(world, path):
    world.add_node("a.b", ONE_GPU_PER_ZONE).add(device_class(), *with_claim(lsr("db.0", 2)))
    world.wait(60)
    world.add(lsr("late", 2))
    export(world, path)
    assert kinds(path, "--pod=db.0") == ["PodSeen", "PodPlaced", "PodBound", "PodSeen"]
    assert kinds(path, "--node=a.b", "--kind=decision") == ["ClaimAssigned", "PodPlaced", "PodPlaced"]
    assert kinds(path, "--kind=pod-bound,NodeSeen", "--until=1970-01-01T00:17:00") == ["NodeSeen", "PodBound"]
    [late] = found(path, "--kind=PodPlaced", "--since=1970-01-01T00:17:40")
    assert found(path, "--since", late["sequence"], "--until", late["sequence"]) == [late]
    assert moorage("events", path, "--pod=default/late", "--kind=PodPlaced").split(maxsplit=2)[::2] == [
        "1970-01-01T00:17:40.000Z",
        "PodPlaced           default/late on a.b  zone 0, CPUs 2-3, best of 1 node\n",
    ]
    for other in ("other/late", "late\udcff", "*"):
        assert moorage("events", path, "--pod", other) == "No event matches.\n"
    assert "did you mean PodPlaced?" in moorage("events", path, "--kind=PodPlace", status=2)


def test_users_text_stays_text(world, path):
    world.add(node(HOSTILE), pod(HOSTILE), pod(f"x{HOSTILE}", policy=HOSTILE))
    Pen(world, "binder").write(BindFailed(PodRef("u", "default", "p"), "1", "n", HOSTILE))
    export(world, path)
    for arguments in (["events"], ["replay"], ["replay", "--node", HOSTILE]):
        for output in (moorage(*arguments, path), moorage(*arguments, path, "--json")):
            assert "[bold]" in output
            assert all(line.isprintable() and not line.startswith("forged") for line in output.split("\n"))
    assert found(path, "--kind=BindFailed")[0]["message"]["event"]["message"] == HOSTILE


def test_what_a_replaced_leader_wrote_is_marked(world, path):
    zombie = world.add_node().leader
    world.restart_planner()
    zombie.pen.write(replace(world.events(PlannerStarted)[0], version="zombie"))
    assert moorage("events", export(world, path)).endswith("version zombie  (void)\n")


def test_an_export_from_a_moment_on_can_be_replayed_and_a_filtered_one_cannot(world, path, tmp_path):
    world.add_node().add(lsr("a", 2)).write_checkpoints()
    since = len(world.add(lsr("b", 2)).records)
    export(world.add(lsr("c", 2)), path)
    moorage("events", path, "--since", since, "--export", part := tmp_path / "part")
    assert (kinds(part)[0], replayed(part)) == ("CheckpointStarted", replayed(path))
    assert replayed(part, "--verify")["verification"]["decisions"] == 2
    assert "default/a: pinned to the CPUs 0-1" in moorage("replay", part, "--node=n")
    assert "does not reach back to message 3" in moorage("replay", part, "--at=3", status=1)
    moorage("events", path, "--pod=a", "--export", path)
    assert len(found(path)) == 4
    assert "holds only the events of the pod default/a" in moorage("replay", path, "--verify", status=1)


def test_the_first_difference_is_shown_field_by_field(world, path):
    export(world.add_node().add(lsr("a", 2)).add(lsr("b", 2)), path)
    assert "Verified 2 decisions" in moorage("replay", path, "--verify")
    path.write_text(path.read_text().replace('"allocation":{"cpus":"2-3"', '"allocation":{"cpus":"6-7"', 1))
    output = moorage("replay", path, "--verify", status=1)
    assert 'placement.allocation.cpus: recorded "6-7", derived "2-3"' in output
    assert "does not match its checksum" in output


@pytest.mark.parametrize(
    "alter",
    [
        lambda event: None,
        lambda event: replace(event, step=replace(event.step, epoch=99)),
        lambda event: replace(event, step=replace(event.step, number=0)),
        lambda event: replace(event, step=replace(event.step, seen=10**9)),
        lambda event: PodResized(event.step, event.pod, event.version, "n", event.placement.allocation),
    ],
    ids=["dropped", "epoch", "number", "seen", "kind"],
)
@pytest.mark.parametrize("name", ["a", "b"])
def test_no_change_to_a_decision_passes(world, path, alter, name):
    world.add_node().add(lsr("a", 2), lsr("b", 2)).add(lsr("c", 2))
    record = next(r for r in world.records if isinstance(r.event, PodPlaced) and r.event.pod.name == name)
    records = [r._replace(event=alter(r.event)) if r is record else r for r in world.records]
    export(world, path, [each for each in records if each.event])
    assert replayed(path, "--verify", status=1)["verification"]["difference"]


def test_a_last_decision_that_cannot_be_read_and_a_log_without_any_do_not_verify(world, path):
    export(world.add_node().add(lsr("a", 2)), path)
    path.write_text(path.read_text().replace('"placement":', '"placement":7,"was":'))
    assert "cannot be read: PodPlaced: Expected `object`" in moorage("replay", path, "--verify", status=1)
    assert "holds no step" in moorage("replay", export(world, path, world.records[:2]), "--verify", status=1)


def test_it_says_when_another_version_made_the_recording(world, path):
    world.add_node().add(lsr("a", 2))
    assert "recorded by Moorage test, and this is " in moorage("replay", export(world, path), "--verify")
    records = [r for r in world.records if not isinstance(r.event, NodeSeen)]
    output = moorage("replay", export(world, path, records), "--verify", status=1)
    assert "Verifying needs the version that made the recording" in output


def changes(path, flag, *more):
    listed = replayed(path, flag, *more)["comparison"]["changes"]
    return [(each["pod"]["name"], each["recorded"], each["otherwise"]) for each in listed]


def test_each_decision_is_compared_on_its_recorded_state(world, path, tmp_path):
    world.add(node("x"), node("y")).add(ls("a", 4), ls("b", 2), ls("c", 1))
    assert [world[name].node for name in "abc"] == ["x", "y", "y"]
    since = len(world.records)
    export(world.add(ls("d", 1, memory="1Gi")), path)
    packing = config(tmp_path, "strategies: {node: MostAllocated}")
    recorded_and_otherwise = [(name, one["node"], other["node"]) for name, one, other in changes(path, packing)]
    # Had b gone to x, d would follow it there. On the state that d really met, y is the fuller.
    assert recorded_and_otherwise == [("b", "y", "x"), ("c", "y", "x"), ("d", "x", "y")]
    assert [name for name, _, _ in changes(path, packing, "--since", since)] == ["d"]
    assert "0 of 4 decisions would have been different" in moorage("replay", path, config(tmp_path, ""))
    assert "config.yaml: " in moorage("replay", path, config(tmp_path, "strategies: ["), status=1)


def test_another_numa_strategy_and_no_preemption(world, path, tmp_path):
    world.add_node().add(lsr("a", 2, SNN)).add(lsr("b", 4, SNN)).add(lsr("c", 6, SNN))
    export(world.add(lsr("urgent", 6, SNN, priority=5)), path)
    name, recorded, otherwise = changes(path, config(tmp_path, "strategies: {numa: LeastAllocated}"))[0]
    assert (name, recorded["allocation"]["cpus"], otherwise["allocation"]["cpus"]) == ("b", "2-5", "8-11")
    assert world.events(PodRefused)[0].nominated == "n"
    [(name, recorded, otherwise)] = changes(path, config(tmp_path, "preemption: false"))
    assert (name, len(recorded["evicts"]), otherwise) == ("urgent", 1, {"pending": "Unschedulable"})


def test_comparing_disturbs_nothing_and_its_short_cut_changes_no_answer(monkeypatch):
    def compared(**settings):
        listed = []
        for world in worlds:
            comparison = Comparison(replace(world.config, **settings), listed.append)
            assert all(step.agrees for step in replay(world.log_id, world.records, comparison.step))
        return listed

    storms = [Storm(1, lossy=False), DeviceStorm(1, lossy=False)]
    worlds = [storm.run() and storm.calm() for storm in storms]
    other = {"node_strategy": Strategy.MOST_ALLOCATED, "weights": {"numa": 0}, "preemption": False}
    quickly = compared(**other)
    monkeypatch.setattr(alternatives, "shares_ledger", lambda *_: False)
    assert compared(**other) == quickly != []
    assert compared() == []
