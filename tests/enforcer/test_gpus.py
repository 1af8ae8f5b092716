"""Through the real pynvml, against a stand-in library."""

import asyncio
import shutil
import subprocess

import pytest

from moorage.enforcer._gpu_usage import GpuAverages
from moorage.enforcer.discovery.gpus import Gpus
from moorage.enforcer.tc.traffic import Traffic
from moorage.enforcer.telemetry import Telemetry
from moorage.events.nodes import GpuUsageReported
from moorage.model.hardware import GpuUsage, PciDevice
from moorage.runtime.telemetry.metrics import REGISTRY
from tests.support.needs import need
from tests.support.sysfs import write
from tests.support.waiting import eventually

ADDRESSES = [f"0000:{number}b:00.0" for number in range(1, 5)]


@pytest.fixture
def state(tmp_path, monkeypatch, pytestconfig):
    need(shutil.which("cc"), "a C compiler")
    source = pytestconfig.rootpath / "tests/support/nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", source], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("NVML_STATE", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
async def gpus(tmp_path):
    yield (gpus := Gpus(tmp_path))
    await gpus.close()


async def test_gpus_with_their_peers_are_joined_to_what_sysfs_knows(state, gpus):
    assert await gpus.ask()
    joined = gpus.joined_to([PciDevice(ADDRESSES[0], "gpu", 1, "pci0000:1b"), nic := PciDevice("0000:af:00.0", "nic")])
    assert (joined[0], joined[-1]) == (
        PciDevice(ADDRESSES[0], "gpu", 1, "pci0000:1b", "Stand-in", "GPU-0", (ADDRESSES[1],)),
        nic,
    )
    assert [each.peers for each in joined[:4]] == [(ADDRESSES[other],) for other in (1, 0, 3, 2)]


async def test_faults_come_and_go_and_a_lost_gpu_keeps_its_identity(state, gpus):
    await gpus.ask()
    state.write_text("ecc 0, remap 1, lost 2, ecc 3")
    await gpus.ask()
    assert {each.uuid: each.fault for each in gpus.found} == {
        "GPU-0": "it has uncorrectable memory errors",
        "GPU-1": "remapping a memory row failed",
        "GPU-2": "GPU is lost",
        "GPU-3": "",
    }
    state.unlink()
    await gpus.ask()
    assert not any(each.fault for each in gpus.found)


async def test_a_gpu_that_was_lost_before_the_start_is_found_among_the_drivers(tmp_path, state, gpus):
    write(tmp_path / "sys/bus/pci/drivers/nvidia", dict.fromkeys([*ADDRESSES, "bind"], ""))
    state.write_text("lost 2")
    await gpus.ask()
    assert {each.address: each.fault for each in gpus.found if each.fault} == {ADDRESSES[2]: "GPU is lost"}
    assert gpus.problem == "NVML cannot reach GPU 2: GPU is lost"
    state.unlink()
    await gpus.ask()
    assert ([each.fault for each in gpus.found], gpus.problem) == ([""] * 4, "")


async def test_a_library_that_cannot_start_is_named(state, gpus):
    state.write_text("broken 0")
    assert (await gpus.ask(), "NVML cannot start" in gpus.problem) == (False, True)


async def test_a_call_that_hangs_is_named_and_what_was_known_is_kept(state, gpus):
    await gpus.ask()
    before = gpus.found
    state.write_text("hang 1")
    gpus.patience_seconds = 0.05
    for _ in range(2):
        await gpus.ask()
        assert (gpus.found, "has not answered" in gpus.problem) == (before, True)
    state.write_text("remap 3")
    gpus.patience_seconds = 30
    await gpus.ask()
    assert (gpus.problem, bool(gpus.found[3].fault)) == ("", True)


async def test_no_nvml_is_no_problem(tmp_path, monkeypatch, gpus):
    (tmp_path / "libnvidia-ml.so.1").write_text("It cannot be loaded, and hides the real one if there is one.")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert (await gpus.ask(), gpus.found, gpus.problem) == (False, (), "")


async def test_nvml_is_held_only_during_a_round(state, gpus):
    state.write_text("hang 0")
    asking, held = asyncio.create_task(gpus.ask()), state.with_suffix(".held")
    await eventually(held.exists)
    state.unlink()
    assert (await asking, held.exists(), await gpus.ask(), len(gpus.found)) == (True, False, True, 4)


async def test_a_gpu_that_a_critical_xid_has_left_in_need_of_recovery_has_failed(state, gpus):
    state.write_text("reset 0, reboot 1, reset 2, old 2")
    await gpus.ask()
    needs = "after a critical error it needs"
    assert [each.fault for each in gpus.found] == [f"{needs} a reset", f"{needs} a reboot of the node", "", ""]


async def test_usage_is_read_of_each_gpu_that_can_be_reached(state, gpus):
    state.write_text("mig 1, lost 2, lost 3")
    await gpus.ask()
    assert gpus.usage == (GpuUsage("GPU-0", ADDRESSES[0], 10, 1, 80), GpuUsage("GPU-1", ADDRESSES[1], None, 2, 80))
    state.write_text("broken 0")
    assert (await gpus.ask(), gpus.usage) == (False, ())


def test_samples_become_one_mean_for_each_period_and_a_gap_belongs_to_none():
    def sample(busy):
        return GpuUsage("a", "1", busy, int(busy), 80), GpuUsage("b", "2")

    averages = GpuAverages("n")
    rounds = [(), *(sample(100 * (n % 2)) for n in range(60)), sample(8), (), (), sample(4), ()]
    assert [report for at, each in enumerate(rounds, 1) if (report := averages.add(each, at))] == [
        GpuUsageReported("n", 2, 61, sample(50)),
        GpuUsageReported("n", 61, 63, sample(8)),
        GpuUsageReported("n", 65, 66, sample(4)),
    ]


async def test_a_gpu_that_leaves_the_driver_is_no_longer_listed(state, gpus):
    await gpus.ask()
    state.write_text("gone 3")
    await gpus.ask()
    assert [each.address for each in gpus.found] == ADDRESSES[:3]


async def test_usage_is_served_as_metrics_less_what_is_not_known():
    with (telemetry := Telemetry("n", Traffic())).observing(str):
        telemetry.gpus = GpuUsage("a", "1", 25, 3, 80), GpuUsage("b", "2", None, 0, 80)
        names = "utilization_ratio", "memory_used_bytes", "memory_total_bytes"
        labels = {"uuid": "a", "address": "1"}, {"uuid": "b", "address": "2"}
        served = [[REGISTRY.get_sample_value(f"moorage_gpu_{name}", each) for name in names] for each in labels]
    assert served == [[0.25, 3, 80], [None, 0, 80]]
