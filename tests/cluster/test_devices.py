"""Claims through the real API server, claim controller and bus."""

import asyncio
import itertools
import json

import pytest

from moorage.events.control import ClockTicked, StepTaken
from moorage.events.decisions import ClaimAssigned, PodRefused
from moorage.kube.errors import StatusError
from moorage.lab import programs
from moorage.lab.control_plane import control_plane
from moorage.lab.devices import GPUS
from tests.support import dra_examples
from tests.support.claims import (
    EIGHT_GPUS,
    ONE_GPU_PER_ZONE,
    assert_bound_pods_are_reserved,
    assert_no_device_shared,
    claim,
    device,
    device_class,
    devices_by_container,
    dra,
    given,
    gpus,
    is_untouched,
    option,
    pool,
    results,
    template,
    users,
    using,
    with_claim,
)
from tests.support.cluster import Cluster
from tests.support.manifests import SNN, container, holding, lsr, node, pod
from tests.support.waiting import eventually


@pytest.fixture
async def running(cluster):
    await cluster.create(device_class())
    cluster.start("run")
    return cluster


def opaque(parameters, *requests):
    return {"opaque": {"driver": GPUS, "parameters": parameters}} | ({"requests": list(requests)} if requests else {})


def sharing(*claims):
    """Two containers for each claim or request."""
    uses = [use for use in claims for _ in range(2)]
    return [container(f"c{i}") | {"resources": {"claims": [use]}} for i, use in enumerate(uses)]


async def test_the_five_examples_of_the_example_driver_fill_eight_gpus(running):
    await running.add_node(machine=EIGHT_GPUS)
    slicing, partitioning = {"strategy": "TimeSlicing", "interval": "Long"}, {"partitionCount": 10, "unset": None}
    config = [opaque(slicing, "ts-gpu"), opaque(partitioning, "sp-gpu")]
    four = sharing({"name": "both", "request": "ts-gpu"}, {"name": "both", "request": "sp-gpu"})
    await running.create(
        template("one"),
        template("two", gpu_1=option(), gpu_2=option()),
        claim("single-gpu"),
        template("both", ts_gpu=option(), sp_gpu=option(), config=config),
    )
    await running.create(
        *(pod(name, **using(templates=["one"])) for name in ("1a", "1b")),
        pod("2", **using(templates=["two"])),
        pod("3", **using(templates=["one"]), containers=sharing({"name": "one"})),
        *(pod(name, **using("single-gpu")) for name in ("4a", "4b")),
        pod("5", **using(templates=["both"]), containers=four),
    )
    pods = await running.all_bound(7)
    of = {answer.name: (await running.claims_of(answer.name))[0] for answer in pods}
    assert given(of["1a"]) != given(of["1b"])
    assert [result["request"] for result in results(of["2"])] == ["gpu-1", "gpu-2"]
    assert (len(given(of["3"])), users(of["3"])) == (1, ["3"])
    assert (len(given(of["4a"])), sorted(users(of["4a"]))) == (1, ["4a", "4b"])
    assert of["5"]["status"]["allocation"]["devices"]["config"] == [c | {"source": "FromClaim"} for c in config]
    claims = await running.claims()
    assert sorted(name for each in claims for name in given(each)) == [f"gpu-{index}" for index in range(8)]
    assert_bound_pods_are_reserved(pods, claims)
    assert b"TimeSlicing" not in b"".join(path.read_bytes() for path in running.folder.rglob("*.blk"))
    assert b"single-gpu" in b"".join(path.read_bytes() for path in running.folder.rglob("*.blk"))

    assert "0 of 8 matching are free" in (await running.submit(pod("ninth", **using(templates=["one"])))).message
    await running.delete("3")
    assert given((await running.claims_of("ninth"))[0]) == given(of["3"])


async def test_the_numa_examples_with_gpus(running):
    async def play(name, example):
        await running.add_node(name, ONE_GPU_PER_ZONE)
        manifest = lsr(name, example.cpus_asked, example.policy, nodeSelector={"kubernetes.io/hostname": name})
        answer = await running.submit(*with_claim(manifest, gpu=option(example.gpus_asked)))
        example.check(answer, await running.claim(name))

    await asyncio.gather(*(play(f"n{i}", each) for i, each in enumerate(dra_examples.EXAMPLES.values())))


async def test_a_burst_of_one_more_pod_than_devices_while_claim_events_are_late(cluster, proxy):
    late = asyncio.Event()

    async def hold_back(request):
        if request.path.endswith("/resourceclaims") and "watch" in request.query:
            await late.wait()

    async def assigned():
        return len({decision.claim for decision in await cluster.logged(ClaimAssigned)}) == 8

    await cluster.add_node(machine=EIGHT_GPUS)
    await cluster.create(device_class(), *(each for i in range(9) for each in with_claim(pod(f"p{i}"))))
    proxy.meddle = hold_back
    cluster.start("watcher", kubeconfig=proxy.kubeconfig())
    for service in ("planner", "allocator", "binder"):
        cluster.start(service)
    await eventually(assigned)
    await eventually(lambda: cluster.logged(PodRefused))
    late.set()

    async def eight_bound():
        return sum(bool(answer.node) for answer in await cluster.pods()) == 8

    await eventually(eight_bound)
    assert_no_device_shared(claims := await cluster.claims())
    assert sorted(len(given(each)) for each in claims) == [0, *[1] * 8]


async def test_one_device_too_few_is_refused_by_counting(running):
    await running.create(node("n"), pool("n", [device(f"gpu-{i}", attributes={"index": i}) for i in range(31)]))
    await running.submit(*with_claim(pod("p"), gpu=option(32)))
    answer = await running.when("p", lambda answer: "needs 32; 31 of 31 matching are free" in answer.message)
    assert answer.refused


async def test_a_search_that_runs_out_of_budget_says_so_is_tried_again_and_stalls_nobody(running):
    devices, requests = dra_examples.puzzle()
    await running.create(node("n"), devices)
    await running.submit(*with_claim(pod("hard"), **requests))
    answer = await running.when("hard", lambda answer: "ran out of budget" in answer.message)
    assert answer.reason == "SchedulerError"
    assert (await running.submit(*with_claim(pod("easy")))).node == "n"
    [entry] = [record for record in (await running.records())[1] if getattr(record.event, "groups", None)][-1:]

    async def tried_again():
        """A step with nothing new to tell, which only the pod's own timer can have caused."""
        events = [type(record.event) for record in (await running.records())[1][entry.sequence :]]
        return (ClockTicked, StepTaken) in itertools.pairwise(events)

    await eventually(tried_again)


async def test_cpus_and_a_device_in_different_zones_wait_and_explain_says_why(running):
    await running.add_node()
    await running.create(pool("n", gpus(1, zone=0)), holding("in-the-way", "0-5", 6))
    await running.submit(*with_claim(lsr("p", 4, SNN)))
    numbers = "zone 0 has 2 CPUs, 16Gi memory, 1 device; zone 1 has 8 CPUs, 16Gi memory, 0 devices"
    assert (await running.when("p", lambda answer: numbers in answer.message)).refused
    await running.add_node("other", ONE_GPU_PER_ZONE)
    assert ((await running.bound("p")).node, given(await running.claim("p"))) == ("other", ["gpu-0"])
    assert f"{GPUS}/other/gpu-0" in (await running.command("explain", "p"))[1]


async def test_a_strict_policy_refuses_a_device_without_a_zone_and_explain_says_so(running):
    await running.add_node()
    await running.create(pool("n", gpus(1)))
    await running.submit(*with_claim(lsr("strict", 2, SNN)))
    await running.when("strict", lambda answer: "the zone of a device is unknown" in answer.message)
    assert "names none of the node's zones" in " ".join((await running.command("explain", "strict"))[1].split())
    assert (await running.submit(*with_claim(lsr("lenient", 2, "BestEffort")))).node == "n"


async def test_an_incomplete_pool_fails_only_its_own_node(running):
    await running.create(node("a"), pool("a", gpus(2), node="a", slices=2))
    await running.submit(*with_claim(pod("p"), gpu=option("all")))
    await running.when("p", lambda answer: "it has 1 slices in generation 1, not 2" in answer.message)
    await running.create(node("b"), pool("b", gpus(2), node="b"))
    assert (await running.bound("p")).node == "b"


async def test_a_toleration_is_copied_into_the_result(running):
    taint = {"key": "example.com/flaky", "effect": "NoExecute"}
    toleration = taint | {"operator": "Exists"}
    await running.create(node("n"), pool("n", gpus(1, taints=[taint])))
    await running.submit(*with_claim(pod("intolerant")))
    await running.when("intolerant", lambda answer: "1 tainted example.com/flaky:NoExecute" in answer.message)
    await running.submit(*with_claim(pod("p"), gpu=option(tolerations=[toleration])))
    assert results((await running.claims_of("p"))[0])[0]["tolerations"] == [toleration]


async def test_a_rule_taints_a_device_until_it_is_deleted(cluster):
    spec = {"deviceSelector": {"driver": GPUS}, "taint": {"key": "example.com/repair", "effect": "NoSchedule"}}
    rule = dra("DeviceTaintRule", "repair", spec) | {"apiVersion": "resource.k8s.io/v1alpha3"}
    await cluster.create(device_class(), node("n"), pool("n", gpus(1)), rule)
    cluster.start("run")
    assert "tainted example.com/repair" in (await cluster.submit(*with_claim(pod("p")))).message
    await cluster.delete("repair", "DeviceTaintRule")
    await cluster.bound("p")


async def test_a_gpu_and_its_partitions_are_never_both_handed_out(running):
    await running.create(node("n"), dra_examples.partitioned())
    await running.submit(*with_claim(pod("part"), gpu=dra_examples.sized(1)))
    await running.bound("part")
    whole = await running.submit(*with_claim(pod("whole"), gpu=dra_examples.sized(4)))
    assert "on shared counters that are used up" in whole.message
    await running.delete("part")
    await running.bound("whole")
    assert (await running.submit(*with_claim(pod("late"), gpu=dra_examples.sized(1)))).refused


async def test_a_pod_waits_for_its_device_to_be_attached_and_gives_it_back_if_that_fails(running):
    attaches = {"bindsToNode": True, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    await running.create(node("n"), pool("fabric", gpus(1, **attaches), node=None, allNodes=True))

    async def report(condition):
        true = {"type": condition, "status": "True", "reason": "Test", "message": ""}
        true["lastTransitionTime"] = "2025-01-01T00:00:00Z"
        state = {"driver": GPUS, "pool": "fabric", "device": "gpu-0", "conditions": [true]}
        await running.patch_status("ResourceClaim", "p", devices=[state])

    await running.submit(*with_claim(pod("p")))
    await running.when("p", lambda answer: "has yet to report Attached" in answer.message and answer.nominated == "n")
    await report("Failed")
    await running.when("p", lambda answer: "reports Failed" in answer.message and not answer.nominated)
    await running.when("p", lambda answer: "has yet to report Attached" in answer.message)
    assert "devices" not in (await running.claim("p"))["status"]
    await report("Attached")
    await running.bound("p")


async def test_an_extended_resource_that_a_class_stands_behind(cluster):
    await cluster.create(device_class(extendedResourceName="nvidia.com/gpu", config=[opaque({"mode": "x"})]))
    await cluster.add_node(machine=ONE_GPU_PER_ZONE)
    await cluster.create(holding("in-zone-0", "0-5", 6))
    cluster.start("run")
    answer = await cluster.submit(lsr("p", 4, SNN, more={"nvidia.com/gpu": 1}))
    [made] = await cluster.claims_of("p")
    assert (answer.cpus, given(made), users(made)) == ("8-11", ["gpu-1"], ["p"])
    assert [each["source"] for each in made["status"]["allocation"]["devices"]["config"]] == ["FromClass"]
    [mapping] = answer.manifest["status"]["extendedResourceClaimStatus"]["requestMappings"]
    assert mapping == {"containerName": "main", "resourceName": "nvidia.com/gpu", "requestName": "request-0"}
    await cluster.delete("p")

    async def collected():
        return not await cluster.claims()

    await eventually(collected)


async def test_on_1_34_init_containers_reuse_devices_through_one_request_each(cluster):
    await cluster.create(device_class(extendedResourceName="nvidia.com/gpu"))
    await cluster.add_node(machine=EIGHT_GPUS)
    cluster.start("run")
    inits = [container(name, more={"nvidia.com/gpu": count}) for name, count in (("same", 3), ("a", 5), ("b", 4))]
    answer = await cluster.submit(pod("p", more={"nvidia.com/gpu": 3}, initContainers=inits))
    [made] = await cluster.claims_of("p")
    used = devices_by_container(answer.manifest, made)
    assert (answer.node, len(used["main"]), len(used["a"]), len(given(made))) == ("n", 3, 5, 8)
    assert (used["same"], used["b"]) == (used["main"], used["a"])

    status = answer.manifest["status"]["extendedResourceClaimStatus"]
    status["requestMappings"].append({**status["requestMappings"][0], "requestName": "request-3"})
    with pytest.raises(StatusError, match="Duplicate value"):
        await cluster.patch_status("Pod", "p", extendedResourceClaimStatus=status)


async def test_with_dra_switched_off_a_pod_with_a_claim_is_never_bound(cluster):
    await cluster.add_node(machine=ONE_GPU_PER_ZONE)
    await cluster.create(device_class(), template("one"))
    process = cluster.start("run", "--no-dra")
    for name, cpu in (("with-cpu", 1), ("without", None)):
        answer = await cluster.submit(pod(name, cpu, **using(templates=["one"])))
        assert (answer.reason, "switched off" in answer.message) == ("UnsupportedConstraint", True)
    assert (await cluster.submit(pod("plain"))).node == "n"
    assert all(map(is_untouched, await cluster.claims()))
    process.stop()
    cluster.start("run")
    assert_bound_pods_are_reserved(await cluster.all_bound(3), await cluster.claims())


@pytest.fixture(scope="module")
def kubernetes():
    return programs.kubernetes()


async def test_a_cluster_without_the_dra_api(kubernetes, nats, tmp_path):
    flags = ("--runtime-config=resource.k8s.io/v1=false",)
    async with (
        control_plane(kubernetes, tmp_path / "plane", controllers=(), flags=flags) as plane,
        plane.client() as client,
    ):
        cluster = Cluster(plane, client, nats, tmp_path)
        assert "resource.k8s.io" not in json.dumps(await cluster.get("/apis"))
        process = cluster.start("run")
        try:
            await cluster.create(node("n"))
            await cluster.submit(pod("plain", 1))
            await cluster.bound("plain")
            answer = await cluster.submit(pod("p", **using("gpu")))
        finally:
            process.stop()
    assert (answer.reason, "resource.k8s.io/v1" in answer.message) == ("UnsupportedConstraint", True)
    assert "WARNING" not in process.log.read_text()
