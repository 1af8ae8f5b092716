"""The checks of `loadtests.busy` can fail."""

import math

import pytest

from loadtests.busy.sizes import Sizes
from loadtests.busy.stage import Stage
from loadtests.busy.timed import timed_step
from loadtests.busy.verdict import Wait, judge_steps, judge_waits
from loadtests.rig.running import FailedError
from moorage.events.decisions import ClaimAssigned, PodPlaced, PodRefused, Step
from moorage.model.claims import ClaimRef
from moorage.model.placements import Condition, Placement
from moorage.model.pods import PodRef

STEP = Step(1, 1, 1)


def waits(*seconds):
    return [Wait(0, each) for each in seconds]


def refs(gang, size):
    return [PodRef(f"{gang}{number}", "default", f"{gang}-{number}") for number in range(size)]


def placed(gang, size):
    return [PodPlaced(STEP, ref, "1", Placement("n")) for ref in refs(gang, size)]


@pytest.mark.parametrize(
    ("calm", "busy", "misses"),
    [
        (waits(0.05), waits(*[0.9] * 99, 30), []),
        (waits(0.05), waits(*[0.9] * 98, 1.1, 30), ["the small pods' p99 is 1.100 s, over 1.000 s"]),
        (waits(0.4), waits(1.9), []),
        (waits(0.4), waits(2.1), ["the small pods' p99 is 2.100 s, over 2.000 s"]),
        (waits(0.05), waits(*[0.1] * 99, math.inf), ["1 small pods were not bound"]),
        (waits(0.05), [], ["no small pod was timed"]),
    ],
)
def test_small_pods_may_take_a_second_or_five_times_as_long_as_when_calm(calm, busy, misses):
    assert judge_waits(calm, busy, 0) == misses


def test_only_a_step_that_places_a_large_gang_may_be_slow(capsys):
    def misses(events, cpu_seconds=0.2):
        return judge_steps([timed_step(events, cpu_seconds, 1)], 0)

    refused = [PodRefused(STEP, ref, "1", Condition("Unschedulable")) for ref in refs("half", 1000)]
    reserved = [ClaimAssigned(STEP, ClaimRef("default", r.name), "1", "s", "n", (r,)) for r in refs("large", 64)]
    assert misses(placed("large", 64)) == misses(reserved) == misses(refused, cpu_seconds=0.09) == []
    for events in (refused, placed("large", 63), placed("one", 40) + placed("other", 40), placed("small", 64), []):
        assert misses(events) == ["1 steps took over 100 ms and placed no large gang"]
    assert "200 ms (1000 by the clock): 1000 PodRefused half" in capsys.readouterr().out
    assert judge_steps([], 0) == ["no planner step was timed"]


async def test_a_pod_that_ends_in_the_wrong_way_is_a_miss():
    stage = Stage(None, None, Sizes(patience=0))
    stage["running"].node, stage["victim"].deleted, stage["told"].reason = "n", True, "Unschedulable"
    await stage.until_bound("running")
    await stage.until_unschedulable("told")
    stage.expect_unharmed("running")
    with pytest.raises(FailedError, match="1 pods are not bound, such as told"):
        await stage.until_bound("running", "told")
    with pytest.raises(FailedError, match="1 pods are not told why they wait, such as silent"):
        await stage.until_unschedulable("told", "silent")
    with pytest.raises(FailedError, match="1 pods are bound that must wait, such as running"):
        await stage.until_unschedulable("told", "running")
    with pytest.raises(FailedError, match="evicted for nothing: victim"):
        stage.expect_unharmed("running", "victim")
