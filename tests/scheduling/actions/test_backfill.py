"""Kept room has a start if the pods in its way declare their run times, and is lent to jobs that end by then."""

import random

import pytest

from moorage.events.decisions import EvictionRequested
from moorage.scheduling import checkpoint
from tests.support.claims import device_class, given, gpus, in_gang, option, pod_group, pool, with_claim
from tests.support.manifests import node, pod
from tests.support.replays import replay
from tests.support.storage import NO_PROVISIONER, claim_spec, mount, storage_class, volume, volume_claim
from tests.support.world import World

GPU = "nvidia.com/gpu"
MINUTE, HOUR = 60, 3600


def machine(name, count=8):
    return node(name, allocatable={GPU: str(count)})


def job(name, count, seconds=None, grace=0, on=None, **options):
    declared = {"activeDeadlineSeconds": seconds} if seconds else {}
    where = {"nodeSelector": {"kubernetes.io/hostname": on}} if on else {}
    return pod(name, more={GPU: count}, terminationGracePeriodSeconds=grace, **declared, **where, **options)


def gang(name, size, count, seconds=None):
    return pod_group(name, size), *(job(f"{name}-{i}", count, seconds, **in_gang(name)) for i in range(size))


def kept_on(world, name):
    words = world[name].message.removeprefix("Room is being kept on ")
    return words.split()[0] if words != world[name].message else None


def running(world):
    return {each.name for each in world.pods if each.node}


@pytest.fixture
def kept():
    """8 GPUs are kept for `large`, and the 4-GPU pod in its way ends in an hour."""
    world = World().add(machine("n"), job("first", 4, HOUR + 61)).add(job("large", 8))
    world.wait(61)
    assert kept_on(world, "large") == "n"
    return world


def test_worked_example_5_only_the_pod_that_ends_in_time_runs(kept):
    kept.add(job("silent", 1), job("long", 1, 2 * HOUR), job("short", 1, 30 * MINUTE))
    assert (running(kept), kept_on(kept, "large")) == ({"first", "short"}, "n")
    kept.wait(30 * MINUTE)
    kept.delete("short")
    kept.wait(30 * MINUTE)
    kept.delete("first")
    assert (running(kept), kept.events(EvictionRequested)) == ({"large"}, [])
    assert all(step.agrees for step in replay(kept.log_id, kept.records))


@pytest.mark.parametrize(("seconds", "grace", "runs"), [(HOUR, 0, True), (HOUR + 1, 0, False), (HOUR - 29, 30, False)])
def test_the_grace_period_counts_and_the_start_itself_is_in_time(kept, seconds, grace, runs):
    assert bool(kept.submit(job("p", 1, seconds, grace)).node) is runs


def test_the_end_counts_from_the_start_time_and_else_from_the_binding():
    world = World().add(machine("n"), job("first", 4, HOUR))
    world.wait(10 * MINUTE)
    world.patch("first", startTime=world.timestamp())
    world.add(job("large", 8)).wait(61)
    assert world.submit(job("p", 1, 55 * MINUTE)).node == "n"


def test_nothing_is_lent_while_the_start_is_unknown_and_a_deadline_that_is_set_later_counts():
    world = World().add(machine("n"), job("known", 2, HOUR), job("unknown", 2)).add(job("large", 8))
    world.wait(61)
    assert world.submit(job("short", 1, 1)).node is None
    manifest = world.objects["Pod", "unknown"]
    world.add(manifest | {"spec": manifest["spec"] | {"activeDeadlineSeconds": HOUR}})
    assert world["short"].node == "n"


def test_a_waiting_pod_borrows_as_soon_as_kept_room_falls_idle_though_longer_ones_are_before_it():
    world = World().add(machine("n"), job("a", 4, HOUR), job("b", 4, HOUR)).add(job("large", 8))
    world.add(job("long", 4, 2 * HOUR), job("silent", 4), job("short", 4, MINUTE)).wait(61)
    world.delete("a")
    assert running(world) == {"b", "short"}


def test_the_place_with_the_earliest_start_is_kept_though_it_has_more_pods():
    world = World().add(*map(machine, "abc"), job("unknown", 4, on="a"), job("late", 4, 2 * HOUR, on="b"))
    world.add(*(job(f"soon-{i}", 2, HOUR, on="c") for i in range(3))).add(job("large", 8)).wait(61)
    assert kept_on(world, "large") == "c"


def test_the_earliest_start_is_found_among_more_nodes_than_a_search_visits():
    world, names = World(), [f"n{i:03}" for i in range(150)]
    for name in names:
        last = 2 * HOUR if name == "n140" else 3 * HOUR
        pods = (job(f"{name}-{i}", 2, last if i else MINUTE * 5, nodeName=name) for i in range(4))
        for manifest in (machine(name), *pods):
            world.put(manifest)
    world.add(job("large", 8)).wait(61)
    assert kept_on(world, "large") == "n140"


def test_on_its_node_a_job_waits_for_the_pods_that_end_first():
    world = World().add(machine("n"), job("forever", 2), job("late", 2, 9 * HOUR), job("soon", 2, HOUR))
    world.add(job("large", 4)).wait(61)
    world.add(job("too-long", 2, 2 * HOUR), job("short", 2, 30 * MINUTE))
    assert (world["too-long"].node, world["short"].node) == (None, "n")


def test_the_kept_place_moves_at_once_when_another_gets_an_earlier_start():
    world = World().add(*map(machine, "ab"), job("late", 4, 2 * HOUR, on="a"))
    world.add(job("soon", 4, HOUR, on="b"), job("unknown", 4, on="b")).add(job("large", 8)).wait(61)
    assert (kept_on(world, "large"), world.submit(job("silent", 4, on="a")).node) == ("a", None)
    world.delete("unknown")
    assert (kept_on(world, "large"), world["silent"].node) == ("b", "a")


def test_a_gang_borrows_from_a_gang_whole_or_not_at_all():
    world = World().add(*map(machine, "ab"), job("x", 4, HOUR, on="a"), job("y", 6, 10 * MINUTE, on="b"))
    world.add(*gang("large", 2, 8)).wait(61)
    world.add(*gang("wide", 4, 2, MINUTE), *gang("long", 3, 2, 2 * HOUR))
    world.add(pod_group("mixed", 2), job("m0", 2, MINUTE, **in_gang("mixed")), job("m1", 2, **in_gang("mixed")))
    assert running(world) == {"x", "y"}
    world.add(*gang("short", 3, 2, 30 * MINUTE))  # b is free after 10 minutes, but the holder needs a too
    assert running(world) == {"x", "y", "short-0", "short-1", "short-2"}
    for name in sorted(running(world)):
        world.remove(name)
    world.settle()
    assert running(world) == {"large-0", "large-1"}


def test_kept_devices_are_lent_and_come_back():
    world = World().add(node("n"), device_class(), pool("n", gpus(2)))
    world.add(*with_claim(pod("first", 1, activeDeadlineSeconds=HOUR)))
    world.add(*with_claim(pod("large", 1), a=option(), b=option())).wait(61)
    world.add(*with_claim(pod("silent", 1)), *with_claim(pod("short", 1, activeDeadlineSeconds=MINUTE)))
    assert running(world) == {"first", "short"}
    world.delete("short")
    world.delete("first")
    assert (running(world), sorted(given(world.claim("large")))) == ({"large"}, ["gpu-0", "gpu-1"])


def test_a_borrower_cannot_take_the_volume_that_was_chosen_for_the_holder():
    world = World().add(machine("n"), storage_class("local", NO_PROVISIONER), volume("only", "local"))
    world.add(*(volume_claim(name, claim_spec("local")) for name in "ab"), job("first", 4, HOUR))
    world.add(job("large", 8, volumes=[mount("a")])).wait(61)
    world.add(job("short", 1, MINUTE, volumes=[mount("b")]))
    assert (kept_on(world, "large"), world["short"].node) == ("n", None)
    assert "claimRef" not in world.objects["PersistentVolume", "only"]["spec"]


def test_borrowers_that_start_late_do_not_push_the_start_back(kept):
    kept.add(job("late", 1, HOUR)).wait(20)
    kept.patch("late", startTime=kept.timestamp())
    assert (kept["late"].node, kept.submit(job("later", 1, HOUR)).node) == ("n", None)


def test_a_checkpoint_keeps_the_start(kept):
    saved = checkpoint.save(kept.planner)
    kept.leader.planner = checkpoint.restore(kept.planner.view, saved)
    assert kept.submit(job("short", 1, MINUTE)).node == "n"


@pytest.mark.parametrize("seed", range(9))
def test_no_borrower_delays_the_holder(seed):
    """Pods end exactly when they said. The holder starts no later than on the same cluster without other arrivals."""
    (alone, _), (among_others, borrowers) = _start_of_holder(seed, 0), _start_of_holder(seed, 3)
    assert among_others <= alone
    assert borrowers > 0


def _start_of_holder(seed, arrivals):
    chance, world, names = random.Random(seed), World(), "abcd"[: 2 + seed % 3]
    world.add(*map(machine, names))
    for name in names:
        world.add(*(job(f"{name}{i}", chance.randint(1, 2), chance.randint(4, 12) * MINUTE, on=name) for i in range(3)))
    size = chance.randint(1, len(names))
    world.add(*(gang("holder", size, 8) if size > 1 else [job("holder-0", 8)])).wait(MINUTE)
    ends, borrowers = {}, 0
    for minute in range(1, 30):
        for each in filter(lambda each: each.node, world.pods):
            seconds = world.objects["Pod", each.name]["spec"].get("activeDeadlineSeconds", 99 * HOUR)
            is_new = each.name not in ends
            borrowers += is_new and each.name[0] in "pg" and each.node == kept_on(world, "holder-0")
            ends.setdefault(each.name, minute - 1 + seconds // MINUTE)
        for name in [name for name, end in ends.items() if end == minute]:
            world.remove(name)
        world.settle()
        if world["holder-0"].node:
            return minute, borrowers
        if arrivals and minute == 1:
            world.add(job("p-sure", 1, MINUTE, on=kept_on(world, "holder-0")))
        for number in range(arrivals):
            count, seconds = chance.randint(1, 4), chance.choice([None, *range(MINUTE, 15 * MINUTE, MINUTE)])
            lone = [job(f"p{minute}-{number}", count, seconds)]
            world.add(*(lone if chance.random() < 0.7 else gang(f"g{minute}-{number}", 2, count, seconds)))
        world.wait(MINUTE)
    raise AssertionError("the holder never started")
