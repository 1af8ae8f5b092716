"""Quota on the DRA devices that were really allocated."""

import pytest

from tests.support.claims import GPUS, claim, device, device_class, gpus, option, pool, using, with_claim
from tests.support.manifests import node
from tests.support.queues import GPU, queue, queued, running, victims
from tests.support.world import World

DEVICES = f"deviceclass/{GPUS}"


@pytest.fixture
def world():
    return World().add(node("n"), device_class(), pool("p", gpus(4)))


def claiming(name, queue, request=None, **options):
    return with_claim(queued(name, queue, 0, **options), gpu=request or option())


def used(world, name, resource=DEVICES):
    world.wait(3)
    return world.objects["Queue", name].get("status", {}).get("allocated", {}).get(resource, "0")


def test_a_limit_on_a_class_holds_and_frees(world):
    world.add(queue("a", limit={DEVICES: 3}), *claiming("p", "a", option(2)), *claiming("q", "a", option(2)))
    assert (world["q"].reason, used(world, "a")) == ("WaitingForQuota", "2")
    world.delete("p")
    assert world["q"].node


def test_all_devices_count_as_many_as_they_are(world):
    everything = {"deviceClassName": GPUS, "allocationMode": "All"}
    assert world.submit(queue("a", limit={DEVICES: 3}), *claiming("p", "a", everything)).reason == "WaitingForQuota"
    assert world.add(queue("a", limit={DEVICES: 4}))["p"].node
    assert used(world, "a") == "4"


def test_a_pod_that_all_would_take_over_the_limit_starts_when_another_leaves(world):
    world.add(node("m"), pool("q", gpus(2), node="m"), queue("a", limit={DEVICES: 2}), *claiming("first", "a"))
    assert not world.submit(*claiming("p", "a", {"deviceClassName": GPUS, "allocationMode": "All"})).node
    world.delete("first")
    assert world["p"].node == "m"


def test_a_shared_claim_counts_once_for_its_oldest_user(world):
    world.add(queue("a", limit={DEVICES: 1}), queue("b", limit={DEVICES: 0}), claim("c"))
    for name, of in ("p", "a"), ("q", "a"), ("r", "b"):
        assert world.submit(queued(name, of, 0, **using("c"))).node
    assert (used(world, "a"), used(world, "b")) == ("1", "0")
    world.remove("p")
    world.delete("q")
    assert (used(world, "a"), used(world, "b")) == ("0", "1")


def test_admin_access_is_free(world):
    assert world.submit(queue("a", limit={DEVICES: 0}), *claiming("p", "a", option(adminAccess=True))).node


def test_consumable_capacity_counts_under_its_name():
    shared = device("d", allowMultipleAllocations=True, capacity={"memory": {"value": "80Gi"}})
    world = World().add(node("n"), device_class(), pool("p", [shared]), queue("a", limit={f"memory.{DEVICES}": "50Gi"}))
    for name in "pqr":
        world.add(*claiming(name, "a", option(capacity={"requests": {"memory": "20Gi"}})))
    assert [each.reason if not each.node else "" for each in world.pods] == ["", "", "WaitingForQuota"]
    world.delete("p")
    assert world["r"].node


@pytest.mark.parametrize("resource", [GPU, DEVICES])
def test_an_extended_resource_that_a_class_backs_counts_under_both_names(world, resource):
    world.add(device_class(extendedResourceName=GPU), queue("a", limit={resource: 2}))
    world.add(*(queued(name, "a") for name in "pqr"))
    assert (running(world), used(world, "a", GPU), used(world, "a")) == ({"a": 2}, "2", "2")


def test_devices_are_reclaimed(world):
    world.add(queue("a", deserved={DEVICES: 2}), queue("b", deserved={DEVICES: 2}))
    for name in ("a", "b"):
        world.add(*(each for n in range(4) for each in claiming(f"{name}-{n}", name)))
    assert (running(world), len(victims(world))) == ({"a": 2, "b": 2}, 2)


def test_a_claim_for_all_devices_reclaims_only_if_its_queue_may_have_them_all():
    world = World().add(node("n"), device_class(), pool("p", gpus(4)), *(queue(q, deserved={DEVICES: 2}) for q in "ab"))
    for name in "ab":
        world.add(*claiming(name, name, {"deviceClassName": GPUS, "allocationMode": "All"}))
    assert (world["a"].node, victims(world)) == ("n", [])


def test_consumable_capacity_is_reclaimed():
    shared = device("d", allowMultipleAllocations=True, capacity={"memory": {"value": "80Gi"}})
    queues = (queue(name, deserved={f"memory.{DEVICES}": "40Gi"}) for name in "ab")
    world = World().add(node("n"), device_class(), pool("p", [shared]), *queues)
    for name in ("a0", "a1", "a2", "a3", "b0"):
        world.add(*claiming(name, name[0], option(capacity={"requests": {"memory": "20Gi"}})))
    assert (world["b0"].node, len(victims(world))) == ("n", 1)
