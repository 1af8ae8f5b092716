"""Nobody is evicted for room that a spare member, a departed pod or a kept nomination would have given."""

import pytest

from moorage.scheduling import checkpoint
from tests.scheduling.preemption.test_preemption import SLOW, between_pods, evicted, on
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
from tests.support.manifests import SNN, container, holding, lsr, node, pod

WEB = {"labels": {"app": "web"}}
KEPT = {"labels": {"scheduling.koordinator.sh/disable-preemptible": "true"}}


def sized(name, cpu, **labels):
    return node(name, labels, allocatable={"cpu": str(cpu)})


def task(name):
    return {"annotations": {"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": name}}


# Members beyond the minimum


def test_a_spare_worker_goes_and_not_the_master_with_its_gang(world):
    world.add(sized("n", 5), pod_group("g", 2, minTaskMember={"master": 1, "worker": 1}))
    world.add(on("n", "master", 2, **task("master")), *(on("n", f"w{i}", 1, **task("worker")) for i in range(3)))
    assert (world.submit(pod("p", 1, priority=5)).node, evicted(world)) == ("n", ["w2"])


@pytest.mark.parametrize("driver", [{"priority": 5}, KEPT])
def test_a_spare_member_has_its_own_priority(world, driver):
    world.add(sized("n", 3), pod_group("g", 1), on("n", "driver", 1, **driver, **in_gang("g")))
    world.add(*(on("n", f"executor-{i}", 1, **in_gang("g")) for i in range(2)))
    assert (world.submit(pod("p", 1, priority=5)).node, evicted(world)) == ("n", ["executor-1"])


def test_a_gang_that_may_not_go_whole_loses_no_more_than_its_spares_over_all_nodes(world):
    world.add(*map(node, "abc"), pod_group("g", 2), on("a", "driver", 16, 9, **in_gang("g")))
    world.add(on("b", "b", 16, **in_gang("g")), on("c", "c", 16, **in_gang("g")), pod_group("new", 2))
    world.add(*(pod(f"m{i}", 16, priority=5, **in_gang("new")) for i in range(2)))
    assert evicted(world) == []
    world.add(pod("p", 16, priority=6), pod("q", 16, priority=6))
    assert (evicted(world), world["q"].refused) == (["b"], True)


@pytest.mark.parametrize("spare", [{"priority": 0}, {"priority": 5, "preemptionPolicy": "Never"}])
def test_a_weak_spare_member_does_not_keep_its_gang_from_preempting(world, spare):
    world.add(node("n"), on("n", "low", 16, 1), pod_group("g", 1))
    world.add(pod("driver", 16, priority=5, **in_gang("g")), pod("executor", 1, **spare, **in_gang("g")))
    assert (world["driver"].node, evicted(world)) == ("n", ["low"])


# What a pod gives back after it has gone


def two_gpus(world, where):
    """`old` and `bystander` hold one each."""
    world.add(device_class(), *map(node, "nm"), pool("n", gpus(2 if where == "n" else 1)))
    world.add(*with_claim(pod("old", priority=5)))
    world.add(*([pool("m", gpus(1), node="m")] if where == "m" else []), *with_claim(pod("bystander")))


def arrive_before_the_release(world):
    for manifest in with_claim(pod("p", priority=5)):
        world.put(manifest)
    world.think()


@pytest.mark.parametrize("where", "nm")
@pytest.mark.parametrize("how", ["deleted", "succeeded", "deleted before a restart"])
def test_a_pod_waits_for_the_gpu_of_one_that_has_ended(world, how, where):
    two_gpus(world, where)
    if how == "succeeded":
        old = world.objects["Pod", "old"]
        world.put(old | {"status": old["status"] | {"phase": "Succeeded"}})
    else:
        world.remove("old")
    world.think()
    if "restart" in how:
        world.restart_planner(fence=())
    arrive_before_the_release(world)
    world.settle()
    assert (world["p"].node, evicted(world), world.planner.progress.departed) == ("n", [], {})


def test_a_claim_that_is_never_released_is_not_waited_for_for_ever(world):
    two_gpus(world, "n")
    world.remove("old")
    arrive_before_the_release(world)
    world.tick(59)
    world.think()
    assert evicted(world) == []
    world.tick(16)
    world.think()
    assert evicted(world) == ["bystander"]


# A victim that stays


def test_the_preemptor_looks_elsewhere_once_its_victim_is_overdue(world):
    world.add(*map(node, "ab"), on("a", "stuck", 16, **SLOW), on("b", "other", 16, 1, **SLOW), pod("p", 16, priority=5))
    world.wait(85)
    assert (world["p"].nominated, evicted(world)) == ("a", ["stuck"])
    world.wait(16)
    assert (world["p"].nominated, evicted(world)) == ("b", ["other", "stuck"])
    saved = checkpoint.save(world.planner)
    assert checkpoint.save(checkpoint.restore(world.planner.view, saved)) == saved
    world.delete("other")
    assert world["p"].node == "b"


def test_with_nowhere_else_to_go_it_keeps_its_room_and_no_newcomer_counts_on_the_victim(world):
    world.add(node("n"), on("n", "stuck", 8, **SLOW), pod("p", 16, priority=5)).wait(200)
    assert (world["p"].nominated, world.submit(pod("small", 8)).refused) == ("n", True)
    world.delete("p")
    assert (world["small"].node, world.submit(pod("q", 16, priority=5)).nominated) == ("n", None)
    assert evicted(world) == ["stuck"]


def test_an_api_server_whose_clock_is_behind_causes_no_further_eviction(world):
    world.timestamp = lambda seconds_from_now=0: "1970-01-01T00:00:01Z"
    world.add(*map(node, "ab"), on("a", "a", 16, **SLOW), on("b", "b", 16, **SLOW), pod("p", 16, priority=5)).wait(30)
    assert evicted(world) == ["a"]


# A nominee's other rules


def spread_by_zone():
    rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": "web"}}}]}


@pytest.mark.parametrize(("priority", "placed"), [(0, None), (9, "b")])
def test_a_replacement_does_not_break_the_skew_of_a_nominee_unless_it_outranks_it(world, priority, placed):
    world.add(sized("a", 4, zone="1"), sized("b", 1, zone="1"), sized("c", "500m", zone="2"))
    world.add(on("a", "old", 4, **WEB, **SLOW), pod("p", 4, priority=5, **WEB, **spread_by_zone()))
    assert world.submit(pod("replacement", 1, priority=priority, **WEB)).node == placed
    if not placed:
        assert "topology spread of a nominated pod" in world["replacement"].message
        world.delete("old")
        assert (world["p"].node, world["replacement"].node, evicted(world)) == ("a", "b", ["old"])


def test_a_nominee_that_is_the_first_of_its_kind_is_not_drawn_away(world):
    world.add(sized("a", 4, zone="1"), sized("b", 2, zone="2"), on("a", "old", 4, **SLOW))
    world.add(pod("p", 4, priority=5, **WEB, **between_pods("podAffinity", "web", "zone")))
    assert world.submit(pod("sibling", 1, **WEB)).refused
    world.delete("old")
    assert (world["p"].node, world["sibling"].node) == ("a", "b")


def test_the_pod_that_a_nominee_must_be_near_is_not_another_preemptors_victim(world):
    world.add(sized("a", 4, zone="1"), sized("b", 2, zone="1"), sized("c", 2, zone="2"))
    world.add(on("a", "old", 4, **SLOW), on("b", "cache", 2, **WEB), on("c", "other", 2, 1))
    world.add(pod("p", 4, priority=5, **between_pods("podAffinity", "web", "zone")), pod("q", 2, priority=4))
    world.delete("old")
    assert (world["p"].node, world["q"].node, evicted(world)) == ("a", "c", ["old", "other"])


def test_a_nominee_keeps_its_host_port_and_its_anti_affinity(world):
    port = {"containers": [container(cpu=0, ports=[{"hostPort": 80}])]}
    world.add(sized("a", 4, zone="1"), sized("b", 1, zone="1"), on("a", "old", 4, **SLOW))
    apart = between_pods("podAntiAffinity", "web", "zone")
    world.add(pod("p", priority=5, containers=[container(cpu=4, ports=[{"hostPort": 80}])], **apart))
    world.add(pod("web", 1, **WEB), pod("port", nodeSelector={"kubernetes.io/hostname": "a"}, **port))
    world.delete("old")
    assert (world["p"].node, world["web"].node, world["port"].node) == ("a", None, None)


def test_a_nominee_keeps_a_free_gpu_and_its_zone(world):
    world.add(device_class()).add_node(hardware=ONE_GPU_PER_ZONE)
    world.add(holding("high", "0-7", 8, priority=9), holding("old", "8-11", 4, **SLOW))
    world.add(*with_claim(lsr("p", 8, SNN, priority=5)))
    world.add(lsr("cpus", 2, SNN), *with_claim(pod("first")), *with_claim(pod("second")))
    world.delete("old")
    assert (world["p"].cpus, world["cpus"].node, world["second"].node) == ("8-15", None, None)


def test_a_nominees_shared_claim_is_not_allocated_on_another_node(world):
    world.add(device_class(), sized("a", 4), sized("b", 1), claim("shared"))
    world.add(*(pool(name, gpus(1), node=name) for name in "ab"))
    world.add(on("a", "old", 4, **SLOW), pod("p", 3, priority=5, **using("shared")))
    assert "its claim is kept for a nominated pod" in world.submit(pod("sharer", 1, **using("shared"))).message
    world.delete("old")
    assert (world["p"].node, world["sharer"].node, given(world.claim("shared"))) == ("a", "a", ["gpu-0"])


@pytest.mark.parametrize(("roomy", "other"), ["ab", "ba"])
def test_room_that_another_preemptors_victim_leaves_is_shared_whatever_the_nodes_are_called(world, roomy, other):
    world.add(node(roomy), pod("large", 16, priority=0, nodeName=roomy, **SLOW))
    world.add(node(other), pod("small", 4, priority=0, nodeName=other, **SLOW))
    world.add(pod("vital", 12, priority=20, nodeName=other))
    world.add(pod("first", 8, priority=10))
    world.add(pod("second", 4, priority=10))
    assert evicted(world) == ["large"]
