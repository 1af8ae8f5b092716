"""`moorage usage`, on exports."""

import csv
import io

import pytest

from moorage.bus.connection import Bus
from moorage.bus.trimming import Retention
from moorage.events._usage import UsageSummarized
from moorage.events.control import HeartbeatSent
from moorage.events.nodes import GpuUsageReported
from moorage.events.subjects import pattern
from moorage.model.hardware import GpuUsage
from moorage.watcher._trimming import Trimmer
from tests.support import claims
from tests.support.auditing import Recorder
from tests.support.exports import answer, export, moorage
from tests.support.manifests import node, pod
from tests.support.queues import GPU, gpu_node, queue, queued
from tests.support.world import Pen

HOUR = 3600


def created(world, manifest):
    manifest["metadata"]["creationTimestamp"] = world.timestamp()
    return manifest


def rows(world, tmp_path, *flags):
    return {each.pop("name"): each for each in answer("usage", export(world, tmp_path / "log"), *flags)["rows"]}


def figures(row, *names):
    return tuple(round(row[name], 6) for name in names)


def test_hours_waits_and_evictions_by_queue_namespace_and_label(world, tmp_path):
    world.add(gpu_node("n"), queue("a"), queue("b"), created(world, queued("low", "a", 8, cpu=4, labels={"team": "x"})))
    world.add(created(world, queued("late", "b", 2, namespace="other"))).wait(2 * HOUR)
    world.add(created(world, queued("urgent", "a", 6, priority=9))).wait(HOUR)
    by_queue, names = (
        rows(world, tmp_path),
        ("gpu_hours", "cpu_hours", "pods_started", "mean_wait_seconds", "evictions"),
    )
    assert {name: figures(row, *names) for name, row in by_queue.items()} == {
        "a": (22, 8, 2, 0, 1),
        "b": (2, 0, 1, 7200, 0),
    }
    assert list(rows(world, tmp_path, "--by=namespace")) == ["default", "other"]
    assert {name: row["gpu_hours"] for name, row in rows(world, tmp_path, "--by=label:team").items()} == {
        "x": 16,
        "": 8,
    }


def test_a_period_takes_its_part_of_each_run_and_says_when_it_is_partial(world, tmp_path):
    world.add(node("n"), pod("p", 4)).wait(4 * HOUR)
    inside = f"--since={world.timestamp(-3 * HOUR)}", f"--until={world.timestamp(-HOUR)}"
    report = answer("usage", path := export(world, tmp_path / "log"), *inside)
    assert (report["rows"][0]["cpu_hours"], report["partial"]) == (8, [])
    report = answer("usage", path, "--since=1970-01-01", f"--until={world.timestamp(HOUR)}")
    assert (report["rows"][0]["cpu_hours"], [each[:17] for each in report["partial"]]) == (
        16,
        ["the records begin", "the records end a"],
    )
    assert "The period is partial" in moorage("usage", path, "--since=1970-01-01")


def test_the_time_in_which_no_watcher_ran_makes_a_period_partial(world, tmp_path):
    world.add(node("n"), pod("p", 4))
    world.now_ms += 1000 * HOUR
    world.restart_watcher()
    world.settle()
    assert answer("usage", export(world, tmp_path / "log"))["partial"][0].startswith("nothing was recorded from")


def test_a_resize_counts_from_when_it_happens_and_a_finished_pod_no_longer(world, tmp_path):
    world.add(node("n"), pod("p", 2)).wait(HOUR)
    world.objects["Pod", "p"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "6"
    world.add(world.objects["Pod", "p"]).wait(HOUR)
    world.patch("p", phase="Succeeded")
    world.wait(HOUR)
    assert figures(rows(world, tmp_path)[""], "cpu_hours", "pods_started") == (8, 1)


def test_gpus_by_claim_count_once_and_are_split_between_their_users(world, tmp_path):
    world.add(claims.device_class(extendedResourceName=GPU), node("n"), claims.pool("n", claims.gpus(8)))
    world.add(claims.claim("both", gpu=claims.option(3)), pod("by-dra", more={GPU: 2}, labels={"who": "c"}))
    world.add(*(pod(name, labels={"who": name}, **claims.using("both")) for name in "ab")).wait(HOUR)
    assert {name: row["gpu_hours"] for name, row in rows(world, tmp_path, "--by=label:who").items()} == {
        "a": 1.5,
        "b": 1.5,
        "c": 2,
    }


def report_loads(world, node, *percents):
    gpus = tuple(GpuUsage(f"GPU-{n}", f"0000:0{n}:00.0", percent) for n, percent in enumerate(percents))
    Pen(world, "enforcer").write(*[GpuUsageReported(node, world.now_ms - 1000 * HOUR, world.now_ms, gpus)] * 2)


def test_gpus_that_were_held_but_idle(world, tmp_path):
    devices = [claims.device(f"gpu-{n}", attributes={"uuid": f"GPU-{n}"}) for n in range(3)]
    world.add(claims.device_class(), node("dra"), claims.pool("dra", devices, node="dra"), gpu_node("plugin", 4))
    world.add(*claims.with_claim(pod("a", labels={"who": "a"}), gpu=claims.option(2)))
    world.add(pod("b", more={GPU: 3}, labels={"who": "b"})).wait(HOUR)
    report_loads(world, "dra", 90, 1, 0)
    report_loads(world, "plugin", 0, 50, 0, 0)
    world.wait(HOUR)
    names = "gpu_hours", "measured_gpu_hours", "idle_gpu_hours"
    assert {name: figures(row, *names) for name, row in rows(world, tmp_path, "--by=label:who").items()} == {
        "a": (4, 2, 1),
        "b": (6, 3, 2),
    }
    assert "2.00/3.00" in moorage("usage", tmp_path / "log", "--by=label:who")


def test_no_name_becomes_a_formula_or_markup(world, tmp_path):
    world.add(node("n"), pod("p", 1, labels={"who": "=1+1"}), pod("q", 2, labels={"who": "[red]x"})).wait(HOUR)
    path = export(world, tmp_path / "log")
    table = list(csv.reader(io.StringIO(moorage("usage", path, "--by=label:who", "--csv"))))
    assert [row[:3] for row in table] == [
        ["label:who", "gpu_hours", "cpu_hours"],
        ["[red]x", "0.0", "2.0"],
        ["'=1+1", "0.0", "1.0"],
    ]
    assert "[red]x" in moorage("usage", path, "--by=label:who")


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--by=team"], "write queue, namespace, or label:KEY"),
        (["--by=label:pod-template-hash"], "is not kept"),
        (["--since=2030-01-01", "--until=2020-01-01"], "after its end"),
    ],
)
def test_a_bad_question_is_refused(world, tmp_path, flags, fault):
    assert fault in moorage("usage", export(world.add(node("n")), tmp_path / "log"), *flags, status=1)


@pytest.mark.parametrize("is_back", [True, False])
def test_missing_heartbeats_make_a_period_partial_while_others_write(world, tmp_path, is_back):
    world.add(node("n"), pod("p", 4)).watcher.write(HeartbeatSent(world.now_ms, 15_000))
    world.tick(5 * HOUR)
    if is_back:
        world.restart_watcher()
    [why] = answer("usage", export(world, tmp_path / "log"))["partial"]
    assert why.startswith("nothing was recorded from")


def test_a_new_label_counts_from_when_it_is_set(world, tmp_path):
    world.add(node("n"), pod("p", 4, labels={"team": "a"})).wait(2 * HOUR)
    world.objects["Pod", "p"]["metadata"]["labels"]["team"] = "b"
    world.add(world.objects["Pod", "p"]).wait(HOUR)
    world.delete("p")
    assert {name: row["cpu_hours"] for name, row in rows(world, tmp_path, "--by=label:team").items()} == {
        "a": 8,
        "b": 4,
    }
    assert rows(world, tmp_path, "--since=now") == {}


async def test_a_trim_that_makes_room_in_a_full_store_keeps_usage(world, nats):
    world.add(node("n"), pod("p", 4)).wait(HOUR)
    world.delete("p")
    async with Bus(nats.url, "test") as bus:
        recorder = Recorder(world, log := await bus.open_log())
        world.write_checkpoints()
        await recorder.flush()
        await Trimmer(Retention(seconds=0)).make_room(log)
        assert (await log.verify()).first_seq > 1
        [summary] = [record.event async for record in log.read(pattern(UsageSummarized))]
        assert [run.millicores for group in summary.groups for run in group.runs] == [4000]
