"""Times the planner alone on a backlog, with a tree of queues and without, to show what the queues cost.

Usage: python -m loadtests.queues [--pods N] [--nodes N] [--rounds N]
"""

import argparse
import gc
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from loadtests.synthetic import MIXES, Cluster, Shape, nodes
from moorage.events.base import Event
from moorage.events.decisions import PodRefused
from moorage.events.facts import PodDeleted, PodSeen
from moorage.events.objects import QueueSeen
from moorage.model._queues import Queue, QueueApi
from moorage.model.quantities import CPU
from moorage.runtime._gc import raise_gc_thresholds

_CHILDREN = 10
_LEAVES = [f"q-{number:03}" for number in range(_CHILDREN**3)]
_CPUS_OF_A_NODE = 64
_ENDING_AT_ONCE = 20
_LEAST_RATIO = 0.7


def tree(millicores: int) -> Iterator[Event]:
    """Three levels over 1,000 leaves. Together they deserve these CPUs, and each is limited to thrice its part."""
    for name in sorted({leaf[:length] for leaf in _LEAVES for length in (3, 4, 5)}):
        part = millicores // _CHILDREN ** (len(name) - 2)
        parent = name[:-1] if len(name) > 3 else ""
        yield QueueSeen(Queue(QueueApi.VOLCANO, name, parent=parent, deserved={CPU: part}, limit={CPU: 3 * part}))


class QueuedCluster(Cluster):
    def submit(self, count: int, mix: Callable[[random.Random], Shape], rng: random.Random, *, queued: bool) -> None:
        facts = []
        for fact in (fact for _ in range(count) for fact in self.new_pod(mix(rng))):
            leaf = rng.choice(_LEAVES)
            if queued and isinstance(fact, PodSeen):
                self.pods[fact.pod.ref.name] = replace(fact.pod, queue=leaf)
            facts.append(PodSeen(self.pods[fact.pod.ref.name]) if isinstance(fact, PodSeen) else fact)
        self.settle(facts)

    def _carry_out(self, decision: Event) -> Iterator[Event]:
        if not isinstance(decision, PodRefused):
            yield from super()._carry_out(decision)


def with_room(node_count: int, pods: int, *, queued: bool) -> float:
    """Pods a second, while a backlog of mixed pods is placed on empty nodes."""
    cluster = QueuedCluster([*nodes(node_count), *(tree(node_count * _CPUS_OF_A_NODE * 1000) if queued else ())])
    _forget_setup(cluster)
    cluster.submit(pods, MIXES["mixed"], random.Random(0), queued=queued)
    cluster.check()
    return pods / cluster.cpu_seconds


def when_full(node_count: int, pods: int, *, queued: bool, millicores: int = 16_000) -> float:
    """Pods a second, while the backlog waits on a full cluster where a few pods at a time end."""
    cluster, rng = QueuedCluster(nodes(node_count)), random.Random(0)
    room = sum(node.node.allocatable[CPU] // millicores for node in cluster.planner.ledger.nodes.values())
    cluster.settle(list(tree(room * millicores)) if queued else [])
    cluster.submit(room + pods, lambda _: Shape(millicores), rng, queued=queued)
    ending = rng.sample([pod for pod in cluster.pods.values() if pod.node], min(pods, room) // 2)
    _forget_setup(cluster)
    for start in range(0, len(ending), _ENDING_AT_ONCE):
        cluster.settle([PodDeleted(pod.ref, pod.node) for pod in ending[start : start + _ENDING_AT_ONCE]])
    assert sum(bool(pod.node) for pod in cluster.pods.values()) == room + len(ending), "room was left unused"
    return len(ending) / cluster.cpu_seconds


def _forget_setup(cluster: Cluster) -> None:
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    cluster.cpu_seconds = 0


def _compare(name: str, case: Callable[..., float], rounds: int) -> float:
    """The ratio of the best rates with and without queues. Noise only ever slows a round."""
    plain, queued = zip(*([case(queued=False), case(queued=True)] for _ in range(rounds)), strict=True)
    rates = ", ".join(f"{one:.0f}/{other:.0f}" for one, other in zip(queued, plain, strict=True))
    print(f"{name}: pods a second with/without queues {rates}; ratio {max(queued) / max(plain):.2f}", flush=True)
    return max(queued) / max(plain)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=20_000)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--millicores", type=int, default=16_000, help="the size of a pod on the full cluster")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    raise_gc_thresholds()
    sizes = arguments.nodes, arguments.pods
    ratio = _compare("with room", partial(with_room, *sizes), arguments.rounds)
    _compare("when full", partial(when_full, *sizes, millicores=arguments.millicores), arguments.rounds)
    return ratio < _LEAST_RATIO


if __name__ == "__main__":
    sys.exit(main())
