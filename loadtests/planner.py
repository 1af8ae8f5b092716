"""Times the planner alone, to show how the cost of a decision grows with the cluster.

Usage: python -m loadtests.planner [NODES ...] [--pods N] [--mix NAME]
"""

import argparse
import gc
import random
import sys
import time
from collections.abc import Iterator

from loadtests.synthetic import MIXES, Cluster, nodes
from moorage.events.base import Event
from moorage.runtime._gc import raise_gc_thresholds

_AT_ONCE = 256
_WARM_UP_PODS = 200
_LEAST_RATE = 3000
_MOST_GROWTH = 3


def arrivals(cluster: Cluster, mix: str, count: int, rng: random.Random) -> Iterator[list[Event]]:
    for start in range(0, count, _AT_ONCE):
        yield [fact for _ in range(min(_AT_ONCE, count - start)) for fact in cluster.new_pod(MIXES[mix](rng))]


def measure(node_count: int, mix: str, pods: int) -> tuple[float, float]:
    """The planner's CPU seconds for the first pods of each shape, and then for each further pod."""
    cluster, rng = Cluster(nodes(node_count)), random.Random(0)
    gc.collect()
    gc.freeze()
    spent = []
    for count in (_WARM_UP_PODS, pods):
        cluster.cpu_seconds = 0
        for facts in arrivals(cluster, mix, count, rng):
            cluster.settle(facts)
        spent.append(cluster.cpu_seconds)
    cluster.check()
    gc.unfreeze()
    return spent[0], spent[1] / pods


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", nargs="*", type=int, default=[1000, 5000, 20_000, 50_000])
    parser.add_argument("--pods", type=int, default=6000)
    parser.add_argument("--mix", choices=MIXES, default="mixed")
    arguments = parser.parse_args()
    raise_gc_thresholds()

    print(f"{'nodes':>8}{f'first {_WARM_UP_PODS}, s':>14}{'µs a pod':>10}{'pods/s':>8}{'wall, s':>9}")
    costs = {}
    for count in arguments.nodes:
        began = time.monotonic()
        first, costs[count] = measure(count, arguments.mix, arguments.pods)
        print(f"{count:8}{first:14.2f}{costs[count] * 1e6:10.0f}{1 / costs[count]:8.0f}{time.monotonic() - began:9.0f}")
    is_slow = 5000 in costs and 1 / costs[5000] < _LEAST_RATE
    if is_slow:
        print(f"At 5,000 nodes the target of {_LEAST_RATE:,} pods a second is missed.")
    if not costs.keys() >= {5000, 50_000}:
        return is_slow
    growth = costs[50_000] / costs[5000]
    print(f"At 50,000 nodes a decision costs {growth:.2f} times as much as at 5,000 (target {_MOST_GROWTH}).")
    return growth > _MOST_GROWTH or is_slow


if __name__ == "__main__":
    sys.exit(main())
