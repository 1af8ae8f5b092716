"""Which faults come when. It depends on nothing but the seed."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from loadtests.rig.services import LEADERS

_OF_A_SERVICE = ("kill", "kill", "freeze", "freeze", "delay", "stop")
_TARGETS = {
    "watcher": (4, _OF_A_SERVICE),
    "planner": (6, _OF_A_SERVICE),
    "allocator": (5, _OF_A_SERVICE),
    "registrar": (1, _OF_A_SERVICE),
    "binder": (6, _OF_A_SERVICE),
    "nats": (2, ("kill", "kill", "partition", "partition", "freeze")),
    "stream": (1, ("delete",)),
    "api-server": (0.7, ("restart",)),
}
"""Each has a weight, and its kinds of fault."""
_ROUND_SIZES = (1, 3, 4, 5, 5, 6)
_SURROUNDINGS = {
    "bindings": (4, ("refuse", "slow")),
    "pod-status": (4, ("refuse", "slow")),
    "claim-writes": (3, ("refuse", "slow")),
    "pods": (3, ("change",)),
    "claims": (2, ("change",)),
    "nodes": (1, ("change",)),
    "disk": (0.7, ("fill",)),
}
"""What goes wrong around the programs, in addition."""
_SURROUNDING_SIZES = (0, 2, 3, 4, 4, 5)
_SPREAD_SECONDS = 3


class Fault(NamedTuple):
    kind: str
    target: str
    after_seconds: float
    """From the start of its round."""
    lasts_seconds: float
    """For a leader that is frozen or delayed, from when its successor has started."""
    dice: int
    """Settles whatever else there is to choose, such as the copy."""

    def __str__(self) -> str:
        return f"{self.kind} {self.target}"


def rounds(seed: int, faults: int) -> Iterator[list[Fault]]:
    """The faults of a round overlap, and no two have the same target."""
    chance = random.Random(seed)
    while faults > 0:
        round_: list[Fault] = []
        for table, sizes in ((_TARGETS, _ROUND_SIZES), (_SURROUNDINGS, _SURROUNDING_SIZES)):
            targets = dict(table)
            if any(fault.target == "nats" for fault in round_):
                del targets["disk"]  # both stop and start the same servers
            for _ in range(min(chance.choice(sizes), faults - len(round_))):
                [target] = chance.choices(list(targets), [weight for weight, _ in targets.values()])
                kind = chance.choice(targets.pop(target)[1])
                after = chance.uniform(0, _SPREAD_SECONDS) if round_ else 0
                round_.append(Fault(kind, target, after, _duration(chance, kind, target), chance.getrandbits(16)))
        faults -= len(round_)
        yield sorted(round_, key=lambda fault: fault.after_seconds)


def _duration(chance: random.Random, kind: str, target: str) -> float:
    if target in _SURROUNDINGS:
        return chance.uniform(2, 6)
    return chance.uniform(0, 10 if target == "nats" else 2 if target in LEADERS or kind in ("kill", "stop") else 7)
