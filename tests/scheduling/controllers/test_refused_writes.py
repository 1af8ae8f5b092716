"""Pods whose writes an admission policy refuses, or a webhook holds up."""

import pytest

from moorage.events.decisions import EvictionRequested, FenceRequested, PodPlaced, ProblemFound
from moorage.model.pools import Pools
from moorage.scheduling import checkpoint
from tests.support.claims import device_class, gpus, option, pool, users, with_claim
from tests.support.manifests import lsr, node, pod
from tests.support.world import World


def forbid(world, name, *, bindings=True):
    world.forbids = lambda write: write.pod.name == name and (bindings or not isinstance(write, PodPlaced))


def allow(world):
    world.forbids = lambda write: False


def in_flight(world, *manifests):
    """The Binding of the last manifest, which no binder has carried out yet."""
    world.add(*manifests[:-1]).put(manifests[-1])
    while not any(isinstance(each, PodPlaced) for each in world.work):
        while world.allocator.writes:
            world.allocator.land(world.allocator.writes.popleft())
        world.think()
    return world.work.pop()


def take_over(world, *, loses_log=False):
    if loses_log:
        world.replace_log()
        world.restart_watcher()
        world.restart_allocator()
    world.restart_planner()
    world.settle()


def cpus(name, count, **labels):
    manifest = node(name)
    manifest["metadata"].setdefault("labels", {}).update(labels)
    manifest["status"]["allocatable"]["cpu"] = str(count)
    return manifest


@pytest.mark.parametrize("loses_log", [False, True])
@pytest.mark.parametrize("stuck", [pod("stuck", 9), pod("stuck", 4, nodeSelector={"a": "b"}), pod("stuck", 3)])
def test_a_pod_that_fits_nowhere_and_cannot_be_fenced_holds_nothing_back(stuck, loses_log):
    world = World().add(cpus("n", 4), pod("first", 2), stuck)
    forbid(world, "stuck", bindings=False)
    take_over(world, loses_log=loses_log)
    assert world.submit(pod("next", 2)).node == "n"
    assert world.events(ProblemFound) == []


@pytest.mark.parametrize("loses_log", [False, True])
def test_only_what_an_unfenced_pod_could_have_taken_is_held_back(loses_log):
    world = World().add(cpus("a", 4, kind="a"), cpus("b", 4, kind="b"))
    late = in_flight(world, pod("stuck", 3, nodeSelector={"kind": "a"}))
    forbid(world, "stuck")
    take_over(world, loses_log=loses_log)
    assert [world.submit(pod(name, cpu)).node for name, cpu in {"p": 4, "q": 2, "r": 1}.items()] == ["b", None, "a"]
    assert "held back" in world["q"].message
    assert [(each.pod.name, each.reason) for each in world.events(ProblemFound)] == [("stuck", "FenceFailed")]
    allow(world)
    world.carry_out(late)
    world.wait(100)
    assert (world["stuck"].node, world["q"].node) == ("a", None)


def test_the_room_is_free_once_the_fence_gets_through():
    world = World().add(cpus("n", 4))
    in_flight(world, pod("stuck", 3))
    forbid(world, "stuck")
    take_over(world)
    assert world.submit(pod("next", 2)).node is None
    world.forbids = lambda write: write.pod.name == "stuck" and isinstance(write, PodPlaced)
    world.wait(15)
    assert world["next"].node == "n"


def test_a_pod_that_can_be_bound_but_not_fenced_is_bound(world):
    late = in_flight(world.add_node(), lsr("stuck", 4))
    forbid(world, "stuck", bindings=False)
    take_over(world)
    world.add(lsr("next", 4)).carry_out(late)
    assert (world["stuck"].cpus, world["next"].cpus) == ("0-3", "4-7")


def test_no_cpu_is_pinned_beside_a_pinned_pod_that_cannot_be_fenced(world):
    in_flight(world.add_node(), lsr("stuck", 4))
    forbid(world, "stuck")
    take_over(world)
    assert (world.submit(lsr("pinned", 2)).node, world.submit(pod("shared", 2)).node) == (None, "n")


def test_a_node_that_was_relabelled_since_the_log_shows_the_pod_placed_there_is_held_back():
    world = World().add(cpus("n", 4, kind="a"))
    in_flight(world, pod("stuck", 3, nodeSelector={"kind": "a"}))
    forbid(world, "stuck")
    take_over(world.add(cpus("n", 4, kind="b")))
    assert world.submit(pod("next", 2)).node is None


def test_a_node_that_was_missing_at_the_takeover_is_held_back_when_it_returns():
    world = World().add(cpus("n", 4))
    in_flight(world, pod("stuck", 3))
    forbid(world, "stuck")
    world.delete("n", "Node")
    take_over(world, loses_log=True)
    assert world.submit(cpus("n", 4), pod("next", 2)).node is None


def test_the_claims_of_a_pod_that_cannot_be_fenced_stay_reserved():
    world = World().add(cpus("n", 4), device_class(), pool("n", gpus(1)))
    in_flight(world, *with_claim(pod("stuck", 1), gpu=option()))
    forbid(world, "stuck")
    take_over(world)
    world.wait(100)
    assert [users(claim) for claim in world.claims] == [["stuck"]]


def test_a_fence_that_hangs_delays_the_other_pods_for_two_seconds():
    world = World().add(cpus("n", 4), pod("stuck", 9))
    world.restart_planner()
    world.think()
    assert isinstance(world.work.pop(), FenceRequested)
    assert world.submit(pod("next", 4)).node is None
    world.wait(2)
    assert world["next"].node == "n"


def test_a_node_that_changes_pools_holds_back_nothing_on_the_others():
    world = World(pools=Pools("pool", ("other",))).add(cpus("a", 4), cpus("b", 4, pool="other"))
    in_flight(world, pod("stuck", 3, nodeSelector={"pool": "other"}))
    forbid(world, "stuck")
    world.add(cpus("b", 4))
    assert [world.submit(pod(name, cpu)).node for name, cpu in {"p": 4, "q": 2, "r": 1}.items()] == ["a", None, "b"]


def test_a_checkpoint_keeps_what_is_held_back():
    world = World().add(cpus("n", 4))
    in_flight(world, pod("stuck", 3))
    forbid(world, "stuck")
    take_over(world)
    world.leader.planner = checkpoint.restore(world.planner.view, checkpoint.save(world.planner))
    assert world.submit(pod("next", 2)).node is None


def test_a_definite_refusal_frees_the_room_and_the_pod_backs_off():
    world = World().add(cpus("n", 4))
    forbid(world, "denied")
    world.add(pod("denied", 4))
    for _ in range(60):
        world.wait(1)
    assert len(world.events(PodPlaced)) == 6
    assert world.submit(pod("next", 4)).node == "n"


def test_a_definite_refusal_frees_the_room_while_the_fence_hangs():
    world = World().add(cpus("n", 4))
    binding = in_flight(world, pod("denied", 4))
    forbid(world, "denied")
    world.put(pod("next", 4))
    world.report(world.carry_out(binding))
    world.think()
    world.work.clear()
    world.wait(2)
    assert world["next"].node == "n"


@pytest.mark.parametrize("is_refused_too", [False, True])
def test_a_refusal_frees_nothing_while_an_earlier_copy_may_land(is_refused_too):
    world = World().add(cpus("n", 4))
    first = in_flight(world, pod("denied", 4))
    forbid(world, "denied")
    world.wait(15)
    world.add(pod("next", 4)).wait(100)
    assert world["next"].node is None
    if not is_refused_too:
        allow(world)
    world.report(world.carry_out(first))
    world.settle()
    assert (world["denied"].node, world["next"].node) == ((None, "n") if is_refused_too else ("n", None))


def test_a_slow_fence_gets_nobody_evicted_and_a_refused_one_only_delays_preemption():
    for is_refused in (False, True):
        world = World().add(node("a"), node("b"), node("full"), pod("low", 16, nodeName="full"))
        in_flight(world, pod("slow", "100m"))
        world.restart_planner()
        world.think()
        fence = world.work.pop()
        world.put(pod("high", 16, priority=9))
        world.think()
        world.tick(2.1)
        world.think()
        forbid(world, "slow") if is_refused else world.carry_out(fence)
        world.wait(1)
        world.wait(20)
        assert (bool(world["high"].node), len(world.events(EvictionRequested))) == (True, is_refused)


def test_a_small_pod_without_a_fence_does_not_close_nodes_that_have_a_topology_policy():
    world = World()
    world.add_node(labels={"node.koordinator.sh/numa-topology-policy": "SingleNUMANode"})
    in_flight(world, pod("stuck", "100m"))
    forbid(world, "stuck")
    take_over(world)
    assert (world.submit(pod("zone", 8)).node, world.submit(pod("small", 1)).node) == (None, "n")


def test_room_is_held_back_where_a_lesser_pod_of_another_scheduler_is_nominated():
    nominee = pod("nominee", 16, schedulerName="other") | {"status": {"nominatedNodeName": "n"}}
    world = World().add(node("n"), nominee)
    in_flight(world, pod("stuck", 12, priority=5))
    forbid(world, "stuck")
    take_over(world, loses_log=True)
    assert not world.submit(pod("next", 12, priority=9)).node


def test_a_pod_without_a_fence_keeps_away_those_that_it_repels():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    world = World().add(node("n", {"kubernetes.io/hostname": "n"}))
    in_flight(
        world, pod("stuck", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    )
    forbid(world, "stuck")
    take_over(world)
    assert (world.submit(pod("x", labels={"app": "x"})).node, world.submit(pod("y")).node) == (None, "n")
