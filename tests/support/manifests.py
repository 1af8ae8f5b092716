"""Builders for the manifests that tests submit, to the real API server or to the simulated one."""

import json

from moorage.kube.wire import koordinator as keys

SNN = "SingleNUMANode"


def container(name="main", cpu=None, memory=None, more=None, *, limits=False, **fields):
    amounts = {k: str(v) for k, v in ({"cpu": cpu, "memory": memory} | (more or {})).items() if v is not None}
    bounded = amounts if limits else {k: v for k, v in amounts.items() if k not in ("cpu", "memory")}
    return {"name": name, "image": "none", "resources": {"requests": amounts, "limits": bounded}, **fields}


def pod(
    name,
    cpu=None,
    memory=None,
    policy=None,
    *,
    qos=None,
    guaranteed=False,
    more=None,
    exclusive=None,
    strategy=None,
    resource_spec=None,
    status=None,
    labels=None,
    annotations=None,
    namespace="default",
    **spec,
):
    numa = {"numaTopologyPolicy": policy, "singleNUMANodeExclusive": exclusive, "numaAllocateStrategy": strategy}
    documents = {
        keys.NUMA_SPEC: {key: value for key, value in numa.items() if value is not None},
        keys.RESOURCE_SPEC: resource_spec,
        keys.RESOURCE_STATUS: status,
    }
    main = container(cpu=cpu, memory=memory, more=more, limits=guaranteed)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": ({keys.QOS_CLASS: qos} if qos else {}) | (labels or {}),
            "annotations": {key: json.dumps(doc) for key, doc in documents.items() if doc} | (annotations or {}),
        },
        "spec": {"schedulerName": "moorage", "containers": [main], **spec},
    }


def lsr(name, cpu, policy=None, memory="2Gi", **options):
    return pod(name, cpu, memory, policy, **{"qos": "LSR", "guaranteed": True} | options)


def ls(name, cpu, policy=None, memory="2Gi", **options):
    return pod(name, cpu, memory, policy, qos="LS", **options)


def holding(name, cpuset, count, node="n", **options):
    """A pod that Koordinator pinned without a policy: it has a cpuset and no zone charge."""
    return lsr(name, count, status={"cpuset": cpuset}, nodeName=node, schedulerName="koord-scheduler", **options)


def owned_by(kind, manifest):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "uid": "owner", "controller": True}]
    return manifest


def topology(name, zones, *, costs=None, annotations=None, **fields):
    """`zones` maps each id to its cores, as lists of CPU ids, and its other resources."""
    detail = [
        {"id": cpu, "core": index, "socket": zone, "node": zone}
        for zone, (cores, _) in zones.items()
        for index, core in enumerate(cores)
        for cpu in core
    ]
    layout = {"node.koordinator.sh/cpu-topology": json.dumps({"detail": detail})}
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name, "annotations": layout | (annotations or {})},
        "zones": [
            {
                "name": f"node-{zone}",
                "type": "Node",
                "resources": [
                    {"name": resource, "allocatable": str(amount), "available": "0"}
                    for resource, amount in ({"cpu": sum(map(len, cores))} | resources).items()
                ],
                "costs": [{"name": f"node-{other}", "value": costs(zone, other)} for other in zones] if costs else None,
            }
            for zone, (cores, resources) in zones.items()
        ],
        **fields,
    }


def node(name, labels=None, *, allocatable=None, **spec):
    amounts = {"cpu": "16", "memory": "32Gi", "pods": "110"} | (allocatable or {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
        "spec": spec,
        "status": {"allocatable": amounts, "capacity": amounts},
    }


def pairs(first, count):
    """`count` CPUs from `first` on, as cores of two adjacent threads."""
    return [[cpu, cpu + 1] for cpu in range(first, first + count, 2)]
