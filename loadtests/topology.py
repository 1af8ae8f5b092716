"""Times the planner on one gang of 1,000 pods in 100 sub-groups, each in a rack, on a cluster and on one ten times it.

Usage: python -m loadtests.topology [--nodes N] [--runs N]
"""

import argparse
import gc
import random
import statistics
import sys
from collections.abc import Iterator

from msgspec.structs import replace

from loadtests.synthetic import Cluster, fact_of
from moorage.events.base import Event
from moorage.events.facts import PodSeen
from moorage.kube._facts import sources
from moorage.model._network_topology import HierarchyApi
from moorage.model.gangs import GroupApi
from moorage.model.pods import Pod, PodRef
from moorage.runtime._gc import raise_gc_thresholds

_SUB_GROUPS, _SIZE = 100, 10
_NODES_PER_RACK, _RACKS_PER_BLOCK = 16, 16
_GPU = "nvidia.com/gpu"
_MOST_SECONDS, _MOST_GROWTH = 2, 3


def cluster_facts(count: int) -> Iterator[Event]:
    """Nodes of 8 GPUs, of which a pod holds 0 to 8. HyperNodes select the racks by a pattern, and nest them."""
    rng, racks = random.Random(0), range(-(-count // _NODES_PER_RACK))
    amounts, running = {"cpu": "64", "memory": "512Gi", "pods": "110", _GPU: "8"}, _pod({}, {})
    for number in range(count):
        name = f"rack-{number // _NODES_PER_RACK}-node-{number}"
        yield fact_of(sources.NODES, {"metadata": {"name": name}, "status": {"allocatable": amounts}})
        if gpus := rng.randint(0, 8):
            yield PodSeen(replace(running, ref=PodRef(name, "default", name), node=name, requests={_GPU: gpus}))
    for rack in racks:
        yield _hypernode(f"rack-{rack}", 1, "Node", [{"regexMatch": {"pattern": f"^rack-{rack}-"}}])
    for first in racks[::_RACKS_PER_BLOCK]:
        children = [{"exactMatch": {"name": f"rack-{rack}"}} for rack in racks[first : first + _RACKS_PER_BLOCK]]
        yield _hypernode(f"block-{first}", 2, "HyperNode", children)


def gang_facts(cluster: Cluster) -> Iterator[Event]:
    policy = {"name": "part", "subGroupSize": _SIZE, "matchLabelKeys": ["part"]}
    policy |= {"networkTopology": {"highestTierAllowed": 1}}
    spec = {"minMember": _SUB_GROUPS * _SIZE, "networkTopology": {"mode": "soft"}, "subGroupPolicy": [policy]}
    yield fact_of(
        sources.GROUPS[GroupApi.VOLCANO], {"metadata": {"name": "train", "namespace": "default"}, "spec": spec}
    )
    for rank in range(_SUB_GROUPS * _SIZE):
        said = {"scheduling.k8s.io/group-name": "train", "volcano.sh/task-index": str(rank)}
        pod, name = _pod({"part": str(rank // _SIZE)}, said), f"train-{rank}"
        cluster.pods[name] = replace(pod, ref=PodRef(name, "default", name))
        yield PodSeen(cluster.pods[name])


def measure(count: int) -> float:
    """The planner's CPU seconds from the gang's arrival to its last Binding. No cache of scores is warm."""
    cluster = Cluster(cluster_facts(count))
    facts = list(gang_facts(cluster))
    gc.collect()
    cluster.cpu_seconds = 0
    cluster.settle(facts)
    for _ in range(10):  # a large gang's Bindings take turns
        cluster.wait(1000)
    cluster.check()
    racks = {(pod.labels["part"], pod.node.split("-")[1]) for pod in cluster.pods.values()}
    assert len(racks) == _SUB_GROUPS, "a sub-group spans racks"
    return cluster.cpu_seconds


def _pod(labels: dict[str, str], annotations: dict[str, str]) -> Pod:
    meta = {"name": "any", "namespace": "default", "resourceVersion": "1", "labels": labels, "annotations": annotations}
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": "8", _GPU: "2"}}}
    pod: Pod = fact_of(
        sources.PODS, {"metadata": meta, "spec": {"schedulerName": "moorage", "containers": [container]}}
    ).pod
    return pod


def _hypernode(name: str, tier: int, kind: str, selectors: list[dict[str, dict[str, str]]]) -> Event:
    spec = {"tier": tier, "members": [{"type": kind, "selector": each} for each in selectors]}
    fact: Event = fact_of(sources.HIERARCHIES[HierarchyApi.VOLCANO], {"metadata": {"name": name}, "spec": spec})
    return fact


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3, help="the median counts")
    arguments = parser.parse_args()
    raise_gc_thresholds()
    sizes = arguments.nodes, 10 * arguments.nodes
    runs = [[measure(count) for count in sizes] for _ in range(arguments.runs)]
    small, large = map(statistics.median, zip(*runs, strict=True))
    print(f"{sizes[0]:,} nodes: {small:.2f} s (target: under {_MOST_SECONDS} s)")
    print(f"{sizes[1]:,} nodes: {large:.2f} s, {large / small:.2f} times as much (target: at most {_MOST_GROWTH})")
    return small >= _MOST_SECONDS or large / small > _MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
