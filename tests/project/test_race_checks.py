"""The race's check of placements finds each kind of fault."""

import json
from dataclasses import replace

import pytest

from loadtests.race.checks import faults, needless_evictions
from loadtests.race.full import GPU, Preemptors, Turnover
from loadtests.race.workloads import NODES, PODS, Workload, misfit
from moorage.kube.wire.koordinator import RESOURCE_STATUS
from moorage.lab.devices import GPUS

PINNED = Workload("pinned", 2, 2, claims=True, pinned=True)
FIRST = ("node-0", "gpu-0", "1,25")


def outcome(workload, *placements):
    nodes = [manifest for path, manifest in workload.cluster() if path == NODES]
    pods, claims = [], []
    for number, (node, gpu, cpus) in enumerate(placements):
        pod = workload.pod(number)
        pod["metadata"] |= {"uid": str(number), "annotations": {RESOURCE_STATUS: json.dumps({"cpuset": cpus})}}
        pod["spec"]["nodeName"] = node
        resources = pod["spec"]["containers"][0]["resources"]
        resources.setdefault("requests", resources.get("limits"))
        results = [{"driver": GPUS, "pool": "node-0", "device": gpu}]
        status = {"reservedFor": [{"uid": str(number)}], "allocation": {"devices": {"results": results}}}
        pods.append(pod)
        claims.append({"metadata": pod["metadata"], "status": status})
    return nodes, pods, claims


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (("node-0", "gpu-4", "12,36"), []),
        (("", "gpu-4", "12,36"), ["pod-1 is not bound to a node that exists"]),
        (("node-1", "gpu-4", "12,36"), ["pod-1 does not have one GPU of its node"]),
        (("node-0", "gpu-0", "2,26"), ["pod-1 has the GPU of pod-0"]),
        (("node-0", "gpu-8", "2,26"), ["pod-1 has gpu-8, which does not exist"]),
        (("node-0", "gpu-1", ""), ["pod-1 is pinned to 0 CPUs"]),
        (("node-0", "gpu-1", "1,2"), ["pod-1 has CPU 1 of pod-0"]),
        (("node-0", "gpu-1", "0,24"), ["pod-1 has a CPU that is reserved, or not in the zone of its GPU"]),
        (("node-0", "gpu-1", "12,36"), ["pod-1 has a CPU that is reserved, or not in the zone of its GPU"]),
    ],
)
def test_gpus_and_cpus(second, expected):
    assert faults(PINNED, *outcome(PINNED, FIRST, second)) == expected


def test_a_claim_reserved_for_another_pod():
    nodes, pods, claims = outcome(PINNED, FIRST, ("node-0", "gpu-4", "12,36"))
    claims[1]["status"]["reservedFor"] = [{"uid": "0"}]
    assert faults(PINNED, nodes, pods, claims) == ["the claim of pod-1 is not reserved for just that pod"]


@pytest.mark.parametrize(("pods", "expected"), [(23, []), (24, ["node-0 has too little cpu"])])
def test_capacity(pods, expected):
    plain = Workload("plain", pods, 2)
    assert faults(plain, *outcome(plain, *[FIRST] * pods)) == expected


def test_skew_counts_an_empty_zone():
    spread = Workload("spread", 2, 2, spread=True)
    assert faults(spread, *outcome(spread, FIRST, ("node-1", "", ""))) == []
    assert faults(spread, *outcome(spread, FIRST, FIRST)) == ["one zone has 2 pods, and another 0"]


def test_a_lost_pod_and_a_bound_misfit():
    plain = Workload("plain", 1, 2)
    nodes, pods, claims = outcome(plain, FIRST)
    assert faults(replace(plain, pods=2), nodes, pods, claims) == ["there are 1 pods, not 2"]
    (stray := misfit(0))["spec"]["nodeName"] = "node-1"
    assert faults(plain, nodes, [*pods, stray], claims) == ["misfit-0 is bound"]


def test_a_full_cluster_binds_one_pod_for_each_that_ends():
    turnover = Turnover("full", 1, 2, per_second=1, waiting=3)
    nodes = [manifest for path, manifest in turnover.cluster() if path == NODES]
    pods = [turnover.pod(number) for number in range(3)]
    assert faults(turnover, nodes, pods, []) == ["0 pods are bound, not 1"]
    pods[0]["spec"]["nodeName"] = "node-0"
    assert faults(turnover, nodes, pods, []) == []


def test_the_queue_of_the_full_cluster_has_200_shapes_and_its_gpus_are_95_percent_taken():
    turnover = Turnover("full", 1, 100, waiting=5000)
    shapes = {json.dumps(pod["spec"]["containers"]) for _, pod in turnover.backlog()}
    running = [each["spec"]["containers"][0]["resources"] for path, each in turnover.cluster() if path == PODS]
    assert (len(shapes), sum(int(each["limits"][GPU]) for each in running)) == (200, 760)


def test_more_victims_than_two_for_each_preemptor_are_needless():
    preemptors = Preemptors("preempt", 1, 2)
    running = [manifest for path, manifest in preemptors.cluster() if path == PODS]
    assert [needless_evictions(preemptors, running[gone:]) for gone in (2, 3)] == [0, 1]
