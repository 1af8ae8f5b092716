"""What pods and their claims count for in a queue."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from moorage.dra.inventory import Inventory
from moorage.model._queues import DEVICE_CLASS
from moorage.model.claims import ClaimSpec, Option, Result
from moorage.model.pods import Pod
from moorage.model.quantities import BILLION, PODS, Resources, parse_exact


def requests_of(pod: Pod, inventory: Inventory) -> Resources:
    """The pod's requests. An extended resource that a DeviceClass backs counts under both names."""
    amounts = pod.requests | {PODS: 1}
    for resource, amount in pod.requests.items() if inventory.classes else ():
        if "/" in resource and (name := inventory.class_for(resource)):
            amounts[DEVICE_CLASS + name] = amounts.get(DEVICE_CLASS + name, 0) + amount
    return amounts


def claim_keys(pod: Pod) -> list[str]:
    return list(dict.fromkeys(f"{pod.ref.namespace}/{each.claim}" for each in pod.claims))


def allocated(specs: Iterable[ClaimSpec], results: Iterable[Result]) -> Counter[str]:
    """The devices and their consumed capacity, under the class that each one's request names."""
    classes = {option.name: option.device_class for spec in specs for request in spec.requests for option in request}
    amounts: Counter[str] = Counter()
    for result in results:
        if not result.admin and (name := classes.get(result.request)):
            amounts[DEVICE_CLASS + name] += 1
            for resource, amount in _capacities(result.consumed, name):
                amounts[resource] += amount
    return amounts


def at_least(spec: ClaimSpec) -> Counter[str]:
    """What a claim will count for however it is allocated."""
    amounts: Counter[str] = Counter()
    for request in spec.requests:
        options = [_of_option(each) for each in request]
        for resource, amount in (least_of(options, 1) if len(options) > 1 else options[0]).items():
            amounts[resource] += amount
    return amounts


def may_vary(spec: ClaimSpec) -> bool:
    """Whether only its allocation can tell how many devices the claim counts for."""
    return any(len(request) > 1 or request[0].count < 1 for request in spec.requests)


def least_of(demands: Sequence[Resources], count: int) -> Resources:
    """By resource, the least that any `count` of these demands add up to."""
    resources = dict.fromkeys(resource for each in demands for resource in each)
    sums = {resource: sum(sorted(each.get(resource, 0) for each in demands)[:count]) for resource in resources}
    return {resource: amount for resource, amount in sums.items() if amount}


def whole_units(text: str) -> int:
    return -(-parse_exact(text) // BILLION)


def _of_option(option: Option) -> Resources:
    count, name = max(option.count, 1), option.device_class
    amounts = {resource: count * amount for resource, amount in _capacities(option.capacity, name)}
    return {} if option.admin else amounts | {DEVICE_CLASS + name: count}


def _capacities(consumed: dict[str, str], device_class: str) -> Iterator[tuple[str, int]]:
    for name, text in consumed.items():
        yield f"{name.rpartition('/')[2]}.{DEVICE_CLASS}{device_class}", whole_units(text)
