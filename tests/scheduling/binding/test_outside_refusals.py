"""A provisioner, a driver or a policy turns a placement down: other nodes are tried next."""

import copy

import pytest

from moorage.events.decisions import PodPlaced, VolumeAssigned
from tests.support import storage
from tests.support.claims import device_class, gpus, in_gang, option, pod_group, pool, with_claim
from tests.support.manifests import node, pod
from tests.support.world import World

NODES = ["a", "b", "c", "d"]


def cluster(**config):
    return World(**config).add(*(node(name, {storage.HOSTNAME: name}) for name in NODES))


@pytest.mark.parametrize("gang", [{}, in_gang("g")])
def test_a_provisioner_without_space_is_offered_each_node_in_turn(gang):
    """kubernetes-csi/external-provisioner#697"""
    world = cluster().add(storage.storage_class("s"), storage.volume_claim("v", storage.claim_spec("s")))
    world.add(pod_group("g", 1), pod("p", volumes=[storage.mount("v")], **gang))
    chosen = []
    for _ in range(8):
        claim = copy.deepcopy(world.objects["PersistentVolumeClaim", "v"])
        chosen.append(claim["metadata"]["annotations"].pop(storage.SELECTED_NODE))
        world.add(claim)
        while not storage.selected_node(world.objects["PersistentVolumeClaim", "v"]):
            world.wait(5)
    assert sorted(chosen[:4]) == sorted(chosen[4:]) == NODES
    assert world.events(VolumeAssigned)


def test_a_device_that_never_attaches_is_followed_by_another_nodes():
    world = cluster(attach_timeout_ms=10_000).add(device_class())
    slow = gpus(1, bindingConditions=["attached"], bindingFailureConditions=["failed"])
    world.add(*(pool(name, gpus(1) if name == "d" else slow, node=name) for name in NODES))
    world.add(*with_claim(pod("p"), gpu=option()))
    for _ in range(20):
        world.wait(5)
    assert world["p"].node == "d"


def test_a_binding_that_a_policy_refuses_goes_to_another_node():
    world = cluster()
    world.forbids = lambda write: isinstance(write, PodPlaced) and write.placement.node != "d"
    world.add(pod("p"))
    for _ in range(10):
        world.wait(5)
    assert [each.placement.node for each in world.events(PodPlaced)] == NODES
    assert world["p"].node == "d"


def test_a_gang_goes_to_the_rack_where_its_volume_is():
    racks = {f"{rack}{number}": rack for rack in "abc" for number in range(2)}
    world = World().add(*(node(name, {storage.HOSTNAME: name, "rack": rack}) for name, rack in racks.items()))
    world.add(storage.storage_class("s", "kubernetes.io/no-provisioner"), storage.local_volume("disk", "s", "c1"))
    world.add(storage.volume_claim("v", storage.claim_spec("s")), pod_group("g", 2))
    together = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"job": "g"}}}
    rules = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}}}
    rules |= in_gang("g") | {"labels": {"job": "g"}}
    world.add(pod("first", 2, **rules), pod("second", 1, volumes=[storage.mount("v")], **rules))
    assert [each.node for each in world.events(VolumeAssigned)] == ["c1"]
    assert {racks[each.node] for each in world.planner.ledger.pods.values()} == {"c"}
