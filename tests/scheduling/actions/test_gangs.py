"""A gang is placed whole or not at all, and is looked after if its Bindings part ways."""

import json

import pytest

from moorage.events.decisions import ClaimAssigned, PodPlaced
from tests.support.claims import (
    ONE_GPU_PER_ZONE,
    claim,
    device_class,
    given,
    gpus,
    in_gang,
    pod_group,
    pool,
    using,
    with_claim,
)
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.world import World

KOORDINATOR = "gang.scheduling.koordinator.sh"


def members(gang, count, cpu=4, **options):
    return [pod(f"{gang}{number}", cpu, **(options or in_gang(gang))) for number in range(count)]


def koordinators(name, least, **more):
    settings = {"name": name, "min-available": str(least), **more}
    return {"annotations": {f"{KOORDINATOR}/{key.replace('_', '-')}": text for key, text in settings.items()}}


def bound(world):
    return sorted(answer.name for answer in world.pods if answer.node)


def phase(world, name="g"):
    return world.objects["PodGroup", name].get("status", {}).get("phase")


def refusing(name):
    return lambda decision: isinstance(decision, PodPlaced) and decision.pod.name == name


@pytest.mark.parametrize(
    "naming",
    [
        koordinators("g", 2),
        {
            "labels": {
                "pod-group.scheduling.sigs.k8s.io/name": "g",
                "pod-group.scheduling.sigs.k8s.io/min-available": "2",
            }
        },
        {"annotations": {"scheduling.volcano.sh/group-name": "g", "scheduling.volcano.sh/group-min-member": "2"}},
    ],
)
def test_pods_can_give_the_size_themselves(world, naming):
    first, second = members("g", 2, **naming)
    world.add(node("n"), first).wait(3)
    assert (world["g0"].reason, bound(world)) == ("WaitingForGang", [])
    assert bound(world.add(second)) == ["g0", "g1"]


def test_a_gang_waits_without_holding_anything_and_is_placed_when_all_of_it_fits(world):
    world.add(node("n"), pod("other", 8)).add(pod_group("g", 3), *members("g", 3))
    assert "needs 3 pods, and only 2 fit together" in world["g0"].message
    assert world.submit(pod("small", 8)).node == "n"
    world.delete("other")
    world.delete("small")
    assert bound(world) == ["g0", "g1", "g2"]


def test_members_beyond_the_minimum_are_placed_as_far_as_they_fit(world):
    world.add(node("n"), pod_group("g", 2), *members("g", 5))
    assert (len(bound(world)), world["g4"].refused) == (4, True)


def test_another_order_is_tried_when_the_first_strands_a_member(world):
    world.add(node("large", allocatable={"cpu": "8"}), node("little", allocatable={"cpu": "2"}))
    world.add(pod_group("g", 2), pod("a", 1, **in_gang("g")), pod("b", 8, **in_gang("g")))
    assert (world["a"].node, world["b"].node) == ("little", "large")


def test_members_get_zones_of_their_own(world):
    world.add_node().add(pod_group("g", 2), *(lsr(name, 6, SNN, **in_gang("g")) for name in "ab"))
    assert (world["a"].cpus, world["b"].cpus) == ("0-5", "8-13")


def test_each_task_gets_its_own_minimum(world):
    def of_task(name, task):
        return pod(name, 8, annotations=in_gang("g")["annotations"] | {"volcano.sh/task-spec": task})

    world.add(node("n"), pod_group("g", 2, minTaskMember={"server": 1}), of_task("a", "worker"), of_task("b", "worker"))
    assert bound(world) == []
    assert bound(world.add(of_task("z", "server"))) == ["a", "z"]


def test_linked_gangs_are_placed_together(world):
    links = json.dumps(["default/a", "default/b"])
    world.add(node("n"), *members("a", 2, **koordinators("a", 2, groups=links)))
    assert bound(world) == []
    assert len(bound(world.add(*members("b", 2, **koordinators("b", 2, groups=links))))) == 4


def test_a_member_whose_binding_failed_keeps_its_room_against_a_higher_priority(world):
    world.refuses = refusing("g1")
    world.add(node("n"), pod_group("g", 2), *members("g", 2, 8))
    assert world.submit(pod("important", 8, priority=1000, preemptionPolicy="Never")).refused
    world.refuses = refusing("")
    world.wait(5)
    assert bound(world) == ["g0", "g1"]


def test_the_gangs_own_timeout_releases_the_siblings(world):
    world.refuses = refusing("g1")
    world.add(node("n"), *members("g", 2, 8, **koordinators("g", 2, waiting_time="30s")))
    world.wait(29)
    assert bound(world) == ["g0"]
    world.wait(2)
    assert [answer.name for answer in world.pods] == ["g1"]
    assert world.submit(pod("next", 16)).node == "n"


def test_a_gang_that_was_whole_is_not_released_when_a_member_is_deleted(world):
    world.add(node("n"), pod_group("g", 2), *members("g", 2))
    world.delete("g1")
    world.wait(3600)
    assert bound(world) == ["g0"]
    assert world.submit(pod("replacement", 4, **in_gang("g"))).node == "n"


def test_a_volcano_group_goes_from_inqueue_to_completed():
    world = World(volcano_queues=("default",))
    assert phase(world.add(node("n"), pod_group("g", 2))) == "Inqueue"
    world.add(*members("g", 2)).wait(2)
    assert phase(world) == "Running"
    for name in ("g0", "g1"):
        world.patch(name, phase="Succeeded")
    world.wait(2)
    assert phase(world) == "Completed"


def test_the_groups_of_another_scheduler_are_left_alone():
    world = World(volcano_queues=("ours",))
    world.add(
        pod_group("empty", 1, queue="theirs"),
        pod_group("g", 1, queue="ours"),
        pod_group("busy", 1, queue="ours"),
        pod("p", 1, schedulerName="volcano", **in_gang("busy")),
    )
    assert [phase(world, name) for name in ("empty", "g", "busy")] == [None, "Inqueue", None]


@pytest.mark.parametrize(
    ("group", "naming", "reason", "words"),
    [
        (None, koordinators("g", "two"), "InvalidSpec", "min-available is 'two'"),
        (None, koordinators("g", 1, waiting_time="soon"), "InvalidSpec", "waiting-time is 'soon'"),
        (None, koordinators("g", 1, groups="[a"), "InvalidSpec", f"{KOORDINATOR}/groups"),
        (None, in_gang("g"), "WaitingForGang", "No PodGroup of scheduling.volcano.sh gives the size"),
        (pod_group("g", "two"), in_gang("g"), "InvalidSpec", "minMember"),
        (pod_group("g", 1, networkTopology={"mode": "firm"}), in_gang("g"), "InvalidSpec", "networkTopology"),
    ],
)
def test_a_bad_gang_is_told_which_field_is_wrong(world, group, naming, reason, words):
    world.add(node("n"), *filter(None, [group]), pod("p", 1, **naming)).wait(3)
    assert (world["p"].node, world["p"].reason) == (None, reason)
    assert words in world["p"].message.replace('"', "'")


def test_a_gang_that_was_whole_is_not_released_for_the_sake_of_an_extra_member(world):
    world.refuses = refusing("g2")
    world.add(node("n"), pod_group("g", 2), *members("g", 3))
    world.delete("g0")
    world.restart_planner()
    for _ in range(3):
        world.wait(3600)
    assert bound(world) == ["g1"]


def test_a_gang_that_was_whole_is_not_released_when_only_some_replacements_are_bound(world):
    world.add(node("n"), pod_group("g", 3), *members("g", 3))
    world.delete("g1")
    world.delete("g2")
    world.refuses = refusing("r1")
    world.add(*members("r", 2, **in_gang("g"))).wait(3600)
    assert bound(world) == ["g0", "r0"]


def test_a_gang_that_never_was_whole_is_released_whatever_became_of_the_missing_member(world):
    world.refuses = refusing("g1")
    world.add(node("n"), pod_group("g", 2), *members("g", 2))
    world.delete("g1")
    world.replace_log()
    world.restart_watcher()
    world.restart_planner()
    world.settle()
    world.wait(601)
    assert world.pods == []


def test_a_gang_whose_bindings_are_all_refused_keeps_no_device(world):
    world.refuses = lambda decision: isinstance(decision, PodPlaced)
    world.add(device_class(), node("n"), pool("n", gpus(4)), pod_group("g", 4))
    world.add(*(manifest for member in members("g", 4) for manifest in with_claim(member)))
    assert (len(world.events(PodPlaced)), list(map(given, world.claims))) == (4, [[]] * 4)


def test_a_shared_claim_goes_to_a_node_that_has_room_for_all_its_users(world):
    world.add(device_class(), node("a", allocatable={"cpu": "6"}), node("b", allocatable={"cpu": "64"}))
    world.add(pool("a", gpus(1), node="a"), pool("b", gpus(1), node="b"), pod("busy", 48, "16Gi", nodeName="b"))
    world.add(claim("c"), pod_group("g", 2), *members("g", 2, **in_gang("g"), **using("c")))
    assert (world["g0"].node, world["g1"].node) == ("b", "b")


def test_a_shared_claim_goes_to_a_zone_that_has_room_for_all_its_users(world):
    world.add(device_class()).add_node("n", ONE_GPU_PER_ZONE).add(lsr("busy", 4, SNN))
    world.add(claim("c"), pod_group("g", 2), *(lsr(name, 4, SNN, **in_gang("g"), **using("c")) for name in "ab"))
    assert ({world["a"].cpus, world["b"].cpus}, given(world.claim("c"))) == ({"8-11", "12-15"}, ["gpu-1"])


def test_a_spare_member_does_not_cut_short_the_backoff_of_a_gang_whose_claims_are_refused():
    world = World().add(device_class(), pod_group("g", 2)).add_node(hardware=ONE_GPU_PER_ZONE)
    world.refuses = lambda write: isinstance(getattr(write, "decision", None), ClaimAssigned)
    world.add(*(each for member in members("g", 3, cpu=1) for each in with_claim(member)))
    assert (bound(world), len(world.events(ClaimAssigned))) == ([], 2)
    world.refuses = lambda write: False
    world.wait(3)
    assert len(bound(world)) == 2
