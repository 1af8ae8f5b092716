"""What the planner makes of a node's own report: its devices, and what its kubelet decides by itself."""

import pytest
from msgspec.structs import replace

from moorage.kube.wire.hardware import topology_fields
from moorage.model.hardware import Cpu, Hardware, Kubelet, MemoryZone, PciDevice
from moorage.model.policies import Policy
from tests.support.claims import device, device_class, given, option, pool, with_claim
from tests.support.manifests import SNN, container, ls, lsr, node

FPGA = "example.com/fpga"
PLAIN = Hardware(
    tuple(Cpu(n, n // 2 % 4, n // 8, n // 8) for n in range(16)),
    tuple(MemoryZone(z, {"memory": 2**34}) for z in (0, 1)),
)
STATIC = Kubelet(picks_cpus=True, policy=Policy.SINGLE_ZONE)


def report(world, **hardware):
    fields = topology_fields(replace(PLAIN, **hardware))
    fields["metadata"]["name"] = "n"
    return world.add(device_class(), node("n", allocatable={FPGA: "2"}), fields | {"kind": "NodeResourceTopology"})


def gpu(number, zone, peers=(), fault=""):
    addresses = tuple(f"0000:{each}b:00.0" for each in peers)
    return PciDevice(
        f"0000:{number}b:00.0", "gpu", zone, f"pci0000:{zone}0", uuid=f"GPU-{number}", peers=addresses, fault=fault
    )


def by_uuid(count):
    return pool("n", [device(f"gpu-{number}", attributes={"uuid": f"GPU-{number}"}) for number in range(count)])


@pytest.mark.parametrize(
    "attributes",
    [
        {"uuid": "GPU-1"},
        {"parentUUID": "GPU-1", "uuid": "MIG-7"},
        {"resource.kubernetes.io/pciBusID": "00000000:1B:00.0"},
        {"resource.kubernetes.io/pcieRoot": "pci0000:10"},
        {"resource.kubernetes.io/pcieRoot": ["pci0000:70", "pci0000:10"]},
        {"pciAddr": "0000:1b:00.0"},
        {"parentPciAddr": "0000:1b:00.0"},
    ],
)
def test_a_device_without_a_zone_gets_it_from_the_report_whichever_comes_first(world, attributes):
    report(world).add(pool("n", [device("gpu", attributes=attributes)]))
    assert "zone of a device is unknown" in world.submit(*with_claim(lsr("p", 2, SNN))).message
    assert report(world, devices=(gpu(0, 0), gpu(1, 1)))["p"].cpus == "8-9"


def test_nvlink_peers_are_preferred(world):
    report(world, devices=(gpu(0, 0, [2]), gpu(1, 0, [3]), gpu(2, 0, [0]), gpu(3, 0, [1]))).add(by_uuid(4))
    world.submit(*with_claim(lsr("p", 2, SNN), gpu=option(2)))
    assert given(world.claim("p")) == ["gpu-0", "gpu-2"]


def test_a_failed_gpu_is_not_given_until_it_is_well(world):
    report(world, devices=(gpu(0, 0, fault="GPU is lost"),)).add(by_uuid(1))
    assert "1 tainted node.moorage.io/failed=GPU is lost" in world.submit(*with_claim(ls("p", 1))).message
    assert report(world, devices=(gpu(0, 0),))["p"].node == "n"


TWO = {"containers": [container(name, 1, "1Gi", limits=True) for name in "ab"]}


@pytest.mark.parametrize(
    ("kubelet", "manifest", "advice"),
    [
        (Kubelet(picks_cpus=True), lsr("p", 2, SNN), "topologyManagerPolicy to single-numa-node"),
        (Kubelet(picks_cpus=True), lsr("p", 2, "Restricted"), "topologyManagerPolicy to restricted"),
        (STATIC, ls("p", 2, SNN), "make the pod Guaranteed"),
        (STATIC, lsr("p", 2, SNN, **TWO), "topologyManagerScope to pod"),
        (Kubelet(picks_cpus=True), lsr("p", 2, guaranteed=False), "kubelet would not pin"),
        (Kubelet(), lsr("p", 2, SNN, more={FPGA: 1}), f"it picks {FPGA} itself; claim the device through DRA"),
        (Kubelet(policy=Policy.SINGLE_ZONE), lsr("p", 2, SNN, more={FPGA: 1}), "cpuManagerPolicy to static"),
        (STATIC, lsr("p", 2, SNN, initContainers=TWO["containers"][:1]), "topologyManagerScope to pod"),
        (Kubelet(picks_memory=True), lsr("p", 2, SNN), "memoryManagerPolicy to None"),
        (Kubelet(picks_memory=True), ls("p", "500m", "Restricted", guaranteed=True), "memoryManagerPolicy to None"),
        (Kubelet(picks_memory=True), ls("p", 2, SNN), None),
        (replace(STATIC, picks_memory=True), lsr("p", 2, SNN), None),
        (STATIC, lsr("p", 2, SNN, more={FPGA: 1}), None),
        (replace(STATIC, per_pod=True), lsr("p", 2, SNN, **TWO), None),
        (Kubelet(picks_cpus=True), lsr("p", 2, "BestEffort"), None),
        (Kubelet(plugin_resources=()), lsr("p", 2, SNN, more={FPGA: 1}), None),
    ],
)
def test_a_strict_pod_is_admitted_only_where_its_alignment_is_certain(world, kubelet, manifest, advice):
    answer = report(world, kubelet=kubelet).submit(manifest)
    assert answer.node == (None if advice else "n")
    assert (advice or "") in answer.message
    assert not (answer.cpus and kubelet.picks_cpus)


def test_the_cpus_that_kubelet_picked_count_once_and_where_they_lie(world):
    first = report(world, kubelet=STATIC).submit(lsr("first", 6, SNN))
    assert first.zones.keys() == {0}
    report(world, kubelet=replace(STATIC, pins={first.manifest["metadata"]["uid"]: "8-13"}))
    assert world.submit(lsr("second", 8, SNN)).zones.keys() == {0}


@pytest.mark.parametrize(("picked", "zone_left"), [("0-1", 1), ("8-9", 0)])
def test_a_pods_memory_counts_where_kubelet_put_its_cpus(world, picked, zone_left):
    first = report(world, kubelet=STATIC).submit(lsr("first", 2, SNN, memory="10Gi"))
    report(world, kubelet=replace(STATIC, pins={first.manifest["metadata"]["uid"]: picked}))
    assert world.submit(lsr("second", 2, SNN, memory="10Gi")).zones.keys() == {zone_left}
    assert world.submit(lsr("third", 2, SNN, memory="10Gi")).node is None
