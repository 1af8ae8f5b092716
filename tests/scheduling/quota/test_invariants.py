"""What holds of queues on any cluster, checked on seeded random ones against a recount."""

import copy
import itertools
import random
from collections import Counter

import pytest

from moorage.events.checkpoints import CheckpointStarted
from moorage.events.decisions import EvictionRequested
from tests.support.queue_storm import (
    LEAVES,
    NODES,
    PARENTS,
    QueueStorm,
    admits,
    bound,
    cluster,
    gpus_of,
    leaf_of,
    path,
    random_amounts,
    random_job,
    standing,
    use_of,
)
from tests.support.queues import GPU, queued
from tests.support.replays import replay

SEEDS = range(25)
NEVER = 10**12


def assert_status_is_a_recount(world):
    use = use_of(bound(world))
    written = {name: world.objects["Queue", name].get("status", {}).get("allocated", {}) for name in PARENTS}
    assert {name: int(amounts.get(GPU, 0)) for name, amounts in written.items()} == {n: use[n] for n in PARENTS}


def free(pods):
    taken = Counter()
    for each in pods:
        taken[each["spec"]["nodeName"]] += gpus_of(each)
    return max(size - taken[name] for name, size in NODES.items())


def can_start(specs, job, others):
    return gpus_of(job) <= free(others) and admits(specs, use_of(others), leaf_of(job), gpus_of(job))


def is_reclaim(specs, job, others, victims, rule):
    """The rules of reclaim, written apart from the planner: some order of the victims must satisfy them."""
    start = use_of([*others, *victims])

    def allows(order):
        use = start.copy()
        for victim in order:
            if leaf_of(victim) == leaf_of(job):
                return False
            ours, theirs = (
                [q for q in path(leaf_of(a)) if q not in path(leaf_of(b))]
                for a, b in itertools.permutations((job, victim))
            )
            a, b = ours[-1], theirs[-1]
            if any(use[each] <= specs[each]["deserved"] for each in theirs):
                return False
            use -= use_of([victim])
            with_job = standing(specs, a, start[a] + gpus_of(job))
            is_fair = with_job < standing(specs, b, start[b]) and with_job <= standing(specs, b, use[b])
            if with_job and not (rule == "fair" and is_fair and specs[b]["priority"] <= specs[a]["priority"]):
                return False
        return True

    return any(map(allows, itertools.permutations(victims)))


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_binding_breaks_a_limit_through_crashes_and_takeovers(seed, lossy):
    storm = QueueStorm(seed, lossy=lossy)
    storm.run(500)
    assert bound(storm.calm())


@pytest.mark.parametrize("seed", SEEDS)
def test_replay_derives_every_decision_again_also_from_checkpoints(seed):
    storm = QueueStorm(seed, lossy=False)
    storm.run(300).watch()
    storm.world.write_checkpoints()
    storm.run(200)
    world = storm.calm()
    for cut in [1, *(each.sequence for each in world.records if isinstance(each.event, CheckpointStarted))]:
        steps = replay(world.log_id, world.records[cut - 1 :])
        assert steps
        assert [step for step in steps if not step.agrees] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_victims_obey_the_rules_none_could_be_spared_and_none_are_overlooked(seed):
    rng = random.Random(seed)
    world = cluster(specs := random_amounts(rng), starvation_ms=NEVER)
    for n in range(60):
        before, seen = bound(world), len(world.events(EvictionRequested))
        job = queued(f"p{n}", rng.choice(LEAVES[: 2 + n // 10]), rng.choice([1, 1, 2, 3, 4]))
        answer, evictions = world.submit(job), world.events(EvictionRequested)[seen:]
        victims = [each for each in before if ("Pod", each["metadata"]["name"]) not in world.objects]
        others = [each for each in before if each not in victims]
        if victims:
            (rule,) = {each.rule for each in evictions}
            assert answer.node
            assert is_reclaim(specs, job, others, victims, rule)
            assert not any(can_start(specs, job, [*others, each]) for each in victims)
        elif not answer.node:
            for victim in before:
                rest = [each for each in before if each is not victim]
                assert not (can_start(specs, job, rest) and is_reclaim(specs, job, rest, [victim], "fair"))
            world.delete(answer.name)
    world.wait(3)
    assert_status_is_a_recount(world)


@pytest.mark.parametrize("starvation_ms", [60_000, NEVER])
@pytest.mark.parametrize("seed", SEEDS)
def test_evictions_stop_though_victims_come_back_and_then_nothing_that_could_run_waits(seed, starvation_ms):
    rng = random.Random(seed)
    world, jobs = cluster(specs := random_amounts(rng), starvation_ms=starvation_ms), {}
    for n in range(16):
        manifests = random_job(rng, f"p{n}")
        jobs |= {each["metadata"]["name"]: each for each in manifests if each["kind"] == "Pod"}
        world.add(*manifests)
    counts = []
    for _ in range(20):
        world.add(*(copy.deepcopy(each) for name, each in jobs.items() if ("Pod", name) not in world.objects)).wait(40)
        counts.append(len(world.events(EvictionRequested)))
    assert counts[-1] == counts[-8]
    if starvation_ms == NEVER:
        lone = [each.manifest for each in world.pods if not each.node and "-" not in each.name]
        assert [each for each in lone if can_start(specs, each, bound(world))] == []
        assert_status_is_a_recount(world)
