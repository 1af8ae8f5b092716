"""A planner checkpoint with every kind of item: how release 0.1.0 made it, and how it is brought back."""

import json

from moorage.events.decisions import ClaimAssigned, MemberConfirmed, PodPlaced
from moorage.events.records import decode, encode
from moorage.events.view import View
from moorage.model.policies import Strategy
from moorage.scheduling import checkpoint
from tests.compat.names import RELEASE
from tests.compat.workloads import HOST, required
from tests.support import claims
from tests.support.manifests import node, pod
from tests.support.world import World


def make_checkpoint():
    """Returns the items, the watcher's messages up to them, and the message that creates an awaited claim.

    Three pods wait, each for one of the ways in which a checkpoint says what wakes it, and are named after those.
    """

    def on(host, name, cpu=1, **options):
        return pod(name, cpu, nodeSelector={HOST: host}, **options)

    def messages(records):
        written = (each for each in records if each.origin.writer == "watcher")
        return [f"{r.sequence} {r.time_ms} {r.subject} {encode(r.origin, r.event).decode()}" for r in written]

    world = World(node_strategy=Strategy.LEAST_FRAGMENTED)
    world.add(*map(node, "abcde"), claims.device_class(), claims.pool("d", claims.gpus(2), node="d"))
    world.add(on("a", "leaving", 16), on("a", "eased", 16))
    world.add(on("b", "stirred", **required("podAffinity", "friend", HOST)))
    world.add(on("c", "victim", 16, terminationGracePeriodSeconds=30)).add(on("c", "preemptor", 16, priority=5))
    world.add(on("d", "awaits", **claims.using("late"))).wait(3)

    world.refuses = lambda decision: isinstance(decision, PodPlaced) and decision.pod.name == "partial-1"
    world.add(claims.pod_group("partial", 2), *(on("e", f"partial-{n}", **claims.in_gang("partial")) for n in (0, 1)))
    carry_out = world.carry_out
    world.carry_out = lambda made, refuse: None if isinstance(made, MemberConfirmed) else carry_out(made, refuse=refuse)
    world.add(claims.pod_group("whole", 2), *(on("e", f"whole-{n}", **claims.in_gang("whole")) for n in (0, 1)))

    for manifest in (on("e", "binding"), *claims.with_claim(on("d", "reserving"))):
        world.put(manifest)
    world.think()
    world.remove("leaving")
    world.put(pod("friend", 1, nodeName="b", labels={"app": "friend"}))
    world.put(pod("unreadable", 1, "1Gi", nodeName="b", annotations={"scheduling.koordinator.sh/resource-status": "{"}))
    world.watch()
    world.leader.read()
    items, before = [item.decode() for item in checkpoint.save(world.planner)], len(world.records)
    world.put(claims.claim("late"))
    world.watch()
    return items, messages(world.records[:before]), messages(world.records[before:])


def saved_items():
    return [json.loads(line) for line in (RELEASE / "checkpoint/items.jsonl").read_text().splitlines()]


def saved_records(file):
    lines = (line.split(maxsplit=3) for line in (RELEASE / "checkpoint" / file).read_text().splitlines())
    return [decode(int(sequence), int(time_ms), subject, data.encode()) for sequence, time_ms, subject, data in lines]


def restore(items):
    records = saved_records("facts.txt")
    view = View(records[0].origin.log)
    for record in records:
        view.apply(record)
    return checkpoint.restore(view, [json.dumps(item).encode() for item in items])


def started_pods(planner):
    """Steps until nothing is left to do. Returns the names of the pods that got a node, or a claim on one."""
    names = set()
    for _ in range(100):
        if not (events := planner.step()):
            return names
        names |= {event.pod.name for event in events if isinstance(event, PodPlaced)}
        names |= {each.name for event in events if isinstance(event, ClaimAssigned) for each in event.pods}
    raise AssertionError("the planner never comes to rest")


def woken(items):
    """The pods that start at once after a restore, and those that start when the awaited claim has come."""
    planner = restore(items)
    at_once = started_pods(planner)
    for record in saved_records("later-facts.txt"):
        planner.apply(record)
    return at_once, started_pods(planner)
