"""Counts the GPUs that a node has and that a pod asks for, whether a device plugin or a DRA driver serves them."""

from typing import NamedTuple

from moorage.dra.inventory import Inventory
from moorage.model._gpus import gpus_requested, is_gpu_driver, is_gpu_resource, names_gpu_driver
from moorage.model.pods import Pod
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling._cluster.device_requests import DeviceRequests, device_requests_of
from moorage.scheduling._cluster.nodes import NodeInfo


class Gpus(NamedTuple):
    total: int
    free: int


def gpus_on(node: NodeInfo, inventory: Inventory) -> Gpus:
    """The node's own GPUs. One that is shared or partitioned is no longer free once any part of it is taken."""
    total = free = 0
    for resource in filter(is_gpu_resource, node.node.allocatable):
        total, free = total + node.node.allocatable[resource], free + node.free(resource)
    for pool in inventory.local_pools(node.name) if inventory.gpu_pools else ():
        if is_gpu_driver(pool.id[0]):
            own, usage = pool.whole_devices(node.name), inventory.usage.get(pool.id, {})
            whole, taken = set(own.values()), {own.get(each.device) for held in usage.values() for each in held}
            total, free = total + len(whole), free + len(whole - taken)
    return Gpus(total, free)


def gpus_asked(pod: Pod, claims: ClaimCache) -> int:
    """How many GPUs the pod uses. Of a request's alternatives the first counts, and a request for all counts as one."""
    requests = device_requests_of(pod, claims)
    if (last := claims.last_gpus) is None or last[0] is not pod or last[1] is not requests:
        count = gpus_requested(pod.requests) + (_gpus_claimed(requests, claims) if requests else 0)
        claims.last_gpus = last = pod, requests, count
    return last[2]


def _gpus_claimed(requests: DeviceRequests, claims: ClaimCache) -> int:
    classes = claims.inventory.classes
    options = (request[0] for claim in requests.open for request in claim.spec.requests)
    asked = [(max(each.count, 1), classes[each.device_class].selectors + each.selectors) for each in options]
    asked += [(e.count, classes[name].selectors) for e, name in requests.extended if not is_gpu_resource(e.resource)]
    count = sum(amount for amount, selectors in asked if any(map(names_gpu_driver, selectors)))
    return count + sum(is_gpu_driver(result.driver) for _, given in requests.allocated for result in given.results)
