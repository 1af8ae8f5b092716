"""What `moorage plan`, `simulate` and `explain` say about racks and moves."""

import json

import pytest

from tests.support.claims import pod_group
from tests.support.exports import export, moorage
from tests.support.network import (
    in_parts,
    occupant,
    racked,
    ruled_gang,
    sub_group_policy,
)
from tests.support.planning import plan
from tests.support.queues import gpu_node, queued
from tests.support.traces import table
from tests.support.world import World


def test_plan_shows_the_domains_and_names_the_shortfall(tmp_path):
    assert "b > r3" in plan(tmp_path, racked(), ruled_gang("g", 3)).output
    assert "r4 holds 5" in " ".join(plan(tmp_path, racked(), ruled_gang("g", 6)).output.split())


def test_plan_tells_a_move_from_an_eviction(tmp_path):
    cluster = [gpu_node("x"), gpu_node("y"), occupant("x", 3, movable=True), occupant("y", 3)]
    assert "it would be moved to y" in " ".join(plan(tmp_path, cluster, [queued("whole", "", 8)]).output.split())


def simulated(folder, jobs, *flags):
    path = table(folder / "jobs.csv", "submit_s,duration_s,gpus", *jobs)
    return json.loads(moorage("simulate", path, "--json", *flags))[0]["total"]


@pytest.mark.parametrize(("rule", "share"), [("none", 0), ("preferred", 1), ("required", 1)])
def test_simulate_counts_the_gangs_that_span_the_fewest_racks(tmp_path, rule, share):
    total = simulated(tmp_path, ["0,100,8", "10,100,16"], "--nodes=4", "--rack-size=2", f"--topology={rule}")
    assert total["gangs_in_fewest_racks"] == share


def test_simulate_moves_pods_that_may_be_moved(tmp_path):
    jobs = ["0,100,5", "1,9000,3", "2,9000,3", "200,100,8"]
    fixed, moved = (simulated(tmp_path, jobs, "--nodes=2", *flags) for flags in ((), ("--movable",)))
    assert (fixed["moves"], moved["moves"]) == (0, 1)
    assert moved["mean_wait_s"] < 30 < 2000 < fixed["mean_wait_s"]


def test_simulate_refuses_a_rule_without_racks(tmp_path):
    path = table(tmp_path / "jobs.csv", "submit_s,duration_s,gpus", "0,1,1")
    assert "add --rack-size" in " ".join(
        moorage("simulate", path, "--nodes=1", "--topology=preferred", status=1).split()
    )


def test_explain_shows_a_gangs_domains_and_ranks(tmp_path):
    world = World().add(
        *racked(), *in_parts(ruled_gang("g", 6, "block", group={"subGroupPolicy": [sub_group_policy(3)]}), 3)
    )
    log = export(world.add(*ruled_gang("late", 5), pod_group("g-0", 1)), tmp_path / "log.jsonl")
    lines = [" ".join(line.split()) for line in moorage("explain", "g", log).splitlines()]
    assert {"rule members in one block", "rule sub-groups of 3, each in one rack", "rack r3, r4"} <= set(lines)
    assert "3 g-3 part-1 r4-0 b > r4" in lines
    last = json.loads(moorage("explain", "default/g", log, "--json"))["members"][-1]
    assert (last["rank"], last["domains"][-1]) == (5, {"level": "rack", "name": "r4"})
    assert "no rack holds 5 members; r2 holds 4" in moorage("explain", "late", log)
    assert "The gang default/g-0" in moorage("explain", "g-0", log, "--gang")
    assert "no pod or PodGroup has the gang" in moorage("explain", "h", log, "--gang", status=1)
    assert "no rack holds 5" in moorage("explain", "late-0", log, "--node", "r2-0")
