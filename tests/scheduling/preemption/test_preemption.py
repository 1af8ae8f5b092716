import pytest

from moorage.events.decisions import EvictionRequested
from tests.support.claims import (
    ONE_GPU_PER_ZONE,
    claim,
    device_class,
    given,
    gpus,
    in_gang,
    pod_group,
    pool,
    using,
    with_claim,
)
from tests.support.manifests import SNN, holding, lsr, node, owned_by, pod
from tests.support.storage import NO_PROVISIONER, ONE_POD, claim_spec, mount, storage_class, volume, volume_claim
from tests.support.world import World

SLOW = {"terminationGracePeriodSeconds": 30}


def evicted(world):
    return sorted({event.pod.name for event in world.events(EvictionRequested)})


def on(host, name, cpu, priority=0, **options):
    return pod(name, cpu, nodeName=host, priority=priority, **options)


def budget(allowed, **labels):
    spec, status = {"selector": {"matchLabels": labels}}, {"disruptionsAllowed": allowed}
    metadata = {"name": "budget", "namespace": "default"}
    return {"kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec, "status": status}


def test_the_victims_are_those_that_free_one_zone(world):
    world.add_node().add(holding("high", "0-3", 4, priority=9), holding("a", "4-7", 4))
    world.put(lsr("b", 4, SNN))
    world.put(lsr("in-flight", 4, SNN))
    world.think()
    assert (world.submit(lsr("p", 8, SNN, priority=5)).cpus, evicted(world)) == ("8-15", ["b", "in-flight"])


def test_the_zone_with_the_fewest_victims_is_emptied(world):
    world.add_node().add(holding("a", "0", 1), holding("b", "1-7", 7))
    world.add(*(holding(f"small-{i}", f"{i}-{i + 1}", 2) for i in range(8, 16, 2)))
    assert (world.submit(lsr("p", 8, SNN, priority=5)).cpus, evicted(world)) == ("0-7", ["a", "b"])


def test_less_important_beats_fewer_and_then_fewer_wins(world):
    world.add(*map(node, "abc"), on("a", "important", 16, 3))
    world.add(*(on("b", f"b{i}", 4, 1) for i in range(4)), *(on("c", f"c{i}", 8, 1) for i in range(2)))
    assert (world.submit(pod("p", 16, priority=5)).node, evicted(world)) == ("c", ["c0", "c1"])


@pytest.mark.parametrize(
    ("config", "victim", "options"),
    [
        ({}, on("n", "equal", 16, 5), {}),
        ({}, on("n", "low", 16), {"preemptionPolicy": "Never"}),
        ({}, on("n", "low", 16), {"nodeSelector": {"no": "such"}}),
        ({}, owned_by("Node", on("n", "static", 16)), {}),
        ({"preemption": False}, on("n", "low", 16), {}),
    ],
)
def test_nobody_is_evicted(config, victim, options):
    world = World(**config).add(node("n"), victim)
    answer = world.submit(pod("p", 8, priority=5, **options))
    assert (answer.refused, answer.nominated, evicted(world)) == (True, None, [])


def test_the_room_is_kept_through_the_grace_period_and_a_restart(world):
    world.add(node("n"), on("n", "a", 8, **SLOW), on("n", "b", 8, **SLOW), node("m"), on("m", "other", 16, 1))
    answer = world.submit(pod("p", 16, priority=5))
    assert (answer.nominated, answer.refused, world["a"].terminating) == ("n", True, True)
    assert answer.message.startswith("Room is being kept on n")
    world.delete("a")
    world.restart_planner()
    world.wait(80)
    assert world.submit(pod("small", 1)).refused
    world.delete("b")
    assert (world["p"].node, world["small"].node, evicted(world)) == ("n", None, ["a", "b"])


def test_a_lost_eviction_is_asked_for_again(world):
    world.add(node("n"), on("n", "low", 16))
    world.put(pod("p", 16, priority=5))
    world.think()
    world.work.clear()
    world.wait(16)
    assert world["p"].node == "n"


def test_the_kept_room_is_given_up_with_its_pod_and_yields_to_a_higher_one(world):
    world.add(node("n"), on("n", "low", 8, **SLOW), pod("p", 16, priority=5))
    assert world.submit(pod("small", 4)).refused
    assert world.submit(pod("higher", 4, priority=9, preemptionPolicy="Never")).node == "n"
    assert (world["p"].nominated, world["small"].node) == (None, "n")


def test_two_preemptors_do_not_count_on_the_same_room(world):
    world.add(node("n"), *(on("n", f"low-{i}", 4, **SLOW) for i in range(4)))
    world.add(pod("p", 4, priority=5), pod("q", 4, priority=5))
    assert len(evicted(world)) == 2
    for name in evicted(world):
        world.delete(name)
    assert (world["p"].node, world["q"].node, len(evicted(world))) == ("n", "n", 2)


def test_a_budget_is_broken_only_when_nothing_else_helps(world):
    guarded = {"labels": {"app": "db"}}
    world.add(*map(node, "abc"), budget(1, app="db"), on("a", "db-a", 16, **guarded), on("b", "db-b", 16, **guarded))
    world.add(on("c", "free", 16, 3), pod("p", 16, priority=5), pod("q", 16, priority=5))
    assert evicted(world) == ["db-a", "free"]
    assert world.submit(budget(0, app="db"), pod("r", 16, priority=5)).node == "b"


def test_the_only_gpu_is_freed_and_kept(world):
    world.add(device_class(), pool("n", gpus(1)), node("n"), *with_claim(pod("low", **SLOW)), on("n", "bystander", 1))
    world.add(*with_claim(pod("waiting")), *with_claim(pod("p", priority=5)))
    assert (evicted(world), world["p"].nominated, given(world.claim("p"))) == (["low"], "n", [])
    world.remove("low")
    world.think()  # the claim controller has yet to take the device back
    assert world.submit(*with_claim(pod("late"))).refused
    assert (given(world.claim("p")), world["waiting"].node, evicted(world)) == (["gpu-0"], None, ["low"])


def test_the_gpu_in_the_zone_with_the_cpus_is_the_one_that_is_freed(world):
    world.add(device_class()).add_node(hardware=ONE_GPU_PER_ZONE).add(holding("high", "0-5", 6, priority=9))
    world.add(*with_claim(lsr("one", 4, SNN, priority=1))).add(*with_claim(lsr("zero", 2, SNN)))
    assert (set(world.submit(*with_claim(lsr("p", 4, SNN, priority=5))).zones), evicted(world)) == ({1}, ["one"])


@pytest.mark.parametrize(("second", "victims"), [(0, ["a", "b"]), (9, [])])
def test_a_shared_claim_is_free_only_without_all_its_users(world, second, victims):
    world.add(device_class(), pool("n", gpus(1)), node("n"), claim("shared"))
    world.add(pod("a", **using("shared")), pod("b", priority=second, **using("shared")))
    assert (bool(world.submit(*with_claim(pod("p", priority=5))).node), evicted(world)) == (bool(victims), victims)


def test_the_user_of_a_read_write_once_pod_claim_is_evicted(world):
    world.add(node("n"), storage_class("local", NO_PROVISIONER), volume("v", "local", modes=[ONE_POD]))
    world.add(
        volume_claim("c", claim_spec("local", modes=[ONE_POD])), pod("low", volumes=[mount("c")]), pod("bystander")
    )
    assert (world.submit(pod("p", priority=5, volumes=[mount("c")])).node, evicted(world)) == ("n", ["low"])


@pytest.mark.parametrize(("size", "victims"), [(2, ["a", "b"]), (3, [])])
def test_a_gang_preempts_only_if_all_of_it_then_fits(world, size, victims):
    world.add(*map(node, "abc"), on("a", "a", 16), on("b", "b", 16, **SLOW), on("c", "c", 16, 9), pod_group("g", size))
    world.add(*(pod(f"m{i}", 16, priority=5, **in_gang("g")) for i in range(size)))
    assert (evicted(world), world["m0"].node, world["m1"].node) == (victims, None, None)
    if victims:
        assert world.submit(pod("small", 1)).refused
        world.delete("b")
        assert {world["m0"].node, world["m1"].node} == {"a", "b"}


@pytest.mark.parametrize(("least", "victims"), [(2, 1), (3, 3)])
def test_a_victim_gang_is_not_left_below_its_minimum(world, least, victims):
    world.add(*map(node, "abc"), pod_group("g", least), *(on(each, each, 16, **in_gang("g")) for each in "abc"))
    assert world.submit(pod("p", 16, priority=5)).node
    assert len(evicted(world)) == victims


def test_a_lone_pod_goes_before_a_gang_and_a_gang_with_a_higher_member_stays(world):
    world.add(*map(node, "abc"), pod_group("g", 2), on("a", "a", 16, **in_gang("g")), on("b", "b", 16, **in_gang("g")))
    assert world.submit(on("c", "lone", 16), pod("p", 16, priority=5)).node == "c"
    world.add(pod_group("g", 3), on("b", "leader", None, 9, **in_gang("g")))
    assert (world.submit(pod("q", 16, priority=5)).refused, evicted(world)) == (True, ["lone"])


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize(("starvation_ms", "starves"), [(60_000, False), (0, True)])
def test_small_pods_do_not_overtake_a_large_one_for_ever(members, starvation_ms, starves):
    world = World(starvation_ms=starvation_ms).add_node().add(*(lsr(f"s{i}", 2, SNN) for i in range(8)))
    world.add(pod_group("g", members), *(lsr(f"large-{i}", 8, SNN, **in_gang("g")) for i in range(members)))
    for turn in range(20):
        world.add(lsr(f"s{turn + 8}", 2, SNN)).wait(10)
        running = [each.name for each in world.pods if each.node and each.name.startswith("s")]
        assert turn > 4 or len(running) == 8, "until it has waited a minute, small pods use what it cannot"
        for name in running[:1]:
            world.delete(name)
    assert (world["large-0"].node is None, evicted(world)) == (starves, [])


def test_room_is_kept_for_one_pod_where_it_will_free_up_and_never_for_one_that_cannot_fit(world):
    world.add(node("a"), node("b"), owned_by("ReplicaSet", on("a", "service", 12)), on("b", "x", 6), on("b", "y", 6))
    world.add(pod("huge", 17)).add(pod("first", 16)).add(pod("second", 16)).wait(61)
    assert [world[name].message.startswith("Room is being kept on b") for name in ("huge", "first", "second")] == [
        False,
        True,
        False,
    ]
    assert (world.submit(pod("small", 4)).node, world["first"].nominated) == ("a", None)
    assert world.submit(pod("urgent", 4, priority=1)).node == "b"


def between_pods(kind, app, key="kubernetes.io/hostname"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def members(*sizes, **options):
    pods = (pod(f"m{i}", size, priority=5, **in_gang("g"), **options) for i, size in enumerate(sizes))
    return pod_group("g", len(sizes)), *pods


def test_a_gang_takes_the_room_that_is_kept_for_a_lower_pod(world):
    world.add(*map(node, "ab"), on("a", "x", 8), on("b", "y", 16), pod("starving", 16)).wait(61)
    world.add(*members(16, 16))
    assert ({world["m0"].node, world["m1"].node}, evicted(world)) == ({"a", "b"}, ["x", "y"])


def test_a_small_member_does_not_take_the_node_that_a_large_one_needs(world):
    world.add(*map(node, "abcd"), on("b", "low-b", 16), on("c", "low-c", 16), on("d", "high", 12, 9))
    assert (world.add(*members(1, 16, 16))["m0"].node, evicted(world)) == ("d", ["low-b"])


def test_a_gang_that_must_stay_together_preempts_in_a_zone_that_is_large_enough(world):
    world.add(node("a", {"z": "1"}), node("b", {"z": "2"}), node("c", {"z": "2"}))
    world.add(on("a", "a", 16), on("b", "b", 16, 1), on("c", "c", 16, 1))
    world.add(*members(16, 16, labels={"app": "g"}, **between_pods("podAffinity", "g", "z")))
    assert ({world["m0"].node, world["m1"].node}, evicted(world)) == ({"b", "c"}, ["b", "c"])


def test_a_pod_that_room_is_kept_for_satisfies_no_affinity(world):
    world.add(node("a"), on("a", "low", 8, **SLOW), pod("db", 12, priority=5, labels={"app": "db"}))
    assert world.submit(pod("web", **between_pods("podAffinity", "db"))).refused
    assert world.submit(pod("shy", **between_pods("podAntiAffinity", "db"))).refused
    world.delete("low")
    assert (world["web"].node, world["shy"].node) == ("a", None)


def test_the_pod_that_it_must_be_near_is_spared(world):
    world.add(node("n"), on("n", "cache", 1, labels={"app": "cache"}), on("n", "low", 15))
    assert world.submit(pod("p", 8, priority=5, **between_pods("podAffinity", "cache"))).node == "n"
    assert evicted(world) == ["low"]


def test_no_room_is_kept_for_a_replica_that_its_sibling_keeps_away(world):
    apart = {"labels": {"app": "db"}, **between_pods("podAntiAffinity", "db")}
    world.add(node("n"), *(owned_by("StatefulSet", pod(f"db-{i}", 6, **apart)) for i in range(2))).wait(61)
    assert world.submit(pod("fits", 8)).node == "n"


def test_counting_on_anothers_victim_gives_no_right_to_evict_it(world):
    world.add(node("n"), on("n", "middle", 16, 4), on("n", "tiny", None))
    world.put(pod("high", 8, priority=5))
    world.put(pod("low", 8, priority=2))
    world.think()
    world.work.clear()
    world.delete("high")
    world.wait(16)
    assert (world["middle"].node, world["low"].node, world["low"].nominated) == ("n", None, None)


def test_a_pod_preempts_as_soon_as_that_has_become_possible(world):
    world.add(node("n"), on("n", "high", 8, 9), on("n", "low", 8), pod("p", 16, priority=5))
    world.delete("high")
    assert (world["p"].node, evicted(world)) == ("n", ["low"])


def test_a_pod_that_waits_for_its_volume_loses_only_its_place(world):
    world.add(node("n"), storage_class("slow"), volume_claim("c", claim_spec("slow")))
    world.add(pod("waiting", 16, volumes=[mount("c")]))
    assert (world.submit(pod("p", 16, priority=5)).node, world["waiting"].refused, evicted(world)) == ("n", True, [])


def test_a_gang_and_a_pod_whose_age_lies_between_its_members_do_not_trade_the_reservation_for_ever():
    world = World().add(node("a"), on("a", "running", 16), pod_group("g", 2))
    world.add(pod("oldest", 4, **in_gang("g"))).add(pod("between", 16)).add(pod("largest", 8, **in_gang("g")))
    world.wait(61)
    assert [each.name for each in world.pods if "Room is being kept" in (each.message or "")] == ["oldest", "largest"]


def test_a_pod_says_when_it_was_bound_and_when_it_must_end(world):
    world.add(node("n"), pod("p", 1, activeDeadlineSeconds=60, terminationGracePeriodSeconds=0))
    world.patch("p", startTime="1970-01-01T01:00:00+00:30")
    (bound,) = world.planner.ledger.bound.values()
    assert (bound.bound_ms, bound.started_ms) == (world.now_ms, 1_800_000)
    assert (bound.deadline_seconds, bound.grace_seconds) == (60, 0)
