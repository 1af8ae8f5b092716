"""Moving pods that opt in, so that a waiting job fits."""

import pytest

from moorage.events.decisions import EvictionRequested
from tests.support.claims import (
    EIGHT_GPUS,
    claim,
    device_class,
    in_gang,
    option,
    pod_group,
    using,
    with_claim,
)
from tests.support.manifests import lsr, owned_by, pod
from tests.support.network import occupant, racked, racks_of, ruled_gang
from tests.support.queues import M, gpu_node, queue, queued, victims
from tests.support.world import World

MOVABLE = {f"{M}/movable": "true"}
SLOW = {"terminationGracePeriodSeconds": 30}


def two_nodes(*pods, **config):
    """x runs the pods, and y runs one of 3 GPUs that cannot move."""
    return World(**config).add(gpu_node("x"), gpu_node("y"), occupant("y", 3), *pods)


def moves(world):
    return {each.pod.name: each.moved_to for each in world.events(EvictionRequested)}


def test_a_node_that_joins_and_has_room_only_for_the_moved_pod_brings_the_move():
    world = World().add(gpu_node("x"), occupant("x", 3, movable=True), queued("whole", "", 8))
    assert not moves(world)
    world.add(gpu_node("spare", 4)).wait(1)
    assert moves(world) == {"on-x": "spare"}


def test_nothing_moves_without_a_waiting_job():
    world = two_nodes(occupant("x", 3, movable=True))
    world.wait(3600)
    assert not moves(world)


@pytest.mark.parametrize(
    ("manifests", "is_moved"),
    [
        ([occupant("x", 3, movable=True)], True),
        ([occupant("x", 3, owner="o", labels={"volcano.sh/preemptable": "true"})], True),
        ([queue("q", annotations=MOVABLE), occupant("x", 3, queue="q", owner="o")], True),
        ([occupant("x", 3, owner="o")], False),
        ([occupant("x", 3, annotations=MOVABLE)], False),
        ([owned_by("DaemonSet", occupant("x", 3, annotations=MOVABLE))], False),
        ([occupant("x", 3, movable=True, schedulerName="other")], False),
        ([pod_group("g", 1), occupant("x", 3, movable=True, **in_gang("g"))], False),
        ([occupant("x", 3, movable=True, priority=1)], False),
        ([occupant("x", 3, movable=True, protected=True)], False),
        ([occupant("x", 3, movable=True, nodeSelector={"kubernetes.io/hostname": "x"})], False),
        ([occupant("x", 3, movable=True), gpu_node("y") | {"spec": {"unschedulable": True}}], False),
    ],
)
def test_which_pods_are_moved(manifests, is_moved):
    world = two_nodes(*manifests)
    assert world.submit(queued("whole", "", 8)).node == ("x" if is_moved else None)
    assert moves(world) == ({"on-x": "y"} if is_moved else {})


@pytest.mark.parametrize(
    ("config", "options"),
    [({"defragmentation": False}, {}), ({"preemption": False}, {}), ({}, {"preemptionPolicy": "Never"})],
)
def test_moves_can_be_turned_off(config, options):
    assert not moves(two_nodes(occupant("x", 3, movable=True), **config).add(queued("whole", "", 8, **options)))


def test_a_disruption_budget_is_never_broken():
    def budget(allowed):
        meta, spec = {"name": "b", "namespace": "default"}, {"selector": {}}
        return {
            "kind": "PodDisruptionBudget",
            "metadata": meta,
            "spec": spec,
            "status": {"disruptionsAllowed": allowed},
        }

    world = two_nodes(occupant("x", 3, movable=True), budget(0)).add(queued("whole", "", 8))
    assert not moves(world)
    world.add(budget(1)).wait(20)
    assert moves(world) == {"on-x": "y"}


def test_a_pod_has_its_minimum_run_time_first():
    world = two_nodes(queue("q", annotations={f"{M}/min-run-time": "100s"}))
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": world.timestamp()}
    world.add(occupant("x", 3, queue="q", movable=True) | {"status": {"conditions": [bound]}}, queued("whole", "q", 8))
    world.wait(95)
    assert not moves(world)
    world.wait(6)
    assert moves(world) == {"on-x": "y"}


@pytest.mark.parametrize(("ours", "theirs", "is_moved"), [(0, 4, False), (8, 4, True), (0, 0, True)])
def test_a_borrower_does_not_move_the_pod_of_a_queue_that_borrows_nothing(ours, theirs, is_moved):
    queues = queue("ours", deserved=ours), queue("theirs", deserved=theirs)
    world = two_nodes(*queues, occupant("x", 3, queue="theirs", movable=True), reclaim="never")
    assert bool(moves(world.add(queued("whole", "ours", 8)))) == is_moved


def test_a_job_over_its_limit_moves_nobody():
    world = two_nodes(queue("q", limit=4), occupant("x", 3, movable=True))
    assert not moves(world.add(queued("whole", "q", 8)))


def test_a_move_comes_before_a_preemption():
    world = two_nodes(occupant("x", 3, movable=True, priority=5))
    assert moves(world.add(queued("whole", "", 8, priority=10))) == {"on-x": "y"}


def test_the_fewest_pods_move_and_then_the_smallest():
    sizes = {"x": (1, 1), "y": (4,), "z": (3,)}
    pods = [occupant(node, n, f"{node}{at}", movable=True) for node, ns in sizes.items() for at, n in enumerate(ns)]
    assert moves(World().add(*map(gpu_node, sizes), *pods, queued("whole", "", 8))) == {"z0": "y"}


def test_two_small_pods_move_where_one_large_has_no_place():
    pods = [occupant("x", n, f"p{at}", movable=True) for at, n in enumerate((4, 2, 2))]
    world = World().add(*map(gpu_node, "xyz"), occupant("y", 6), occupant("z", 6), *pods, queued("half", "", 4))
    assert (moves(world), world["half"].node) == ({"p1": "y", "p2": "z"}, "x")


@pytest.mark.parametrize("count", [16, 17])
def test_at_most_sixteen_pods_move(count):
    pods = [occupant("x", 0, f"p{n}", movable=True, cpu=1) for n in range(count)]
    assert len(moves(two_nodes(*pods, occupant("y", 0, "small", cpu=1)).add(pod("whole", 64)))) == count % 17


def test_room_that_frees_on_another_node_makes_the_job_try_again():
    world = two_nodes(occupant("x", 3, movable=True), occupant("y", 3, "short"), gpu_node("z", 2)).add(
        queued("whole", "", 8)
    )
    assert not moves(world)
    world.delete("short")
    assert moves(world) == {"on-x": "y"}


def test_the_new_place_is_kept_for_the_controllers_next_pod():
    world = two_nodes(occupant("x", 3, movable=True, **SLOW)).add(queued("whole", "", 8))
    assert "while other pods are moved" in world["whole"].message
    assert world.submit(queued("thief", "", 3, priority=0)).node is None
    assert world.submit(occupant("", 3, "next", owner="on-x")).node == "y"
    world.delete("on-x")
    assert (world["whole"].node, victims(world)) == ("x", ["on-x"])


def test_the_place_and_its_quota_are_kept_until_a_minute_after_the_pod_has_gone():
    world = two_nodes(queue("q", limit=3), occupant("x", 3, queue="q", movable=True, **SLOW)).add(
        queued("whole", "", 8)
    )
    world.wait(20)
    world.delete("on-x")
    world.add(queued("of-the-queue", "q", 1), queued("of-none", "", 3)).wait(59)
    assert (world["of-the-queue"].node, world["of-none"].node) == (None, None)
    world.wait(2)
    assert (world["of-the-queue"].node, world["of-none"].node) == ("y", "y")


def test_a_replacement_at_its_queues_limit_waits_for_the_old_pod_and_evicts_nobody():
    options = {"queue": "q", "owner": "o", "movable": True, "priority": 5}
    world = two_nodes(queue("q", limit=4), occupant("y", 1, "low", "q"), occupant("x", 3, **options, **SLOW))
    assert world.submit(queued("whole", "", 8, priority=5), occupant("", 3, "next", **options)).node is None
    world.delete("on-x")
    assert (world["next"].node, victims(world)) == ("y", ["on-x"])


def test_a_replacement_is_not_moved_for_ten_minutes():
    world = World().add(*map(gpu_node, "xy"), *(occupant(node, 3, movable=node == "x") for node in "xy"))
    world.add(queued("whole", "", 8)).add(occupant("", 3, "next", owner="on-x", movable=True))
    world.remove("whole")
    world.remove("on-y")
    world.add(occupant("x", 3, "fixed"), queued("again", "", 8)).wait(590)
    assert list(moves(world)) == ["on-x"]
    world.wait(11)
    assert list(moves(world)) == ["on-x", "next"]


def test_a_rack_is_emptied_for_a_gang():
    world = World().add(*racked({"a": {"r1": 2, "r2": 2}}))
    world.add(occupant("r1-0", 2, movable=True), occupant("r2-0", 2), *ruled_gang("g", 2))
    assert (moves(world), racks_of(world, "g")) == ({"on-r1-0": "r2-0"}, ["r1"] * 2)


def test_a_pod_moves_to_the_other_zone_of_its_node():
    def pinned(name, cpus, **options):
        return lsr(name, cpus, "SingleNUMANode", **options)

    world = World(numa_strategy="LeastAllocated").add_node()
    world.add(owned_by("ReplicaSet", pinned("small", 2, annotations=MOVABLE, **SLOW))).add(pinned("fixed", 2))
    world.add(pinned("zone", 8))
    assert moves(world) == {"small": "n"}
    world.add(owned_by("ReplicaSet", pinned("next", 2))).delete("small")
    assert (world["zone"].node, world["next"].node, victims(world)) == ("n", "n", ["small"])


@pytest.mark.parametrize("is_named", [False, True])
def test_a_pod_moves_to_free_a_whole_nodes_gpus_unless_its_replacement_would_share_its_claim(is_named):
    def asking(name, count, **options):
        return with_claim(pod(name, 1, **options), gpu=option(count))

    def replica(name):
        made = pod(name, 1, annotations=MOVABLE, **(using(name) if is_named else using(templates=["gpus"])))
        made["metadata"]["uid"] = name
        made["status"] = {"resourceClaimStatuses": [{"name": "gpus", "resourceClaimName": name}]}
        own = claim(name, gpu=option(3))
        own["metadata"]["ownerReferences"] = [{"kind": "Pod", "uid": name, "controller": True}]
        return own, owned_by("ReplicaSet", made)

    world = World().add(device_class()).add_node("x", EIGHT_GPUS).add(*replica("small"))
    world.add_node("y", EIGHT_GPUS, {"pick": "y"})
    world.add(*asking("fixed", 3, nodeSelector={"pick": "y"})).add(*asking("whole", 8))
    assert (moves(world), world["whole"].node) == (({}, None) if is_named else ({"small": "y"}, "x"))
    if not is_named:
        assert world.submit(*asking("thief", 3)).node is None
        assert world.submit(*replica("next")).node == "y"


def test_a_smaller_pod_of_the_controller_does_not_use_up_the_kept_place():
    world = two_nodes(occupant("x", 3, movable=True)).add(queued("whole", "", 8))
    world.add(occupant("", 0, "small", owner="on-x", cpu=1)).add(queued("thief", "", 3))
    assert (world["thief"].node, world.submit(occupant("", 3, "next", owner="on-x")).node) == (None, "y")
