"""Koordinator's Reservations: the room that they hold, who may use it, and those that Moorage places itself."""

import random

import pytest

from moorage.events.decisions import ReservationStatusChanged
from moorage.model.pools import Pools
from moorage.scheduling import checkpoint
from tests.support.claims import in_gang, pod_group
from tests.support.manifests import SNN, container, lsr, node, pod
from tests.support.queues import GPU, gpu_node
from tests.support.reservations import OWNER, reservation, used_by, with_affinity
from tests.support.world import World

HELD = "the room is held by a Reservation"


def status(world, name="r"):
    return world.objects["Reservation", name].get("status", {})


def test_the_room_is_held_against_all_but_the_owners(world):
    world.add(node("n"), reservation("r", 12, "n"))
    assert HELD in world.submit(pod("stranger", 5)).message
    assert world.submit(pod("small", 4)).node == "n"
    assert used_by(world.submit(pod("owner", 12, labels=OWNER))) == "r"


def test_an_owner_goes_to_its_reservation_though_another_node_is_emptier(world):
    world.add(node("a"), node("b"), pod("busy", 10, nodeName="b"), reservation("r", 4, "b"))
    assert world.submit(pod("owner", 4, labels=OWNER)).node == "b"


def test_a_pinned_owner_keeps_its_cpus_and_its_reservation(world):
    answer = world.add_node().add(reservation("r", 14, "n", allocateOnce=False)).submit(lsr("p", 4, SNN, labels=OWNER))
    assert (used_by(answer), answer.cpus) == ("r", "0-3")
    assert world.submit(pod("stranger", 2)).node == "n"


def test_one_that_is_allocated_once_serves_one_owner_and_then_frees_the_rest(world):
    world.add(node("n"), reservation("r", 12, "n"), *(pod(f"owner{n}", 5, labels=OWNER) for n in range(2)))
    assert [(each.node, used_by(each)) for each in world.pods] == [("n", "r"), ("n", None)]
    world.restart_planner()
    world.delete("owner0")
    assert world.submit(pod("late", 1, **with_affinity())).node is None


def test_owners_fill_each_reservation_before_they_take_other_room(world):
    reusable = (reservation(f"r{name}", 4, name, allocateOnce=False) for name in "ab")
    world.add(*map(node, "ab"), *reusable, reservation("small", 1, "a"))
    assert [used_by(world.submit(pod(f"p{n}", 4, labels=OWNER))) for n in range(4)] == ["rb", "ra", "small", None]


def test_owners_take_reservations_in_their_order_however_many_there_are(world):
    order = "scheduling.koordinator.sh/reservation-order"
    world.add(
        *(
            each
            for n in range(8)
            for each in (node(f"n{n}"), reservation(f"r{n}", 1, f"n{n}", labels={order: str(9 - n)}))
        )
    )
    assert [used_by(world.submit(pod(f"p{n}", 1, labels=OWNER))) for n in range(8)] == [f"r{7 - n}" for n in range(8)]


@pytest.mark.parametrize("priority", [0, 9], ids=["starving", "preempting"])
def test_a_nominated_stranger_does_not_keep_an_owner_out(world, priority):
    world.add(node("n"), reservation("r", 8, "n"), pod("running", 8, terminationGracePeriodSeconds=600))
    world.add(pod("stranger", 8, priority=priority)).wait(61)
    assert world.planner.ledger.nominated == 1
    assert used_by(world.submit(pod("owner", 8, labels=OWNER))) == "r"
    world.delete("running")
    assert world["stranger"].node == "n"


def test_held_gpus_count_as_used_when_gpus_are_packed(world):
    held = reservation("r", 1, "b")
    held["status"]["allocatable"][GPU] = "7"
    assert world.add(*map(gpu_node, "ab"), held).submit(pod("p", 1, more={GPU: 1})).node == "b"


def test_a_reusable_one_gets_back_what_an_owner_leaves(world):
    world.add(node("n"), reservation("r", 16, "n", allocateOnce=False), pod("stranger", 1))
    world.add(*(pod(f"owner{n}", 8, labels=OWNER) for n in range(3)))
    world.delete("owner0")
    assert [(each.name, used_by(each)) for each in world.pods] == [("stranger", None), ("owner1", "r"), ("owner2", "r")]


@pytest.mark.parametrize(("policy", "fits"), [("Aligned", True), ("Restricted", False)])
def test_only_a_restricted_one_keeps_its_owner_within_what_is_reserved(world, policy, fits):
    world.add(node("n"), reservation("r", 4, "n", allocatePolicy=policy))
    assert bool(world.submit(pod("p", 6, **with_affinity())).node) == fits


@pytest.mark.parametrize(
    ("owner", "matches"),
    [
        ({"object": {"name": "p", "namespace": "default"}}, True),
        ({"object": {"name": "p", "namespace": "other"}}, False),
        ({"controller": {"kind": "Job", "name": "train"}}, True),
        ({"controller": {"kind": "Job", "name": "other"}}, False),
        ({"controller": {"name": "train"}, "labelSelector": {"matchLabels": OWNER}}, False),
        ({}, True),
    ],
)
def test_an_owner_is_woken_among_pods_that_look_the_same(world, owner, matches):
    world.add(node("n"), reservation("r", 16, "n"), pod("alike", 4))
    named = pod("p", 4)
    named["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "uid": "j", "controller": True}]
    world.add(named).add(reservation("r", 16, "n", owners=[owner], allocateOnce=False))
    assert bool(world["p"].node) == matches


@pytest.mark.parametrize(
    ("affinity", "chosen"),
    [
        ({}, "first"),
        ({"name": "tainted"}, "tainted"),
        ({"reservationSelector": {"size": "big"}}, "big"),
        ({"reservationSelector": {"kubernetes.io/hostname": "c"}}, None),
        ({"reservationSelector": {"kubernetes.io/hostname": "c"}, "tolerations": [{"operator": "Exists"}]}, "tainted"),
        ({"name": "missing"}, None),
    ],
)
def test_affinity_chooses_among_reservations_and_never_takes_other_room(world, affinity, chosen):
    world.add(*map(node, "abcd"), reservation("big", 8, "a", labels={"size": "big"}))
    world.add(reservation("first", 2, "b", labels={"scheduling.koordinator.sh/reservation-order": "1"}))
    world.add(reservation("tainted", 2, "c", taints=[{"key": "k", "effect": "NoSchedule"}]))
    answer = world.submit(pod("p", 2, **with_affinity(**affinity)))
    assert (used_by(answer), bool(answer.node)) == (chosen, bool(chosen))


def test_an_affinity_that_cannot_be_read_is_named(world):
    answer = world.add(node("n")).submit(pod("p", 1, **with_affinity(name=3)))
    assert (answer.reason, "reservation-affinity" in answer.message) == ("InvalidSpec", True)


@pytest.mark.parametrize("by", ["ttl", "expires"])
def test_the_room_is_free_when_it_expires_whoever_keeps_its_status(world, by):
    held = reservation("r", 16, "n", **{by: "90s" if by == "ttl" else world.timestamp(90)})
    held["metadata"]["creationTimestamp"] = world.timestamp()
    world.add(node("n"), held, pod("p", 1)).wait(89)
    assert (world["p"].node, world.planner.wait_ms <= 1000) == (None, True)
    world.wait(1)
    assert (world["p"].node, status(world)["phase"]) == ("n", "Available")


def test_its_host_port_is_held(world):
    ports = {"containers": [container(cpu=1, ports=[{"hostPort": 80}])]}
    assert HELD in world.add(node("n"), reservation("r", 1, "n", template=ports)).submit(pod("p", **ports)).message


def test_a_gang_of_owners_takes_one_reservation_each_or_none(world):
    members = [pod(f"g{n}", 16, labels=OWNER, **in_gang("g")) for n in range(3)]
    world.add(*map(node, "abc"), reservation("ra", 16, "a"), reservation("rb", 16, "b"), pod("busy", 1, nodeName="c"))
    assert {each.node for each in world.add(pod_group("g", 3), *members).pods} == {"c", None}
    world.delete("busy")
    assert sorted(str(used_by(each)) for each in world.pods) == ["None", "ra", "rb"]


def test_a_preemptor_takes_no_victims_whose_room_would_go_back_to_a_reservation(world):
    world.add(node("n"), reservation("r", 12, "n", allocateOnce=False), pod("owner", 12, labels=OWNER), pod("low", 4))
    assert world.submit(pod("urgent", 8, priority=9)).node is None
    assert world.submit(pod("smaller", 4, priority=9)).node == "n"
    assert [each.name for each in world.pods] == ["owner", "urgent", "smaller"]


def test_the_label_and_the_waiver_treat_the_room_as_free(world):
    ignoring = {"scheduling.koordinator.sh/reservation-ignored": "true"} | OWNER
    answer = world.add(node("n"), reservation("r", 16, "n")).submit(pod("p", 1, labels=ignoring))
    assert (answer.node, used_by(answer)) == ("n", None)
    waived = World(waivers=("reservations",)).add(node("n"), reservation("r", 16, "n"))
    assert waived.submit(pod("p", 1, **with_affinity(name="missing"))).node == "n"


def test_one_with_a_spec_that_cannot_be_read_keeps_its_room(world):
    assert HELD in world.add(node("n"), reservation("r", 16, "n", ttl="soon")).submit(pod("p", 1, labels=OWNER)).message


def test_moorage_places_one_that_names_it_and_keeps_its_status(world):
    world.add(node("n"), pod("busy", 10), reservation("theirs", 1, scheduler="koord-scheduler")).add(
        reservation("r", 8)
    )
    assert (status(world)["phase"], status(world, "theirs")) == ("Pending", {})
    assert "too little cpu" in status(world)["conditions"][0]["message"]
    world.delete("busy")
    world.wait(1)
    assert (status(world)["phase"], status(world)["nodeName"], status(world)["allocatable"]) == (
        "Available",
        "n",
        {"cpu": "8"},
    )
    world.add(pod("owner", 2, labels=OWNER), pod("large", 14)).wait(1)
    assert (status(world)["phase"], [each["name"] for each in status(world)["currentOwners"]]) == (
        "Succeeded",
        ["owner"],
    )
    assert world["large"].node == "n"


@pytest.mark.parametrize("end", ["time", "node"])
def test_one_that_moorage_has_placed_fails_with_its_time_or_its_node(world, end):
    world.add(node("n"), reservation("r", 8, expires=world.timestamp(60)))
    world.delete("n", "Node") if end == "node" else world.wait(59)
    world.wait(1)
    assert (status(world)["phase"], status(world)["conditions"][-1]["reason"]) == ("Failed", "Expired")


def test_room_is_held_while_the_first_status_is_in_flight_also_after_a_checkpoint(world):
    world.add(node("n")).put(reservation("r", 16))
    world.think()
    assert [each.status.node for each in world.events(ReservationStatusChanged)] == ["n"]
    world.leader.planner = checkpoint.restore(world.planner.view, checkpoint.save(world.planner))
    world.put(pod("p", 1))
    world.think()
    assert HELD in world.decisions_on("p")[-1].condition.message


@pytest.mark.parametrize("seed", range(6))
def test_pods_and_what_reservations_have_left_never_exceed_a_node(world, seed):
    rng = random.Random(seed)
    world.add(*map(node, "abc"))
    for n in range(60):
        labels = {"app": rng.choice("xyz")}
        if n % 5 == 0:
            owners = [{"labelSelector": {"matchLabels": labels}}]
            world.put(reservation(f"r{n}", rng.randint(2, 9), owners=owners, allocateOnce=rng.random() < 0.5))
        world.put(pod(f"p{n}", rng.randint(1, 6), labels=labels, priority=rng.choice([0, 0, 5])))
        if rng.random() < 0.6:
            world.remove(rng.choice(world.pods).name)
        world.wait(rng.choice([0, 1]))
        for name in "abc":
            used = {}
            for each in (each for each in world.pods if each.node == name):
                cpus = int(each.manifest["spec"]["containers"][0]["resources"]["requests"]["cpu"])
                used[used_by(each)] = used.get(used_by(each), 0) + cpus
            for held in (held for kind, held in world.objects if kind == "Reservation"):
                if (found := status(world, held)).get("phase") == "Available" and found["nodeName"] == name:
                    used[held] = max(used.get(held, 0), int(found["allocatable"]["cpu"]))
            assert sum(used.values()) <= 16
    assert any(map(used_by, world.pods)) or any(each.status.owners for each in world.events(ReservationStatusChanged))


def test_a_new_planner_goes_on_with_the_node_that_is_being_written(world):
    world.add(node("a"), node("b"), pod("busy", 1, nodeName="a")).put(reservation("r", 16))
    world.think()
    late = world.work.pop()
    world.remove("busy")
    world.restart_planner()
    world.put(pod("p", 16))
    world.think()
    world.carry_out(late)
    world.settle()
    assert (status(world)["nodeName"], world["p"].node) == ("b", "a")


def test_freed_room_goes_to_a_pending_reservation_before_a_waiting_pod(world):
    world.add(node("n"), pod("busy", 16), pod("waiting", 16, priority=-1)).add(reservation("r", 16)).delete("busy")
    assert (status(world)["phase"], world["waiting"].node) == ("Available", None)


def test_a_pending_ones_message_follows_the_cluster(world):
    world.add(reservation("r", 99)).add(node("n")).wait(15)
    assert "too little cpu" in status(world)["conditions"][0]["message"]


def test_one_that_names_a_node_is_placed_by_the_planner_of_that_nodes_pool():
    world = World(pools=Pools("pool", ("gpu",))).add(node("n", {"pool": "gpu"}), node("other"))
    assert status(world.add(reservation("r", 1, template={"nodeName": "n"})))["nodeName"] == "n"


def test_a_template_cannot_ignore_other_reservations(world):
    ignoring = reservation("r", 16)
    ignoring["spec"]["template"]["metadata"] = {"labels": {"scheduling.koordinator.sh/reservation-ignored": "true"}}
    assert status(world.add(node("n"), reservation("first", 16, "n"), ignoring))["phase"] == "Pending"


APART = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "k", "labelSelector": {}}]}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"ttl": "1d"}, "spec.ttl is '1d'"),
        ({"preAllocation": True}, "spec.preAllocation"),
        ({"template": {"affinity": {"podAntiAffinity": APART}}}, "podAntiAffinity"),
    ],
)
def test_one_that_moorage_cannot_place_says_which_field_is_the_cause(world, options, named):
    found = status(world.add(node("n"), reservation("r", 1, **options)))
    assert (found["phase"], named in found["conditions"][0]["message"]) == ("Pending", True)
