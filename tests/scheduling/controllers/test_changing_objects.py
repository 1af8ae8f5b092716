"""Objects that keep changing in ways that no rule reads."""

import copy

import pytest

from moorage.events.decisions import ClaimAssigned, EvictionRequested, PodPlaced, PodRefused, ReleaseRequested
from moorage.kube.wire.pods import PLACED
from tests.scheduling.controllers.test_refused_writes import cpus, forbid, in_flight, take_over
from tests.support.claims import device_class, gpus, in_gang, option, pod_group, pool, with_claim
from tests.support.manifests import lsr, node, pod
from tests.support.world import World

HOST = "kubernetes.io/hostname"


def change(world, name, kind="Pod", **labels):
    manifest = copy.deepcopy(world.objects[kind, name])
    manifest["metadata"].setdefault("labels", {}).update(labels)
    world.put(manifest)


def land_claim_writes(world):
    while world.allocator.writes:
        world.allocator.land(world.allocator.writes.popleft())


def outrun(world, name, rounds=6):
    """The pod changes while each Binding is in a webhook, and other writes are quick."""
    for number in range(rounds):
        world.think()
        land_claim_writes(world)
        writes = list(world.work)
        world.work.clear()
        for write in sorted(writes, key=lambda each: isinstance(each, PodPlaced) and not each.record):
            if isinstance(write, PodPlaced) and not write.record and write.pod.name == name:
                change(world, name, tick=str(number))
            world.report(world.carry_out(write))
    world.think()


def gang_world(size, **options):
    world = World().add(cpus("n", 100), device_class(), pool("n", gpus(size)), pod_group("g", size))
    for number in range(size):
        member = pod(f"m{number}", "100m", **in_gang("g"), **options)
        for manifest in with_claim(member, gpu=option()):
            world.put(manifest)
    world.think()
    return world


def by_uid(world, name):
    """The Binding by uid of a pod that keeps changing, which no binder has carried out yet."""
    outrun(world, name, rounds=3)
    [binding] = world.work
    world.work.clear()
    assert binding.by_uid
    return binding


def test_a_gang_with_claims_is_bound_on_its_first_plan_while_a_members_label_changes():
    world = gang_world(64)
    for number in range(20):
        change(world, "m7", progress=str(number))
        world.think()
        outrun(world, "m7", rounds=1)
    assert sum(each.node == "n" for each in world.pods) == 64
    assert (len(world.events(ClaimAssigned)), world.events(ReleaseRequested)) == (64, [])


def repelled_by(key):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {key: "x"}}}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spread_by(key):
    rule = {"topologyKey": HOST, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {key: "x"}}}]}


BUDGET = {
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "b", "namespace": "default"},
    "spec": {"selector": {"matchLabels": {"read": "x"}}},
}


@pytest.mark.parametrize("reader", [pod("r", 999, **repelled_by("read")), pod("r", 999, **spread_by("read")), BUDGET])
@pytest.mark.parametrize(("labels", "is_kept"), [({"read": "x"}, False), ({"read": "y"}, True), ({"a": "x"}, True)])
def test_a_plan_ends_only_for_a_label_that_a_selector_tells_apart(reader, labels, is_kept):
    world = gang_world(2)
    world.put(reader)
    change(world, "m0", **labels)
    world.watch()
    world.leader.read()
    assert bool(list(world.planner.prebind.plans)) == is_kept


def test_a_plan_ends_for_a_label_that_is_parsed():
    world = gang_world(2)
    change(world, "m0", **{"koordinator.sh/qosClass": "BE"})
    world.watch()
    world.leader.read()
    assert list(world.planner.prebind.plans) == []


def test_a_later_rule_sees_the_new_label_of_a_pod_that_kept_its_place():
    world = World().add(cpus("n", 4, **{HOST: "n"}), pod("bound", 1))
    change(world, "bound", read="x")
    assert world.submit(pod("late", 1, **repelled_by("read"))).node is None
    change(world, "bound", read="y")
    world.settle()
    assert world["late"].node == "n"


def test_a_nomination_outlives_a_label():
    world = World().add(cpus("n", 4), pod("low", 4, terminationGracePeriodSeconds=30))
    world.add(pod("high", 4, priority=9))
    [before] = world.planner.handle.nominator
    change(world, "high", progress="1")
    world.watch()
    world.leader.read()
    assert list(world.planner.handle.nominator) == [before]
    world.settle()
    assert len(world.events(EvictionRequested)) == 1


def test_a_backoff_outlives_a_label():
    world = World().add(cpus("n", 4))
    forbid(world, "denied")
    world.add(pod("denied", 4))
    for number in range(20):
        change(world, "denied", progress=str(number))
        world.settle()
    assert len(world.events(PodPlaced)) == 1


@pytest.mark.parametrize(("name", "kind"), [("m0", "Pod"), ("bound", "Pod"), ("g", "PodGroup"), ("m0-gpu", "Claim")])
def test_a_waiting_gang_is_not_tried_again_for_a_change_that_no_rule_reads(name, kind, monkeypatch):
    world = World().add(cpus("n", 4), device_class(), pool("n", gpus(2)), pod("bound", 1), pod_group("g", 2))
    world.add(*(each for n in range(2) for each in with_claim(pod(f"m{n}", 2, **in_gang("g")), gpu=option())))
    world.wait(3)
    name, kind = (world.claims[0]["metadata"]["name"], "ResourceClaim") if kind == "Claim" else (name, kind)
    attempts, attempt = [], world.planner.cycle.attempt
    monkeypatch.setattr(world.planner.cycle, "attempt", lambda *given: attempts.append(given) or attempt(*given))
    for number in range(10):
        change(world, name, kind, progress=str(number))
        world.settle()
    assert (len(attempts), world["m0"].node) == (0, None)


@pytest.mark.parametrize("lands_before", [0, 1])
def test_a_plan_outlives_a_change_to_a_claim_that_voids_one_of_its_writes(lands_before):
    world = gang_world(4)
    for _ in range(lands_before):
        land_claim_writes(world)
        world.think()
    change(world, world.claims[0]["metadata"]["name"], "ResourceClaim", progress="1")
    world.settle()
    assert sum(each.node == "n" for each in world.pods) == 4
    assert (len(world.events(ClaimAssigned)), world.events(ReleaseRequested)) == (5 - lands_before, [])


def test_a_calm_pod_takes_one_write():
    [binding] = World().add(cpus("n", 4), pod("p", 1)).events(PodPlaced | PodRefused)
    assert (binding.record, binding.by_uid) == ((), False)


def test_a_pod_that_outruns_its_bindings_is_recorded_and_bound_by_uid(world):
    world.add_node().put(lsr("p", 4))
    outrun(world, "p")
    assert world["p"].cpus == "0-3"
    sent = [(each.record, each.by_uid) for each in world.events(PodPlaced)]
    assert sent == [((), False), ((), False), (("n",), False), ((), True)]


@pytest.mark.parametrize("loses_log", [False, True])
def test_a_successor_honours_a_binding_by_uid_that_no_fence_can_void(loses_log):
    world = World().add(cpus("n", 4))
    world.put(pod("p", 3))
    late = by_uid(world, "p")
    world.forbids = lambda write: write.pod.name == "p" and isinstance(write, PodPlaced) and write is not late
    world.put(pod("rival", 2, priority=9))
    take_over(world, loses_log=loses_log)
    world.wait(100)
    world.carry_out(late)
    assert (world["p"].node, world["rival"].node) == ("n", None)


def test_a_refused_binding_by_uid_takes_its_record_back():
    world = World().add(cpus("n", 4))
    world.put(pod("p", 4))
    binding = by_uid(world, "p")
    world.forbids = lambda write: write.pod.name == "p" and isinstance(write, PodPlaced)
    world.report(world.carry_out(binding))
    world.think()
    change(world, "p", voids="the fence")
    assert world.submit(pod("next", 4)).node == "n"


def test_a_forged_record_chooses_nothing():
    forged = pod("p", 1, nodeSelector={"kind": "b"}, annotations={PLACED: "a"})
    forged["status"] = {"conditions": [{"type": PLACED, "status": "True", "message": "a nowhere " * 10_000}]}
    world = World().add(cpus("a", 4, kind="a"), cpus("b", 4, kind="b"))
    assert (world.submit(forged).node, world.submit(pod("next", 4)).node) == ("b", "a")


def test_a_placement_is_not_carried_over_to_a_pod_whose_room_another_scheduler_took():
    world = World().add(cpus("n", 4))
    in_flight(world, pod("p", 3))
    world.put(pod("theirs", 3, schedulerName="other", nodeName="n"))
    change(world, "p", progress="1")
    world.settle()
    assert world["p"].node is None


def test_the_record_of_a_refused_binding_is_taken_back_though_that_write_is_slow_and_then_void():
    world = World().add(node("n"))
    world.put(pod("p", 16))
    binding = by_uid(world, "p")
    world.forbids = lambda write: write.pod.name == "p" and isinstance(write, PodPlaced)
    world.report(world.carry_out(binding))
    world.think()
    world.tick(2.1)
    world.think()
    change(world, "p", tick="x")
    world.add(pod("next", 16)).wait(60)
    assert world["next"].node == "n"
