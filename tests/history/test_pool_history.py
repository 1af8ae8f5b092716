"""`replay`, `explain` and `plan` where several planners write to the log, or the pause switch is on."""

import pytest
from msgspec.structs import replace

from moorage.cli._render.explanation import show
from moorage.events.decisions import Decision, PodPlaced
from moorage.history._report import gather
from moorage.history.inquiry import config_at
from moorage.model.pools import Pools
from tests.scheduling.preemption.test_eviction_limiter import switch
from tests.support.exports import export, moorage, replayed
from tests.support.manifests import lsr, node, pod
from tests.support.planning import plan
from tests.support.replays import Recorded, replay
from tests.support.storm import PoolStorm
from tests.support.world import World

GPU = {"pool": "gpu"}
POOLS = "pools: {label: pool, names: [gpu]}\n"


@pytest.fixture
def world():
    world = World(pools=Pools("pool", ("gpu",))).add_node("plain").add_node("g", labels=GPU)
    return world.add(lsr("early", 12, nodeSelector=GPU), lsr("late", 2))


def config(folder, text):
    (file := folder / "config.yaml").write_text(text)
    return f"--config={file}"


async def explain(world, name, **options):
    return await gather(Recorded(world.log_id, world.records), "default", name, **options)


def test_the_steps_of_every_planner_are_derived_again():
    world = PoolStorm(1, lossy=False).run()
    steps = replay(world.log_id, world.records)
    assert {step.recording.records[0].origin.writer for step in steps} == {"planner", "planner-other"}
    assert all(step.agrees for step in steps)


def test_the_first_changed_decision_is_found_whoever_made_it(world, tmp_path):
    path = tmp_path / "export.jsonl"
    assert replayed(export(world, path), "--verify")["verification"]["decisions"] == len(world.events(Decision))
    world.add(lsr("last", 2))
    placed = {r.event.pod.name: r for r in world.records if isinstance(r.event, PodPlaced)}
    for name, where in (("last", "epoch 3, after"), ("early", "epoch 4 of planner-gpu, after")):
        record = placed[name]
        world.records[record.sequence - 1] = record._replace(event=replace(record.event, candidates=9))
        shown = moorage("replay", export(world, path), "--verify", status=1)
        assert f"The first difference is at message {record.sequence} " in shown
        assert where in shown


async def test_a_trimmed_log_still_tells_the_pools(world):
    first = len(world.records)
    world.write_checkpoints()
    world.add(lsr("after", 2, nodeSelector=GPU))
    trimmed = world.records[first:]
    assert (await config_at(Recorded(world.log_id, trimmed), len(world.records))).pools == world.config.pools
    assert [step.agrees for step in replay(world.log_id, trimmed)] == [True]


def test_another_configuration_is_tried_in_each_pods_pool(world, tmp_path):
    path = export(world.add(lsr("big", 8)).add(lsr("over", 8), lsr("small", 1)), tmp_path / "export.jsonl")
    same = replayed(path, config(tmp_path, POOLS))["comparison"]
    assert same == {"settings": [], "compared": 5, "changes": []}
    merged = replayed(path, config(tmp_path, "{}"))["comparison"]
    assert [each["path"] for each in merged["settings"]] == ["pools"]
    assert {each["otherwise"]["node"] for each in merged["changes"]} == {"g"}


async def test_a_pod_is_explained_by_its_own_pools_planner(world):
    report = await explain(world, "early", node="plain")
    assert (report.judgement.as_decided, report.explanation.decided_by) == (True, "planner-gpu")
    assert "it is in default, and the pod in gpu" in [each.detail for each in report.judgement.verdict.objections]
    remedies = (await explain(world.add(lsr("p", 6, nodeSelector=GPU)), "p")).remedies
    assert [(*each.changes, each.placement.node) for each in remedies] == [
        ("request 4 cpu instead of 6", "g"),
        ("drop the node selector pool=gpu", "plain"),
        ("remove default/early from g", "g"),
    ]


async def test_explain_says_that_a_pod_waits_for_the_pause_switch(world, capsys):
    show(await explain(world.add(switch("true"), pod("p")), "p"))
    assert "Paused" in capsys.readouterr().out
    assert not (await explain(world, "late")).explanation.paused


@pytest.mark.parametrize("paused", ["false", "true"])
def test_plan_asks_every_pools_planner_even_while_they_are_paused(tmp_path, paused):
    cluster = [node("plain"), node("g", GPU), switch(paused) | {"apiVersion": "v1"}]
    pods = [pod("a", 10), pod("b", 10, nodeSelector=GPU), pod("c", 10, nodeSelector=GPU)]
    outcome = plan(tmp_path, cluster, pods, "--json", config(tmp_path, POOLS))
    assert (outcome.status, outcome.nodes) == (3, {"a": "plain", "b": "g", "c": None})
    assert outcome.pods["c"]["remedies"]
    assert any("paused" in note for note in outcome.forecast["notes"]) == (paused == "true")


def test_plan_does_not_take_the_rate_of_evictions_for_a_lack_of_room(tmp_path):
    cluster = [node("n"), *(pod(f"low-{n}", 5, nodeName="n") for n in range(3))]
    pods = [pod(f"high-{n}", 5, priority=9) for n in range(3)]
    outcome = plan(tmp_path, cluster, pods, "--json", config(tmp_path, "evictionsPerMinute: 1"))
    assert (outcome.status, len(outcome.forecast["evictions"])) == (0, 3)


def test_the_json_of_explain_and_plan_holds_no_control_characters(world, tmp_path):
    picky = pod("picky", nodeSelector={"key": "\x9b2J\u202e"})
    explained = moorage("explain", "picky", export(world.add(picky), tmp_path / "export.jsonl"), "--json")
    for output in (explained, plan(tmp_path, [node("n")], [picky], "--json").output):
        assert output.isascii()
        assert "\\u009b2J" in output
