"""Fields that DRA has gained since Kubernetes 1.34, written from the upstream types, and devices without a zone."""

import pytest

from moorage.lab.devices import GPUS
from tests.support.claims import allocated, claim, device, device_class, given, gpus, option, pool, using, with_claim
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.world import World

NUMA, ROOT = "resource.kubernetes.io/numaNode", "resource.kubernetes.io/pcieRoot"
CHANNELS = "compute-domain.nvidia.com"


@pytest.fixture
def world(world):
    return world.add(device_class())


def listed(attribute, *values):
    return pool("n", [device(f"d{index}", attributes={attribute: value}) for index, value in enumerate(values)])


@pytest.mark.parametrize(
    ("rule", "values", "count", "expected"),
    [
        ("matchAttribute", [[0, 1], [2, 3], 1], 2, ["d0", "d2"]),
        ("matchAttribute", [["a", "b"], ["b", "c"], ["c", "a"]], 3, []),
        ("matchAttribute", [["a", "b"], ["b", "c"], ["c", "a"], "c"], 3, ["d1", "d2", "d3"]),
        ("matchAttribute", [[1], [True], ["1"]], 2, []),
        ("distinctAttribute", [[0, 1], [1, 2], 0], 2, ["d1", "d2"]),
        ("distinctAttribute", [[0, 1], [2], [3, 0]], 3, []),
    ],
)
def test_constraints_compare_lists_as_sets(world, rule, values, count, expected):
    world.add(node("n"), listed("link", *values))
    world.submit(*with_claim(pod("p"), gpu=option(count), constraints=[{rule: f"{GPUS}/link"}]))
    assert given(world.claim("p")) == expected


def test_a_selector_reads_a_list_of_versions(world):
    devices = [{"name": f"d{n}", "attributes": {"api": {"versions": ["1.0.0", f"{n}.0.0"]}}} for n in (2, 3)]
    wanted = option(1, f"device.attributes['{GPUS}'].api.includes(semver('3.0.0'))")
    world.add(node("n"), pool("n", devices)).submit(*with_claim(pod("p"), gpu=wanted))
    assert given(world.claim("p")) == ["d3"]


def test_a_numa_list_begins_with_the_own_zone(world):
    world.add_node().add(listed(NUMA, [1, 0]))
    assert world.submit(*with_claim(lsr("p", 2, SNN))).cpus == "8-9"


def test_devices_that_share_one_of_their_pcie_roots_are_preferred(world):
    world.add(node("n"), listed(ROOT, "pci0000:00", ["pci0000:10", "pci0000:20"], "pci0000:20"))
    world.submit(*with_claim(pod("p"), gpu=option(2)))
    assert given(world.claim("p")) == ["d1", "d2"]


def drawing(name, counter_set="set", **fields):
    return device(name, consumesCounters=[{"counterSet": counter_set, "counters": {"slots": {"value": "1"}}, **fields}])


COUNTERS = [{"name": name, "counters": {"slots": {"value": "9"}}} for name in ("set", "other")]
TAKES_CPUS = {"nodeAllocatableResources": {"cpu": {"mapping": {"deviceMultiplier": "2"}}}}
UNSUPPORTED = {
    "nodeAllocatableResources": pool("n", gpus(1, **TAKES_CPUS)),
    "nodeAllocatableResourceMappings": pool(
        "n", gpus(1, nodeAllocatableResourceMappings={"cpu": {"allocationMultiplier": "2"}})
    ),
    "skipNodeOperations": pool("n", gpus(1), skipNodeOperations=["*"]),
    "consumesCounters.compatibilityGroups": pool(
        "n", [drawing("mig", compatibilityGroups=["mig"]), drawing("plain")], sharedCounters=COUNTERS
    ),
}


@pytest.mark.parametrize("count", [1, "all"])
@pytest.mark.parametrize("field", UNSUPPORTED)
def test_a_device_with_a_field_that_cannot_be_obeyed_is_not_allocated(world, field, count):
    answer = world.add(node("n"), UNSUPPORTED[field]).submit(*with_claim(pod("p"), gpu=option(count)))
    assert (answer.node, given(world.claim("p"))) == (None, [])
    assert f"Moorage does not support devices with {field}" in answer.message


def test_other_devices_are_still_allocated(world):
    devices = [drawing("mig", compatibilityGroups=["mig"]), drawing("beside"), drawing("apart", "other")]
    world.add(node("n"), pool("n", devices, sharedCounters=COUNTERS)).submit(*with_claim(pod("p")))
    assert given(world.claim("p")) == ["apart"]


def test_a_node_with_such_devices_does_not_pass_for_one_without(world):
    world.add(node("a"), pool("a", gpus(1, **TAKES_CPUS), node="a"), node("b"), pool("b", gpus(1), node="b"))
    assert world.submit(*with_claim(pod("p"))).node == "b"


def test_a_pod_does_not_join_a_claim_whose_device_takes_cpus(world):
    world.add(node("n"), pool("n", gpus(1, **TAKES_CPUS)), allocated(claim("c"), "gpu-0", users=["foreign"]))
    answer = world.submit(pod("p", **using("c")))
    assert (answer.node, "devices with nodeAllocatableResources" in answer.message) == (None, True)


DERIVING = option(derivedAttributes=[{"name": "example.com/numa", "expression": "1"}])


@pytest.mark.parametrize("asked", [DERIVING, {"first": option(), "second": DERIVING}], ids=["exactly", "alternative"])
def test_a_claim_with_derived_attributes_is_refused(world, asked):
    answer = world.add(node("n"), pool("n", gpus(1))).submit(*with_claim(pod("p"), gpu=asked))
    assert (answer.reason, "has derivedAttributes" in answer.message) == ("InvalidSpec", True)


def gpu_and_channel(world, driver, policy=SNN, zone=None):
    channel = device("channel-0", zone, {"type": "channel", "id": 0})
    world.add_node().add(device_class(driver), pool("n", gpus(1, zone=1)), pool("c", [channel], driver=driver))
    return world.submit(*with_claim(lsr("p", 2, policy), gpu=option(), channel=option(of=driver)))


@pytest.mark.parametrize("policy", [SNN, "Restricted"])
def test_a_compute_domain_channel_suits_any_zone(world, policy):
    assert gpu_and_channel(world, CHANNELS, policy).cpus == "8-9"


def test_a_device_of_a_listed_driver_keeps_a_zone_that_it_names(world):
    assert gpu_and_channel(world, CHANNELS, zone=0).refused


@pytest.mark.parametrize(("driver", "cpus"), [("own.example.com", "8-9"), (CHANNELS, None)])
def test_the_drivers_that_suit_any_zone_are_a_setting(driver, cpus):
    answer = gpu_and_channel(World(any_zone_drivers=("own.example.com",)).add(device_class()), driver)
    assert (answer.cpus, "zone of a device is unknown" in answer.message) == (cpus, cpus is None)
