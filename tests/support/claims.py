"""Builders for DRA objects and gangs, and readers of what became of them."""

from collections import Counter

from moorage.lab import devices
from moorage.lab.devices import GPUS
from moorage.lab.hardware import Hardware

PROTECTION = "resource.kubernetes.io/delete-protection"
ONE_GPU_PER_ZONE = Hardware(gpus_per_zone=1)
EIGHT_GPUS = Hardware(gpus_per_zone=4)
GROUP_APIS = {
    "volcano": "scheduling.volcano.sh/v1beta1",
    "plugins": "scheduling.x-k8s.io/v1alpha1",
    "koordinator": "scheduling.sigs.k8s.io/v1alpha1",
}


def dra(kind, name, spec, **more):
    namespace = {"namespace": "default"} if kind.startswith("ResourceClaim") else {}
    metadata = {"name": name, **namespace, **more.pop("metadata", {})}
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec, **more}


def device_class(name=GPUS, **spec):
    manifest = devices.device_class(name)
    return manifest | {"spec": manifest["spec"] | spec}


def device(name, zone=None, attributes=None, **fields):
    kinds = {bool: "bool", int: "int", str: "string"}
    named = ({} if zone is None else {"numaNode": zone}) | (attributes or {})
    typed = {key: {f"{kinds[type(v[0])]}s" if isinstance(v, list) else kinds[type(v)]: v} for key, v in named.items()}
    return {"name": name, "attributes": typed, **fields}


def gpus(count, zone=None, **fields):
    return [device(f"gpu-{index}", zone, **fields) for index in range(count)]


def pool(name, listed, *, driver=GPUS, node="n", part="", generation=1, slices=1, **spec):
    """One slice of a pool."""
    about = {"name": name, "generation": generation, "resourceSliceCount": slices}
    where = {"nodeName": node} if node else {}
    return dra("ResourceSlice", name + part, {"driver": driver, "pool": about, "devices": listed, **where, **spec})


def option(count=1, *selectors, of=GPUS, **fields):
    mode = {"allocationMode": "All"} if count == "all" else {"count": count}
    return {"deviceClassName": of, **mode, "selectors": [{"cel": {"expression": e}} for e in selectors], **fields}


def asking(constraints=(), config=(), **requests):
    """Each request is an option, or a dict of alternatives. Without any, it asks for one GPU."""
    listed = [
        {"name": name.replace("_", "-"), "exactly": wanted}
        if "deviceClassName" in wanted
        else {"name": name, "firstAvailable": [{"name": key, **each} for key, each in wanted.items()]}
        for name, wanted in (requests or {"gpu": option()}).items()
    ]
    return {"devices": {"requests": listed, "constraints": list(constraints), "config": list(config)}}


def claim(name, **requests):
    return dra("ResourceClaim", name, asking(**requests))


def template(name, **requests):
    return dra("ResourceClaimTemplate", name, {"spec": asking(**requests)})


def using(*names, templates=()):
    """Options for a pod."""
    named = [{"name": name, "resourceClaimName": name} for name in names]
    return {"resourceClaims": named + [{"name": name, "resourceClaimTemplateName": name} for name in templates]}


def with_claim(pod, **requests):
    """The pod, and a claim of the same name that it uses."""
    name = pod["metadata"]["name"]
    return claim(name, **requests), pod | {"spec": pod["spec"] | using(name)}


def allocated(manifest, *names, node="n", users=()):
    """As another scheduler would leave it."""
    results = [{"request": "gpu", "driver": GPUS, "pool": node, "device": name} for name in names]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    status = {
        "allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}},
        "reservedFor": [{"resource": "pods", "name": uid, "uid": uid} for uid in users],
    }
    return manifest | {"metadata": manifest["metadata"] | {"finalizers": [PROTECTION]}, "status": status}


def pod_group(name, least, api="volcano", **spec):
    metadata = {"name": name, "namespace": "default"}
    return {
        "apiVersion": GROUP_APIS[api],
        "kind": "PodGroup",
        "metadata": metadata,
        "spec": {"minMember": least, **spec},
    }


def native_group(name, least=None, version="v1beta1", **spec):
    """Kubernetes' own PodGroup. Without a minimum, its policy is basic."""
    return {
        "apiVersion": f"scheduling.k8s.io/{version}",
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"schedulingPolicy": {"gang": {"minCount": least}} if least else {"basic": {}}, **spec},
    }


def in_gang(name):
    return {"annotations": {"scheduling.k8s.io/group-name": name}}


def results(manifest):
    return (manifest.get("status", {}).get("allocation") or {}).get("devices", {}).get("results", [])


def given(manifest):
    return [result["device"] for result in results(manifest)]


def devices_by_container(pod, made):
    """As kubelet reads the pod's `extendedResourceClaimStatus` and the claim that it names."""
    found = {}
    for mapping in pod["status"]["extendedResourceClaimStatus"]["requestMappings"]:
        mapped = {result["device"] for result in results(made) if result["request"] == mapping["requestName"]}
        found.setdefault(mapping["containerName"], set()).update(mapped)
    return found


def users(manifest):
    return [user["name"] for user in manifest.get("status", {}).get("reservedFor") or []]


def is_untouched(manifest):
    return not (results(manifest) or users(manifest) or manifest["metadata"].get("finalizers"))


def assert_no_device_shared(claims):
    whole = [r for each in claims for r in results(each) if not (r.get("adminAccess") or r.get("shareID"))]
    holders = Counter((r["driver"], r["pool"], r["device"]) for r in whole)
    assert [name for name, count in holders.items() if count > 1] == [], "a device is given twice"


def assert_bound_pods_are_reserved(pods, claims):
    by_name = {each["metadata"]["name"]: each for each in claims}
    for answer in (answer for answer in pods if answer.node):
        for name in answer.claims:
            assert answer.name in users(by_name[name]), f"{answer.name} is bound without its reservation"
            assert results(by_name[name])
