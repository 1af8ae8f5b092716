"""Builders for the three kinds of queue object, and for pods in them. An amount that is a number counts GPUs."""

import json
from collections import Counter

from moorage.events.decisions import EvictionRequested
from tests.support.claims import in_gang, pod_group
from tests.support.manifests import node, pod

GPU = "nvidia.com/gpu"
Q = "quota.scheduling.koordinator.sh"
M = "scheduling.moorage.io"
QUEUE_NAME = "scheduling.volcano.sh/queue-name"


def amounts(given):
    return {name: str(amount) for name, amount in (given if isinstance(given, dict) else {GPU: given}).items()}


def _present(**given):
    return {key: amounts(value) for key, value in given.items() if value is not None}


def queue(name, *, deserved=None, limit=None, guarantee=None, state=None, annotations=None, **spec):
    """A Volcano Queue. Other fields of its spec, such as `parent` and `weight`, go by their own names."""
    spec |= _present(deserved=deserved, capability=limit)
    spec |= {} if guarantee is None else {"guarantee": {"resource": amounts(guarantee)}}
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "Queue",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": spec,
        **({"status": {"state": state}} if state else {}),
    }


def koordinator_quota(
    name, *, deserved=None, limit=None, parent=None, namespaces=None, namespace="default", labels=None, annotations=None
):
    labels = ({f"{Q}/parent": parent} if parent else {}) | (labels or {})
    annotations = ({f"{Q}/namespaces": json.dumps(namespaces)} if namespaces else {}) | (annotations or {})
    return {
        "apiVersion": "scheduling.sigs.k8s.io/v1alpha1",
        "kind": "ElasticQuota",
        "metadata": {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations},
        "spec": _present(min=deserved, max=limit),
    }


def plugins_quota(namespace, *, deserved=None, limit=None, name=None, annotations=None):
    """An ElasticQuota of scheduler-plugins. Its name in the tree is `namespace/name`."""
    return {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "ElasticQuota",
        "metadata": {"name": name or namespace, "namespace": namespace, "annotations": annotations or {}},
        "spec": _present(min=deserved, max=limit),
    }


def gpu_node(name, gpus=8, labels=None, **allocatable):
    return node(name, labels, allocatable={GPU: str(gpus), "cpu": "64"} | allocatable)


def queued(name, queue, gpus=1, *, protected=False, annotations=None, **options):
    """A pod that names its queue by Volcano's annotation, which reaches a Koordinator quota too."""
    said = ({QUEUE_NAME: queue} if queue else {}) | ({"volcano.sh/preemptable": "false"} if protected else {})
    return pod(name, more={GPU: gpus} if gpus else None, annotations=said | (annotations or {}), **options)


def many(queue, count, gpus=1, *, first=0, **options):
    """Pods named `QUEUE-0`, `QUEUE-1` and so on."""
    return [queued(f"{queue}-{n}", queue, gpus, **options) for n in range(first, first + count)]


def running(world):
    """How many bound pods, terminating ones aside, name each queue by the annotation."""
    pods = (each for (kind, _), each in world.objects.items() if kind == "Pod")
    live = (each["metadata"] for each in pods if each["spec"].get("nodeName"))
    return Counter(meta["annotations"].get(QUEUE_NAME, "") for meta in live if "deletionTimestamp" not in meta)


def gang(name, queue, size, least=None, gpus=1, group=None, **options):
    """A PodGroup in the queue, and its pods `NAME-0`, `NAME-1` and so on. `group` is more of the PodGroup's spec."""
    members = [queued(f"{name}-{n}", queue, gpus, **in_gang(name), **options) for n in range(size)]
    return [pod_group(name, least or size, **({"queue": queue} if queue else {}), **(group or {})), *members]


def victims(world):
    """The names of the pods that were evicted, in order."""
    return list(dict.fromkeys(each.pod.name for each in world.events(EvictionRequested)))
