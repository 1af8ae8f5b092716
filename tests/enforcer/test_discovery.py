"""From sysfs trees to the topology that the planner reads."""

import json
import os
import random
import shutil

import pytest

from moorage.cli.commands._handlers.doctor.node import _kubelet as kubelet_findings
from moorage.enforcer.discovery.neighbours import KubeletReader
from moorage.enforcer.discovery.watching import discover
from moorage.enforcer.settings import NodeSettings
from moorage.kube.wire.hardware import topology_fields, topology_of
from moorage.model.hardware import Kubelet, PciDevice
from moorage.model.policies import Policy
from tests.support.manifests import pairs
from tests.support.sysfs import listed, machine, pci, process, write

GIB = 2**30
MACHINES = {
    "two sockets with SMT": ({0: [[0, 4], [1, 5]], 1: [[2, 6], [3, 7]]}, {}),
    "eight zones": ({zone: pairs(4 * zone, 4) for zone in range(8)}, {"socket": lambda zone: zone // 4}),
    "zones without CPUs or memory": (
        {0: pairs(0, 4), 1: pairs(4, 4), 2: [], 3: []},
        {"gib": lambda zone: 16 * (zone != 1)},
    ),
    "hybrid cores": ({0: [[0, 1], [2, 3], [4], [5], [6], [7]]}, {}),
    "sparse ids": ({0: [[0, 8]], 8: [[130, 138], [200]], 255: []}, {"offline": [1, 9]}),
}


@pytest.mark.parametrize(("zones", "options"), MACHINES.values(), ids=MACHINES)
def test_the_planner_sees_the_machine_as_it_is(tmp_path, zones, options):
    hardware = discover(machine(tmp_path, zones, **options))
    topology, socket = topology_of("n", hardware), options.get("socket", lambda zone: zone)
    assert (hardware.problems, topology.problem, hardware.offline_cpus) == ((), "", listed(options.get("offline", ())))
    assert {zone.id: [(core.socket, core.cpus) for core in zone.cores] for zone in topology.zones} == {
        zone: [(socket(zone), listed(core)) for core in cores] for zone, cores in zones.items()
    }
    for zone in topology.zones:
        cpus, gib = sum(map(len, zones[zone.id])), options.get("gib", lambda zone: 16)(zone.id)
        assert zone.allocatable == {"cpu": 1000 * cpus, "memory": gib * GIB}
        assert zone.distances == tuple(
            10 if z == zone.id else 12 if socket(z) == socket(zone.id) else 32 for z in zones
        )
    assert hardware.caches == tuple(listed(cpu for core in cores for cpu in core) for cores in zones.values() if cores)


@pytest.fixture
def host(tmp_path):
    return machine(tmp_path, {0: pairs(0, 4), 1: pairs(4, 4)})


def test_hugepages_are_taken_out_of_memory_and_isolated_cpus_are_set_aside(host):
    pages = "sys/devices/system/node/node1/hugepages/hugepages-{}kB/nr_hugepages"
    write(host, {pages.format(2048): 512, pages.format(1048576): 4, "sys/devices/system/cpu/isolated": "6-7"})
    topology = topology_of("n", discover(host))
    assert topology.zones[1].allocatable == {
        "cpu": 4000,
        "hugepages-1Gi": 4 * GIB,
        "hugepages-2Mi": GIB,
        "memory": 11 * GIB,
    }
    assert (topology.reserved_cpus, topology.unshared_cpus) == ("6-7", "6-7")


def test_nics_and_gpus_have_a_zone_and_a_root(host):
    pci(host, "0000:3b:00.0", "0x030200", 0)
    pci(host, "0000:86:00.0", "0x020700", 1, **{"net/ib0/mtu": 4092})
    pci(host, "0000:86:00.1", "0x020700", 1, physfn="")
    pci(host, "0000:af:00.0", "0x020000", -1)
    pci(host, "0000:00:17.0", "0x010601", 0)
    assert topology_of("n", discover(host)).devices == (
        PciDevice("0000:3b:00.0", "gpu", 0, "pci0000:3b"),
        PciDevice("0000:86:00.0", "nic", 1, "pci0000:86", "ib0"),
        PciDevice("0000:af:00.0", "nic", None, "pci0000:af"),
    )


def test_a_kernel_without_numa_has_one_zone(host):
    shutil.rmtree(host / "sys/devices/system/node")
    [zone] = topology_of("n", discover(write(host, {"proc/meminfo": "MemTotal: 1048576 kB"}))).zones
    assert zone.allocatable == {"cpu": 8000, "memory": GIB}


def test_kubelets_flags_overrule_its_files_and_its_state_tells_its_pins(host):
    process(
        host, 40, "kubelet", "--config", "/etc/k.yaml", "--config-dir=/etc/k.d", "--reserved-cpus=0,4", "--root-dir=/k"
    )
    state = {"policyName": "static", "entries": {"uid": {"a": "2", "b": "3"}}}
    files = {
        "etc/k.yaml": "reservedSystemCPUs: '0'\ntopologyManagerPolicy: restricted\ntopologyManagerScope: pod",
        "etc/k.d/10.conf": "topologyManagerPolicy: single-numa-node",
        "etc/k.d/20.conf": "cpuManagerPolicyOptions: {full-pcpus-only: 'true'}",
        "k/cpu_manager_state": json.dumps(state),
        "k/device-plugins/kubelet_internal_checkpoint": json.dumps({"Data": {"RegisteredDevices": {"a.io/b": ["0"]}}}),
    }
    hardware = discover(write(host, files))
    assert hardware.kubelet == Kubelet(True, False, True, Policy.SINGLE_ZONE, True, "0,4", {"uid": "2-3"}, ("a.io/b",))
    assert topology_fields(hardware)["topologyPolicies"] == ["SingleNUMANodePodLevel"]
    topology = topology_of("n", hardware)
    assert (topology.reserved_cpus, topology.kubelet.pins, topology.kubelet.per_pod) == ("0,4", {"uid": "2-3"}, True)


def test_kubelets_settings_outlast_its_restart_and_a_file_that_cannot_be_read(host):
    process(host, 7, "kubelet", "--config=/etc/k.json", "--topology-manager-policy=restricted")
    write(host, {"etc/k.json": '{\n\t"reservedSystemCPUs": "0-1"\n}'})
    reader, settings = KubeletReader(host), Kubelet(policy=Policy.RESTRICTED, reserved_cpus="0-1")
    assert discover(host, reader).kubelet == settings
    shutil.rmtree(host / "proc/7")
    assert reader.read(None) == (settings, [])
    (host / "etc/k.json").unlink()
    assert reader.read(None) == (settings, [f"kubelet's {host}/etc/k.json cannot be read: No such file or directory"])


@pytest.mark.parametrize(
    "text", ["providerID: 2024-13-45", "a: 0x_", "reservedSystemCPUs:", "reservedSystemCPUs: null"]
)
def test_a_configuration_that_kubelet_takes_is_no_problem(host, text):
    assert discover(write(host, {"var/lib/kubelet/config.yaml": text})).problems == ()


def test_the_doctor_names_a_memory_manager_without_a_cpu_manager(host):
    hardware = discover(write(host, {"var/lib/kubelet/config.yaml": "memoryManagerPolicy: Static"}))
    assert any("memoryManagerPolicy to None" in each.fix for each in kubelet_findings(hardware, NodeSettings(host)))


def test_an_interface_whose_name_is_not_utf_8(host):
    pci(host, "0000:1b:00.0", "0x020000", 0, **{os.fsdecode(b"net/eth\xe9/mtu"): 1500})
    assert [each.name for each in topology_of("n", discover(host)).devices] == ["eth\ufffd"]


def test_only_a_process_of_the_host_counts_as_koordlet(host):
    process(host, 50, "koordlet", nested=True)
    assert not discover(host).has_koordlet
    process(host, 51, "koordlet")
    assert discover(host).has_koordlet


@pytest.mark.parametrize("seed", range(30))
def test_odd_or_missing_files_never_stop_it_or_make_a_topology_that_cannot_be_read(host, seed):
    rng = random.Random(seed)
    pci(host, "0000:3b:00.0", "0x030200", 0)
    write(host, {"var/lib/kubelet/config.yaml": "reservedSystemCPUs: '0'", "var/lib/kubelet/cpu_manager_state": "{}"})
    files = sorted(each for each in host.rglob("*") if each.is_file())
    for file in rng.sample(files, rng.choice([1, 5, 40])):
        junk = rng.choice([None, b"", b"-1", b"\xff\x00", b"9" * 30, b"3-1", b"0-9000", b"a: [", b"[]", b"1 2 3"])
        file.unlink() if junk is None else file.write_bytes(junk)
    hardware = discover(host)
    assert topology_of("n", hardware).problem == ""
    assert hardware.cpus or hardware.problems


@pytest.mark.parametrize(
    ("socket", "found"), [("dra.cpu-reg.sock", True), ("dra.cpu-1f0c-reg.sock", True), ("dra.cpus-reg.sock", False)]
)
def test_the_cpu_dra_driver_is_found_among_kubelets_plugins(tmp_path, socket, found):
    write(machine(tmp_path, {0: pairs(0, 4)}), {f"var/lib/kubelet/plugins_registry/{socket}": ""})
    assert discover(tmp_path).kubelet.has_cpu_driver == found
