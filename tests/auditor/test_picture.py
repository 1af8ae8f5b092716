import random

from moorage.auditor.picture.cluster import Cluster
from moorage.auditor.picture.shapes import Load, Use
from moorage.auditor.picture.traffic import LIFETIME_MS, TrafficBook
from moorage.events.nodes import TrafficReported
from moorage.events.view import View
from moorage.model.desired import Flow
from tests.support.claims import ONE_GPU_PER_ZONE, device_class, with_claim
from tests.support.manifests import SNN, lsr, node, pod

GI = 2**30


def everything(cluster):
    return cluster.summary(), cluster.percents(), cluster.nodes(0, 100), cluster.waiting(0, 100)


def test_a_node_shows_who_holds_each_cpu_and_device(world):
    world.add(device_class()).add_node("n", ONE_GPU_PER_ZONE)
    world.add(*with_claim(lsr("trainer", 4, SNN)), pod("web", "500m", qos="BE"))
    cluster = Cluster(world.planner.view.facts)
    [shown] = cluster.nodes(0, 10).items
    trainer, web = shown.pods
    assert shown.pinned == dict.fromkeys(range(4), trainer.uid)
    assert [(each.name, each.zone, each.holders) for each in shown.devices] == [
        ("gpu-0", 0, [trainer.uid]),
        ("gpu-1", 1, []),
    ]
    assert (trainer.devices, web.devices, web.network_class) == (["gpu-0"], [], "BE")
    assert [(zone.cores[0], zone.memory) for zone in shown.zones] == [
        ([0, 1], Use(2 * GI, 16 * GI)),
        ([8, 9], Use(0, 16 * GI)),
    ]
    assert cluster.summary().load == Load(Use(4500, 16000), Use(2 * GI, 32 * GI), Use(4, 16), Use(1, 2))
    assert cluster.percents() == [50]


def test_pages_are_ordered_and_can_be_searched(world):
    world.add(*map(node, "cab"), pod("web", 8, nodeName="c"))
    world.add(pod("low", 99), pod("high", 99, priority=9), pod("theirs", schedulerName="other", priority=5))
    cluster = Cluster(world.planner.view.facts)

    def names(page):
        return page.total, [item.name for item in page.items]

    assert names(cluster.nodes(1, 1)) == (3, ["b"])
    assert names(cluster.nodes(0, 9, "default/we")) == (1, ["c"])
    assert names(cluster.nodes(0, 2, fullest_first=True)) == (3, ["c", "a"])
    assert names(cluster.waiting(0, 9)) == (3, ["high", "theirs", "low"])
    assert names(cluster.waiting(0, 9, "hi")) == (1, ["high"])
    assert cluster.summary().pending_by_reason == {"Unschedulable": 2, "Queued": 1}


def test_keeping_up_fact_by_fact_gives_the_picture_that_starting_afresh_does(world):
    chance = random.Random(1)
    world.add(device_class())
    for step in range(80):
        name, roll = f"n{chance.randrange(4)}", chance.random()
        removable = sorted(key for key in world.objects if key[0] != "DeviceClass")
        if roll < 0.25:
            world.add_node(name, ONE_GPU_PER_ZONE)
        elif roll < 0.65 or not removable:
            made = lsr(f"p{step}", chance.randint(1, 6), SNN)
            world.add(*(with_claim(made) if chance.random() < 0.5 else [made]))
        elif roll < 0.7 and world.pods:
            world.patch(chance.choice(world.pods).name, phase="Succeeded")
        else:
            world.delete(*reversed(chance.choice(removable)))

    view, kept, held = View(world.log_id), Cluster(), set()
    for record in world.records:
        for event in view.apply(record):
            kept.apply(event)
        assert everything(kept) == everything(Cluster(view.facts)), record
        held.add(kept.summary().load.devices.used)
    assert len(held) > 3


def test_traffic_is_summed_until_it_is_replaced_withdrawn_or_too_old():
    book = TrafficBook()
    for time_ms, (name, rate) in enumerate([("a", 1), ("b", 2), ("c", 4), ("a", 8)]):
        book.record(TrafficReported(name, Flow(100, (0, rate, 1))), time_ms)
    assert (book.total().egress, book.total().nodes) == (Flow(300, (0, 14, 3)), 3)
    book.record(TrafficReported("c"), 4)
    book.expire(LIFETIME_MS + 2)
    assert (book.total(), book.of("b")) == (book.of("a"), None)
    book.expire(LIFETIME_MS + 4)
    assert book.total() is None
