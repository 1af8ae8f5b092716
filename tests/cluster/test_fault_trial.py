"""A short run of `loadtests.faults`, and proof that its checker can fail."""

import json
import subprocess
import sys

import pytest

from loadtests.faults import rules, schedule, trial
from loadtests.faults.witness import witness_of
from loadtests.rig import objects
from loadtests.rig.objects import CLAIMS, PODS
from moorage.kube.wire.koordinator import RESOURCE_STATUS
from moorage.lab.hardware import Hardware
from moorage.runtime.tasks import first_to_end
from tests.support.claims import allocated, claim
from tests.support.waiting import eventually

SEED = 1028


@pytest.mark.long
async def test_a_short_seeded_run(tmp_path):
    rounds = list(schedule.rounds(SEED, 14))
    hit = {part for faults in rounds for fault in faults for part in (fault.kind, fault.target)}
    assert hit >= {"planner", "nats", "stream", "api-server", "disk", "refuse", "slow", "change"}
    assert await trial.run(tmp_path, SEED, rounds, large_gang=16) == []


def test_the_checker_uses_none_of_the_product():
    code = "import sys, loadtests.faults.witness; sys.exit('moorage' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def bound(name, cpuset, **spec):
    return objects.pinned_pod(name, 2, {RESOURCE_STATUS: json.dumps({"cpuset": cpuset})}, nodeName="n", **spec)


async def test_the_checker_finds_what_came_and_went_while_it_could_not_watch(cluster):
    async def add_pods(*pods):
        for pod in pods:
            await cluster.client.request("POST", PODS, pod)

    async def allocate(name, device, *users):
        await cluster.create(manifest := claim(name))
        await cluster.patch_status("ResourceClaim", name, **allocated(manifest, device, users=users)["status"])

    await cluster.add_node("n", Hardware(gpus_per_zone=1))
    async with witness_of(cluster.plane.kubeconfig) as witness:
        await add_pods(bound("first", "0-1"), bound("second", "1-2"), bound("split", "7-8"))
        await add_pods(bound("hasty", "4-5", resourceClaims=objects.using("missing")))
        for name in ("second", "split", "hasty"):
            await cluster.delete(name)
        await allocate("leaked", "gpu-0")
        await allocate("double", "gpu-0")
        await cluster.client.request("DELETE", f"{CLAIMS}/double")
        await add_pods(objects.pinned_pod("fits", 8), objects.pinned_pod("too-large", 10))
        await add_pods(*(objects.pinned_pod(f"member-{i}", 8, objects.in_gang("too-many", 2)) for i in range(2)))

        server = cluster.plane.processes["kube-apiserver"]
        server.stop(grace_seconds=0)
        server.start()
        await cluster.plane.ready()
        await first_to_end(witness.follow("pods"), witness.follow("claims"), eventually(witness.is_current))
        zones = await witness.zones()

    assert witness.recovered
    assert [each.partition(", ")[2] for each in rules.violations(witness.history, zones)] == [
        "CPU 1 of n is held by first and second",
        "split is bound without 2 CPUs of one zone",
        "hasty is bound without a reservation of its claim",
        "gpu-0 of n is held by double and leaked",
    ]
    assert rules.unsettled(witness.now, zones) == [
        "the claim leaked is held for no bound pod",
        "fits fits, but is not bound",
    ]


def test_a_watch_that_is_late_changes_no_verdict():
    zone = rules.Zone("n", "", frozenset({0, 1}), frozenset({("n", "gpu-0")}))
    pod = rules.Pod("uid", "pod", "", 2, "claim", "", 1, "n", zone.cpus, leaving=False)
    reserved = rules.Claim("claim", 1, zone.devices, frozenset({"uid"}))

    def verdict(bound_at, reserved_at):
        changes = [rules.Change(bound_at, "pods", "uid", pod), rules.Change(reserved_at, "claims", "c", reserved)]
        assert rules.violations(changes, [zone]) == rules.violations(changes[::-1], [zone])
        return rules.violations(changes, [zone])

    assert verdict(bound_at=2, reserved_at=1) == []
    assert verdict(bound_at=1, reserved_at=2) == ["at revision 1, pod is bound without a reservation of its claim"]
