"""The place in line and the expected start of waiting jobs."""

import random

import pytest

from moorage._simulation.starts.outlook import outlooks
from moorage._simulation.starts.run_times import RunTimes
from moorage.events.decisions import GroupRefused, GroupStatusChanged
from moorage.events.outcomes import PodBound
from tests.support.claims import in_gang, pod_group
from tests.support.exports import answer, export, moorage
from tests.support.manifests import node, owned_by, pod
from tests.support.queues import GPU, gang, gpu_node, queue, queued
from tests.support.world import World


class Living(World):
    """Its pods start when they are bound, and end at their deadlines."""

    def __init__(self, **config):
        self.starts, self._ends = {}, {}
        super().__init__(**config)

    def carry_out(self, decision, **options):
        if isinstance(outcome := super().carry_out(decision, **options), PodBound):
            self.starts[name := outcome.pod.name], manifest = self.now_ms, self.objects["Pod", outcome.pod.name]
            if deadline := manifest["spec"].get("activeDeadlineSeconds"):
                self._ends[name] = self.now_ms // 1000 * 1000 + deadline * 1000
                self.put(manifest | {"status": manifest["status"] | {"startTime": self.timestamp()}})
        return outcome

    def live(self, seconds):
        until_ms = self.now_ms + seconds * 1000
        while self.now_ms < until_ms:
            wait_ms = self.planner.wait_ms
            self.now_ms = min(
                until_ms, *self._ends.values(), until_ms if wait_ms is None else self.now_ms + max(wait_ms, 1)
            )
            for name in [name for name, end_ms in self._ends.items() if end_ms <= self.now_ms]:
                del self._ends[name]
                if ("Pod", name) in self.objects:
                    self.remove(name)
            self.wait(0)
        return self


def explained(world, tmp_path, *arguments):
    return answer("explain", arguments[0], export(world, tmp_path / "log"), *arguments[1:])


@pytest.mark.parametrize("seed", range(12))
def test_with_declared_run_times_and_no_arrivals_the_forecast_is_what_happens(seed):
    rng = random.Random(seed)
    world = Living().add(*map(gpu_node, "abc"), queue("a", deserved=8), queue("b", deserved=16, limit=20))
    for n in range(16):
        options = {"activeDeadlineSeconds": rng.randint(200, 1500), "terminationGracePeriodSeconds": 0}
        options["priority"], tenant = rng.choice([0, 0, 0, 5]), rng.choice("ab")
        is_gang = rng.random() < 0.25
        world.add(
            *gang(f"j{n}", tenant, 2, gpus=8, **options)
            if is_gang
            else [queued(f"j{n}", tenant, rng.randint(1, 8), **options)]
        )
        world.live(rng.randint(1, 20))
    forecast, now_ms = outlooks([world.planner], world.now_ms, RunTimes(), lambda *_: True).items, world.now_ms
    assert len(forecast) > 4
    world.live(16 * 1500)
    for each in forecast:
        name = each.job.removeprefix("default/") + "-0" * (each.pods > 1)
        assert each.in_seconds == pytest.approx((world.starts[name] - now_ms) / 1000, abs=2), each


def test_a_pod_is_told_its_place_and_its_start(tmp_path):
    world = Living().add(node("n"), pod("running", 16, activeDeadlineSeconds=600)).live(100)
    world.add(pod("first", 16, activeDeadlineSeconds=300)).add(pod("second", 16))
    outlook = explained(world, tmp_path, "second")["outlook"]
    assert (outlook["place"], outlook["waiting_jobs"], outlook["based_on"]) == (2, 2, ["declared"])
    assert outlook["in_seconds"] == pytest.approx(800, abs=2)
    text = " ".join(moorage("explain", "second", tmp_path / "log").split())
    assert "place 2 of 2 waiting jobs in no queue" in text
    assert "by declared run times, if no other job arrives" in text


@pytest.mark.parametrize(("running", "why"), [(16, "1 running pod declares no run time"), (0, "would not start even")])
def test_the_start_is_unknown_when_nothing_tells(tmp_path, running, why):
    world = Living().add(node("n"), *[pod("running", 16)] * bool(running)).add(pod("p", 16 if running else 17))
    outlook = explained(world, tmp_path, "p")["outlook"]
    assert (outlook["start"], why in outlook["unknown"]) == ("", True)


@pytest.mark.parametrize(
    ("kind", "runs", "based_on"), [("Job", 1, ["owner"]), ("", 3, ["shape"]), ("", 2, []), ("ReplicaSet", 3, [])]
)
def test_without_a_deadline_earlier_pods_tell_how_long_one_runs(tmp_path, kind, runs, based_on):
    world = Living().add(node("n"))
    for n in range(runs + 1):
        world.add(owned_by(kind, pod(f"run{n}", 16)) if kind else pod(f"run{n}", 16)).live(500 if n < runs else 100)
        if n < runs:
            world.delete(f"run{n}")
    outlook = explained(world.add(pod("p", 1)), tmp_path, "p")["outlook"]
    assert (outlook["based_on"], outlook["in_seconds"]) == (based_on, pytest.approx(400, abs=2) if based_on else None)


def test_a_gang_a_job_and_a_queue_can_be_asked_about(tmp_path):
    world = Living().add(gpu_node("n"), queue("team"), queued("running", "team", 8, activeDeadlineSeconds=600))
    world.add(*gang("g", "team", 2, gpus=4, activeDeadlineSeconds=60)).add(
        queued("p", "team", 8, labels={"job-name": "train"})
    )
    assert explained(world, tmp_path, "g")["outlook"]["in_seconds"] == pytest.approx(600, abs=2)
    assert [each["job"] for each in explained(world, tmp_path, "train")["outlooks"]["items"]] == ["default/p"]
    in_line = explained(world, tmp_path, "team", "--queue")["outlooks"]["items"]
    assert [(each["place"], each["job"], each["pods"]) for each in in_line] == [
        (1, "default/g", 2),
        (2, "default/p", 1),
    ]
    assert "The queue team: 2 waiting" in moorage("explain", "team", tmp_path / "log")
    assert "there is no queue 'g'" in moorage("explain", "g", tmp_path / "log", "--queue", status=1)


def test_a_waiting_group_is_told_why_once_for_each_reason(world):
    world.add(gpu_node("n"), *gang("g", None, 2, gpus=8))
    for _ in range(5):
        world.wait(2)
    [told] = world.events(GroupRefused)
    assert (told.group.name, told.condition.reason, "needs 2 pods" in told.condition.message) == (
        "g",
        "Unschedulable",
        True,
    )
    world.add(gpu_node("m")).wait(5)
    assert (len(world.events(GroupRefused)), world.planner.progress.told_groups) == (1, {})


def test_a_group_that_is_not_admitted_is_told_why_before_it_has_pods():
    world = World(scheduler_names=("volcano",)).add(gpu_node("n"), pod_group("g", 1, minResources={GPU: "800"}))
    world.wait(5)
    assert "it needs 800 of nvidia.com/gpu" in world.events(GroupRefused)[-1].condition.message


def outlook_of(world, name, **limits):
    return outlooks([world.planner], world.now_ms, RunTimes(), lambda pod, _: pod.ref.name == name, **limits).items[0]


def test_gangs_that_wait_for_days_get_a_start():
    world = Living().add(*map(gpu_node, "ab"))
    for n in range(6):
        world.add(*gang(f"g{n}", None, 2, gpus=8, activeDeadlineSeconds=300_000)).live(1)
    assert outlook_of(world, "g5-0").in_seconds == pytest.approx(5 * 300_000, abs=30)
    assert outlook_of(world, "g5-0", seconds=0).unknown == "the forecast had not reached it within 0 s"


def test_a_member_beyond_the_minimum_gets_its_own_start():
    world = Living().add(gpu_node("n"), queued("first", None, 8, activeDeadlineSeconds=600))
    world.add(*gang("g", None, 3, least=1, gpus=8, activeDeadlineSeconds=1000))
    assert [outlook_of(world, f"g-{n}").in_seconds for n in range(3)] == pytest.approx([600, 1600, 2600], abs=3)


def test_a_pod_that_is_stuck_terminating_has_no_known_end(world):
    stuck = pod("stuck", 16, nodeName="n")
    stuck["metadata"]["deletionTimestamp"] = world.timestamp(10)
    world.add(node("n"), stuck, pod("next", 16)).wait(3600)
    assert "default/stuck should have ended" in outlook_of(world, "next").unknown


def test_a_group_is_told_again_why_it_waits_after_a_write_has_cleared_that(world):
    world.add(gpu_node("n"), *gang("g", None, 2, gpus=8)).wait(60)
    world.wait(60)
    world.add(queued("g-old", None, 0, **in_gang("g"), nodeName="n") | {"status": {"phase": "Failed"}}).wait(60)
    world.wait(60)
    assert isinstance(world.events(GroupRefused | GroupStatusChanged)[-1], GroupRefused)
