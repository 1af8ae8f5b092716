"""`moorage simulate`: jobs through the real planner in virtual time, and the figures that come of it."""

import pytest

from tests.support.exports import export, moorage
from tests.support.manifests import node, pod
from tests.support.queues import gpu_node, koordinator_quota, queued
from tests.support.traces import JOBS, Simulated, simulate
from tests.support.world import World


def test_jobs_wait_for_room_and_a_large_one_is_a_gang(tmp_path):
    result = simulate(tmp_path, ["small,a,0,1000,1", "gang,b,100,500,12", "whole,b,200,100,16"], "--nodes", 2)
    assert result.column("pods") == {"small": 1, "gang": 2, "whole": 2}
    assert result.column("wait_s") == {"small": 0, "gang": 0, "whole": 800}
    waits = [result.total[key] for key in ("mean_wait_s", "p95_wait_s", "gang_mean_wait_s")]
    assert waits == [pytest.approx(800 / 3), 800, 400]
    assert result.total["held_hours"] == pytest.approx((1000 + 12 * 500 + 16 * 100) / 3600)
    assert result.queues["a"]["mean_use"] == pytest.approx(1000 / 1100, abs=0.001)
    assert (result.total["use"][0], max(result.total["use"]), max(result.total["waiting"])) == (1, 16, 16)


def test_a_victim_holds_its_room_for_its_grace_period_and_resumes_from_its_checkpoint(tmp_path):
    jobs = ["low,a,0,7200,8,0", "high,a,2400,600,8,10", "last,a,2500,60,8,-1"]
    result = simulate(tmp_path, jobs, "--nodes", 1, header=f"{JOBS},priority")
    assert result.column("start_s") == {"low": 0, "high": 2430, "last": 3030 + 7200 - 1800}
    assert result.column("wait_s")["low"] == 600
    assert (result.total["evictions"], result.total["lost_hours"]) == (1, pytest.approx(8 * 630 / 3600))


def test_a_job_that_can_never_start_is_named_with_the_planners_reason(tmp_path):
    result = simulate(tmp_path, ["fits,a,0,100,8", "huge,a,0,100,24"], "--nodes", 2)
    assert (result.total["never_started"], result.column("start_s")) == (1, {"fits": 0, "huge": None})
    printed = moorage("simulate", tmp_path / "jobs.csv", "--nodes", 2)
    assert "1 job never started" in printed
    assert f"job huge: {result.jobs['huge']['why_waiting']}" in " ".join(printed.split())
    assert "too little" in printed


def test_a_log_is_played_with_the_run_times_that_it_shows(tmp_path):
    world = World().add(node("a", allocatable={"cpu": "4", "memory": "8Gi", "pods": "10"}))
    world.submit(pod("first", 4))
    world.wait(100)
    world.submit(pod("second", 4))
    world.submit(pod("withdrawn", 4))
    world.wait(50)
    world.delete("withdrawn")
    world.wait(150)
    world.delete("first")
    world.wait(70)
    result = Simulated(tmp_path, export(world, tmp_path / "log.jsonl"))
    assert result.runs[0]["resource"] == "cpu"
    assert result.column("wait_s") == {"default/first": 0, "default/second": 200, "default/withdrawn": 50}
    assert result.column("held_hours")["default/first"] == pytest.approx(4 * 300 / 3600, abs=1e-5)


def test_a_logs_jobs_are_reported_under_the_queues_of_their_namespaces(tmp_path):
    world = World().add(gpu_node("n"), koordinator_quota("default", namespace="default")).add(queued("p", ""))
    result = Simulated(tmp_path, export(world, tmp_path / "log.jsonl"))
    assert result.jobs["default/p"]["queue"] == "default"
