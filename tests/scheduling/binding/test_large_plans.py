"""No message, checkpoint item or check of a plan grows with the size of the job."""

import pytest

from moorage.events.decisions import ClaimAssigned, EvictionRequested, PodPlaced
from moorage.events.records import encode_event
from moorage.scheduling import checkpoint
from moorage.scheduling._binding.plans import Reservation
from moorage.scheduling._limits import WRITE_WINDOW
from tests.support import claims
from tests.support.manifests import node, pod
from tests.support.world import World


def cluster(size):
    world = World(evictions_per_minute=10**6).add(claims.device_class())
    names = [f"n{number}" for number in range(size // 8)]
    return world.add(*map(node, names), *(claims.pool(name, claims.gpus(8), node=name) for name in names))


def reserving(size):
    """A gang whose members each have a claim, which the allocator has yet to write."""
    world = cluster(size)
    world.put(claims.pod_group("gang", size))
    for number in range(size):
        for manifest in claims.with_claim(pod(f"member-{number}", **claims.in_gang("gang"))):
            world.put(manifest)
    world.think()
    assert (len(world.events(ClaimAssigned)), world.events(PodPlaced)) == (
        WRITE_WINDOW,
        [],
    )
    return world


def preempting(size):
    world = World(evictions_per_minute=10**6).add(*(node(f"n{number}") for number in range(size)))
    world.add(*(pod(f"low-{n}", 16, nodeName=f"n{n}", terminationGracePeriodSeconds=30) for n in range(size)))
    members = (pod(f"member-{n}", 16, priority=5, **claims.in_gang("gang")) for n in range(size))
    world.add(claims.pod_group("gang", size), *members)
    assert len(world.events(EvictionRequested)) == size
    return world


def largest(world):
    """The bytes in the largest checkpoint item, and in the largest event."""
    events = (encode_event(record.event) for record in world.records)
    return max(map(len, checkpoint.save(world.planner))), max(map(len, events))


def restored(world):
    saved = checkpoint.save(world.planner)
    planner = checkpoint.restore(world.planner.view, saved)
    assert checkpoint.save(planner) == saved
    return planner


def test_a_gang_of_2000_with_claims_is_saved_in_small_items_and_bound_after_a_restore():
    world = reserving(2000)
    item, event = largest(world)
    assert (item < 32 * 1024, event < 2 * 1024) == (True, True)
    plans = list(world.planner.prebind.plans)
    world.leader.planner = restored(world)
    assert list(world.planner.prebind.plans) == plans
    world.settle()
    world.wait(8)
    assert sum(bool(each.node) for each in world.pods) == 2000


def test_a_nomination_of_three_times_the_pods_has_no_larger_items_or_events():
    small, large = preempting(40), preempting(120)
    assert all(more < 1.1 * fewer for fewer, more in zip(largest(small), largest(large), strict=True))
    assert list(restored(large).handle.nominator) == list(large.planner.handle.nominator)


def test_a_snapshot_is_of_the_moment_at_which_it_was_taken():
    world = reserving(40)
    saved, snapshot = checkpoint.save(world.planner), checkpoint.snapshot(world.planner)
    world.wait(1)
    assert list(snapshot) == saved != checkpoint.save(world.planner)


@pytest.mark.parametrize("order", ["popleft", "pop"])
def test_a_plan_whose_claims_land_one_by_one_is_looked_at_a_few_times_per_claim(monkeypatch, order):
    world, looks, state = reserving(200), [], Reservation.state
    monkeypatch.setattr(Reservation, "state", lambda *arguments: looks.append(1) or state(*arguments))
    while world.allocator.writes:
        world.allocator.land(getattr(world.allocator.writes, order)())
        world.think()
    world.wait(1)
    assert (len(world.events(PodPlaced)), 200 < len(looks) < 10 * 200) == (200, True)


def test_a_deleted_claim_of_the_last_member_ends_the_plan_at_once():
    world = reserving(40)
    world.remove("member-9", "ResourceClaim")
    world.think()
    assert list(world.planner.prebind.plans) == []


def reserve(world, count):
    while len(world.planner.ledger.claims.reserved) < count:
        world.allocator.land(world.allocator.writes.popleft())
        world.think()


@pytest.mark.parametrize(("reserved", "is_abandoned"), [(0, False), (600, False), (590, True)])
def test_a_large_gangs_writes_hold_up_no_other_pod(reserved, is_abandoned):
    reserve(world := reserving(600), reserved)
    if is_abandoned:
        world.remove("member-0")
    world.put(pod("small"))
    world.think()
    placed = {each.pod.name: each.large_job for each in world.events(PodPlaced)}
    assert (placed.pop("small"), set(placed.values())) == ("", {"default/gang"} if reserved == 600 else set())
    assert len(world.allocator.writes) <= WRITE_WINDOW
    world.leader.planner = restored(world)
    world.settle()
    world.wait(3)
    assert sum(bool(each.node) for each in world.pods) == (1 if is_abandoned else 601)
    assert len(world.planner.ledger.claims.reserved) == (0 if is_abandoned else 600)


def test_the_claims_of_an_abandoned_plan_that_wait_their_turn_are_never_written():
    world = reserving(200)
    world.remove("member-9")
    world.settle()
    assert len(world.events(ClaimAssigned)) == WRITE_WINDOW
    assert (list(world.planner.ledger.claims.holds), world.planner.ledger.claims.reserved) == ([], {})
