"""Random full clusters and one important pod. What it evicts is judged on fresh ledgers, by ordinary placement."""

import random
from collections import Counter

from moorage.events.decisions import EvictionRequested
from moorage.lab.hardware import Hardware
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._results import Placed
from tests.support.claims import claim, device_class, in_gang, option, pod_group, users, using, with_claim
from tests.support.manifests import SNN, container, ls, lsr, pod
from tests.support.world import World, fact_of

PRIORITY, GANG_MINIMUM = 5, 2
APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "noisy"}}}


def random_pod(rng, name, sizes, **options):
    fate = rng.random()
    if fate < 0.1:
        return [pod(name, containers=[container(cpu=1, ports=[{"hostPort": 80}])], **options)]
    if fate < 0.2:
        return [pod(name, 1, labels={"app": "noisy"}, **options)]
    if fate < 0.3:
        rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}
        return [pod(name, rng.choice(sizes), affinity=rule, **options)]
    manifest = rng.choice([lsr, lsr, ls])(name, rng.choice(sizes), rng.choice([None, SNN, SNN]), **options)
    return with_claim(manifest, gpu=option(rng.choice([1, 1, 2]))) if fate < 0.6 else [manifest]


def full_cluster(rng):
    world = World(preemption=False).add(device_class(), claim("shared"), pod_group("gang", GANG_MINIMUM))
    for name in "ab"[: rng.randint(1, 2)]:
        world.add_node(name, Hardware(gpus_per_zone=rng.randint(1, 2)))
    world.add(*(lsr(f"gang-{i}", 2, priority=1, **in_gang("gang")) for i in range(rng.choice([0, 2, 3]))))
    world.add(
        *(pod(f"sharer-{i}", 1, priority=rng.choice([0, 2]), **using("shared")) for i in range(rng.randint(0, 2)))
    )
    for number in range(12):
        world.add(*random_pod(rng, f"p{number}", [1, 2, 3, 4], priority=rng.choice([0, 0, 1, 2, 3, PRIORITY, 9])))
    for waiting in [each.name for each in world.pods if not each.node]:
        world.remove(waiting)
    world.config = World().config
    world.restart_planner()
    return world.add()


def fits_without(objects, gone, manifest):
    ledger = Ledger()
    for (kind, name), each in objects.items():
        if kind == "ResourceClaim" and users(each) and gone.issuperset(users(each)):
            each = each | {"status": {}}
        if not (kind == "Pod" and name in gone):
            ledger.record(fact_of(each))
    return isinstance(Placer(ledger, World().config).place_pod(fact_of(manifest).pod), Placed)


def leaves_gang_whole(members, gone):
    return not 0 < len(members - gone) < GANG_MINIMUM


def judge(seed):
    rng = random.Random(seed)
    world = full_cluster(rng)
    *claims, manifest = random_pod(rng, "important", [4, 6, 8], priority=PRIORITY)
    before = dict(world.add(*claims).objects)
    lower = {each.name for each in world.pods if each.manifest["spec"]["priority"] < PRIORITY}
    members = {name for name in lower if name.startswith("gang")}
    world.put(manifest)
    manifest = world.objects["Pod", "important"]
    placed = bool(world.add()["important"].node)
    victims = {event.pod.name for event in world.events(EvictionRequested)}

    assert placed == fits_without(before, lower, manifest), seed
    assert victims <= (lower if placed else set()), seed
    assert leaves_gang_whole(members, victims), seed
    for spared in [*({name} for name in victims), victims & members]:
        if spared and leaves_gang_whole(members, victims - spared):
            assert not fits_without(before, victims - spared, manifest), f"{seed}: {spared} was evicted needlessly"
    return min(len(victims), 2)


def test_no_victim_is_evicted_needlessly_and_preemption_works_wherever_it_can():
    by_victims = Counter(map(judge, range(80)))
    assert min(by_victims[count] for count in (0, 1, 2)) >= 10
