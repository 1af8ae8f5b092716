"""Devices beside CPUs, and what happens when a claim, a class or a pool is wrong."""

from collections import Counter

import pytest

from moorage.allocator.ledger import Allocate, Fence, Stamp
from moorage.dra.tally import Tally
from moorage.lab.devices import GPUS, NICS
from moorage.lab.hardware import Hardware
from moorage.scheduling._framework.plugin import Plugin
from moorage.scheduling.plugins import PLUGINS
from moorage.scheduling.plugins.devices import MOST_LOOKS
from tests.support.claims import (
    EIGHT_GPUS,
    ONE_GPU_PER_ZONE,
    allocated,
    claim,
    device,
    device_class,
    dra,
    given,
    gpus,
    is_untouched,
    option,
    pool,
    users,
    using,
    with_claim,
)
from tests.support.dra_examples import EXAMPLES, partitioned
from tests.support.examples import MANY_ZONES
from tests.support.manifests import SNN, holding, lsr, node, pod, topology
from tests.support.world import World


@pytest.fixture
def world(world):
    return world.add(device_class())


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_example(world, example):
    world.add_node("n", ONE_GPU_PER_ZONE)
    answer = world.submit(*with_claim(lsr("p", example.cpus_asked, example.policy), gpu=option(example.gpus_asked)))
    example.check(answer, world.claim("p"))


@pytest.mark.parametrize("policy", ["BestEffort", "Restricted", SNN])
@pytest.mark.parametrize("zones", MANY_ZONES.values(), ids=MANY_ZONES)
def test_on_many_zones_the_cpus_follow_the_gpu(world, zones, policy):
    plenty = {"cpu": "999", "memory": "9Ti", "hugepages-1Gi": "99Gi"}
    world.add(node("n", allocatable=plenty), topology("n", zones), pool("n", gpus(1, zone=1)))
    assert world.submit(*with_claim(lsr("cannot", 8, policy), gpu=option(2))).refused
    assert world.submit(*with_claim(lsr("fits", 8, policy, more={"hugepages-1Gi": "2Gi"}))).zones.keys() == {1}


def test_without_a_policy_devices_are_taken_from_one_zone_if_they_can_be(world):
    world.add_node("n", EIGHT_GPUS).add(allocated(claim("other"), "gpu-0", "gpu-1", "gpu-2", users=["foreign"]))
    world.submit(*with_claim(pod("p"), gpu=option(2)))
    assert given(world.claim("p")) == ["gpu-4", "gpu-5"]


def test_without_a_policy_pinned_cpus_a_gpu_and_a_nic_end_up_together(world):
    world.add(device_class(NICS)).add_node("n", Hardware(gpus_per_zone=1, nics_per_zone=1))
    world.add(allocated(claim("other"), "gpu-0", users=["foreign"]))
    answer = world.submit(*with_claim(lsr("p", 4), gpu=option(), nic=option(of=NICS)))
    assert (answer.cpus, given(world.claim("p"))) == ("8-11", ["gpu-1", "nic-1"])


@pytest.mark.parametrize(
    "attribute", ["resource.kubernetes.io/numaNode", "dra.net/numaNode", "dra.cpu/numaNodeID", "numa"]
)
def test_the_attributes_that_drivers_publish_give_the_zone(world, attribute):
    world.add_node().add(pool("n", [device("gpu-0", attributes={attribute: 1})]))
    assert world.submit(*with_claim(lsr("p", 2, SNN))).cpus == "8-9"


def test_another_attribute_can_be_named():
    world = World(zone_attributes=("example.com/socket",)).add(device_class()).add_node()
    world.add(pool("n", [device("gpu-0", 0, {"example.com/socket": "1"})]))
    assert world.submit(*with_claim(lsr("p", 2, SNN))).cpus == "8-9"


@pytest.mark.parametrize(
    "published",
    [pool("n", gpus(1, zone=-1)), pool("fabric", gpus(1), node=None, allNodes=True)],
    ids=["zone -1", "over the network"],
)
def test_a_device_of_no_zone_suits_any(world, published):
    world.add_node().add(published, holding("full", "0-7", 8))
    assert world.submit(*with_claim(lsr("p", 2, SNN))).cpus == "8-9"


def test_a_second_user_of_a_claim_is_aligned_with_its_device(world):
    world.add_node("n", ONE_GPU_PER_ZONE).add(allocated(claim("c"), "gpu-1", users=["foreign"]))
    assert world.submit(lsr("p", 2, SNN, **using("c"))).cpus == "8-9"
    assert users(world.claim("c")) == ["foreign", "p"]


def test_a_pod_that_waits_for_a_device_gets_it_when_its_holder_ends(world):
    world.add(node("n"), pool("n", gpus(1)), *with_claim(pod("first")))
    assert "0 of 1 matching are free: 1 in use" in world.submit(*with_claim(pod("second"))).message
    world.patch("first", phase="Succeeded")
    assert (world["second"].node, given(world.claim("second"))) == ("n", ["gpu-0"])


def test_an_unused_allocation_on_a_full_node_is_given_up(world):
    world.add(node("n", allocatable={"cpu": "1"}), node("m"), pool("n", gpus(1)), pool("m", gpus(1), node="m"))
    assert world.submit(allocated(claim("c"), "gpu-0"), pod("p", 4, **using("c"))).node == "m"


@pytest.mark.parametrize(
    ("wanted", "reason", "words"),
    [
        (option(1, f"device.attributes['{GPUS}'].colour == 'red'"), "InvalidSpec", "colour"),
        (option(1, f"device.attributes['{GPUS}'].index"), "InvalidSpec", "bool"),
        (option(of="absent.example.com"), "WaitingForClaim", "absent.example.com, which does not exist"),
    ],
)
def test_a_bad_request_is_named_and_harms_no_other(world, wanted, reason, words):
    bad = world.add_node("n", EIGHT_GPUS).submit(*with_claim(pod("bad"), first=wanted))
    assert (bad.node, bad.reason) == (None, reason)
    assert "default/bad, request first" in bad.message
    assert words in bad.message
    assert world.submit(*with_claim(pod("good"))).node == "n"


def test_a_class_that_comes_late_wakes_its_pods(world):
    world.add_node("n", Hardware(nics_per_zone=1)).submit(*with_claim(pod("p"), nic=option(of=NICS)))
    assert world.add(device_class(NICS))["p"].node == "n"


def test_a_broken_pool_is_named_and_used_once_it_is_mended(world):
    world.add(node("n"), pool("n", gpus(1), slices=2, part="-a"), pool("n", gpus(1), slices=2, part="-b"))
    assert f"pool {GPUS}/n is not used, because it lists the device gpu-0 twice" in (
        world.submit(*with_claim(pod("p"))).message
    )
    assert world.submit(pod("plain", 1)).node == "n"
    world.add(pool("n", [device("gpu-1")], slices=2, part="-b"))
    assert world["p"].node == "n"


def test_an_error_during_allocate_undoes_the_statement_and_reaches_the_pod(world, monkeypatch):
    def on_allocate(self, pod, node, placement):
        raise RuntimeError("out of order")

    later = type("Failing", (Plugin,), {"name": "failing", "on_allocate": on_allocate})
    monkeypatch.setattr("moorage.scheduling.plugins.PLUGINS", (*PLUGINS, later))
    world.restart_planner()
    answer = world.add(node("n"), pool("n", gpus(1))).submit(*with_claim(pod("backfill")))
    assert (answer.reason, "RuntimeError: out of order" in answer.message) == ("SchedulerError", True)
    assert is_untouched(world.claim("backfill"))

    monkeypatch.setattr(later, "on_allocate", Plugin.on_allocate)
    assert world.submit(*with_claim(pod("next"))).node == "n"


def test_a_new_allocator_allocates_nothing_until_its_fences_are_seen(world):
    """The old one's write is still in flight, and neither the log nor the planner remembers what it names."""
    world.add(node("n"), pool("n", gpus(1)))
    for manifest in with_claim(pod("a")):
        world.put(manifest)
    world.think()
    world.allocator.land(world.allocator.writes.popleft())
    world.think()
    [late], old = world.allocator.writes, world.allocator
    assert isinstance(late, Allocate)

    for manifest in with_claim(pod("b", priority=1)):
        world.put(manifest)
    world.replace_log()
    world.restart_watcher()
    world.restart_allocator()
    world.restart_planner(fence=())
    world.think()
    assert [type(write) for write in world.allocator.writes if isinstance(write, Stamp | Fence)] == [Fence]

    old.land(late)
    world.wait(60)
    assert sorted(map(given, world.claims)) == [[], ["gpu-0"]]


def model(name):
    return f"device.attributes['{GPUS}'].model == '{name}'"


def test_under_a_policy_the_earliest_alternative_that_can_be_aligned_is_taken(world):
    where = {"best-0": 0, "best-1": 1, "good": 1, "poor": 0}
    world.add_node().add(pool("n", [device(name, zone, {"model": name[:4]}) for name, zone in where.items()]))
    wishes = {"best": option(2, model("best")), "good": option(1, model("good")), "poor": option(1, model("poor"))}
    assert (world.submit(*with_claim(lsr("p", 2, SNN), gpu=wishes)).cpus, given(world.claim("p"))) == ("8-9", ["good"])


def test_a_taint_rule_leaves_alone_the_devices_that_its_selector_fails_on(world):
    selector = {"selectors": [{"cel": {"expression": model("old")}}]}
    world.add(
        dra("DeviceTaintRule", "r", {"taint": {"key": "old", "effect": "NoSchedule"}, "deviceSelector": selector})
    )
    world.add(node("n"), pool("n", [device("gpu-0", attributes={"model": "old"}), device("gpu-1")]))
    world.submit(*with_claim(pod("p")))
    assert given(world.claim("p")) == ["gpu-1"]


def test_a_claim_that_leaves_no_room_for_its_allocation_in_a_fact_is_refused(world):
    answer = world.add_node("n", EIGHT_GPUS).submit(
        *with_claim(pod("p"), gpu=option(1, *["true //" + "x" * 10_000] * 800))
    )
    assert (answer.reason, "more than 7 MiB" in answer.message) == ("InvalidSpec", True)


@pytest.fixture
def looks(monkeypatch):
    """Counts every time that a search weighs a device."""
    counted, can_take = Counter(), Tally.can_take

    def counting(*arguments, **options):
        counted["looks"] += 1
        return can_take(*arguments, **options)

    monkeypatch.setattr(Tally, "can_take", counting)
    return counted


def test_the_budget_bounds_the_work_however_many_devices_and_requests_there_are(world, looks):
    world.add(node("n"), partitioned(range(100, 228), 800))
    answer = world.submit(*with_claim(pod("p"), **{f"r{number}": option() for number in range(8)}))
    assert ("ran out of budget" in answer.message, looks["looks"] < 2 * MOST_LOOKS) == (True, True)


def test_a_large_network_pool_is_not_searched_from_every_node(world, looks):
    parts = [[device(f"d{part}-{number}") for number in range(128)] for part in range(4)]
    world.add(*(pool("fabric", each, node=None, allNodes=True, part=f"-{n}", slices=4) for n, each in enumerate(parts)))
    world.add(*(node(f"n{number}") for number in range(200)))
    world.add(*(manifest for name in "abc" for manifest in with_claim(pod(name, 1))))
    assert len({answer.node for answer in world.pods} - {None}) == 3
    assert looks["looks"] < 200 * 512 // 4


def test_a_pod_is_told_of_a_slow_allocator_only_once_its_claim_is_overdue(world):
    world.add(node("n"), pool("n", gpus(1)))
    world.allocator.think = lambda: 0
    world.add(*with_claim(pod("p"))).wait(3)
    assert world["p"].reason is None
    world.wait(15)
    assert "is an allocator running?" in world["p"].message
