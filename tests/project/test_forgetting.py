"""What comes and goes must leave nothing behind in any service. `loadtests.soak` shows the same on real processes."""

from collections import Counter, deque

import msgspec

from moorage.auditor.picture.cluster import Cluster
from moorage.events.view import View
from moorage.model.config import ZONE_ATTRIBUTES
from moorage.registrar.registry import COLLECTIONS, Registry
from tests.support.claims import EIGHT_GPUS, device_class, in_gang, option, pod_group, with_claim
from tests.support.manifests import SNN, lsr

CACHES = (
    *("PodCounts._changes", "PodCounts._counts", "Journal.", "NodeFigures.", "Ranker.", "_ScoreCache.", "Evaluator."),
    *("FitCache.", "FixedScores.", "Pool.likenesses"),
)
"""These grow up to limits of their own."""


def entries(root):
    """How many there are in the containers that can be reached from it, by the attribute that leads to them."""
    counts, seen, unvisited = Counter(), set(), deque([("", root)])
    while unvisited:
        path, thing = unvisited.popleft()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, dict | list | set | deque):
            counts[path] += len(thing)
            unvisited += [(path, each) for each in (thing.values() if isinstance(thing, dict) else thing)]
        elif type(thing).__module__.startswith(("moorage", "sortedcontainers")):
            names = thing.__struct_fields__ if isinstance(thing, msgspec.Struct) else getattr(thing, "__dict__", ())
            unvisited += [(f"{type(thing).__name__}.{name}", getattr(thing, name)) for name in names]
    return counts


def wave(world, number):
    """Pods, claims, a gang and a node, with names and shapes that never recur."""
    name, memory = f"w{number}", f"{100 + number}Mi"
    own = {"labels": {"wave": name}, "tolerations": [{"key": name, "operator": "Exists"}]}
    spread = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"wave": name}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [spread]}}
    bound = [
        lsr(f"{name}-plain", 2, SNN, memory, **own),
        lsr(f"{name}-apart", 2, SNN, memory, affinity=apart, **own),
        *with_claim(lsr(f"{name}-gpu", 2, SNN, memory), gpu=option(1, f"device.driver != '{name}'")),
        pod_group(name, 2),
        *(lsr(f"{name}-member-{i}", 2, SNN, memory, **in_gang(name)) for i in range(2)),
    ]
    refused = [lsr(f"{name}-large", 10, SNN, memory), *with_claim(lsr(f"{name}-greedy", 2, SNN), gpu=option(9))]
    world.add_node(name, EIGHT_GPUS).add(*bound, *refused)
    assert sum(bool(pod.node) for pod in world.pods) == 5

    for manifest in (hasty := [lsr(f"{name}-hasty", 2, SNN), *with_claim(lsr(f"{name}-hasty-gpu", 2, SNN))]):
        world.put(manifest)
    world.watch()
    world.leader.read()
    for manifest in hasty:
        world.remove(manifest["metadata"]["name"], manifest["kind"])
    world.watch()
    assert world.leader.step()  # the decisions follow the deletions in the log

    for kind, each in [key for key in world.objects if key[1].startswith(name)]:
        world.remove(each, kind)
    world.settle()
    world.wait(1000)


def test_no_service_remembers_what_has_gone(world):
    world.add(device_class()).add_node("a", EIGHT_GPUS).add_node("b", EIGHT_GPUS)
    registry = Registry(View(world.log_id, None, COLLECTIONS), 0, [], writes_slos=True)
    view, picture = View(world.log_id), Cluster((), ZONE_ATTRIBUTES)

    def after(waves):
        for number in waves:
            wave(world, number)
            for record in world.records[view.sequence :]:
                registry.apply(record)
                registry.step()
                for event in view.apply(record):
                    picture.apply(event)
            picture.tidy(100)
        return entries([world.planner, world.allocator.ledger, registry, picture])

    before = after(range(2))
    grown = after(range(2, 5)) - before
    assert {path: count for path, count in grown.items() if not path.startswith(CACHES)} == {}
