"""Autoscalers see a placed pod that waits for a device or a volume only through its nominatedNodeName."""

import pytest

from moorage.events.decisions import PodRefused
from moorage.lab.devices import GPUS
from tests.support.claims import device_class, given, gpus, in_gang, pod_group, pool, with_claim
from tests.support.manifests import node, pod
from tests.support.storage import claim_spec, mount, provisioned, storage_class, volume_claim
from tests.support.volume_writes import bind

ATTACHES = {"bindsToNode": True, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}


@pytest.fixture
def world(world):
    return world.add(device_class(), node("n"), pool("fabric", gpus(1, **ATTACHES), node=None, allNodes=True))


def report(world, condition):
    state = {"driver": GPUS, "pool": "fabric", "device": "gpu-0", "conditions": [{"type": condition, "status": "True"}]}
    world.patch("p", "ResourceClaim", devices=[state])


def waiting(world):
    assert world.submit(*with_claim(pod("p", 10))).nominated is None
    world.wait(2)
    assert (world["p"].node, world["p"].nominated) == (None, "n")


def test_a_pod_is_nominated_once_and_keeps_its_room_until_its_device_is_attached(world):
    waiting(world)
    world.wait(60)
    assert len(world.events(PodRefused)) == 1
    assert world.submit(pod("rival", 10)).refused
    report(world, "Attached")
    assert (world["p"].node, given(world.claim("p")), world["rival"].node) == ("n", ["gpu-0"], None)


def test_a_short_wait_costs_no_write(world):
    world.submit(*with_claim(pod("p")))
    world.wait(1)
    report(world, "Attached")
    assert (world["p"].node, world.submit(pod("plain")).node, world.events(PodRefused)) == ("n", "n", [])


@pytest.mark.parametrize(
    "drop",
    [lambda world: report(world, "Failed"), lambda world: world.wait(600), lambda world: world.delete("n", "Node")],
    ids=["device failed", "timed out", "node gone"],
)
def test_the_nomination_ends_with_the_plan(world, drop):
    waiting(world)
    drop(world)
    assert (world["p"].node, world["p"].nominated) == (None, None)


def test_a_nomination_that_lands_after_its_plan_has_ended_is_cleared(world):
    world.submit(*with_claim(pod("p")))
    world.tick(2)
    world.think()
    world.delete("n", "Node")
    world.wait(5)
    assert world.events(PodRefused)[0].nominated == "n"
    assert (world["p"].reason, world["p"].nominated) == ("Unschedulable", None)


def test_the_nomination_follows_the_pod_to_another_node(world):
    waiting(world)
    world.add(node("other")).delete("n", "Node")
    world.wait(2)
    world.wait(2)
    assert world["p"].nominated == "other"


def test_every_member_of_a_waiting_gang_is_nominated(world):
    world.add(pod_group("g", 2), pod("sibling", **in_gang("g")), *with_claim(pod("p", **in_gang("g")))).wait(2)
    assert [(each.node, each.nominated) for each in world.pods] == [(None, "n")] * 2


def test_a_pod_is_nominated_while_its_volume_is_provisioned(world):
    world.submit(storage_class("slow"), volume_claim("data", claim_spec("slow")), pod("p", volumes=[mount("data")]))
    world.wait(2)
    assert (world["p"].node, world["p"].nominated) == (None, "n")
    world.put(made := provisioned(world.objects["PersistentVolumeClaim", "data"]))
    bind(world, "data", made["metadata"]["name"])
    world.settle()
    assert world["p"].node == "n"
