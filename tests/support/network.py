"""Builders for network hierarchies, and for gangs with rules in each project's spelling."""

import json
from collections import Counter

from tests.support.claims import in_gang, native_group, pod_group
from tests.support.queues import gpu_node, queued

BLOCK, RACK = "example.com/block", "example.com/rack"
G, K = "gang.scheduling.koordinator.sh", "kueue.x-k8s.io"
EXAMPLE = {"a": {"r1": 2, "r2": 4}, "b": {"r3": 3, "r4": 5}}
"""Two blocks of two racks, with their numbers of nodes."""
PROJECTS = ("volcano", "volcano-name", "volcano-pods", "koordinator", "koordinator-pods", "kueue", "kubernetes")
_TIERS = {"rack": 1, "block": 2}
_LABELS = {"rack": RACK, "block": BLOCK}


def racked(blocks=EXAMPLE, gpus=8):
    """Nodes named `RACK-N`, and the objects by which all three projects describe them."""
    nodes = [
        gpu_node(f"{rack}-{n}", gpus, {BLOCK: block, RACK: rack})
        for block, racks in blocks.items()
        for rack, count in racks.items()
        for n in range(count)
    ]
    hypernodes = [
        hypernode(rack, 1, by_pattern(f"^{rack}-"), name="rack") for racks in blocks.values() for rack in racks
    ]
    hypernodes += [hypernode(block, 2, *map(child, racks), name="block") for block, racks in blocks.items()]
    return [*nodes, *hypernodes, koordinator_topology(), kueue_topology()]


def hypernode(called, tier, *members, name=""):
    spec = {"tier": tier, "tierName": name, "members": list(members)}
    return {
        "apiVersion": "topology.volcano.sh/v1alpha1",
        "kind": "HyperNode",
        "metadata": {"name": called},
        "spec": spec,
    }


def by_name(node):
    return {"type": "Node", "selector": {"exactMatch": {"name": node}}}


def by_pattern(pattern):
    return {"type": "Node", "selector": {"regexMatch": {"pattern": pattern}}}


def by_label(key, value):
    return {"type": "Node", "selector": {"labelMatch": {"matchLabels": {key: value}}}}


def child(name):
    return {"type": "HyperNode", "selector": {"exactMatch": {"name": name}}}


def koordinator_topology(*layers):
    layers = layers or (
        {"topologyLayer": "NodeTopologyLayer", "parentTopologyLayer": "rack"},
        {"topologyLayer": "block", "labelKey": ["example.com/unused", BLOCK]},
        {"topologyLayer": "rack", "parentTopologyLayer": "block", "labelKey": [RACK]},
    )
    return {
        "apiVersion": "scheduling.koordinator.sh/v1alpha1",
        "kind": "ClusterNetworkTopology",
        "metadata": {"name": "default"},
        "spec": {"networkTopologySpec": list(layers)},
    }


def kueue_topology(name="network", labels=(BLOCK, RACK, "kubernetes.io/hostname"), version="v1beta2"):
    spec = {"levels": [{"nodeLabel": each} for each in labels]}
    return {"apiVersion": f"{K}/{version}", "kind": "Topology", "metadata": {"name": name}, "spec": spec}


def gather(**strategies):
    """Koordinator's annotation. Each layer has a strategy, or a strategy and a multiple."""
    entries = [
        {"layer": layer, "strategy": said} if isinstance(said, str) else
        {"layer": layer, "strategy": said[0], "podCountMultiple": said[1]}
        for layer, said in strategies.items()
    ]  # fmt: skip
    return {f"{G}/network-topology-spec": json.dumps({"gatherStrategy": entries})}


def member(gang, rank, gpus=8, queue="", *, name="", annotations=None, **options):
    said = in_gang(gang)["annotations"] | {"volcano.sh/task-index": str(rank)} | (annotations or {})
    return queued(name or f"{gang}-{rank}", queue, gpus, annotations=said, **options)


def ruled_gang(name, size, level="rack", project="volcano", *, required=True, least=None, group=None, **options):
    """A PodGroup and its pods `NAME-RANK`, each of which takes a whole node. `group` is more of the PodGroup's spec."""
    mode, spec, on_pods, on_group = "hard" if required else "soft", dict(group or {}), {}, {}
    match project:
        case "volcano":
            spec["networkTopology"] = {"mode": mode, "highestTierAllowed": _TIERS[level]}
        case "volcano-name":
            spec["networkTopology"] = {"mode": mode, "highestTierName": level}
        case "volcano-pods":
            on_pods = {"volcano.sh/network-topology-mode": mode}
            on_pods["volcano.sh/network-topology-highest-tier"] = str(_TIERS[level])
        case "koordinator" | "koordinator-pods":
            said = gather(**{level: "MustGather" if required else "PreferGather"})
            on_pods, on_group = (said, {}) if project.endswith("pods") else ({}, said)
        case "kueue":
            on_pods = {f"{K}/podset-{'required' if required else 'preferred'}-topology": _LABELS[level]}
        case "kubernetes":
            constraints = {"topology": [{"key": _LABELS[level]}]}
            pods = [member(name, n, schedulingGroup={"podGroupName": name}, **options) for n in range(size)]
            return [native_group(name, least or size, schedulingConstraints=constraints), *pods]
    made, on_pods = pod_group(name, least or size, **spec), on_pods | options.pop("annotations", {})
    made["metadata"]["annotations"] = on_group
    return [made, *(member(name, n, annotations=on_pods, **options) for n in range(size))]


def sub_group_policy(size, level="rack", least=0, key="part", **fields):
    rule = {"networkTopology": {"highestTierAllowed": _TIERS[level]}} if level else {}
    return {"name": key, "subGroupSize": size, "minSubGroups": least, "matchLabelKeys": [key], **rule, **fields}


def in_parts(manifests, size):
    """Labels each `size` pods after the PodGroup as one sub-group."""
    for rank, each in enumerate(manifests[1:]):
        each["metadata"]["labels"]["part"] = str(rank // size)
    return manifests


def occupant(node, gpus=8, name="", queue="", *, owner="", movable=False, annotations=None, **options):
    """A running pod. A movable one has a ReplicaSet of its own, unless `owner` names one."""
    said = ({"scheduling.moorage.io/movable": "true"} if movable else {}) | (annotations or {})
    made = queued(
        name or f"on-{node}", queue, gpus, annotations=said, **({"nodeName": node} if node else {}), **options
    )
    if movable or owner:
        uid = owner or made["metadata"]["name"]
        made["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "uid": uid, "controller": True}]
    return made


def racks_of(world, gang):
    """By rank, the rack of each of the gang's pods. None for one that is not bound."""
    pods = {int(name.rpartition("-")[2]): world[name].node for _, name in world.objects if name.startswith(f"{gang}-")}
    return [pods[rank] and pods[rank].rpartition("-")[0] for rank in sorted(pods)]


def pods_by_rack(world, gang):
    return dict(Counter(filter(None, racks_of(world, gang))))
