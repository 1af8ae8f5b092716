"""The zone search against brute force that shares none of its code."""

import random
from itertools import combinations

import pytest

from moorage.numa import counts
from moorage.numa.search import STEP_BUDGET, Need, Offer, _Search, best_zones, covers
from tests.support.manifests import SNN, lsr, node, topology
from tests.support.world import World


def subset_sums(sizes):
    return {sum(part) for count in range(len(sizes) + 1) for part in combinations(sizes, count)}


def random_problem(rng, count):
    spread = rng.choice([1, 2, 9])  # a small spread makes twins and ties
    cores = [[rng.choice([1, 2, 2, 4]) for _ in range(rng.randint(0, min(spread, 2)))] for _ in range(count)]
    offers = [
        Offer(
            zone,
            (sum(cores[zone]), rng.randint(0, spread), rng.randint(0, 1)),
            counts.of_parts(cores[zone]),
            *(rng.random() < 0.03 * spread for _ in range(3)),
            cost=rng.randrange(spread),
        )
        for zone in range(count)
    ]
    distances = [[10 + rng.randrange(spread) for _ in range(count)] for _ in range(count)]
    amounts = (rng.randint(1, count + 2), rng.randint(0, spread * count // 2), rng.randint(0, 2))
    return offers, cores, Need(amounts, amounts[0] if rng.random() < 0.5 else 0), distances


@pytest.mark.parametrize("seed", range(10))
def test_the_search_finds_exactly_the_best_set(seed):
    rng, widths = random.Random(seed), set()
    for _ in range(200):
        offers, cores, need, distances = random_problem(rng, rng.randint(1, 7))
        max_width = rng.choice([1, 3, 7, 7])
        ranked = [
            (
                width,
                chosen[0].conflict_alone if width == 1 else any(o.conflict_spanning for o in chosen),
                sum(o.unwelcome for o in chosen),
                sum(distances[a.zone][b.zone] for a in chosen for b in chosen if a is not b),
                sum(o.cost for o in chosen),
                tuple(o.zone for o in chosen),
            )
            for width in range(1, max_width + 1)
            for chosen in combinations(offers, width)
            if all(sum(o.supply[i] for o in chosen) >= amount for i, amount in enumerate(need.amounts))
            and (not need.exact_cpus or need.exact_cpus in subset_sums([c for o in chosen for c in cores[o.zone]]))
        ]
        assert best_zones(offers, need, distances, max_width=max_width) == min(ranked, default=None)
        widths.add(min(ranked)[0] if ranked else None)
    assert widths >= {None, 1, 2, 3, 4}


@pytest.mark.parametrize("zones", [34, 64])
def test_many_irregular_zones_get_a_valid_answer_within_the_budget(zones, monkeypatch):
    steps, extend = [], _Search.extend
    monkeypatch.setattr(_Search, "extend", lambda *arguments: (steps.append(1), extend(*arguments)))
    rng = random.Random(zones)
    for _ in range(6):
        offers, _, need, distances = random_problem(rng, zones)
        steps.clear()
        found = best_zones(offers, need, distances, max_width=zones)
        assert len(steps) <= STEP_BUDGET
        assert (found is not None) == covers(offers, need)
        assert found is None or covers([offers[zone] for zone in found.zones], need)


def random_machine(rng):
    ids = iter(rng.sample(range(200), 48))
    return {
        zone: ([[next(ids) for _ in range(rng.choice([1, 2, 2]))] for _ in range(rng.randint(0, 3))], rng.randint(0, 4))
        for zone in rng.sample(range(100), rng.randint(1, 4))
    }


def can_give(cores, taken, count, bind):
    if bind == "FullPCPUs":
        return count in subset_sums([len(core) for core in cores if taken.isdisjoint(core)])
    if bind == "SpreadByPCPUs":
        return count <= sum(not taken.issuperset(core) for core in cores)
    return count <= sum(cpu not in taken for core in cores for cpu in core)


@pytest.mark.parametrize("seed", range(150))
def test_pods_get_the_narrowest_and_closest_zones_that_brute_force_finds(seed):
    """From manifests to `resource-status`, one pod after another on a small irregular machine."""
    rng = random.Random(seed)
    machine = random_machine(rng)
    costs = {(a, b): rng.randint(11, 40) for a in machine for b in machine}
    zones = {zone: (cores, {"memory": f"{gib}Gi"}) for zone, (cores, gib) in machine.items()}
    world = World().add(node("n", allocatable={"cpu": "99"}), topology("n", zones, costs=lambda a, b: costs[a, b]))
    taken, free, widths = (
        set(),
        {zone: gib << 30 for zone, (_, gib) in machine.items()},
        {zone: set() for zone in machine},
    )

    def clashes(chosen):
        return any((width > 1) != (len(chosen) > 1) for zone in chosen for width in widths[zone])

    def rank(chosen):
        return len(chosen), clashes(chosen), sum(costs[a, b] for a in chosen for b in chosen if a != b)

    for number in range(5):
        count, gib, policy = rng.randint(1, 5), rng.randint(1, 3), rng.choice([SNN, "Restricted", "Restricted"])
        bind, exclusive = rng.choice([None, "FullPCPUs", "SpreadByPCPUs"]), rng.choice(["Required", "Preferred"])
        fitting = [
            rank(chosen)
            for width in range(1, 2 if policy == SNN else 5)
            for chosen in combinations(machine, width)
            if sum(free[zone] for zone in chosen) >= gib << 30
            and can_give([core for zone in chosen for core in machine[zone][0]], taken, count, bind)
        ]
        spec = {"requiredCPUBindPolicy": bind}
        answer = world.submit(lsr(f"p{number}", count, policy, f"{gib}Gi", exclusive=exclusive, resource_spec=spec))
        if not fitting or (min(fitting)[1] and exclusive == "Required"):
            assert answer.refused
            world.delete(f"p{number}")
            continue
        assert rank(answer.zones) == min(fitting)
        assert len(answer.cpu_ids - taken) == len(answer.cpu_ids) == count
        cores = [set(core) for zone in answer.zones for core in machine[zone][0] if answer.cpu_ids & set(core)]
        assert answer.cpu_ids <= set().union(*cores)
        assert bind != "FullPCPUs" or answer.cpu_ids == set().union(*cores)
        assert bind != "SpreadByPCPUs" or len(cores) == count
        charges = world.decisions_on(f"p{number}")[0].placement.allocation.charges
        assert sum(charge.resources.get("memory", 0) for charge in charges) == gib << 30
        for charge in charges:
            free[charge.zone] -= charge.resources.get("memory", 0)
            widths[charge.zone].add(len(charges))
        assert min(free.values()) >= 0
        taken |= answer.cpu_ids
