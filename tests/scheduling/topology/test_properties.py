"""Seeded properties of network topology, with brute force on small trees as the oracle."""

import random
from collections import Counter
from itertools import combinations, groupby, product

import pytest

from moorage.events.checkpoints import CheckpointStarted
from moorage.events.decisions import EvictionRequested
from tests.support.network import (
    PROJECTS,
    in_parts,
    occupant,
    pods_by_rack,
    racked,
    racks_of,
    ruled_gang,
    sub_group_policy,
)
from tests.support.network_storm import NetworkStorm
from tests.support.queues import gpu_node, queued, victims
from tests.support.replays import replay
from tests.support.world import World

LEVELS = ("node", "rack", "block", "cluster")


class Tree:
    """A random cluster, and how many 2-GPU pods fit on each node."""

    def __init__(self, rng):
        names = iter(range(100))
        self.blocks = {
            b: {f"r{next(names)}": rng.randint(1, 3) for _ in range(rng.randint(1, 3))}
            for b in "abc"[: rng.randint(1, 3)]
        }
        self.paths = {
            f"{rack}-{n}": (f"{rack}-{n}", rack, block, "")
            for block, racks in self.blocks.items()
            for rack, count in racks.items()
            for n in range(count)
        }
        self.slots = {node: rng.randint(0, 4) for node in self.paths}

    def world(self, **options):
        pods = [occupant(node, 8 - 2 * slots, **options) for node, slots in self.slots.items() if slots < 4]
        return World().add(*racked(self.blocks), *pods)

    def domains(self, level, within=None):
        found = Counter()
        for node, path in self.paths.items():
            if within is None or path[level + 1] == within:
                found[path[level]] += self.slots[node]
        return found

    def fewest_children(self, level, domain, size):
        children = list(self.domains(level - 1, domain).values()) if level else [size]
        return next(n for n in range(1, 10) if any(sum(each) >= size for each in combinations(children, n)))

    def best(self, size, top):
        for level in range(top + 1):
            if holding := {name: slots for name, slots in self.domains(level).items() if slots >= size}:
                return level, min(holding, key=lambda d: (self.fewest_children(level, d, size), holding[d], d))
        return None


@pytest.mark.parametrize("seed", range(120))
def test_a_gang_gets_the_domain_that_brute_force_finds_with_consecutive_ranks(seed):
    rng = random.Random(seed)
    tree, size, level, required = Tree(rng), rng.randint(1, 14), rng.choice([1, 2]), rng.random() < 0.6
    project = rng.choice(PROJECTS if required else PROJECTS[:-1])
    gang = ruled_gang("g", size, LEVELS[level], project, required=required, gpus=2)
    world = tree.world().add(*rng.sample(gang, len(gang)))
    nodes, best = [world[f"g-{n}"].node for n in range(size)], tree.best(size, level if required else 3)
    if best is None:
        assert nodes == [None] * size
        return
    at, domain = best
    assert {tree.paths[node][at] for node in nodes} == {domain}
    for each in range(3):
        runs = [name for name, _ in groupby(tree.paths[node][each] for node in nodes)]
        assert len(runs) == len(set(runs))
    if at:
        assert len({tree.paths[node][at - 1] for node in nodes}) == tree.fewest_children(at, domain, size)


@pytest.mark.parametrize("seed", range(80))
def test_sub_groups_are_placed_whenever_some_block_holds_them(seed):
    rng = random.Random(seed)
    tree, size, count = Tree(rng), rng.randint(2, 4), rng.randint(1, 4)
    policy = {"subGroupPolicy": [sub_group_policy(size)]}
    world = tree.world().add(*in_parts(ruled_gang("g", size * count, "block", gpus=2, group=policy), size))
    fits = any(
        all(racks[rack] >= size * n for rack, n in Counter(chosen).items())
        for racks in (tree.domains(1, block) for block in tree.blocks)
        for chosen in product(racks, repeat=count)
    )
    racks = racks_of(world, "g")
    assert {rack is not None for rack in racks} == {fits}
    assert all(len(set(racks[start : start + size])) == 1 for start in range(0, len(racks), size))
    assert len({block for block, own in tree.blocks.items() for rack in racks if rack in own}) == fits


@pytest.mark.parametrize("seed", range(60))
def test_a_gang_evicts_the_fewest_pods_of_one_rack_and_only_if_it_then_starts(seed):
    rng = random.Random(seed)
    tree, size = Tree(rng), rng.randint(2, 12)
    world = tree.world().add(*ruled_gang("g", size, gpus=2, priority=10))
    enough = [
        len(emptied)
        for rack in tree.domains(1)
        for nodes in [[node for node, path in tree.paths.items() if path[1] == rack]]
        for count in range(len(nodes) + 1)
        for emptied in combinations(nodes, count)
        if sum(4 if node in emptied else tree.slots[node] for node in nodes) >= size
    ]
    racks = pods_by_rack(world, "g")
    assert list(racks.values()) == [size] * bool(enough)
    assert {name.split("-")[1] for name in victims(world)} <= racks.keys()
    assert bool(victims(world)) == bool(min(enough, default=0))


@pytest.mark.parametrize("seed", range(60))
def test_a_pod_moves_the_fewest_others_and_each_has_a_place(seed):
    rng = random.Random(seed)
    free, pods = dict.fromkeys("wxyz"[: rng.randint(2, 4)], 8), {}
    for node in [*free] * 3:
        if (gpus := rng.randint(1, 4)) < free[node]:
            free[node] -= gpus
            pods[f"p{len(pods)}"] = node, gpus, rng.random() < 0.8
    need = rng.randint(max(free.values()) + 1, 8)

    def has_places(node, moved):
        room = free | {node: free[node] + sum(pods[name][1] for name in moved) - need}
        return room[node] >= 0 and any(
            all(sum(pods[name][1] for name, to in zip(moved, places, strict=True) if to == n) <= room[n] for n in room)
            for places in product(room, repeat=len(moved))
        )

    movable = {node: [name for name, (at, _, may) in pods.items() if at == node and may] for node in free}
    ways = [
        each for n, own in movable.items() for k in (1, 2, 3) for each in combinations(own, k) if has_places(n, each)
    ]
    running = [occupant(node, gpus, name, movable=may) for name, (node, gpus, may) in pods.items()]
    world = World().add(*map(gpu_node, free), *running, queued("job", "", need))
    moved = world.events(EvictionRequested)

    def cost(names):
        return len(names), sum(pods[name][1] for name in names)

    assert cost([each.pod.name for each in moved]) == min(map(cost, ways), default=(0, 0))
    assert bool(world["job"].node) == bool(ways)
    for each in moved:
        assert world.submit(occupant("", pods[each.pod.name][1], f"next-{each.pod.name}", owner=each.pod.name)).node


@pytest.mark.parametrize("seed", range(12))
def test_required_rules_hold_at_every_binding_moves_stop_and_the_log_replays(seed):
    storm = NetworkStorm(seed, lossy=seed % 4 == 3)
    storm.run(300).watch()
    storm.world.write_checkpoints()
    storm.run(300)
    world = storm.calm()
    evictions = len(world.events(EvictionRequested))
    storm.calm()
    assert len(world.events(EvictionRequested)) == evictions
    cuts = [record.sequence for record in world.records if isinstance(record.event, CheckpointStarted)]
    for cut in [] if seed % 4 == 3 else [1, *cuts[-2:]]:
        assert [step for step in replay(world.log_id, world.records[cut - 1 :]) if not step.agrees] == []
