"""Who runs where, and the cgroup files that say so, in each version and under each driver."""

import asyncio
import shutil
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from moorage.enforcer.discovery.sysfs import read_machine
from moorage.enforcer.nri.messages import NO_QUOTA, Container, Resources
from moorage.enforcer.pinning import cpusets
from moorage.enforcer.pinning.pinner import Pinner
from moorage.enforcer.pinning.release import release
from moorage.enforcer.service import Enforcer
from moorage.enforcer.settings import NodeSettings
from moorage.kube.wire.hardware import topology_of
from moorage.model.cpusets import format_cpus
from moorage.model.desired import Enforcement, NodePod
from moorage.model.hardware import Kubelet
from moorage.model.nodes import Node
from moorage.model.placements import Allocation, ZoneAmounts
from moorage.model.pods import PodRef
from moorage.model.policies import Qos
from moorage.model.protobuf import delimited
from moorage.numa.machine import Machine
from moorage.numa.pins import Pins
from moorage.registrar.pods import listed
from moorage.runtime.tasks import cancel_all
from tests.support.manifests import SNN, holding, lsr, pairs, topology
from tests.support.nri import about, limited, listening, updated
from tests.support.sysfs import machine, pci, write
from tests.support.waiting import eventually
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

    def quotas(self, name):
        return [(self.pod(name, "cpu") / each / self.quota_file).read_text().split()[0] for each in (".", "main")]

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


def new_pinner(host, *pods, **hardware):
    pinner = Pinner(NodeSettings(host, state_dir=host / "state"))
    pinner.set_hardware(replace(read_machine(host), **hardware))
    pinner.memory.pods = pods
    pinner.plan(pods)
    return pinner


async def reconcile(host, *pods, by_nri=False, **hardware):
    """As a new process each time."""
    pinner = new_pinner(host, *pods, **hardware)
    report = await pinner.reconcile(by_nri=by_nri)
    pinner.forget_what_is_given_back(None)
    return report


async def test_pins_are_written_repaired_and_given_back(tmp_path, cgroups):
    untouched = cgroups.state("a")
    assert ((await reconcile(tmp_path, member("a"), member("b"))).state, cgroups.state("a")) == (
        Enforcement.OFF,
        untouched,
    )
    for _ in range(2):
        assert (await reconcile(tmp_path, member("a", "8-9", zone=1), member("b"))).state is Enforcement.FULL
        assert (cgroups.state("a"), cgroups.state("b")) == (
            ("8-9", "1", cgroups.unlimited),
            ("0-7,10-15", *untouched[1:]),
        )
        write(cgroups.pod("a"), {"main/cpuset.cpus": "0-15"})
    await reconcile(tmp_path, member("a"), member("b"))
    assert cgroups.quotas("a") == ["200000", "200000"]
    assert (cgroups.state("a"), cgroups.state("b")[0]) == (("0-15", "0-1", "200000"), "0-15")
    assert not list((tmp_path / "state").iterdir())


async def test_a_cgroup_that_has_vanished_or_cannot_be_written_harms_no_other(tmp_path, cgroups):
    cgroups.add("c")
    (cgroups.pod("b") / "main/cpuset.cpus").unlink()
    pinner = Pinner(NodeSettings(tmp_path, state_dir=tmp_path / "state"))
    pinner.set_hardware(read_machine(tmp_path))
    pinner.plan((member("a", "0-1"),))
    shutil.rmtree(cgroups.pod("c"))
    [problem] = (await pinner.reconcile(by_nri=True)).problems
    assert (cgroups.pod("b").name in problem, cgroups.state("a")[0]) == (True, "0-1")


@pytest.mark.parametrize(
    ("owner", "words"),
    [
        ({"kubelet": Kubelet(picks_cpus=True)}, "static"),
        ({"has_koordlet": True}, "koordlet"),
        ({"kubelet": Kubelet(has_cpu_driver=True)}, "dra.cpu"),
    ],
)
async def test_it_stands_down_for_another_owner(tmp_path, cgroups, owner, words):
    untouched = cgroups.state("a")
    report = await reconcile(tmp_path, member("a", "0-1"), **owner)
    assert (cgroups.state("a"), words in (report.problems + report.notes)[0]) == (untouched, True)


async def test_a_pod_on_more_cpus_than_it_requests_keeps_its_quotas(tmp_path, cgroups):
    pod = replace(bound(holding("a", "0-1", 2), "1"), ref=member("a").ref)
    before, _ = listed(Node("n"), [pod], (), {})
    await reconcile(tmp_path, *before)
    assert cgroups.quotas("a") == [cgroups.unlimited] * 2
    write(cgroups.pod("a", "cpu"), {cgroups.quota_file: 10000, f"main/{cgroups.quota_file}": 10000})
    await reconcile(tmp_path, *before)  # kubelet is ahead of the registrar
    await reconcile(tmp_path, *listed(Node("n"), [replace(pod, requests={"cpu": 100})], before, {})[0])
    assert (cgroups.state("a")[0], cgroups.quotas("a")) == ("0-1", ["10000", "10000"])


@pytest.mark.parametrize("by_nri", [False, True])
async def test_a_pods_quota_covers_its_containers_even_if_its_growth_was_missed(tmp_path, cgroups, by_nri):
    pinner = new_pinner(tmp_path, member("a", "0-3"))
    await pinner.reconcile(by_nri=by_nri)
    if by_nri:
        pinner.note_quota(uid("a"), "main", 400000)
    else:
        write(cgroups.pod("a", "cpu"), {f"main/{cgroups.quota_file}": 400000})
    await pinner.reconcile(by_nri=by_nri)
    await reconcile(tmp_path, member("a"))
    assert cgroups.quotas("a") == ["400000", "400000"]


@pytest.mark.parametrize(
    ("what", "allowed", "words"), [("cpus", "0-7", "CPUs 8-9"), ("cpus", "0-8", "CPUs 9"), ("mems", "0", "zone 1")]
)
async def test_what_a_pods_cgroup_does_not_allow_is_reported(tmp_path, cgroups, what, allowed, words):
    write(cgroups.pod("a"), {f"cpuset.effective_{what}": allowed, f"cpuset.{what}.effective": allowed})
    report = await reconcile(tmp_path, member("a", "8-9", zone=1))
    assert (report.state, [each.endswith(words) for each in report.problems]) == (Enforcement.PARTIAL, [True])


EVERYWHERE, THE_REST, ITS_OWN = 0xFFFF, 0xFCFF, 0x300


@pytest.fixture
async def served(tmp_path):
    """An enforcer's plugin and reconciler, without its bus, and a runtime on which the shared pod `b` runs."""
    cgroups = Cgroups(machine(tmp_path, ZONES), 1, "cgroupfs")
    for name in "ab":
        cgroups.add(name)
    enforcer = Enforcer("n", "nats://unused", NodeSettings(tmp_path, nri=tmp_path / "s", state_dir=tmp_path / "state"))

    def hear_of(*pods):
        enforcer._pinner.memory.pods = pods
        enforcer._distribute()

    async with listening(tmp_path / "s") as connections:
        enforcer._on_hardware(read_machine(tmp_path))
        tasks = [asyncio.create_task(each) for each in (enforcer._serve_runtime(), enforcer._keep_pins())]
        runtime = await connections.get()
        assert await runtime.ask("Synchronize", about(uid("b"), "shared")) == b""
        yield cgroups, runtime, hear_of
        await cancel_all(tasks)


async def test_the_runtime_hears_of_changes_only_in_answers(tmp_path, served):
    """containerd/containerd#13733"""
    cgroups, runtime, hear_of = served
    hear_of(member("a", "8-9"), member("b"))
    answer = await runtime.ask("CreateContainer", about(uid("a"), "main", 150000))
    assert updated(answer, 2) == {"shared": Resources(THE_REST)}
    answer = await runtime.ask("UpdateContainer", about(uid("a"), "main", -1) + delimited(3, limited(50000)))
    assert updated(answer) == {"main": Resources(ITS_OWN, 0, NO_QUOTA)}
    await eventually(lambda: (cgroups.state("b")[0], cgroups.quotas("a")) == ("0-7,10-15", ["-1", "-1"]))

    hear_of(member("a"), member("b"))
    await eventually(lambda: (cgroups.state("b")[0], cgroups.quotas("a")) == ("0-15", ["200000", "50000"]))
    record = tmp_path / "state/pinning.json"
    assert record.exists()
    answer = await runtime.ask("StopContainer", about(uid("c"), "other"))
    assert updated(answer) == {"shared": Resources(EVERYWHERE), "main": Resources(EVERYWHERE, 0, 50000)}
    await eventually(lambda: not record.exists())
    assert runtime.calls == ["RegisterPlugin"]


async def test_memory_that_is_slow_to_move_holds_up_neither_the_answer_nor_the_shared_pods(served, monkeypatch):
    cgroups, runtime, hear_of = served
    moved, real_write = threading.Event(), cpusets._write

    def slow_write(path, text):
        assert path.name != "cpuset.mems" or moved.wait(20)
        real_write(path, text)

    monkeypatch.setattr(cpusets, "_write", slow_write)
    hear_of(member("a", "8-9", zone=1), member("b"))
    try:
        assert updated(await runtime.ask("CreateContainer", about(uid("a"), "main")), 2).keys() == {"shared"}
        await eventually(lambda: cgroups.state("b")[0] == "0-7,10-15")
        assert cgroups.state("a")[1] == "0-1"
    finally:
        moved.set()
    await eventually(lambda: cgroups.state("a")[1] == "1")


async def test_clean_up_is_done_only_when_the_runtime_has_been_told(tmp_path):
    (cgroups := Cgroups(machine(tmp_path, ZONES), 1, "cgroupfs")).add("a")
    await reconcile(tmp_path, member("a", "8-9"), by_nri=True)
    [problem] = await release(new_pinner(tmp_path), tmp_path / "s")
    assert ("was not told" in problem, cgroups.state("a")[0]) == (True, "0-15")
    async with listening(tmp_path / "s") as connections:
        releasing = asyncio.create_task(release(new_pinner(tmp_path), tmp_path / "s"))
        answer = await (await connections.get()).ask("Synchronize", about(uid("a"), "main", -1))
        assert (updated(answer), await releasing) == ({"main": Resources(EVERYWHERE, 0, 200000)}, [])
    assert not list((tmp_path / "state").iterdir())


async def test_beside_another_nri_plugin_it_puts_quotas_back_and_stays_down_until_that_ones_pods_go(tmp_path, cgroups):
    pinned = member("a", "0-1", zone=0)
    await reconcile(tmp_path, pinned)
    assert (cgroups.state("a")[:2], cgroups.state("b")[0]) == (("0-1", "0"), "2-15")
    pinner = new_pinner(tmp_path, pinned)
    pinner.note_given_cpuset(uid("b"), Container("c", "s", False, 0))
    assert pinner.resources_of(uid("b"), "c")
    pinner.note_given_cpuset(uid("b"), Container("c", "s", False, 0, has_cpus=True))
    assert (pinner.resources_of(uid("a"), "main"), pinner.resources_of(uid("b"), "c")) == (None, None)

    write(cgroups.pod("a") / "main", {"cpuset.cpus": "4-5"})
    report = await reconcile(tmp_path, pinned)
    assert (report.state, "another NRI plugin" in report.problems[0]) == (Enforcement.NONE, True)
    assert (cgroups.state("a")[:2], cgroups.quotas("a")) == (("4-5", "0-1"), ["200000", "200000"])
    assert cgroups.state("b")[0] == "0-15"
    shutil.rmtree(cgroups.pod("b"))
    assert ((await reconcile(tmp_path, pinned)).state, cgroups.state("a")[0]) == (Enforcement.FULL, "0-1")


def test_memory_that_kubelet_binds_is_no_sign_of_another_plugin(tmp_path, cgroups):
    for picks_memory in (True, False):
        pinner = new_pinner(tmp_path, kubelet=Kubelet(picks_memory=picks_memory))
        pinner.note_given_cpuset(uid("b"), Container("c", "s", False, 0, has_mems=True))
        assert bool(pinner.obstacle) != picks_memory


async def test_the_cgroup_that_crun_nests_in_a_containers_gets_the_cpuset_and_the_quota(tmp_path):
    (cgroups := Cgroups(machine(tmp_path, ZONES), 2, "systemd")).add("a")
    files = {"cpuset.cpus": "0", "cpuset.mems": "1", "cpu.max": cgroups.limited}
    nested = write(cgroups.pod("a") / "main/container", files)
    await reconcile(tmp_path, member("a", "0-3", zone=0))
    assert [(nested / name).read_text() for name in files] == ["0-3", "0", "max"]
    await reconcile(tmp_path)
    assert [(nested / name).read_text() for name in files] == ["0-15", "0-1", "200000"]


async def test_a_gpus_memory_is_never_charged_and_is_open_to_a_pod_whose_memory_is_bound(tmp_path):
    pci(
        machine(tmp_path, ZONES | {2: [], 3: []}, gib=lambda zone: 16 * (zone != 3)),
        "0009:01:00.0",
        "0x030200",
        0,
        vendor="0x10de",
    )
    zones = topology_of("n", read_machine(tmp_path)).zones
    assert [zone.allocatable["memory"] // 2**30 for zone in zones] == [16, 16, 0, 0]
    (cgroups := Cgroups(tmp_path, 2, "systemd")).add("a")
    await reconcile(tmp_path, member("a", "8-9", zone=1))
    assert cgroups.state("a")[:2] == ("8-9", "1-2")
    await reconcile(tmp_path)
    assert cgroups.state("a")[1] == "0-2"
    write(tmp_path / "sys/devices/system/node/node2", {"cpu16/online": 0})
    assert [zone.gpu_bytes for zone in read_machine(tmp_path).zones] == [0] * 4, "its CPUs are only offline"
