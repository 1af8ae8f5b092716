"""Turns containers' extended resources into the requests of one claim, and says which containers use each request.

A plain init container has ended before any later container starts, so it reuses their devices. The claim then holds
the pod's peak, and not the sum of its containers.
"""

from collections.abc import Mapping
from typing import NamedTuple

from moorage.model.pods import ExtendedRequest


class DeviceRequest(NamedTuple):
    """One request of the claim: a number of devices, and the containers that use them."""

    devices: int
    containers: list[ExtendedRequest]
    """The containers that are given the request's devices, starting with the one that it was made for."""


def device_requests(asked: Mapping[int, ExtendedRequest], *, several_per_container: bool) -> dict[int, DeviceRequest]:
    """The claim's requests, each under the key of its first container.

    The keys of `asked` give the order in which the containers start. Without `several_per_container`, which needs
    Kubernetes 1.35, the init containers that no single later request covers share a request of their full size, so the
    claim may hold more than the peak.
    """
    requests = {key: DeviceRequest(each.count, [each]) for key, each in asked.items() if not each.init}
    lacking: dict[str, dict[int, int]] = {}
    for key, init in ((key, each) for key, each in asked.items() if each.init):
        later = [each for at, each in requests.items() if at > key and asked[at].resource == init.resource]
        reused = _reusable(later, init.count, several_per_container)
        for request in reused:
            request.containers.append(init)
        if (missing := init.count - sum(request.devices for request in reused)) > 0:
            lacking.setdefault(init.resource, {})[key] = missing
    for missing_by_key in lacking.values():
        keys = sorted(missing_by_key, key=missing_by_key.__getitem__, reverse=True)
        requests[keys[0]] = DeviceRequest(missing_by_key[keys[0]], [asked[key] for key in keys])
    return dict(sorted(requests.items()))


def _reusable(later: list[DeviceRequest], needed: int, several: bool) -> list[DeviceRequest]:
    """The smallest request that has enough devices, or else as many as it takes, largest first."""
    if enough := [request for request in later if request.devices >= needed]:
        return [min(enough, key=lambda request: request.devices)]
    reused = []
    for request in sorted(later, key=lambda request: -request.devices) if several else ():
        if needed > 0:
            reused.append(request)
            needed -= request.devices
    return reused
