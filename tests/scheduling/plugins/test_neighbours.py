"""Preferences between pods, and what wakes a pod that waits for a neighbour."""

from collections import Counter

import pytest

from moorage.events.decisions import VolumeReleased
from tests.support.manifests import container, node, owned_by, pod
from tests.support.storage import claim_spec, mount, storage_class, volume_claim

ZONE = "topology.kubernetes.io/zone"
WEB = {"app": "web"}
NEAR_WEB = {"topologyKey": ZONE, "labelSelector": {"matchLabels": WEB}}


@pytest.fixture
def world(world):
    """Left to itself a pod goes to `a1`, which is by far the largest."""
    sizes = {"a1": "640", "a2": "16", "b1": "16"}
    return world.add(*(node(name, {ZONE: name[0]}, allocatable={"cpu": cpu}) for name, cpu in sizes.items()))


def preferring(kind, **term):
    wish = {"weight": 10, "podAffinityTerm": NEAR_WEB | term}
    return {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}


def requiring(kind, **term):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [NEAR_WEB | term]}}


@pytest.mark.parametrize(("kind", "home"), [("podAffinity", "b1"), ("podAntiAffinity", "a2")])
def test_a_preference_works_in_both_directions(world, kind, home):
    world.add(pod("placed", labels=WEB, nodeName=home, affinity=preferring(kind)))
    assert world.submit(pod("indifferent", 1)).node == "a1"
    assert world.submit(pod("wishing", 1, affinity=preferring(kind))).node == "b1"
    world.delete("wishing")
    assert world.submit(pod("wished-for", 1, labels=WEB)).node == "b1"


def test_replicas_spread_by_default_and_other_pods_do_not(world):
    assert {world.submit(pod(f"p{i}", 4)).node for i in range(3)} == {"a1"}
    assert {world.submit(owned_by("ReplicaSet", pod(f"r{i}", 1))).node for i in range(4)} == {"a1", "a2", "b1"}


@pytest.mark.parametrize("when", ["DoNotSchedule", "ScheduleAnyway"])
def test_a_burst_of_pods_is_spread_evenly(world, when):
    rule = NEAR_WEB | {"maxSkew": 1, "whenUnsatisfiable": when}
    world.add(*(pod(f"p{i}", "100m", labels=WEB, topologySpreadConstraints=[rule]) for i in range(8)))
    assert Counter(each.node[0] for each in world.pods) == {"a": 4, "b": 4}


def test_a_node_that_has_the_image_is_preferred(world):
    has_it = node("b1", {ZONE: "b"})
    has_it["status"]["images"] = [{"names": ["model:latest"], "sizeBytes": 4 << 30}]
    assert world.submit(has_it, pod("p", containers=[container(cpu=1, image="model")])).node == "b1"
    assert world.submit(pod("q", 1)).node == "a1"


def test_a_pod_is_woken_by_the_neighbour_or_the_namespace_label_that_it_waits_for(world):
    world.add(pod("near", affinity=requiring("podAffinity")))
    world.add(pod("across", affinity=requiring("podAffinity", namespaceSelector={"matchLabels": {"team": "a"}})))
    assert "it needs pods with app=web" in world["near"].message
    world.add(pod("web", labels=WEB, nodeName="b1"))
    assert (world["near"].node, world["across"].node) == ("b1", None)
    world.add({"kind": "Namespace", "metadata": {"name": "default", "labels": {"team": "a"}}})
    assert world["across"].node == "b1"


def test_what_is_missing_is_named(world):
    world.add(pod("p", volumes=[mount("c")]), pod("q", priorityClassName="gold")).wait(3)
    assert world["p"].message == "The volume claim default/c does not exist"
    assert "the PriorityClass gold" in world["q"].message
    world.add(volume_claim("c", claim_spec("fast"))).wait(3)
    assert "names the StorageClass fast, which does not exist" in world["p"].message


def test_a_claim_is_not_left_waiting_for_a_node_that_has_gone(world):
    world.add(storage_class("slow"), volume_claim("c", claim_spec("slow")), pod("p", 1, volumes=[mount("c")]))
    world.delete("a1", "Node")
    world.wait(3)
    assert [each.node for each in world.events(VolumeReleased)] == ["a1"]
    assert "a1" not in world.objects["PersistentVolumeClaim", "c"]["metadata"]["annotations"].values()
