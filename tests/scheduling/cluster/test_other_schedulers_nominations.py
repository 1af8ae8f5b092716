"""Another scheduler's `nominatedNodeName` holds room against pods of equal or lower priority."""

import pytest

from moorage.events.decisions import EvictionRequested, ProblemFound
from moorage.scheduling import checkpoint
from moorage.scheduling.whatif.remedies import remedies_for
from tests.support.claims import allocated, claim, device_class, gpus, in_gang, pod_group, pool, using, with_claim
from tests.support.manifests import container, node, pod
from tests.support.planning import plan, priority_class
from tests.support.storage import claim_spec, mount, storage_class, volume_claim
from tests.support.world import World

THEIRS = {"schedulerName": "default-scheduler"}


def nominee(cpu=12, priority=10, host="n", name="theirs", **options):
    return pod(name, cpu, priority=priority, **THEIRS, **options) | {"status": {"nominatedNodeName": host}}


def evicted(world):
    return sorted({event.pod.name for event in world.events(EvictionRequested)})


@pytest.mark.parametrize("preemption", [True, False])
@pytest.mark.parametrize(("priority", "host"), [(0, None), (10, None), (11, "n")])
def test_only_a_pod_of_higher_priority_takes_the_room(priority, host, preemption):
    world = World(preemption=preemption).add(node("n"), nominee())
    assert (world.submit(pod("p", 5, priority=priority)).node, evicted(world)) == (host, [])


def test_the_rest_of_the_node_can_be_used(world):
    assert world.add(nominee(), node("n")).submit(pod("p", 4)).node == "n"


def test_the_room_is_still_held_after_a_pod_of_higher_priority_has_taken_some(world):
    world.add(node("n"), nominee(), pod("high", 5, priority=11))
    assert (world["high"].node, world.submit(pod("low", 1)).node, world.events(ProblemFound)) == ("n", None, [])


def test_a_pod_of_higher_priority_leaves_the_room_alone_if_it_fits_elsewhere(world):
    world.add(node("n"), node("small", allocatable={"cpu": "5"}), nominee())
    assert world.submit(pod("p", 5, priority=11)).node == "small"


def test_a_host_port_is_held_too(world):
    port = {"containers": [container(ports=[{"hostPort": 80}])]}
    assert "host port in use" in world.add(node("n"), nominee(**port)).submit(pod("p", **port)).message


@pytest.mark.parametrize(("priority", "host"), [(10, None), (11, "b")])
def test_anti_affinity_from_another_node_counts_by_priority_too(world, priority, host):
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    world.add(node("n", {"zone": "z"}, unschedulable=True), node("b", {"zone": "z"}), nominee(affinity=affinity))
    assert world.submit(pod("p", priority=priority, labels={"app": "web"})).node == host


def bind(world, host, name="theirs"):
    manifest = world.objects["Pod", name]
    world.add(manifest | {"spec": manifest["spec"] | {"nodeName": host}})


@pytest.mark.parametrize(
    "end",
    [
        lambda world: world.delete("theirs"),
        lambda world: world.patch("theirs", nominatedNodeName=""),
        lambda world: world.patch("theirs", nominatedNodeName="elsewhere"),
        lambda world: world.patch("theirs", phase="Failed"),
        lambda world: bind(world, "elsewhere"),
    ],
)
def test_a_waiting_pod_is_woken_when_the_nomination_goes(world, end):
    assert world.add(node("n"), nominee()).submit(pod("p", 5)).node is None
    end(world)
    assert world["p"].node == "n"


def test_a_nominee_that_is_bound_counts_once_and_against_every_priority(world):
    bind(world.add(node("n"), nominee()), "n")
    assert world.submit(pod("high", 5, priority=11, preemptionPolicy="Never")).node is None
    assert world.submit(pod("rest", 4)).node == "n"


def test_a_pod_of_higher_priority_is_woken_by_room_that_is_held_for_a_lower_one(world):
    world.add(node("n"), pod("old", 16, nodeName="n"), nominee())
    assert world.submit(pod("p", 5, priority=11, preemptionPolicy="Never")).node is None
    world.delete("old")
    assert world["p"].node == "n"


@pytest.mark.parametrize(
    ("cpu", "priority", "host", "victims"),
    [(8, 5, "n", ["a", "b"]), (9, 5, None, []), (8, 11, "n", []), (12, 11, "n", ["b"])],
)
def test_a_preemptor_makes_room_beside_a_nominee_that_it_does_not_outrank(world, cpu, priority, host, victims):
    world.add(node("n"), pod("a", 4, nodeName="n", priority=1), pod("b", 4, nodeName="n"), nominee(8))
    assert (world.submit(pod("p", cpu, priority=priority)).node, evicted(world)) == (host, victims)


def test_the_room_that_their_victim_leaves_is_not_waited_for(world):
    victim = pod("victim", 16, nodeName="n")
    victim["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    world.add(node("n"), victim, nominee(), pod("p", 5, priority=5)).wait(120)
    assert world["p"].message.startswith("0/1 nodes fit")
    world.delete("victim")
    assert world["p"].node is None


@pytest.mark.parametrize(("priority", "host"), [(10, None), (11, "n")])
def test_a_gang_takes_the_room_only_with_a_higher_priority(world, priority, host):
    world.add(node("n"), nominee(), pod_group("g", 2))
    world.add(*(pod(name, 4, priority=priority, **in_gang("g")) for name in "abc"))
    assert [world[name].node for name in "abc"] == [host] * 3
    world.delete("theirs")
    assert [world[name].node for name in "abc"] == ["n"] * 3


def test_a_nominee_is_not_evicted_with_its_gang(world):
    members = [pod(name, 8, nodeName="n", **THEIRS, **in_gang("g")) for name in "ab"]
    world.add(node("n"), pod_group("g", 2), *members, nominee(priority=0, host="elsewhere", **in_gang("g")))
    assert (world.submit(pod("p", 8, priority=5)).node, evicted(world)) == ("n", ["a", "b"])


@pytest.mark.parametrize(("bound_cpu", "keeps_room"), [(4, True), (12, False)])
def test_a_pod_that_waits_for_a_volume_gives_way_to_bound_pods_and_not_to_nominees(world, bound_cpu, keeps_room):
    world.add(node("n"), storage_class("fast"), volume_claim("data", claim_spec("fast")))
    world.add(pod("p", 8, volumes=[mount("data")]))
    world.add(nominee(8), pod("bound", bound_cpu, nodeName="n", **THEIRS))
    assert (world.objects["Pod", "p"]["metadata"]["uid"] in world.planner.ledger.pods) == keeps_room


def test_the_room_is_held_after_a_restart_and_in_a_checkpoint(world):
    world.add(node("n"), nominee(), pod("p", 5)).restart_planner()
    world.settle()
    world.leader.planner = checkpoint.restore(world.planner.view, checkpoint.save(world.planner))
    world.wait(30)
    assert world["p"].node is None
    world.delete("theirs")
    assert world["p"].node == "n"


@pytest.mark.parametrize(("priority", "fits"), [(10, 4), (11, 16)])
def test_a_remedy_counts_the_nominees_that_the_pod_must_respect(world, priority, fits):
    world.add(node("n"), nominee(), pod("p", 20, priority=priority))
    waiting = world.planner.queue[world.objects["Pod", "p"]["metadata"]["uid"]][0]
    assert remedies_for(world.planner, waiting)[0].changes == (f"request {fits} cpu instead of 20",)


def test_plan_sees_the_nomination(tmp_path):
    cluster = [node("n"), nominee(), priority_class("high", 11)]
    assert plan(tmp_path, cluster, [pod("p", 5)], "--json").nodes == {"p": None}
    assert plan(tmp_path, cluster, [pod("p", 5, priorityClassName="high")], "--json").nodes == {"p": "n"}


def test_the_devices_of_an_outranked_nominees_claim_stay_its_own(world):
    theirs = nominee(1, **using("held"))
    theirs["metadata"]["uid"] = "their-uid"
    world.add(node("n"), device_class(), pool("n", gpus(1)), theirs)
    world.add(allocated(claim("held"), "gpu-0", users=["their-uid"]))
    assert (world.submit(*with_claim(pod("p", priority=11))).reason, evicted(world)) == ("Unschedulable", [])
    assert world.claim("held")["status"]["reservedFor"][0]["uid"] == "their-uid"


def test_a_starving_pod_waits_for_a_gang_that_has_a_nominee(world):
    members = [pod(name, 8, nodeName="n", **THEIRS, **in_gang("g")) for name in "ab"]
    world.add(node("n"), pod_group("g", 2), *members, nominee(host="elsewhere", **in_gang("g")), pod("p", 8)).wait(120)
    assert world["p"].message.startswith("Room is being kept on n")
