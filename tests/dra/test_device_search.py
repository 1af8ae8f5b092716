"""The device search, with all its shortcuts, against trying everything."""

import random
from itertools import combinations, product

import pytest

from moorage.dra.candidates import Part
from moorage.dra.inventory import Inventory
from moorage.dra.search import Search, SearchBudget
from moorage.lab.devices import GPUS
from tests.support.claims import claim, device, device_class, option, pool
from tests.support.world import fact_of

SLOTS = 5


def problem(rng):
    """Devices are (kind, links, slots); requests are lists of alternatives, each (count, kind or None)."""
    links = rng.choice([[0, 1, 2], [0, 1, [2], [0, 1], [1, 2], [2, 0], [3, 3], [4, 3]]])
    devices = [(rng.randrange(2), rng.choice(links), rng.randrange(3)) for _ in range(rng.randint(2, 6))]
    requests = [
        [(rng.randint(1, 2), rng.choice([0, 1, None])) for _ in range(rng.choice([1, 1, 2]))]
        for _ in range(rng.randint(1, 3))
    ]
    return devices, requests, rng.choice(["", "matchAttribute", "distinctAttribute"])


def allowed(devices, chosen, rule):
    links = [set(link) if isinstance(link := devices[index][1], list) else {link} for index in chosen]
    disjoint = not any(one & other for one, other in combinations(links, 2))
    lawful = {"": True, "matchAttribute": bool(set.intersection(*links)), "distinctAttribute": disjoint}[rule]
    return lawful and len(set(chosen)) == len(chosen) and sum(devices[index][2] for index in chosen) <= SLOTS


def can_be_met(devices, wants, rule):
    ways = [
        combinations([index for index, each in enumerate(devices) if kind in (None, each[0])], count)
        for count, kind in wants
    ]
    return any(allowed(devices, sum(way, ()), rule) for way in product(*ways))


def search(devices, requests, rule):
    def published(index, kind, link, slots):
        draws = [{"counterSet": "set", "counters": {"slots": {"value": str(slots)}}}] * bool(slots)
        return device(f"d{index}", attributes={"kind": kind, "link": link}, consumesCounters=draws)

    def asked(count, kind):
        return option(count, *([] if kind is None else [f"device.attributes['{GPUS}'].kind == {kind}"]))

    counters = [{"name": "set", "counters": {"slots": {"value": str(SLOTS)}}}]
    inventory = Inventory()
    inventory.record(fact_of(device_class()))
    inventory.record(fact_of(pool("n", [published(i, *d) for i, d in enumerate(devices)], sharedCounters=counters)))
    named = {f"r{i}": {f"o{j}": asked(*each) for j, each in enumerate(r)} for i, r in enumerate(requests)}
    spec = fact_of(claim("c", constraints=[{rule: f"{GPUS}/link"}] * bool(rule), **named)).claim.spec
    return Search([Part("c", spec, inventory.shelf("n", {}))], inventory, SearchBudget(10**6)).run()


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_devices_exactly_when_there_are_some(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(250):
        devices, requests, rule = drawn = problem(rng)
        solution = search(*drawn)
        assert (solution is not None) == any(can_be_met(devices, wants, rule) for wants in product(*requests)), drawn
        if solution:
            chosen = [int(unit.device.name[1:]) for _, unit in solution.picks]
            wants = [options[choice] for options, choice in zip(requests, solution.choices, strict=True)]
            kinds = [kind for count, kind in wants for _ in range(count)]
            assert allowed(devices, chosen, rule), drawn
            assert all(kind in (None, devices[index][0]) for index, kind in zip(chosen, kinds, strict=True)), drawn
        outcomes.add(solution is None)
    assert outcomes == {True, False}
