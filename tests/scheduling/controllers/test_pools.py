import pytest
from msgspec.structs import replace

from moorage.events.decisions import EvictionRequested, FenceRequested, GroupStatusChanged, PodPlaced
from moorage.lab.hardware import TWO_ZONES
from moorage.model.pools import Pools
from tests.support.claims import in_gang, pod_group
from tests.support.manifests import lsr, node, pod
from tests.support.storage import claim_spec, mount, storage_class, volume_claim
from tests.support.volume_writes import bind
from tests.support.world import Leader, World

GPU = {"pool": "gpu"}


@pytest.fixture
def world():
    return World(pools=Pools("pool", ("gpu",))).add_node("plain", labels={"pool": "unlisted"}).add_node("g", labels=GPU)


def writers(world, kind):
    return [record.origin.writer for record in world.records if isinstance(record.event, kind)]


def needing(*values):
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [each]}]} for each in values]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def test_each_pod_is_placed_by_its_own_pools_planner_and_only_there(world):
    pods = pod("a", 16), pod("b", 1, nodeSelector=GPU), pod("c", 1, affinity=needing("gpu"))
    assert [world.submit(each).node for each in pods] == ["plain", "g", "g"]
    assert writers(world, PodPlaced) == ["planner", "planner-gpu", "planner-gpu"]
    assert "g: it is in gpu, and the pod in default" in world.submit(pod("d", 1)).message
    assert world.submit(pod("either", 1, affinity=needing("gpu", "unlisted"))).refused


def test_another_pools_nodes_are_not_a_domain_to_spread_over(world):
    rule = {"maxSkew": 1, "topologyKey": "pool", "whenUnsatisfiable": "DoNotSchedule"}
    rule |= {"labelSelector": {"matchLabels": {"a": "b"}}}
    world.add(*(pod(name, labels={"a": "b"}, topologySpreadConstraints=[rule]) for name in "pq"))
    assert [each.node for each in world.pods] == ["plain", "plain"]


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_a_node_that_changes_pools_is_not_used_until_the_late_binding_is_void(world, is_made_anew):
    world.add(lsr("full", 16, nodeSelector=GPU), lsr("next", 16, nodeSelector=GPU)).put(lsr("late", 16))
    world.think()
    late = world.work.pop()
    if is_made_anew:
        world.remove("plain", "Node")
    world.put(TWO_ZONES.node("plain", GPU))
    world.think()
    assert [(type(each), each.pod.name) for each in world.work] == [(FenceRequested, "late")]
    world.settle()
    world.carry_out(late)
    assert (world["next"].node, world["late"].node) == ("plain", None)


def test_a_placement_that_waits_for_its_volume_is_dropped_when_its_node_leaves(world):
    world.add(storage_class("slow"), volume_claim("c", claim_spec("slow")), pod("p", volumes=[mount("c")]))
    world.add(TWO_ZONES.node("plain", GPU), {"kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": {}})
    bind(world, "c", "v")
    world.wait(3)
    assert world["p"].refused


def test_a_waiting_placement_is_dropped_also_if_its_node_is_back_before_the_planner_looks(world, monkeypatch):
    world.add(storage_class("slow"), volume_claim("c", claim_spec("slow")), lsr("p", 8, volumes=[mount("c")]))
    world.add(lsr("full", 16, nodeSelector=GPU))
    with monkeypatch.context() as frozen:
        frozen.setattr(world.leader, "read", lambda: 0)
        frozen.setattr(world.leader, "step", list)
        world.add(TWO_ZONES.node("plain", GPU), lsr("q", 8, nodeSelector=GPU)).add(TWO_ZONES.node("plain", {}))
    world.add({"kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": {}})
    bind(world, "c", "v")
    world.wait(3)
    assert [(world[name].node, world[name].cpus) for name in "qp"] == [("plain", "0-7"), ("plain", "8-15")]


def test_pods_on_another_pools_nodes_count_in_a_domain_that_both_share():
    world = World(pools=Pools("pool", ("gpu",))).add(node("a", {"z": "1"}), node("b", {"z": "2"}))
    rule = {"maxSkew": 1, "topologyKey": "z", "whenUnsatisfiable": "DoNotSchedule"}
    rule |= {"labelSelector": {"matchLabels": {"a": "b"}}}
    world.add(node("g", {"z": "1"} | GPU), *(pod(name, labels={"a": "b"}, nodeName="g") for name in "xy"))
    world.add(*(pod(name, labels={"a": "b"}, topologySpreadConstraints=[rule]) for name in "pq"))
    assert [world[name].node for name in "pq"] == ["b", "b"]


def test_only_one_planner_looks_after_a_gang(world):
    world.add(pod_group("job", 2), *(pod(name, nodeSelector=GPU, **in_gang("job")) for name in "ab")).wait(700)
    assert [each.node for each in world.pods] == ["g", "g"]
    assert (set(writers(world, GroupStatusChanged)), world.events(EvictionRequested)) == ({"planner-gpu"}, [])


def test_a_planner_stops_when_another_starts_with_different_pools():
    world = World().add(node("n", GPU))
    world.pools["gpu"] = Leader(world, replace(world.config, pools=Pools("pool", ("gpu",)), pool="gpu"), None)
    world.add(pod("anywhere"), pod("selecting", nodeSelector=GPU))
    assert (world["anywhere"].node, writers(world, PodPlaced)) == (None, ["planner-gpu"])
