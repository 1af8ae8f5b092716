"""Random trees of queues with random jobs, and checks that read only the API server's objects."""

import random
from collections import Counter
from fractions import Fraction

from moorage.events.decisions import PodPlaced
from tests.support.queues import GPU, QUEUE_NAME, M, gang, gpu_node, queue, queued
from tests.support.storm import Storm
from tests.support.world import World

PARENTS = {"x": "", "y": "", "z": "", "x1": "x", "x2": "x", "y1": "y", "y2": "y"}
LEAVES = ["x1", "x2", "y1", "y2", "z"]
NODES = {"n0": 8, "n1": 4, "n2": 4}
CAPACITY = sum(NODES.values())


def path(name):
    return [name, *path(PARENTS[name])] if name else []


def children(name):
    return [each for each, parent in PARENTS.items() if parent == name]


def random_amounts(rng):
    """By queue, its spec. Nothing has to shrink, so these are the amounts in force."""
    specs = {name: {"weight": rng.choice([1, 1, 2, 3]), "priority": rng.choice([0, 0, 0, 1])} for name in PARENTS}
    for name in LEAVES:
        specs[name]["deserved"] = deserved = rng.choice([0, 1, 2, 3, 3])
        specs[name]["guarantee"] = rng.choice([0, 0, 0, 0, min(deserved, 1)])
    for name, spec in reversed(specs.items()):
        spec.setdefault("deserved", sum(specs[each]["deserved"] for each in children(name)))
        spec["limit"] = rng.choice([None, None, spec["deserved"] + rng.randint(0, 5)])
    return specs


def as_objects(specs, **more):
    return [queue(name, parent=PARENTS[name], **spec, **more) for name, spec in specs.items()]


def random_job(rng, name, **options):
    leaf, options = rng.choice(LEAVES), {"priority": rng.choice([0, 0, 0, 5])} | options
    if rng.random() < 0.2:
        size = rng.randint(2, 3)
        return gang(name, leaf, size, rng.choice([size, size, size - 1]), rng.choice([1, 2]), **options)
    return [queued(name, leaf, rng.choice([1, 1, 1, 2, 4]), **options)]


def leaf_of(manifest):
    return manifest["metadata"]["annotations"][QUEUE_NAME]


def gpus_of(manifest):
    return int(manifest["spec"]["containers"][0]["resources"]["requests"][GPU])


def use_of(manifests):
    use = Counter()
    for each in manifests:
        use.update(dict.fromkeys(path(leaf_of(each)), gpus_of(each)))
    return use


def bound(world):
    return [each.manifest for each in world.pods if each.node]


def charge(specs, use, name):
    below = sum(charge(specs, use, each) for each in children(name)) if children(name) else use[name]
    return max(below, specs[name].get("guarantee", 0)) if name else below


def admits(specs, use, leaf, gpus):
    after = use + Counter(dict.fromkeys(path(leaf), gpus))
    limits = {name: specs[name]["limit"] for name in path(leaf)} | {"": CAPACITY}
    return all(
        limit is None or charge(specs, after, name) <= max(limit, charge(specs, use, name))
        for name, limit in limits.items()
    )


def standing(specs, name, used):
    return Fraction(max(0, used - specs[name]["deserved"]), CAPACITY * specs[name]["weight"])


def cluster(specs, **config):
    return World(**config).add(*(gpu_node(name, size) for name, size in NODES.items()), *as_objects(specs))


class QueueStorm(Storm):
    """Every Binding is checked against the limits as it lands, whichever planner sent it and however late."""

    def __init__(self, seed, *, lossy):
        super().__init__(seed, lossy=lossy, half_life_ms=600_000)
        self.specs = random_amounts(random.Random(seed))
        self.world.add(*(gpu_node(name, size) for name, size in NODES.items()), *as_objects(self.specs))
        self.actions |= {self.reweigh: 1, self.submit: 5, self.delete: 2, self.watch: 20}
        self._carry_out, self.world.carry_out = self.world.carry_out, self.carry_out

    def carry_out(self, decision, **options):
        before = {each["metadata"]["uid"]: each for each in bound(self.world)}
        outcome = self._carry_out(decision, **options)
        for each in bound(self.world) if isinstance(decision, PodPlaced) else ():
            if each["metadata"]["uid"] not in before:
                assert admits(self.specs, use_of(before.values()), leaf_of(each), gpus_of(each))
        return outcome

    def submit(self):
        self.submitted += 1
        options = {"terminationGracePeriodSeconds": self.rng.choice([0, 0, 30])}
        options |= {"activeDeadlineSeconds": 100} if self.rng.random() < 0.3 else {}
        for manifest in random_job(self.rng, f"p{self.submitted}", **options):
            self.world.put(manifest)

    def reweigh(self):
        name = self.rng.choice(list(PARENTS))
        self.specs[name]["weight"] = self.rng.randint(1, 4)
        run_time = {f"{M}/min-run-time": self.rng.choice(["0s", "30s"])}
        changed = as_objects({name: self.specs[name]}, annotations=run_time)[0]
        self.world.put(self.world.objects["Queue", name] | {key: changed[key] for key in ("spec", "metadata")})
