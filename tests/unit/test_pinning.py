"""Who runs where, and the cgroup files that say so, in each version and under each driver."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from moorage.enforcer.discovery.sysfs import read_machine
from moorage.enforcer.pinning.pinner import Pinner
from moorage.enforcer.settings import NodeSettings
from moorage.model.cpusets import format_cpus
from moorage.model.desired import Enforcement, NodePod
from moorage.model.hardware import Kubelet
from moorage.model.nodes import Node
from moorage.model.placements import Allocation, ZoneAmounts
from moorage.model.pods import PodRef
from moorage.model.policies import Qos
from moorage.numa.machine import Machine
from moorage.numa.pins import Pins
from moorage.registrar.pods import listed
from tests.support.manifests import SNN, holding, lsr, pairs, topology
from tests.support.sysfs import machine, write
from tests.support.world import fact_of

ZONES = {0: pairs(0, 8), 1: pairs(8, 8)}
MACHINE = Machine.of(
    fact_of(topology("n", {zone: (cores, {"memory": "16Gi"}) for zone, cores in ZONES.items()})).topology
)


def uid(name):
    return f"{name * 8}-0000-0000-0000-000000000000"


def member(name, cpus="", qos=Qos.LS, zone=None):
    charges = () if zone is None else (ZoneAmounts(zone, {"cpu": 1000, "memory": 1}),)
    return NodePod(
        PodRef(uid(name), "default", name), qos=qos, allocation=Allocation(cpus, charges), binds_memory=bool(charges)
    )


def where(pins, name):
    return (cpuset := pins.cpuset_of(uid(name))) and (format_cpus(cpuset.cpus), format_cpus(cpuset.zones))


def test_each_kind_of_pod_has_its_pool():
    pods = (
        member("a", "0-1", Qos.LSE),
        member("b", "8-11", Qos.LSR, 1),
        member("c"),
        member("d", qos=Qos.BE),
        member("e", zone=1),
    )
    assert [where(Pins(MACHINE, pods), name) for name in "abcdef"] == [
        ("0-1", ""),
        ("8-11", "1"),
        ("2-7,12-15", ""),
        ("2-15", ""),
        ("12-15", "1"),
        ("2-7,12-15", ""),
    ]
    assert where(Pins(MACHINE, pods, binds_memory=False), "b") == ("8-11", "")


def test_without_a_pin_only_a_pod_under_a_policy_is_touched():
    assert [where(Pins(MACHINE, [member("a"), member("b", zone=0)]), name) for name in "ab"] == [None, ("0-7", "0")]


@given(
    st.lists(st.tuples(st.integers(0, 2**18 - 1), st.sampled_from(Qos), st.sampled_from([None, 0, 1, 5])), max_size=6)
)
def test_whatever_the_pods_claim_no_set_is_empty_and_no_cpu_is_pinned_twice(claims):
    pods = [member(name, format_cpus(cpus), *rest) for name, (cpus, *rest) in zip("abcdef", claims, strict=False)]
    pins, taken = Pins(MACHINE, pods), 0
    for cpuset in filter(None, (pins.cpuset_of(uid(name)) for name in "abcdef0")):
        assert cpuset.cpus
        assert (cpuset.cpus & ~MACHINE.cpus, cpuset.zones & ~0b11, cpuset.pinned and cpuset.cpus & taken) == (0, 0, 0)
        taken |= cpuset.cpus if cpuset.pinned else 0


def bound(manifest, created):
    manifest["metadata"] |= {"uid": manifest["metadata"]["name"], "creationTimestamp": created}
    return fact_of(manifest).pod


def test_of_two_pods_with_one_cpu_the_planners_choice_wins_then_the_incumbent_then_the_older():
    old, new = bound(holding("old", "0-3", 4), "1"), bound(holding("new", "2-5", 4), "2")

    def losers(before=(), **decided):
        return list(listed(Node("n"), [new, old], before, decided)[1])

    incumbent, _ = listed(Node("n"), [new], (), {})
    assert (losers(), losers(incumbent), losers(incumbent, old=old.allocation)) == (["new"], ["old"], ["new"])
    greedy = bound(holding("greedy", "0-15", 1), "0")
    entries, conflicts = listed(Node("n"), [greedy, old], (), {})
    assert ([each.allocation.cpus for each in entries], "more than it requests" in conflicts["greedy"]) == (
        ["", "0-3"],
        True,
    )


@pytest.mark.parametrize(
    ("policy", "charged", "binds"),
    [(SNN, "2Gi", True), (None, "2Gi", False), ("BestEffort", "2Gi", True), ("BestEffort", "1Gi", False)],
)
def test_memory_is_bound_under_a_policy_whose_zones_hold_all_of_it(policy, charged, binds):
    status = {"cpuset": "0", "numaNodeResources": [{"node": 0, "resources": {"cpu": "1", "memory": charged}}]}
    [entry], _ = listed(Node("n"), [bound(lsr("p", 1, policy, status=status, nodeName="n"), "")], (), {})
    assert entry.binds_memory == binds


class Cgroups:
    def __init__(self, root, version, driver):
        self.root, self.version, self.driver = root / "sys/fs/cgroup", version, driver
        self.quota_file = "cpu.max" if version == 2 else "cpu.cfs_quota_us"
        self.limited, self.unlimited = ("200000 100000", "max") if version == 2 else ("200000", "-1")
        write(self.root, {"cgroup.controllers": "cpuset cpu"} if version == 2 else {"cpuset/tasks": ""})

    def pod(self, name, controller="cpuset"):
        by_systemd = (
            f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid(name).replace('-', '_')}.slice"
        )
        path = by_systemd if self.driver == "systemd" else f"kubepods/burstable/pod{uid(name)}"
        return self.root / ("" if self.version == 2 else controller) / path

    def add(self, name):
        start = ("", "") if self.version == 2 else ("0-15", "0-1")
        write(self.pod(name) / "main", {"cpuset.cpus": start[0], "cpuset.mems": start[1], "cpuset.memory_migrate": 0})
        write(self.pod(name, "cpu"), {self.quota_file: self.limited, f"main/{self.quota_file}": self.limited})

    def state(self, name):
        files = (
            self.pod(name) / "main/cpuset.cpus",
            self.pod(name) / "main/cpuset.mems",
            self.pod(name, "cpu") / self.quota_file,
        )
        return tuple(each.read_text().strip() for each in files)


@pytest.fixture(params=[(1, "cgroupfs"), (1, "systemd"), (2, "cgroupfs"), (2, "systemd")], ids=str)
def cgroups(tmp_path, request):
    cgroups = Cgroups(machine(tmp_path, ZONES), *request.param)
    for name in "ab":
        cgroups.add(name)
    return cgroups


def reconcile(host, *pods, **hardware):
    """As a new process each time."""
    pinner = Pinner(NodeSettings(host, state_dir=host / "state"))
    pinner.set_hardware(replace(read_machine(host), **hardware))
    pinner.memory.pods = pods
    pinner.plan(pods)
    report = pinner.reconcile(by_nri=True)
    pinner.forget_what_is_given_back()
    return report


def test_pins_are_written_repaired_and_given_back(tmp_path, cgroups):
    untouched = cgroups.state("a")
    assert (reconcile(tmp_path, member("a"), member("b")).state, cgroups.state("a")) == (Enforcement.OFF, untouched)
    for _ in range(2):
        assert reconcile(tmp_path, member("a", "8-9", zone=1), member("b")).state is Enforcement.FULL
        assert (cgroups.state("a"), cgroups.state("b")) == (
            ("8-9", "1", cgroups.unlimited),
            ("0-7,10-15", *untouched[1:]),
        )
        write(cgroups.pod("a"), {"main/cpuset.cpus": "0-15"})
    reconcile(tmp_path, member("a"), member("b"))
    assert (cgroups.state("a"), cgroups.state("b")[0]) == (("0-15", "0-1", cgroups.limited), "0-15")
    assert not list((tmp_path / "state").iterdir())


def test_a_cgroup_that_has_vanished_or_cannot_be_written_harms_no_other(tmp_path, cgroups):
    cgroups.add("c")
    (cgroups.pod("b") / "main/cpuset.cpus").unlink()
    pinner = Pinner(NodeSettings(tmp_path, state_dir=tmp_path / "state"))
    pinner.set_hardware(read_machine(tmp_path))
    pinner.plan((member("a", "0-1"),))
    shutil.rmtree(cgroups.pod("c"))
    [problem] = pinner.reconcile(by_nri=True).problems
    assert (cgroups.pod("b").name in problem, cgroups.state("a")[0]) == (True, "0-1")


@pytest.mark.parametrize(
    ("owner", "words"), [({"kubelet": Kubelet(picks_cpus=True)}, "static"), ({"has_koordlet": True}, "koordlet")]
)
def test_it_stands_down_for_another_owner(tmp_path, cgroups, owner, words):
    untouched = cgroups.state("a")
    report = reconcile(tmp_path, member("a", "0-1"), **owner)
    assert (cgroups.state("a"), words in (report.problems + report.notes)[0]) == (untouched, True)
