"""Shadow mode's comparisons, with facts in the orders that separate watches can give."""

import random

import pytest

from moorage.events._shadow import GangShadowed
from moorage.history._shadow import UnderEach
from moorage.scheduling._shadow import follower
from tests.support import claims
from tests.support.manifests import SNN, node, pod
from tests.support.planning import machine
from tests.support.queues import GPU, gang, gpu_node, queue, queued
from tests.support.shadowing import Shadowed


def names(findings):
    return sorted(each.pod.removeprefix("default/") for each in findings.items)


def test_a_pod_is_judged_before_it_takes_the_last_room():
    report = Shadowed(node("n")).add(pod("a", 16), pod("b", 16)).bind("a", "n").refuse("b").report
    assert (report.pods, report.agreed) == (2, 2)


def test_pods_of_other_names_and_those_that_name_a_node_are_counted_but_not_judged():
    shadow = Shadowed(node("n")).add(pod("static", 8, nodeName="n"), pod("other", 8, schedulerName="other"))
    report = shadow.bind("other", "n").add(pod("p", 1)).refuse("p").report
    assert (report.pods, report.agreed) == (1, 1)


def test_room_that_a_binding_in_flight_takes_is_not_reported():
    shadow = Shadowed(node("n")).add(pod("a", 16), pod("b", 16)).refuse("b")
    assert shadow.wait(1).bind("a", "n").report.would_start.total == 0


def test_waiting_pods_that_would_start_share_the_room_by_priority():
    shadow = Shadowed(node("n")).add(*(pod(f"p{n}", 8, priority=n) for n in range(4)))
    for n in range(4):
        shadow.refuse(f"p{n}", "the queue is closed")
    report = shadow.report
    assert (names(report.would_start), report.pods, report.agreed) == (["p2", "p3"], 4, 2)
    assert report.would_start.items[0].actual.refusal.message == "the queue is closed"
    assert (shadow.bind("p3", "n").report.pods, shadow.report.agreed) == (4, 2)


def test_a_pod_that_waited_before_the_start_is_judged_again_when_room_is_freed():
    waiting = pod("p", 8) | {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "X"}]}}
    shadow = Shadowed(node("n"), pod("busy", 16, nodeName="n"), waiting)
    assert (shadow.report.agreed, names(shadow.delete("busy").report.would_start)) == (1, ["p"])


def test_a_pod_beyond_its_queues_limit_would_have_waited():
    shadow = Shadowed(gpu_node("n"), queue("a", limit=2)).add(queued("first", "a", 2), queued("second", "a", 2))
    [found] = shadow.bind("first", "n").bind("second", "n").report.would_wait.items
    assert (found.pod, found.moorage.refusal.reason) == ("default/second", "WaitingForQuota")


def test_a_binding_that_is_seen_before_its_node_waits_for_it():
    report = Shadowed().add(pod("p", 1)).bind("p", "new").add(node("new")).report
    assert (report.pods, report.agreed) == (1, 1)


@pytest.mark.parametrize("claim_first", [True, False])
def test_devices_that_straddle_zones_are_found_whichever_fact_comes_first(claim_first):
    shadow = Shadowed(claims.device_class(), *machine("n", claims.EIGHT_GPUS))
    shadow.add(*claims.with_claim(pod("p", 2, "1Gi", SNN), gpu=claims.option(2)))
    steps = [lambda: shadow.allocate("p", "n", "gpu-3", "gpu-4"), lambda: shadow.bind("p", "n")]
    for step in steps if claim_first else reversed(steps):
        step()
    [found] = shadow.report.straddling.items
    assert (found.actual.cpu_zones, found.actual.device_zones) == ((0, 1), (0, 1))
    assert (found.moorage.cpu_zones, found.moorage.device_zones) == ((0,), (0,))
    assert shadow.report.straddling_pods == UnderEach(1, 0)
    shadow.add(*claims.with_claim(pod("rest"), gpu=claims.option(7))).refuse("rest")
    assert shadow.report.agreed == 2


def test_a_pod_that_takes_the_cpus_of_a_gpu_node_strands_its_gpus():
    report = Shadowed(gpu_node("g", cpu="16"), node("c")).add(pod("p", 14)).bind("p", "g").report
    assert (report.stranded_gpus, report.stranding.items[0].moorage.node) == (UnderEach(6, 0), "c")


def test_gpus_that_are_spread_leave_more_free_on_partly_used_nodes():
    shadow = Shadowed(*map(gpu_node, "abcd"))
    for name in "abcd":
        shadow.add(pod(name, 1, more={GPU: 1})).bind(name, name)
    assert shadow.report.fragmented_gpus == UnderEach(28, 4)


@pytest.mark.parametrize(("nodes", "found"), [("ac", [GangShadowed("default/g", 2, 2, 1, 1)]), ("cd", [])])
def test_a_gang_on_more_racks_than_it_needs(nodes, found):
    racks = {"a": "r1", "b": "r1", "c": "r2", "d": "r2"}
    shadow = Shadowed(*(gpu_node(name, labels={"rack": rack}) for name, rack in racks.items()), rack_label="rack")
    shadow.add(*gang("g", None, 2, gpus=8)).bind("g-0", nodes[0]).bind("g-1", nodes[1])
    assert (shadow.report.wide_gangs.items, shadow.report.agreed) == (found, 2)


def test_a_gang_that_is_bound_in_part_would_have_waited():
    shadow = Shadowed(gpu_node("n")).add(*gang("g", None, 2, gpus=8)).bind("g-0", "n").refuse("g-1")
    assert (names(shadow.report.would_wait), shadow.report.agreed) == (["g-0"], 1)


def test_each_rule_that_would_be_refused_is_listed_once_with_its_holders():
    hinted = {"annotations": {"scheduling.koordinator.sh/device-allocate-hint": "{}"}}
    shadow = Shadowed(node("n"), node("night", {"volcano.sh/revocable-zone": "z"}))
    shadow.add(pod("a", **hinted), pod("b", 99, **hinted)).bind("a", "n").refuse("b")
    rules = [(each.holders, each.message) for each in shadow.report.rules.items]
    assert [holders for holders, _ in rules] == [["pod default/a", "pod default/b"], ["node night"]]
    assert ("device-hints" in rules[0][1], "revocable-zones" in rules[1][1]) == (True, True)


@pytest.mark.parametrize("seed", range(4))
def test_it_always_agrees_with_a_scheduler_that_takes_any_node_with_room(seed, monkeypatch):
    monkeypatch.setattr(follower, "_FACTS_PER_PLANNER", 40)
    rng, shadow, free, running = random.Random(seed), Shadowed(*map(node, "abc")), dict.fromkeys("abc", 16), {}
    for name in map(str, range(80)):
        shadow.add(pod(name, cpus := rng.randint(1, 12)))
        if fitting := [each for each in free if free[each] >= cpus]:
            running[name] = (chosen := rng.choice(fitting)), cpus
            free[chosen] -= cpus
            shadow.bind(name, chosen)
        else:
            shadow.refuse(name).delete(name)
        if running and rng.random() < 0.6:
            chosen, cpus = running.pop(ended := rng.choice(sorted(running)))
            free[chosen] += cpus
            shadow.delete(ended)
        shadow.wait(rng.choice([0, 0, 1]))
    assert (shadow.report.pods, shadow.report.agreed) == (80, 80)


def test_a_gangs_later_member_is_judged_on_the_cluster_of_its_own_time():
    shadow = Shadowed(gpu_node("a"), gpu_node("b"), pod("busy", more={GPU: 8}, nodeName="b"))
    shadow.add(*gang("g", None, 2, least=1, gpus=8)).bind("g-0", "a").wait(600).delete("busy").bind("g-1", "b")
    assert shadow.report.would_wait.total == 0


def test_members_that_are_never_bound_add_nothing_to_the_figures():
    shadow = Shadowed(*map(gpu_node, "abcd")).add(*gang("g", None, 4, least=2, cpu=60)).bind("g-0", "a")
    assert (shadow.report.stranded_gpus, shadow.report.fragmented_gpus) == (UnderEach(6, 6), UnderEach(7, 7))


def test_a_gang_whose_members_come_one_by_one_is_found_to_be_wide():
    shadow = Shadowed(*(gpu_node(f"n{n}", labels={"rack": str(n // 3)}) for n in range(9)), rack_label="rack")
    group, *members = gang("g", None, 3, least=1, gpus=8)
    for n, member in enumerate(members):
        shadow.add(group, member).bind(f"g-{n}", f"n{3 * n}")
    assert [(each.racks, each.fewest_racks) for each in shadow.report.wide_gangs.items] == [(3, 1)]


def test_devices_of_a_pod_that_is_slow_to_be_bound_are_no_room_for_a_waiting_one():
    shadow = Shadowed(claims.device_class(), node("n"), claims.pool("n", claims.gpus(1)))
    shadow.add(*claims.with_claim(pod("p")), *claims.with_claim(pod("w"))).allocate("p", "n", "gpu-0").refuse("w")
    assert (shadow.wait(6).bind("p", "n").report.agreed, shadow.report.would_start.total) == (2, 0)
