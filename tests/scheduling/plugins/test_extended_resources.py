"""The claim that Moorage makes for extended resources, when a pod has init containers."""

from collections import Counter
from itertools import combinations

import pytest

from tests.support.claims import device_class, devices_by_container, given, gpus, pool
from tests.support.manifests import container, node, pod

GPU = "nvidia.com/gpu"


@pytest.fixture
def world(world):
    return world.add(device_class(extendedResourceName=GPU))


def gpu_pod(*counts):
    """Each is a container: `i` for a plain init container, `s` for a sidecar or `m`, and then its GPUs."""
    made = [
        container(f"{each[0]}{at}", more={GPU: each[1:]}, **{"restartPolicy": "Always"} if each[0] == "s" else {})
        for at, each in enumerate(counts)
    ]
    mains = [each for each in made if each["name"][0] == "m"]
    return pod("p", initContainers=[each for each in made if each not in mains], containers=mains or [container()])


def held(world, counts):
    """How many GPUs the pod holds. Each container must have enough, and share none with one that runs beside it."""
    [made] = world.claims
    used = devices_by_container(world["p"].manifest, made)
    names = [f"{each[0]}{at}" for at, each in enumerate(counts)]
    for name, asked in zip(names, counts, strict=True):
        assert len(used[name]) >= int(asked[1:]) if name[0] == "i" else len(used[name]) == int(asked[1:])
    assert not any(used[first] & used[later] for first, later in combinations(names, 2) if first[0] != "i")
    assert world["p"].node
    return len(given(made))


def new_node(name):
    manifest = node(name)
    manifest["status"]["declaredFeatures"] = ["RestartAllContainersOnContainerExits"]
    return manifest


CASES = [
    # The containers, the pod's peak, and what it holds on 1.34.
    ("i8 m8", 8, 8),
    ("i4 m4", 4, 4),
    ("i1 m4", 4, 4),
    ("i2 i3 i1", 3, 3),
    ("i2 s2 m1", 3, 3),
    ("s2 i2 m2", 4, 4),
    ("i4 m2 m2", 4, 8),
    ("i5 i4 m3", 5, 8),
    ("i3 s1 i3 m1", 4, 5),
]


@pytest.mark.parametrize(("counts", "peak"), [(counts, peak) for counts, peak, _ in CASES])
def test_the_claim_holds_the_peak(world, counts, peak):
    world.add(new_node("n"), pool("n", gpus(8))).submit(gpu_pod(*counts.split()))
    assert held(world, counts.split()) == peak


def test_one_device_serves_an_init_container_and_then_the_main_one(world):
    assert world.add(new_node("n"), pool("n", gpus(1))).submit(gpu_pod("i1", "m1")).node == "n"


def test_during_an_upgrade_the_pod_goes_to_the_node_where_its_peak_is_enough(world):
    world.add(node("a"), pool("a", gpus(8), node="a"), new_node("b"), pool("b", gpus(8), node="b"))
    assert world.submit(gpu_pod("i8", "m4", "m4")).node == "b"
    assert held(world, ["i8", "m4", "m4"]) == 8


@pytest.mark.parametrize(("counts", "on_1_34"), [(counts, old) for counts, _, old in CASES])
def test_on_1_34_each_container_uses_one_request(world, counts, on_1_34):
    world.add(node("n"), pool("n", gpus(8))).submit(gpu_pod(*counts.split()))
    assert held(world, counts.split()) == on_1_34
    mappings = world["p"].manifest["status"]["extendedResourceClaimStatus"]["requestMappings"]
    assert set(Counter(each["containerName"] for each in mappings).values()) == {1}


def test_an_init_container_does_not_reuse_another_resource(world):
    nics = device_class("nic.example.com", extendedResourceName="example.com/nic")
    world.add(node("n"), nics, pool("n", gpus(1)), pool("nics", [{"name": "nic"}], driver="nic.example.com"))
    answer = world.submit(pod("p", more={GPU: 1}, initContainers=[container("init", more={"example.com/nic": 1})]))
    assert devices_by_container(answer.manifest, world.claims[0]) == {"init": {"nic"}, "main": {"gpu-0"}}
