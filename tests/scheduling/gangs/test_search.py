"""A gang is placed whenever it fits, and one that does not fit is cheap to keep waiting."""

import itertools
import random
from collections import Counter

import pytest

from moorage.events.decisions import EvictionRequested, PodPlaced
from moorage.scheduling import checkpoint
from moorage.scheduling._framework.statement import Statement
from moorage.scheduling._gangs.trial import Effort
from moorage.scheduling._limits import STEP_WORK
from tests.support.claims import (
    EIGHT_GPUS,
    claim,
    device_class,
    gpus,
    in_gang,
    option,
    pod_group,
    pool,
    using,
    with_claim,
)
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.world import World

HOST, RACK, GPU = "kubernetes.io/hostname", "rack", "example.com/gpu"


def near(key, role, *, apart=False):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"role": role}}}
    kind = "podAntiAffinity" if apart else "podAffinity"
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def member(name, cpu=None, role="worker", **options):
    return pod(name, cpu, labels={"role": role}, **in_gang("g"), **options)


def racks(*sizes, **allocatable):
    return [
        node(f"r{rack}-n{number}", {RACK: f"r{rack}"}, allocatable={"cpu": "4"} | allocatable)
        for rack, size in enumerate(sizes)
        for number in range(size)
    ]


def racks_of(world, prefix="m"):
    return Counter(each.node and each.node.partition("-")[0] for each in world.pods if each.name.startswith(prefix))


@pytest.fixture
def placements(monkeypatch):
    """Every trial placement, whether it is kept or undone."""
    tried, place = [], Statement._place
    monkeypatch.setattr(Statement, "_place", lambda self, *given: tried.append(given) or place(self, *given))
    return tried


@pytest.mark.parametrize("small_racks", [1, 4, 30])
def test_the_first_members_rack_is_reconsidered(small_racks):
    world = World().add(*racks(*[1] * small_racks, 2))
    world.add(pod_group("g", 2), *(member(f"m{n}", 4, **near(RACK, "worker")) for n in range(2)))
    assert racks_of(world) == {f"r{small_racks}": 2}


@pytest.mark.parametrize("priority", [0, 1000])
def test_with_one_of_320_gpus_busy_a_gang_takes_an_empty_rack_and_evicts_nobody(priority):
    world = World(node_strategy="MostAllocated").add(*racks(*[4] * 10, **{GPU: "8"}), pod("busy", 1, more={GPU: 1}))
    members = (member(f"m{n}", 1, more={GPU: 8}, priority=priority, **near(RACK, "worker")) for n in range(4))
    [(rack, count)] = racks_of(world.add(pod_group("g", 4), *members)).items()
    assert (count, world.events(EvictionRequested)) == (4, [])
    assert rack not in (None, world["busy"].node.partition("-")[0])


def test_a_gang_that_must_evict_does_so_in_the_one_rack_that_can_hold_it():
    world = World().add(*racks(*[2] * 6, 3))
    world.add(*(pod(f"low-{n}", 4) for n in range(15)))
    world.add(pod_group("g", 3), *(member(f"m{n}", 4, priority=9, **near(RACK, "worker")) for n in range(3)))
    assert (racks_of(world), len(world.events(EvictionRequested))) == ({"r6": 3}, 3)


def test_the_node_of_a_shared_claim_is_reconsidered():
    world = World().add(device_class(), node("small", allocatable={"cpu": "64"}), node("wide"))
    world.add(pool("small", gpus(2), node="small"), pool("wide", gpus(3), node="wide"), claim("shared"), claim("m0"))
    members = [member(f"m{n}", 1, **using("shared", f"m{n}")) for n in range(2)]
    assert [each.node for each in world.add(claim("m1"), pod_group("g", 2), *members).pods] == ["wide"] * 2


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_a_follower_is_placed_beside_its_leader_whichever_comes_first(names):
    follower, leader = member(names[0], 1, **near(HOST, "leader")), member(names[1], 1, "leader")
    assert [each.node for each in World().add(node("n"), pod_group("g", 2), follower, leader).pods] == ["n", "n"]


def test_a_leader_goes_where_its_followers_fit_too():
    world = World().add(node("empty", allocatable={"cpu": "4"}), node("large"), pod("other", 8))
    followers = (member(f"m{n}", 2, **near(HOST, "leader")) for n in range(3))
    assert racks_of(world.add(pod_group("g", 4), member("m-leader", 1, "leader"), *followers)) == {"large": 4}


# Brute force as the oracle


def random_problem(rng):
    nodes = {f"n{n}": (rng.randint(1, 6), rng.choice("ab")) for n in range(rng.randint(2, 4))}
    rules = [None, None, *itertools.product((HOST, RACK), "xy", (False, True))]
    members = [(rng.randint(1, 3), rng.choice("xy"), rng.choice(rules)) for _ in range(rng.randint(2, 4))]
    return nodes, members, rng.randint(max(len(members) - 1, 2), len(members))


def may_join(new, home, placed, nodes):
    """Kubernetes' rules for one more pod, given the members that are placed, each with its node."""

    def together(key, other):
        return other == home if key == HOST else nodes[other][1] == nodes[home][1]

    cpu, role, rule = new
    if cpu + sum(each[0] for each, at in placed if at == home) > nodes[home][0]:
        return False
    if any(theirs and theirs[2] and theirs[1] == role and together(theirs[0], at) for (_, _, theirs), at in placed):
        return False
    if rule is None:
        return True
    key, wanted, apart = rule
    matches = [at for (_, other, _), at in placed if other == wanted]
    is_near = any(together(key, at) for at in matches)
    return not is_near if apart else is_near or (not matches and role == wanted)


def can_place(count, left, placed, nodes):
    return len(placed) >= count or any(
        may_join(each, home, placed, nodes)
        and can_place(count, left[:at] + left[at + 1 :], [*placed, (each, home)], nodes)
        for at, each in enumerate(left)
        for home in nodes
    )


def submit(nodes, members, least, **options):
    world = World(starvation_ms=0)
    world.add(*(node(name, {RACK: rack}, allocatable={"cpu": str(cpu)}) for name, (cpu, rack) in nodes.items()))
    manifests = [
        member(f"m{at}", cpu, role, **options, **(near(*rule[:2], apart=rule[2]) if rule else {}))
        for at, (cpu, role, rule) in enumerate(members)
    ]
    return world, [pod_group("g", least), *manifests]


@pytest.mark.parametrize("seed", range(8))
def test_a_gang_is_placed_whenever_it_fits_in_any_order_of_its_members(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(25):
        nodes, members, least = random_problem(rng)
        fits = can_place(least, members, [], nodes)
        outcomes[fits] += 1
        for _ in range(2):
            rng.shuffle(members)
            world, gang = submit(nodes, members, least)
            bound = sum(bool(each.node) for each in world.add(*gang).pods)
            assert bound >= least if fits else bound == 0, (nodes, members, least)
    assert min(outcomes[True], outcomes[False]) >= 3


@pytest.mark.parametrize("seed", range(4))
def test_nobody_is_evicted_for_a_gang_that_fits_in_free_room(seed):
    rng, problems = random.Random(100 + seed), 0
    while problems < 20:
        nodes, members, _ = random_problem(rng)
        if can_place(len(members), members, [], nodes):
            problems += 1
            larger = {name: (cpu + 3, rack) for name, (cpu, rack) in nodes.items()}
            world, gang = submit(larger, members, len(members), priority=9)
            world.add(*(pod(f"low-{name}", 3, nodeName=name) for name in nodes)).add(*gang)
            assert world.events(EvictionRequested) == [], (nodes, members)
            assert all(each.node for each in world.pods)


@pytest.mark.parametrize("seed", range(6))
def test_no_node_takes_more_pods_than_it_has_slots_for(seed):
    rng, world = random.Random(seed), World(starvation_ms=0).add(device_class()).add_node("n", EIGHT_GPUS)

    def random_pod(name, cpu, policy, devices):
        manifest = lsr(name, cpu, policy, "1Gi")
        return with_claim(manifest, gpu=option(devices)) if devices else (manifest,)

    def shape():
        return rng.choice([2, 4, 6]), rng.choice([None, SNN]), rng.choice([0, 1, 2, 3])

    for number in range(rng.randint(0, 3)):
        world.add(*random_pod(f"old-{number}", *shape()))
    wanted = shape()
    *claims, probe = random_pod("probe", *wanted)
    world.add(*claims, probe | {"spec": probe["spec"] | {"schedulerName": "other"}})
    known = world.planner.view.facts.pod(world.objects["Pod", "probe"]["metadata"]["uid"])
    slots = world.planner.handle.placer.slots.free(known).sum()
    taken = sum(bool(world.submit(*random_pod(f"new-{number}", *wanted)).node) for number in range(18))
    assert taken <= slots <= taken + 2


# Work


def large_gang(size, least=None, **options):
    return pod_group("g", least or size), *(member(f"m{n}", more={GPU: 1}, **options) for n in range(size))


def test_a_gang_of_513_on_512_gpus_costs_no_trial_and_no_attempt_while_short_jobs_come_and_go(placements, monkeypatch):
    world = World(starvation_ms=0).add(*racks(8, **{GPU: "64"})).add(*large_gang(513))
    world.wait(1)
    attempts, attempt = [], world.planner.cycle.attempt
    monkeypatch.setattr(world.planner.cycle, "attempt", lambda *given: attempts.append(given) or attempt(*given))
    for _ in range(8):
        assert world.submit(pod("short", more={GPU: 1})).node
        world.delete("short")
        world.wait(1)
    assert [each.ref.name for _, each, _ in attempts] == [each.ref.name for each, _ in placements] == ["short"] * 8
    world.add(node("more", allocatable={GPU: "1"})).wait(3)
    assert all(each.node for each in world.pods)


def test_a_gang_that_half_fits_is_refused_without_a_trial(placements):
    world = World(starvation_ms=0).add(*racks(25, **{GPU: "4"})).add(*large_gang(200))
    assert placements == []
    assert "That takes room for 200 like m0, and there is room for 100." in world["m0"].message


def test_a_large_gang_that_only_a_trial_can_refuse_backs_off_by_its_work(placements):
    rule = {"topologyKey": RACK, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": {"role": "worker"}}}]
    world = World(starvation_ms=0).add(*racks(1, 9, **{GPU: "40"}))
    world.add(*large_gang(100, topologySpreadConstraints=spread))
    first = len(placements)
    for _ in range(50):
        assert world.submit(pod("short", more={GPU: 1})).node
        world.delete("short")
        world.wait(0.005)
    assert len(placements) - first <= 50 + 2 * first
    world.add(node("r0-more", {RACK: "r0"}, allocatable={GPU: "40"})).wait(1)
    world.wait(1)
    assert all(each.node for each in world.pods)


def misleading_racks(count):
    """Each rack has the slots for a leader and for its workers, but only the last for both."""
    world = World(starvation_ms=0).add(*racks(*[2] * count, cpu="5"), *(
        node(f"z-n{n}", {RACK: "z"}, allocatable={"cpu": "4"}) for n in range(3)
    ))  # fmt: skip
    workers = (member(f"m{n}", 4, **near(RACK, "leader")) for n in range(2))
    return world, [pod_group("g", 3), member("m-leader", 2, "leader"), *workers]


def test_a_long_search_lets_other_pods_go_and_then_goes_on_also_from_a_checkpoint(monkeypatch):
    monkeypatch.setattr(Effort, "is_spent", property(lambda self: self.work > STEP_WORK // 20))
    world, gang = misleading_racks(20)
    world.add(*gang, pod("z-other", "100m", nodeSelector={RACK: "r0"}))
    assert [each.pod.name for each in world.events(PodPlaced)] == ["z-other"]
    for _ in range(20):
        world.leader.planner = checkpoint.restore(world.planner.view, checkpoint.save(world.planner))
        world.wait(0.1)
    assert racks_of(world) == {"z": 3}


def test_a_large_nominated_gang_is_not_tried_again_for_each_victim_that_goes(placements):
    world = World().add(*racks(70, **{GPU: "1"}))
    world.add(*(pod(f"low-{n}", more={GPU: 1}, terminationGracePeriodSeconds=30) for n in range(70)))
    world.add(*large_gang(70, priority=9))
    placements.clear()
    for number in range(70):
        world.delete(f"low-{number}")
        world.wait(0.05)
    world.wait(0.25)
    assert all(each.node for each in world.pods)
    assert len(placements) <= 5 * 70
